"""MNIST and MNIST-M in one form, as domain adaptation trains on them."""

import glob
import os
from pathlib import Path
from typing import Any

import feedline as fl
from feedline.recipes.digit_conversion import convert_mnist, convert_mnist_m

__all__ = ["Digits", "convert_mnist", "convert_mnist_m", "get_dataset", "provide_batch"]

# The splits, the shape of an image, and the format of a record that names none.
_SETS = {
    "mnist": (["train", "test"], (28, 28, 1), "raw"),
    "mnist_m": (["train", "valid", "test"], (32, 32, 3), "png"),
}


class Digits(fl.Dataset):
    """A dataset of a uint8 `image` and an int64 `label`, with a description of itself."""

    num_classes = 10

    def __init__(self, source: str, fields: dict[str, Any], labels: Path) -> None:
        super().__init__(fl.open(source, fields))
        self.data_sources, self.num_samples = source, len(self)
        self.labels_to_names = fl.read_labels(labels) if labels.exists() else None
        self.items_to_descriptions = {
            "image": f"A picture of a digit, of shape {fields['image'].shape}.",
            "label": "The digit, from 0 to 9.",
        }


def get_dataset(
    name: str, split: str, dataset_dir: str | os.PathLike[str], file_pattern: str | None = None
) -> Digits:
    """Open a split of `"mnist"` or `"mnist_m"`. In `file_pattern`, `%s` stands for the split."""
    if name not in _SETS:
        raise fl.ArgumentError(f"There is no data set {name!r}. Choose one of {list(_SETS)}.")
    splits, shape, stored_as = _SETS[name]
    if split not in splits:
        raise fl.ArgumentError(f"{name} has no split {split!r}. Choose one of {splits}.")
    image = fl.Image(
        key="image/encoded", shape=shape, format_key="image/format", default_format=stored_as
    )
    fields = {"image": image, "label": fl.Fixed("int64", key="image/class/label")}
    pattern = (file_pattern or f"{name}_%s.tfrecord").replace("%s", split)
    folder = Path(dataset_dir).expanduser()
    source = Path(glob.escape(str(folder)) if glob.has_magic(pattern) else folder, pattern)
    return Digits(str(source), fields, folder / "labels.txt")


def provide_batch(
    name: str, split: str, dataset_dir: str | os.PathLike[str], batch_size: int, **options: Any
) -> fl.Loader:
    """Return endless, shuffled `(images, {"classes": one_hot})`. `options` go to the loader.

    Images are float32 `[B, 32, 32, 3]` from -1 to 1, and classes are float32 `[B, 10]`.
    """
    dataset = get_dataset(name, split, dataset_dir).map(fl.Normalize(0.5, 0.5, scale=1 / 255))
    if name == "mnist":
        dataset = dataset.map(fl.ToRGB(), fl.Resize((32, 32), mode="legacy"))
    dataset = dataset.map(fl.OneHot(Digits.num_classes, on="label"), _as_pair)
    options = {"shuffle": True, "epochs": None} | options
    return fl.Loader(dataset, batch_size, **options)


def _as_pair(batch: Any) -> Any:
    return batch["image"], {"classes": batch["label"]}
