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
    """A dataset of a uint8 `image` and an int64 `label`, which `get_dataset` returns.

    Examples:
        >>> digits = fl.recipes.digits.get_dataset("mnist", "train", "digits")
        >>> digits.num_classes, digits.labels_to_names[7]
        (10, 'seven')

    Attributes:
        num_samples: The number of rows.
        num_classes: The number of classes, which is 10.
        labels_to_names: The name of each label, or None if the folder has no `labels.txt`.
        data_sources: The path or pattern of the files.
        items_to_descriptions: A sentence about each column.
    """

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
    """Open a split of MNIST or MNIST-M.

    Examples:
        >>> fl.recipes.digits.get_dataset("mnist", "train", "digits")[0]["image"].shape
        (28, 28, 1)

    Args:
        name: `"mnist"` or `"mnist_m"`.
        split: `"train"` or `"test"`, or for MNIST-M also `"valid"`.
        dataset_dir: The folder of the records.
        file_pattern: The pattern of the files' names, in which `%s` stands for the split. By
            default it is `<name>_%s.tfrecord`.

    Raises:
        ArgumentError: There is no such data set or split, or no file matches.
    """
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
    """Return an endless, shuffled loader of `(images, {"classes": one_hot})`.

    Examples:
        >>> loader = fl.recipes.digits.provide_batch("mnist", "train", "digits", 2)
        >>> images, labels = loader.batch_at(0)
        >>> images.shape, labels["classes"].shape
        ((2, 32, 32, 3), (2, 10))

    Both are float32, and the images run from -1 to 1.

    Args:
        name: `"mnist"` or `"mnist_m"`.
        split: `"train"` or `"test"`, or for MNIST-M also `"valid"`.
        dataset_dir: The folder of the records.
        batch_size: The number of rows in a batch.
        **options: Further arguments for `fl.Loader`, such as `seed` and `shard`.
    """
    dataset = get_dataset(name, split, dataset_dir).map(fl.Normalize(0.5, 0.5, scale=1 / 255))
    if name == "mnist":
        dataset = dataset.map(fl.ToRGB(), fl.Resize((32, 32), mode="legacy"))
    dataset = dataset.map(fl.OneHot(Digits.num_classes, on="label"), _as_pair)
    options = {"shuffle": True, "epochs": None} | options
    return fl.Loader(dataset, batch_size, **options)


def _as_pair(batch: Any) -> Any:
    return batch["image"], {"classes": batch["label"]}
