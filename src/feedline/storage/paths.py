"""From what users pass as a `source` to the files that it names."""

import contextlib
import functools
import glob
import logging
import os
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TypeAlias, TypeVar

from feedline.core.errors import ArgumentError, Error, MissingFileError, StorageError, printable
from feedline.storage.remote import AnyPath, RemotePath
from feedline.storage.retries import DeniedError
from feedline.storage.shard_sets import ON_PURPOSE, Match, broken_sets, rival_sets, shard_of
from feedline.storage.side_files import is_beside_records
from feedline.storage.urls import SCHEMES
from feedline.storage.waiting import IN_FLIGHT, map_stoppably

T = TypeVar("T")
R = TypeVar("R")
PathLike: TypeAlias = str | os.PathLike[str] | RemotePath
Paths: TypeAlias = PathLike | Iterable[PathLike]
OnFault: TypeAlias = Callable[[Error], None]
"""Takes the error for a set of shards that is not whole. If it returns, the rest are used."""

_SHARDED = re.compile(r"(.+)@([1-9]\d{0,6})(\.[^/]*)?")


def refuse(error: Error) -> None:
    """Raise `error`, which is the usual `OnFault`."""
    raise error


def find_files(
    source: Paths, on_fault: OnFault = refuse, is_side: Callable[[str], bool] = is_beside_records
) -> list[AnyPath]:
    """Return the files of `source` as absolute paths or URLs, sorted."""
    items = (
        [source] if isinstance(source, str | bytes) or not isinstance(source, Iterable) else source
    )
    named = list(map(as_path, items))
    doubtful([path for path in named if isinstance(path, RemotePath) and not _is_pattern(path)])
    if not named:
        raise ArgumentError("source is an empty list. Give at least one path or pattern.")
    files: list[AnyPath] = []
    found: list[Match] = []
    resolve = functools.cache(Path.resolve)
    for path in named:
        try:
            paths, pattern = _expand(path, on_fault, is_side)
            found += [_located(file.absolute(), pattern, resolve) for file in paths]
        except OSError as error:
            raise storage_error("list", path, error) from None
        if paths == [path]:
            files.append(path.absolute())
    for fault in broken_sets(found):
        on_fault(fault)
    return sorted(files + _once_each(found, set(files)), key=str)


def as_path(path: object) -> AnyPath:
    """Return the path or URL that a user passed."""
    if isinstance(path, RemotePath):
        return path
    name = os.fspath(path) if isinstance(path, os.PathLike) else path
    if not isinstance(name, str) or not name or "\0" in name:
        shown = f"a {type(path).__name__}" if ":/" in repr(path) else f"{path!r:.200}"
        raise ArgumentError(f"Expected a path, as a string or a Path, not {shown}.")
    if re.match(rf"({'|'.join(SCHEMES)}):/(?!/)", name):
        raise ArgumentError("A Path drops one of a URL's two slashes. Pass the URL as a string.")
    if re.match(r"\w+://", name):
        return RemotePath.parse(name)
    return Path(os.path.expanduser(name))  # noqa: PTH111


def shard_paths(path: AnyPath, shards: int | None = None) -> list[AnyPath] | None:
    """Return the files of `name@N`, or of `path` in so many shards. None if it is neither."""
    stem, suffix = path.name, ""
    if shards is None:
        if not (match := _SHARDED.fullmatch(stem)):
            return None
        stem, shards, suffix = match[1], int(match[2]), match[3] or ""
    return [path.with_name(f"{stem}-{i:05d}-of-{shards:05d}{suffix}") for i in range(shards)]


def stands_for_files(path: AnyPath) -> bool:
    """Return whether a path is written as `name@N` or as a pattern."""
    return bool(_SHARDED.fullmatch(path.name)) or _is_pattern(path)


def absent(paths: Sequence[AnyPath]) -> list[AnyPath]:
    """Return the paths that are no files. Remote ones are asked about together, and remember."""
    return _failing(lambda path: path.is_file(), paths)


def doubtful(paths: Sequence[AnyPath]) -> list[AnyPath]:
    """Return the paths that are absent or denied. That must never be a reason to leave rows out."""

    def is_there(path: AnyPath) -> bool:
        with contextlib.suppress(DeniedError):
            return path.is_file()
        return False

    return _failing(is_there, paths)


def has_optional(path: AnyPath) -> bool:
    """Return whether there is a file that may be left out, and on which no row depends.

    Where listing is not allowed, a missing file is denied as a forbidden one is.
    """
    try:
        return path.is_file()
    except DeniedError:
        assert isinstance(path, RemotePath)
        if (listed := path.parent.listing()) is None:
            warning = "%s is missing, or access to it is denied. feedline goes on without it."
            logging.getLogger("feedline").warning(warning, printable(path))
        elif path in listed:
            raise
        return False


