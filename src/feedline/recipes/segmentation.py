"""Raw square images with a class for each pixel."""

from typing import Any

import feedline as fl


def make_loader(
    source: Any,
    side: int,
    *,
    batch_size: int = 32,
    epochs: int | None = 1,
    training: bool = True,
    classes: int | None = 2,
    strict: bool = True,
    prefix: str = "train/",
    **loader_options: Any,
) -> fl.Loader:
    """Return a loader of `image`, `label` and `id`, from raw float32 images and int32 masks.

    Examples:
        >>> batch = fl.recipes.segmentation.make_loader("scans/train", 8, batch_size=2).batch_at(0)
        >>> batch["image"].shape, batch["label"].shape
        ((2, 8, 8), (2, 8, 8, 2))

    Args:
        source: The files to read, in any form that `fl.open` takes.
        side: The side of the stored images and masks, in pixels.
        batch_size: The number of rows in a batch.
        epochs: How many epochs run together, so that only the very last batch may be short. With
            None, the pass never ends.
        training: Whether to shuffle.
        classes: The number of classes in the one-hot `label`. With None, it is the stored int32.
        strict: Whether a label outside the classes is an error. Otherwise it gives zeros.
        prefix: What comes before `image`, `label` and `id` in the stored keys.
        **loader_options: Further arguments for `fl.Loader`, such as `seed` and `shard`.
    """
    fields = {
        "image": fl.Image(fl.Raw("float32", (side, side)), key=f"{prefix}image"),
        "label": fl.Mask(fl.Raw("int32", (side, side)), key=f"{prefix}label"),
        "id": fl.Fixed("bytes", key=f"{prefix}id"),
    }
    dataset = fl.open(source, fields)
    if classes is not None:
        dataset = dataset.map(fl.OneHot(classes, strict=strict))
    loader_options.setdefault("shuffle", training)
    return fl.Loader(dataset, batch_size, epochs=epochs, **loader_options)
