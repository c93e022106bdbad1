"""COCO with instance masks, in the records that TensorFlow's Model Garden writes."""

from collections.abc import Mapping
from typing import Any

import feedline as fl


def instances(
    source: Any,
    size: int = 640,
    *,
    training: bool = True,
    scale: tuple[float, float] = (0.1, 2),
    mask_size: int = 112,
    max_objects: int = 100,
    **open_options: Any,
) -> fl.Dataset:
    """Return rows for Mask R-CNN: a square uint8 `image`, its `id`, and its padded objects.

    Examples:
        >>> row = fl.recipes.coco.instances("coco/train", 64, mask_size=28)[0]
        >>> row["image"].shape, row["objects/mask"].shape[:3]
        ((64, 64, 3), (100, 28, 28))

    The objects are `objects/bbox`, `objects/label`, `objects/is_crowd` and `objects/mask`, and
    `_mask/objects` is true for the real ones. Each mask fills its own box.

    Args:
        source: The files to read, in any form that `fl.open` takes.
        size: The side of the image, in pixels.
        training: Training drops the crowds, flips, and jitters the scale. Evaluation keeps the
            crowds, fits the whole picture in, and adds `_scale/image`, `_offset/image` and
            `_size/image` to map boxes back.
        scale: The range of the scale jitter, where 1 just fits the picture into the square.
        mask_size: The side of each object's mask, in pixels.
        max_objects: The number of objects that a row is padded or cut to.
        **open_options: Further arguments for `fl.open`, such as `on_error`.
    """
    objects = fl.Boxes(
        "image/object/bbox/",
        label=fl.Ragged("int64", key="image/object/class/label"),
        is_crowd=fl.Fixed("bool", key="image/object/is_crowd", default=False),
        mask=fl.Mask(key="image/object/mask", dtype="uint8"),
    )
    fields = {
        "image": fl.Image(key="image/encoded"),
        "id": fl.Fixed("bytes", key="image/source_id"),
        "objects": objects,
    }
    rows = fl.open(source, fields, **open_options)
    if training:
        rows = rows.map(
            fl.FilterObjects(_is_no_crowd),
            fl.RandomFlip(),
            fl.ScaleJitter(size, scale),
            fl.CropMasks(mask_size),
            fl.PadTo(size),
        )
    else:
        rows = rows.map(fl.CropMasks(mask_size), fl.Letterbox(size, align="top_left", record=True))
    return rows.map(fl.Pad(max_objects, overflow="truncate"))


def _is_no_crowd(objects: Mapping[str, Any]) -> Any:
    return ~objects["objects/is_crowd"]
