"""The key of a stored result: its data, the steps above it, and what else it depends on."""

import glob
import hashlib
import io
import os
from collections.abc import Iterator, Mapping, ValuesView
from typing import Any

from feedline.core.calls import CALL
from feedline.core.errors import ArgumentError, MissingFileError, printable
from feedline.datasets.source_table import SourceTable
from feedline.datasets.stored.values import Hasher, attributes_of
from feedline.datasets.table import Table
from feedline.fields.cache_keys import cache_key_of
from feedline.formats.arrays import ArraySource
from feedline.formats.source import Source
from feedline.formats.tfrecord.identity import identify
from feedline.storage import cache
from feedline.storage.paths import as_path
from feedline.storage.remote import AnyPath
from feedline.storage.urls import SCHEMES
from feedline.transforms.function import Function
from feedline.transforms.op import Op
from feedline.transforms.rows import RowRunner

# What tables and ops learn or work out as they are used. All their other attributes are in the key,
# so a new option can never be forgotten.
_LEARNT = frozenset(
    {"fields", "_specs", "_given", "_whole", "_chosen", "_first_row", "_agreement", "_made"}
    | {"_watched", "_row_size"}
)


def contents_of(depends: object) -> object:
    """Return what `depends` stands for in a key. It may hold iterators, so ask only once."""
    return _content_of(depends if isinstance(depends, list | tuple) else [depends])


def key_of(work: object, needed: object) -> str:
    """Return a digest of some work, which may hold tables and functions, and of `contents_of`."""
    try:
        return Hasher(_stand_in).digest((work, needed)).hex()
    except RecursionError:
        raise ArgumentError(
            "A function uses values that are nested too deeply to be told from others. Hold them "
            "in an object whose method cache_key() returns a string that changes whenever they do."
        ) from None


def _stand_in(value: Any) -> object | None:
    if isinstance(value, io.IOBase):  # What could be read from it.
        if value.closed or not value.readable():
            return None
        if isinstance(value, io.StringIO | io.BytesIO):
            return value.getvalue()
        return _content_of(getattr(value, "name", None))
    if isinstance(value, SourceTable):
        return _source_key(value.source), dict(value.fields)
    if isinstance(value, RowRunner):
        return _options_of(value) | {"random": None}
    if isinstance(value, Table):
        return _options_of(value)
    if isinstance(table := getattr(value, "__dict__", {}).get("_table"), Table):  # A dataset.
        return table
    method = getattr(vars(type(value)).get("cache_key"), "__code__", None)
    if method and method.co_argcount == 1 and (key := cache_key_of(value)) is not None:
        return key
    return _options_of(value.for_another_table()) if isinstance(value, Op) else None


def _options_of(value: Table | Op | RowRunner) -> dict[str, Any]:
    ours = _LEARNT if type(value).__module__.startswith("feedline.") else {"_chosen"}
    learnt = (ours - {"fields"}) | {CALL} if isinstance(value, Op) else ours
    options = {name: item for name, item in attributes_of(value).items() if name not in learnt}
    if isinstance(value, Function):  # What messages call it may hold an address.
        options["function"] = None
    return options


def _source_key(source: Source) -> object:
    if isinstance(source, ArraySource):  # Its fingerprint does not say which array has which name.
        return vars(source)["_nest"]
    # A damaged copy has the fingerprint of a sound one, but other rows to skip.
    return source.fingerprint(), list(source.specs()), source.skips and source.stamps()


def _content_of(item: object) -> object:
    """Return a value with the digests of files in place of the paths and patterns in it."""
    if isinstance(item, Mapping):
        return {name: _content_of(value) for name, value in item.items()}
    if isinstance(item, set | frozenset | Iterator):  # A folder is listed in any order.
        item = sorted(item, key=str)
    if isinstance(item, list | tuple | ValuesView):
        return [_content_of(value) for value in item]
    if isinstance(item, str | os.PathLike) and (matches := _matches(str(item))):
        return _content_of(matches)
    if not (isinstance(item, os.PathLike) or (isinstance(item, str) and _names_a_file(item))):
        return item
    if (path := as_path(item)).is_file():
        return _file_digest(path)
    if not path.is_dir():
        raise MissingFileError(f"depends names {printable(path)}, which does not exist.")
    files = [file for file in path.glob("**/*") if file.is_file() and file.name[-4:] != ".pyc"]
    return sorted((str(file).removeprefix(str(path)), _file_digest(file)) for file in files)


def _file_digest(path: AnyPath) -> bytes:
    """Return the digest of a file, which is read only the first time."""
    stamp = identify(path).stamp
    folders, name = [cache.cache_folder("indexes")], f"{stamp}.feedline-digest1"
    if (found := cache.load_entry(folders, name)) is None:
        with path.open("rb") as file:
            cache.save_entry(folders, name, found := hashlib.file_digest(file, "sha256").digest())
    return found


def _matches(text: str) -> list[str]:
    """Return the local files that a pattern matches."""
    if "*" not in text or "\0" in text or os.path.exists(text):  # noqa: PTH110
        return []
    return sorted(glob.glob(os.path.expanduser(text), recursive=True))  # noqa: PTH111, PTH207


def _names_a_file(text: str) -> bool:
    """Return whether a string is a URL or an existing path. It may be too long to be one."""
    is_url = text.startswith(tuple(f"{scheme}://" for scheme in SCHEMES))
    return is_url or os.path.exists(os.path.expanduser(text))  # noqa: PTH110, PTH111
