"""From the published MNIST and MNIST-M files to the records that `digits` reads.

Each converter writes the splits whose inputs are present, keeps the inputs, and returns the number
of records in each split.
"""

import gzip
import math
import os
import random
import re
import struct
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

import feedline as fl

Folder = str | os.PathLike[str]

_NAMES = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
_VALIDATION = 1000


def convert_mnist(source: Folder, dataset_dir: Folder | None = None) -> dict[str, int]:
    """Convert MNIST's IDX files to records, and return the number of records in each split.

    Examples:
        >>> fl.recipes.digits.convert_mnist("downloads/mnist", "digits")
        {'train': 2}

    Args:
        source: The folder of the IDX files, which may be gzipped.
        dataset_dir: The folder for the records and `labels.txt`. By default it is `source`.

    Raises:
        ArgumentError: The folder holds no split.
        DataError: A file is damaged, or its partner is missing.
    """
    from imagecodecs import png_encode

    splits = {}
    for split, stem in ("train", "train"), ("test", "t10k"):
        paths = [Path(source, f"{stem}-{kind}-ubyte") for kind in ("images-idx3", "labels-idx1")]
        paths = [path if path.is_file() else path.with_suffix(".gz") for path in paths]
        if any(path.exists() for path in paths):
            images, labels = _read_idx(paths[0], 3), _read_idx(paths[1], 1)
            if images.shape != (len(labels), 28, 28) or labels.max(initial=0) > 9:
                raise fl.DataError(
                    f"{paths[0]} holds images of shape {images.shape}, and {paths[1]} "
                    f"{len(labels)} labels, but each 28x28 image needs one digit. Check the files."
                )
            splits[split] = zip(map(png_encode, images), labels, strict=True)
    return _write("mnist", splits, 28, source, dataset_dir)


def convert_mnist_m(source: Folder, dataset_dir: Folder | None = None) -> dict[str, int]:
    """Convert MNIST-M's pictures to records, and return the number of records in each split.

    Examples:
        >>> fl.recipes.digits.convert_mnist_m("downloads/mnist_m", "digits")
        {'test': 1}

    A fixed 1,000 of the training pictures become the split `valid`.

    Args:
        source: The unpacked folder `mnist_m`, or the folder that it lies in.
        dataset_dir: The folder for the records and `labels.txt`. By default it is `source`.

    Raises:
        ArgumentError: The folder holds no split.
        DataError: The pictures and their list of labels do not agree.
    """
    root = Path(source, "mnist_m") if Path(source, "mnist_m").is_dir() else Path(source)
    lists = {}
    for split in "train", "test":
        if (folder := root / f"mnist_m_{split}").is_dir():
            lists[split] = _labelled_files(folder, root / f"mnist_m_{split}_labels.txt")
    if "train" in lists:
        random.Random(0).shuffle(names := lists["train"])
        lists["valid"], lists["train"] = names[:_VALIDATION], names[_VALIDATION:]
    splits = {split: ((_read(path), digit) for path, digit in lists[split]) for split in lists}
    return _write("mnist_m", splits, 32, source, dataset_dir)


def _read(path: Path) -> bytes:
    try:
        return gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    except (OSError, EOFError, zlib.error) as error:
        raise fl.DataError(f"Cannot read {str(path)!r}: {error}. Download it again.") from None


def _read_idx(path: Path, axes: int) -> Any:
    data, start = _read(path), 4 + 4 * axes
    magic, *shape = struct.unpack(f">{1 + axes}I", data[:start].ljust(start))
    if magic != 2048 + axes or len(data) != start + math.prod(shape):
        raise fl.DataError(f"{path} is no whole IDX file of {axes} axes. Download it again.")
    return np.frombuffer(data, np.uint8, offset=start).reshape(shape)


def _labelled_files(folder: Path, listing: Path) -> list[tuple[Path, int]]:
    digits: dict[str, int] = {}
    for number, line in enumerate(_read(listing).decode("utf-8-sig", "replace").splitlines(), 1):
        match = re.fullmatch(r"\s*(\S.*?)\s+([0-9])\s*", line)
        if line.strip() and (
            not match or digits.setdefault(match[1], int(match[2])) != int(match[2])
        ):
            raise fl.DataError(
                f"{listing}, line {number}: expected a new file name and a digit, but found "
                f"{line!r:.80}. Correct it."
            )
    names = {path.name for path in folder.glob("[!.]*.png")}
    for name in sorted(names ^ digits.keys()):
        problem = "has no label in" if name in names else "is missing, but is listed in"
        raise fl.DataError(f"{str(folder / name)!r} {problem} {listing}. Make the two agree.")
    return [(folder / name, digits[name]) for name in sorted(names)]


def _write(
    name: str, splits: dict[str, Any], side: int, source: Folder, dataset_dir: Folder | None
) -> dict[str, int]:
    if not splits:
        raise fl.ArgumentError(f"{source} holds no split of {name}. Unpack its download there.")
    folder = Path(dataset_dir or source)
    counts = {s: _write_split(folder / f"{name}_{s}.tfrecord", splits[s], side) for s in splits}
    partial = folder / ".labels.txt.partial"
    partial.write_text("".join(f"{digit}:{word}\n" for digit, word in enumerate(_NAMES)))
    partial.replace(folder / "labels.txt")
    return counts


def _write_split(path: Path, pictures: Iterable[tuple[bytes, int]], side: int) -> int:
    count = 0
    with fl.Writer(path) as writer:
        for png, digit in pictures:
            image = {"encoded": png, "format": "png", "height": side, "width": side}
            writer.write({"image": image | {"class/label": int(digit)}})
            count += 1
    return count
