"""Kinetics from JPEG frames, in the SequenceExamples that TensorFlow's Model Garden reads."""

from collections.abc import Sequence
from typing import Any

import feedline as fl


def clips(
    source: Any,
    length: int = 32,
    *,
    training: bool = True,
    stride: int = 2,
    size: int = 224,
    shorter_side: int = 256,
    test_clips: int = 10,
    mean: float | Sequence[float] = 0,
    std: float | Sequence[float] = 1,
    keys: tuple[str, str] = ("image/encoded", "clip/label/index"),
    **open_options: Any,
) -> fl.Dataset:
    """Return rows of `frames`, which is float32 `[length, size, size, 3]`, and `label`.

    Examples:
        >>> fl.recipes.kinetics.clips("kinetics/train", 4, size=32)[0]["frames"].shape
        (4, 32, 32, 3)

    Args:
        source: The files to read, in any form that `fl.open` takes.
        length: The number of frames in a clip. A video that is too short starts again.
        training: Training takes a random clip of each video, with one crop and one flip for all its
            frames. Evaluation takes several clips and keeps the middle of each frame. It adds
            `video`, the number by which to average the clips' scores.
        stride: The distance between a clip's frames in the video.
        size: The side of each resulting frame, in pixels.
        shorter_side: In evaluation, the shorter side that frames are resized to before the crop.
        test_clips: In evaluation, the number of clips of each video, from its start to its end.
        mean: What is subtracted from values of 0 to 1: one number, or one for each channel.
        std: What the difference is divided by, given like `mean`.
        keys: The keys of the encoded frames and of the class.
        **open_options: Further arguments for `fl.open`, such as `on_error`.
    """
    fields = {
        "frames": fl.Steps(fl.Image(key=keys[0], decode="fast_dct")),
        "label": fl.Fixed("int64", key=keys[1]),
    }
    if training:
        rows = fl.open(source, fields, **open_options).map(
            fl.RandomClip(length, stride=stride),
            fl.RandomResizedCrop(size, area=(0.49, 1), ratio=(0.5, 2), mode="half_pixel"),
            fl.RandomFlip(),
        )
    else:
        videos = fl.open(source, fields | {"video": fl.RowId()}, **open_options)
        rows = videos.clips(test_clips, length, stride).map(
            fl.Resize(shorter_side, mode="half_pixel"), fl.CenterCrop(size)
        )
    return rows.map(fl.Normalize(mean, std, scale=1 / 255))
