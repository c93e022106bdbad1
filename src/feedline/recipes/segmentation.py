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
    """Return a loader of `image`, `label` and `id`, from the keys of those names after `prefix`.

    `image` is float32 `[B, side, side]`. `label` is one-hot, `[B, side, side, classes]`, or with
    `classes=None` the stored int32. Epochs run together, so only the very last batch may be short.
    Only training shuffles. `strict=False` turns a label outside the classes into zeros.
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
