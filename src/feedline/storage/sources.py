"""From what users pass as a `source` to the files that it names."""

import fnmatch
import glob
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import TypeAlias

from feedline.core.errors import ArgumentError, MissingFileError, StorageError, printable

PathLike: TypeAlias = str | os.PathLike[str]
Source: TypeAlias = PathLike | Iterable[PathLike]

SIDE_FILES = (
    *(".*", "_SUCCESS", "_metadata", "_common_metadata", "_started_*", "_committed_*"),
    *("*_$folder$", "README", "README.*", "LICENSE", "LICENSE.*", "Thumbs.db"),
    *("*.crc", "*.md5", "*.sha256", "*.idx", "*.index", "*.spec", "*.feedline-*"),
    *("*.json", "*.yaml", "*.yml", "*.pbtxt", "*.txt", "*.csv", "*.tsv", "*.md", "*.bib"),
)
"""Names that a folder or a pattern passes over. Content never decides: it may be damaged."""

_SIDE_FILE = re.compile("|".join(map(fnmatch.translate, SIDE_FILES)))
_ONE_OF_N = re.compile(r"(.*)-\d+-of-(\d+)([^/]*)")
_SHARDED = re.compile(r"(.+)@([1-9]\d{0,6})(\.[^/]*)?")


def find_files(source: Source) -> list[Path]:
    """Return the files of `source` as absolute paths, sorted."""
    items = (
        [source] if isinstance(source, str | bytes) or not isinstance(source, Iterable) else source
    )
    files: list[Path] = []
    matches: set[Path] = set()  # A file that patterns match is read once, however many do.
    for name in map(local_name, items):
        try:
            found = [path.absolute() for path in _expand(name)]
            if found == [Path(name).absolute()]:
                files += found
            else:
                matches.update(found)
        except MissingFileError:
            raise
        except OSError as error:
            raise storage_error("list", name, error) from error
    files += matches.difference(files)
    if not files:
        raise ArgumentError("source is an empty list. Give at least one path or pattern.")
    return sorted(files, key=str)


def local_name(path: object) -> str:
    """Return a path that a user passed, as text."""
    name = os.fspath(path) if isinstance(path, os.PathLike) else path
    if not isinstance(name, str) or not name or "\0" in name:
        raise ArgumentError(f"Expected a path, as a string or a Path, not {path!r:.200}.")
    if url := re.match(r"\w+://", name):
        raise ArgumentError(f"{url[0]} is a URL. Download or mount the files, and pass a path.")
    return os.path.expanduser(name)  # noqa: PTH111


def shard_paths(path: PathLike, shards: int | None = None) -> list[Path] | None:
    """Return the files of `name@N`, or of `path` in so many shards. None if it is neither."""
    stem, suffix = os.fspath(path), ""
    if shards is None:
        if not (match := _SHARDED.fullmatch(stem)):
            return None
        stem, shards, suffix = match[1], int(match[2]), match[3] or ""
    return [Path(f"{stem}-{i:05d}-of-{shards:05d}{suffix}") for i in range(shards)]


def storage_error(action: str, path: PathLike, error: OSError) -> StorageError:
    """Return the error to raise when the system refuses to `action` a file."""
    kind = MissingFileError if isinstance(error, FileNotFoundError) else StorageError
    return kind(
        f"Cannot {action} {printable(path)}: {error.strerror or error}. Check the path, its "
        "permissions and its disk."
    )


def _expand(name: str) -> list[Path]:
    path = Path(name)
    if path.is_dir():
        return _data_files(path.iterdir(), f"The folder {printable(name)} holds")
    if os.path.lexists(name):
        return [path]
    if shards := shard_paths(name):
        if missing := [shard for shard in shards if not shard.exists()]:
            raise MissingFileError(
                f"{printable(name)} lacks {len(missing)} of its {len(shards)} shards, first "
                f"{printable(missing[0])}. Restore them, or use a pattern to read the rest."
            )
        return shards
    if re.search(r"[*?[]", name):
        matches = map(Path, glob.glob(name, recursive=True))  # noqa: PTH207
        return _data_files(matches, f"The pattern {printable(name)} matches")
    raise MissingFileError(f"{printable(path.absolute())} does not exist. Check the path.")


def _data_files(paths: Iterable[Path], subject: str) -> list[Path]:
    found = list(paths)
    if files := [path for path in found if not (_SIDE_FILE.match(path.name) or path.is_dir())]:
        counts: dict[tuple[str, str], re.Match[str]] = {}
        for match in filter(None, map(_ONE_OF_N.fullmatch, sorted(map(str, files)))):
            if (other := counts.setdefault((match[1], match[3]), match))[2] != match[2]:
                raise ArgumentError(
                    f"{subject} two sets of shards, as {printable(other[0])} and "
                    f"{printable(match[0])}, which probably repeat each other. Remove the old set, "
                    "or name those that you want as name@N."
                )
        return files
    if found:
        raise MissingFileError(
            f"{subject} only folders and side files, such as {printable(min(found).name)}. Name a "
            "file outright, or reach into folders with a pattern such as data/*/*."
        )
    raise MissingFileError(f"{subject} no file. Check the path and the working directory.")
