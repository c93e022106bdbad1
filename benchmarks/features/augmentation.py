"""Resize modes, geometry, colour and mixing on raw pixels, in pictures a second:"""

from functools import partial

import numpy as np
import tensorflow as tf
import torch
from PIL import Image, ImageOps
from timm.data import rand_augment_transform
from torchvision.transforms import v2

import feedline as fl
from benchmarks import photographs
from benchmarks.features.case import Fixed, Peer, contents, parsed, stepping, written
from benchmarks.features.transforms import resized

torch.set_num_threads(1)


def of_tensorflow(height, width):
    """Return each case's transform, and what TensorFlow does for it to a batch."""
    less, side = (height * 3 // 7, width * 3 // 7), width + 9
    return {
        "Resize, area": (fl.Resize(less, mode="area"), partial(resized, size=less, method="area")),
        "Resize, lanczos3": (
            fl.Resize(less, mode="lanczos3"),
            partial(resized, size=less, method="lanczos3", antialias=True),
        ),
        "PadTo": (fl.PadTo(side), lambda x: tf.image.pad_to_bounding_box(x, 0, 0, side, side)),
        "RandomFlip, y": (fl.RandomFlip(axis="y"), tf.image.random_flip_up_down),
    }


def of_pictures(height, width):
    """Return each case's transforms, and a library's function of one Pillow picture."""
    less, side = (height * 3 // 7, width * 3 // 7), height // 2
    crop = partial(v2.RandomResizedCrop, side)
    ways = {
        f"Resize, {mode}": (
            [fl.Resize(less, mode=mode)],
            "Pillow",
            lambda picture, mode=mode: picture.resize(less[::-1], Image.Resampling[mode.upper()]),
        )
        for mode in ("bicubic", "lanczos", "nearest")
    }
    ways["Letterbox"] = (
        [fl.Letterbox(side)],
        "Pillow",
        partial(ImageOps.pad, size=(side, side), method=Image.Resampling.BILINEAR),
    )
    ways["RandomRot90"] = (
        [fl.CenterCrop(height), fl.RandomRot90()],
        "Pillow",
        lambda picture: picture.crop((0, 0, height, height)).rotate(90 * np.random.randint(4)),  # noqa: NPY002
    )
    ways["RandAugment, timm's"] = (
        [fl.RandAugment(like="timm", std=0.5, increasing=True, mode="bicubic")],
        "timm",
        rand_augment_transform("rand-m9-mstd0.5-inc1", {"interpolation": Image.Resampling.BICUBIC}),
    )
    return ways | {
        name: (ours, "torchvision", theirs)
        for name, ours, theirs in [
            (
                "Resize, max_size",
                [fl.Resize(side, max_size=side + 3)],
                v2.Resize(side, max_size=side + 3),
            ),
            (
                "ScaleJitter",
                [fl.ScaleJitter(side), fl.PadTo(side)],
                v2.Compose([v2.ScaleJitter((side, side)), v2.RandomCrop(side, pad_if_needed=True)]),
            ),
            (
                "RandomAffine",
                [fl.RandomAffine(20, 0.1, shear=9)],
                v2.RandomAffine(20, (0.1, 0.1), shear=9),
            ),
            ("RandAugment", [fl.RandAugment()], v2.RandAugment()),
            ("TrivialAugment", [fl.TrivialAugment()], v2.TrivialAugmentWide()),
            ("GaussianBlur", [fl.GaussianBlur(size=9)], v2.GaussianBlur(9)),
            ("Grayscale", [fl.Grayscale(channels=3)], v2.Grayscale(3)),
            ("Solarize", [fl.Solarize()], v2.RandomSolarize(128, 1)),
            (
                "OneOf and RandomApply",
                [fl.OneOf(fl.Solarize(), fl.RandomApply(0.5, fl.RandomFlip(1)))],
                v2.RandomChoice([v2.RandomSolarize(128, 1), v2.RandomHorizontalFlip()]),
            ),
            (
                "Views",
                [fl.Views({name: fl.RandomResizedCrop(side) for name in "abc"})],
                lambda picture, crop=crop(): np.stack([crop(picture) for _ in "abc"]),  # noqa: B008
            ),
        ]
    }


def of_tensors():
    """Return each case's transforms, and torchvision's function of a batch and its labels."""
    floats, erase = fl.Normalize(0, 1, scale=1 / 255), v2.RandomErasing()
    hot = fl.OneHot(10, on="n")

    def mixing(mix):
        return lambda x, labels: mix(x.float().mul_(1 / 255), labels)

    return {
        "RandomErasing": ([fl.RandomErasing()], lambda x, _: torch.stack(list(map(erase, x)))),
        "Mixup": ([floats, hot, fl.Mixup(labels="n")], mixing(v2.MixUp(num_classes=10))),
        "CutMix": ([hot, fl.CutMix(labels="n")], v2.CutMix(num_classes=10)),
    }


def cases(folder):
    for shape, count, size in ((36, 44, 3), 6000, 50), ((500, 620, 3), 128, 4):
        pixels = np.ascontiguousarray(photographs.crop(np.random.default_rng(0), *shape[:2]))
        yield from on_picture(folder / str(shape), pixels, count, size)


def on_picture(path, pixels, count, size):
    shape = pixels.shape
    paths = written(path, rows=[{"x": pixels.tobytes(), "n": 3}], count=count)
    dataset = fl.open(paths, {"x": fl.Image(fl.Raw("uint8", shape)), "n": fl.Fixed("int64")})

    def case(name, steps, theirs):
        name = f"{name}, {shape[0]}x{shape[1]}"
        return stepping(name, dataset, lambda rows: rows.map(*steps), size, theirs)

    for name, (step, function) in of_tensorflow(*shape[:2]).items():

        def whole(batch, function=function):
            return function(tf.reshape(tf.io.decode_raw(batch["x"], "uint8"), (-1, *shape)))

        yield case(name, [step], parsed(paths, size, {"x": Fixed((), tf.string)}, whole))

    stored = list(fl.read_records(paths[0]))

    def batches():
        arrays = (np.frombuffer(data, np.uint8).reshape(shape) for data in contents(stored))
        return zip(*[arrays] * size, strict=False)

    def singly(function):
        for batch in batches():
            np.stack([function(Image.fromarray(array)) for array in batch])

    def batched(function):
        for batch in batches():
            function(torch.from_numpy(np.stack(batch)).permute(0, 3, 1, 2), torch.full([size], 3))

    share = len(stored) / count
    for name, (steps, library, function) in of_pictures(*shape[:2]).items():
        yield case(name, steps, Peer(library, partial(singly, function), share=share))
    for name, (steps, function) in of_tensors().items():
        yield case(name, steps, Peer("torchvision", partial(batched, function), share=share))
