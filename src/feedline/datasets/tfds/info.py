"""`dataset_info.json`: which folder is meant, and the shards of its splits."""

import contextlib
import functools
import itertools
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from feedline.core.errors import ArgumentError, DataError, Error, printable
from feedline.fields.base import Fields
from feedline.fields.tfds.features import Features, read_features
from feedline.storage.paths import PathLike, as_path, doubtful, has_optional, stands_for_files
from feedline.storage.remote import AnyPath
from feedline.storage.retries import DeniedError
from feedline.storage.text import read_text

_INFO, _FEATURES = "dataset_info.json", "features.json"
_TEMPLATE = "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}"
_SURPRISES = ValueError, TypeError, LookupError, AttributeError, RecursionError, OverflowError
READABLE = "tfrecord", "array_record", "riegeli"
"""The file formats that feedline reads, by TFDS's names."""
_VERSION = re.compile(r"\d+\.\d+\.\d+")


@dataclass(frozen=True)
class Split:
    """The shards of a split, and the records in each."""

    paths: list[AnyPath]
    lengths: list[int]


class TfdsInfo:
    """The metadata of a TFDS folder, which `read_tfds` returns.

    Examples:
        >>> info = fl.read_tfds("tfds/flowers")
        >>> info.name, info.version, list(info.fields)
        ('flowers', '1.0.0', ['label'])

    Attributes:
        folder: The folder of the version that was read.
        name: The name of the data set.
        version: Its version, such as `"1.0.0"`.
        file_format: The format that is read. Of several, it is the first whose shards are there.
        splits: The number of records in each split.
    """

    def __init__(self, folder: AnyPath, info: Any) -> None:
        self.folder, self.name, self.version = folder, info["name"], info.get("version")
        own = info.get("fileFormat") or "tfrecord"
        listed = [own, *info.get("alternativeFileFormats", [])]
        self._formats = {
            name: {split["name"]: self._split(split, name) for split in info.get("splits", [])}
            for name in dict.fromkeys([name for name in listed if name in READABLE] or [own])
        }
        self.file_format = min(self._formats, key=self._lacking)
        self.shards = self._formats[self.file_format]
        self.splits = {name: sum(split.lengths) for name, split in self.shards.items()}

    def __repr__(self) -> str:
        return f"<TfdsInfo of {self.name!r} with the splits {self.splits}>"

    @property
    def fields(self) -> Fields:
        """The fields of the features that feedline can decode."""
        return self.features.fields

    @functools.cached_property
    def records_in(self) -> dict[AnyPath, int]:
        """The number of records in each shard, in any format."""
        splits = (split for shards in self._formats.values() for split in shards.values())
        pairs = (zip(split.paths, split.lengths, strict=True) for split in splits)
        return dict(itertools.chain.from_iterable(pairs))

    @functools.cached_property
    def features(self) -> Features:
        """The fields in each form. A folder from before `features.json` has one unknown feature."""
        if not has_optional(path := self.folder / _FEATURES):
            return Features(unknown=[""])
        with _understanding(path):
            return read_features(json.loads(read_text(path)), self.folder)

    def _lacking(self, file_format: str) -> int:
        """Return how many shards of a format are missing, if there is a choice of formats."""
        paths = [path for split in self._formats[file_format].values() for path in split.paths]
        return len(doubtful(paths)) if len(self._formats) > 1 else 0

    def _split(self, split: Any, file_format: str) -> Split:
        lengths = [int(length) for length in split.get("shardLengths", [])]
        if not all(0 <= length < 1 << 48 for length in lengths):
            raise ValueError("a shard's length is negative or huge")
        digits = max(5, len(str(len(lengths))))
        total = f"{len(lengths):0{digits}}"
        words = {"DATASET": self.name, "SPLIT": split["name"], "FILEFORMAT": file_format}

        def path(number: int) -> AnyPath:
            index = f"{number:0{digits}}"
            own = {"SHARD_INDEX": index, "NUM_SHARDS": total, "SHARD_X_OF_Y": f"{index}-of-{total}"}
            name = re.sub(
                r"\{(\w+)\}",
                lambda m: (words | own)[m[1]],
                split.get("filepathTemplate") or _TEMPLATE,
            )
            if Path(name).is_absolute() or ".." in Path(name).parts:
                raise ValueError(f"the shard {name!r} lies outside the folder")
            return self.folder / name

        return Split(list(map(path, range(len(lengths)))), lengths)


def read_tfds(folder: PathLike) -> TfdsInfo:
    """Read the metadata of a TFDS folder, and none of its shards.

    Examples:
        >>> fl.read_tfds("tfds/flowers").splits
        {'train': 4}

    Args:
        folder: The path or URL of a prepared data set. From a folder of versions it takes the
            latest, and from a folder of configs the default or only one.

    Raises:
        ArgumentError: The folder has no `dataset_info.json` that lists splits.
        DataError: The metadata cannot be understood.
    """
    if (info := find_info(as_path(folder).absolute())) is None:
        raise ArgumentError(
            f"{printable(as_path(folder))} is no TFDS folder: it has no {_INFO} that lists splits. "
            f"Check the path, or name the files without a split."
        )
    return info


def find_info(folder: AnyPath) -> TfdsInfo | None:
    """Return the metadata of a folder, or of the version that it stands for."""
    try:
        if not folder.is_dir():
            return None
    except DeniedError:  # In a bucket that may not be listed, only a file in it shows a folder.
        if not doubtful([folder / _INFO]):
            return info_in(folder)
        if stands_for_files(folder):
            return None
        raise
    if (folder / _INFO).is_file():
        return info_in(folder)
    if versions := _versions(folder):
        return info_in(versions[-1])
    if any(not path.is_dir() and not path.name.startswith(".") for path in folder.iterdir()):
        return None
    configs = sorted(path.name for path in folder.iterdir() if _versions(path))
    if has_optional(defaults := folder / ".config/metadata.json"):
        with _understanding(defaults):
            default = json.loads(read_text(defaults)).get("default_config_name")
        configs = [default] if default in configs else configs
    if len(configs) > 1:
        raise ArgumentError(f"{printable(folder)} holds {configs}. Add one of them to the path.")
    return find_info(folder / configs[0]) if configs else None


def info_in(folder: AnyPath) -> TfdsInfo | None:
    """Return the metadata that lies in a folder, unless another tool wrote it."""
    if not (path := folder / _INFO).is_file():
        return None
    sure = not doubtful([folder / _FEATURES])
    with contextlib.suppress(*[] if sure else [DataError]), _understanding(path):
        info = json.loads(read_text(path))
        if "name" in info and isinstance(info.get("splits"), list):
            return TfdsInfo(folder, info)
    return None


def _versions(folder: AnyPath) -> list[AnyPath]:
    named = (path for path in folder.glob("*.*.*") if _VERSION.fullmatch(path.name))
    found = [path for path in named if (path / _INFO).is_file()]
    return sorted(found, key=lambda path: list(map(int, path.name.split("."))))


@contextlib.contextmanager
def _understanding(path: AnyPath) -> Iterator[None]:
    """Turn any surprise in a file of metadata into an error that names it."""
    try:
        yield
    except _SURPRISES as error:
        cause = error if isinstance(error, Error) else f"{type(error).__name__}: {error}"
        raise DataError(
            f"{printable(path)} is not as TFDS writes it ({printable(cause)[:300]}). Restore it, "
            f"or open the shards by a pattern and with fields of your own."
        ) from None