def map_waiting(work: Callable[[T], R], items: Sequence[T], places: Iterable[AnyPath]) -> list[R]:
    """Return `work(item)` for each, on many threads if any of the places that it asks is remote."""
    threads = IN_FLIGHT if any(isinstance(place, RemotePath) for place in places) else 1
    return map_stoppably(lambda item, _: work(item), items, threads)


def storage_error(action: str, path: PathLike, error: OSError) -> StorageError:
    """Return the error to raise when the system refuses to `action` a file."""
    if isinstance(error, StorageError):
        return error
    kind = MissingFileError if isinstance(error, FileNotFoundError) else StorageError
    return kind(
        f"Cannot {action} {printable(path)}: {error.strerror or error}. Check the path, its "
        "permissions and its disk."
    )


def _failing(test: Callable[[AnyPath], bool], paths: Sequence[AnyPath]) -> list[AnyPath]:
    passed = map_waiting(test, paths, paths)
    return [path for path, passes in zip(paths, passed, strict=True) if not passes]


def _is_pattern(path: AnyPath) -> bool:
    return bool(glob.has_magic(path.key if isinstance(path, RemotePath) else str(path)))


def _located(path: AnyPath, pattern: str | None, resolve: Callable[[Path], Path]) -> Match:
    if isinstance(path, RemotePath):
        return Match(path, path.parent, path, pattern)
    folder = resolve(path.parent)
    target = Path(os.path.realpath(path)) if path.is_symlink() else folder / path.name
    return Match(path, folder, target, pattern)


def _once_each(found: list[Match], outright: set[AnyPath]) -> list[AnyPath]:
    """Return the files that were not named outright, each in just one of its spellings.

    Links that are named as different shards all count, since a store may keep equal files once.
    """
    seen: dict[AnyPath, set[object]] = {}
    kept = []
    for file in sorted(
        found,
        key=lambda f: (f.path not in outright, not shard_of(f.path), len(str(f.path)), str(f.path)),
    ):
        shard, names = shard_of(file.path), seen.setdefault(file.target, set())
        new = not names or (shard and shard not in names and None not in names)
        if new and file.path not in outright:
            kept.append(file.path)
        if shard or not names:
            names.add(shard)
    return kept


def _expand(
    path: AnyPath, on_fault: OnFault, is_side: Callable[[str], bool]
) -> tuple[list[AnyPath], str | None]:
    """Return the files of one item of a source, and any pattern that their names had to match."""
    name = printable(path)
    # Where listing is not allowed, a name that only stands for others is denied. Those others
    # are then asked for, and a denial of any of them is an error.
    with contextlib.suppress(*[DeniedError] if stands_for_files(path) else []):
        if path.is_dir():
            return _data_files(path.iterdir(), f"The folder {name} holds", on_fault, is_side), "*"
        if path.is_file() if isinstance(path, RemotePath) else os.path.lexists(path):
            return [path], None
    if shards := shard_paths(path):
        if missing := absent(shards):
            (refuse if missing == shards else on_fault)(
                MissingFileError(
                    f"{name} lacks {len(missing)} of its {len(shards)} shards, first "
                    f"{printable(missing[0])}. Restore them. {ON_PURPOSE}"
                )
            )
        return list(set(shards).difference(missing)), None
    if _is_pattern(path):
        _refuse_brackets(path)
        subject = f"The pattern {name} matches"
        return _data_files(_matches(path), subject, on_fault, is_side), path.name
    raise MissingFileError(f"{printable(path.absolute())} does not exist. Check the path.")


def _refuse_brackets(pattern: AnyPath) -> None:
    """Raise if the pattern lies in a folder whose own name would be taken for a set of letters."""
    text, folder = str(pattern), pattern.parent
    while _is_pattern(folder):
        if re.search(r"\[.+\]", str(folder)) and folder.is_dir():
            escaped = re.sub(r"\[", "[[]", own := str(folder))
            raise ArgumentError(
                f"The folder {printable(folder)} has brackets in its path, which in a pattern "
                f"stand for one of the letters between them. Escape them, as glob.escape does: "
                f"{printable(escaped + text[len(own) :])}"
            )
        folder = folder.parent


def _matches(pattern: AnyPath) -> Iterable[AnyPath]:
    if isinstance(pattern, Path):
        return map(Path, glob.glob(str(pattern), recursive=True))  # noqa: PTH207
    folder = pattern.parent
    while _is_pattern(folder):
        folder = folder.parent
    return folder.glob(pattern.key[len(folder.key) :].lstrip("/"))


def _data_files(
    paths: Iterable[AnyPath], subject: str, on_fault: OnFault, is_side: Callable[[str], bool]
) -> list[AnyPath]:
    found = list(paths)
    if files := [path for path in found if not (is_side(path.name) or path.is_dir())]:
        for fault in rival_sets(files, subject):
            on_fault(fault)
        return files
    if found:
        raise MissingFileError(
            f"{subject} only folders and side files, such as "
            f"{printable(min(found, key=str).name)}. Name a file outright, or reach into folders "
            f"with a pattern such as data/*/*."
        )
    raise MissingFileError(f"{subject} no file. Check the path and the working directory.")
