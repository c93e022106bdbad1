"""ImageNet for a vision transformer, as DeiT and timm prepare it."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

import feedline as fl

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def make_loader(
    source: Any,
    batch_size: int = 256,
    *,
    training: bool = True,
    size: int = 224,
    classes: int = 1000,
    crop_share: float = 0.875,
    mean: Sequence[float] = MEAN,
    std: Sequence[float] = STD,
    fill: Sequence[int] | None = None,
    keys: tuple[str, str] = ("image", "label"),
    first_class: int = 0,
    split: str | None = None,
    on_error: str = "raise",
    **loader_options: Any,
) -> fl.Loader:
    """Return a loader of `image`, which is float32 `[B, 3, size, size]`, and `label`.

    Examples:
        >>> batch = fl.recipes.imagenet.make_loader("imagenet/train", 2).batch_at(0)
        >>> batch["image"].shape, batch["label"].shape
        ((2, 3, 224, 224), (2, 1000))

    Args:
        source: The files to read, in any form that `fl.open` takes.
        batch_size: The number of rows in a batch on each rank.
        training: In training, rows are shuffled and augmented, `label` is `[B, classes]`, smoothed
            and mixed, and a short last batch is dropped. In evaluation `label` is the class, and
            the last batch is padded, with `_valid`.
        size: The side of the image, in pixels.
        classes: The number of classes.
        crop_share: In evaluation, the share of the shorter side that the middle crop keeps.
        mean: Each channel's mean, for values from 0 to 1. The default is ImageNet's.
        std: Each channel's standard deviation, in the same units.
        fill: The colour that RandAugment brings into view, from 0 to 255. By default it is `mean`.
        keys: The keys of the encoded picture and of the class.
        first_class: The stored number of the first class, which is subtracted from every label.
        split: The split to read, if `source` is a TFDS folder.
        on_error: `"raise"` or `"skip"`, as for `fl.open`.
        **loader_options: Further arguments for `fl.Loader`, such as `seed` and `shard`.
    """
    if not 0 < crop_share <= 1:
        raise fl.ArgumentError(f"crop_share must be above 0 and at most 1, not {crop_share}.")
    fields = {"image": fl.Image(key=keys[0]), "label": fl.Fixed("int64", key=keys[1])}
    dataset = fl.open(source, fields, split=split, on_error=on_error)
    if first_class:
        dataset = dataset.map(functools.partial(_count_from_zero, first_class))
    normalize = fl.Normalize(mean, std, scale=1 / 255)
    if training:
        fill = np.rint(np.multiply(mean, 255)).clip(0, 255).tolist() if fill is None else fill
        dataset = dataset.map(
            fl.RandomResizedCrop(size, mode="bicubic"),
            fl.RandomFlip(),
            fl.RandAugment(2, 9, like="timm", std=0.5, increasing=True, fill=fill),
            normalize,
            fl.RandomErasing(0.25, area=(0.02, 1 / 3), ratio=(0.3, 1 / 0.3), fill="noise"),
            fl.OneHot(classes, smoothing=0.1, on="label"),
            fl.OneOf(fl.Mixup(0.8, labels="label"), fl.CutMix(1.0, labels="label")),
        )
    else:
        resize = fl.Resize(math.floor(size / crop_share), mode="bicubic")
        dataset = dataset.map(resize, fl.CenterCrop(size, rounding="nearest"), normalize)
    options = {"shuffle": training, "last": "drop" if training else "pad", **loader_options}
    return fl.Loader(dataset.map(fl.ChannelsFirst()), batch_size, **options)


def _count_from_zero(first_class: int, batch: dict[str, Any]) -> dict[str, Any]:
    return batch | {"label": batch["label"] - first_class}
