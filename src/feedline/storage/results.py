"""The folder of one stored result, which several processes may fill together."""

import contextlib
import errno
import os
import time
import weakref
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO

from feedline.core.errors import StorageError, printable
from feedline.core.files import PARTIAL_SUFFIX, partial_path
from feedline.core.options import format_size
from feedline.storage import cache
from feedline.storage.claims import Claims
from feedline.storage.remote import AnyPath, RemotePath
from feedline.storage.shared_arrays import spooled

_CURE = "pass another folder or a URL as the place, as in cache(place)"


class ResultFolder:
    """`<key>-<generation>` in some place. A result that proves out of date is never changed: the
    next generation is stored beside it. While this object lives, the cache does not evict it.
    """

    def __init__(self, place: AnyPath | None, key: str, generation: int) -> None:
        """With no `place`, it lies in the cache."""
        self._place, self._key, self._generation = place, key, generation
        self.path = (place or cache.cache_folder("stored")) / f"{key}-{generation}"
        self._size: int | None = None
        self._claims = Claims(self.path)
        self._hold(create=True)

    @classmethod
    def latest(cls, place: AnyPath | None, key: str) -> "ResultFolder":
        """Return the newest generation, which may be empty."""
        names = [path.name for path in _listed(place or cache.cache_folder("stored"), f"{key}-*")]
        endings = [name.removeprefix(f"{key}-") for name in names]
        return cls(place, key, max(map(int, filter(str.isdecimal, endings)), default=0))

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_release"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._hold(create=False)

    def next(self) -> "ResultFolder":
        """Return the next generation."""
        return ResultFolder(self._place, self._key, self._generation + 1)

    def names(self) -> set[str]:
        """Return the names of its files."""
        return {path.name for path in _listed(self.path, "*")}

    def read(self, name: str) -> bytes | None:
        """Return a file's content, or None if there is no such file."""
        with self.explaining(), contextlib.suppress(FileNotFoundError):
            return (self.path / name).read_bytes()
        return None

    def read_long(self, name: str) -> memoryview | None:
        """Do what `read` does, for a file that may be too long for memory."""
        with self.explaining(), contextlib.suppress(FileNotFoundError):
            return spooled(self.path / name)
        return None

    def create(self, name: str, content: bytes) -> bytes:
        """Write a file unless another process has, and return the content that it then has."""
        if isinstance(path := self.path / name, RemotePath):
            return content if path.create(content) else path.read_bytes()
        with self.new_file() as (file, partial), self.explaining():
            file.write(content)
            file.flush()
            try:
                os.link(partial, path)
            except OSError:  # It exists, or the file system has no links.
                if not path.exists():
                    partial.replace(path)
            return path.read_bytes()

    @contextlib.contextmanager
    def new_file(self) -> Iterator[tuple[BinaryIO, Path]]:
        """Yield a local file and its path. It is then removed, unless `keep` has taken it."""
        folder = self.path if isinstance(self.path, Path) else cache.cache_folder("uploads")
        partial = partial_path(folder / "piece")
        with self.explaining():
            folder.mkdir(parents=True, exist_ok=True)
            file = partial.open("xb")
        try:
            yield file, partial
        finally:
            with contextlib.suppress(OSError):  # What could not be written is tried again here.
                file.close()
            partial.unlink(missing_ok=True)

    def keep(self, partial: Path, name: str) -> None:
        """Make a new file, which has been flushed, one of the result's."""
        if isinstance(path := self.path / name, RemotePath):
            path.upload(partial)
        else:
            with self.explaining():
                partial.replace(path)

    def grow(self, size: int) -> None:
        """Take note of bytes that were written. Raise if the cache cannot hold the result."""
        if self._place is not None or not isinstance(self.path, Path):
            return
        self._size = cache.folder_size(self.path) if self._size is None else self._size + size
        if (held := cache.make_room(size)) > (limit := cache.cache_limit()) or self._size > limit:
            beside = " beside the others that are in use" * (held > limit >= self._size)
            raise TooLargeError(
                f"This result is larger than the cache may hold{beside} ({format_size(limit)}). "
                f"Raise FEEDLINE_CACHE_SIZE, or {_CURE}."
            )

    @contextlib.contextmanager
    def claim(self, name: str) -> Iterator[bool]:
        """Yield whether this thread is to do some work, as `Claims.claim` does."""
        with contextlib.ExitStack() as stack:
            with self.explaining():
                claimed = stack.enter_context(self._claims.claim(name))
            yield claimed

    def tidy(self) -> None:
        """Remove the claims, and what killed processes have left, once the result is whole."""
        if isinstance(self.path, Path):
            for path in *self.path.glob("*.claim"), *self.path.glob(f".*{PARTIAL_SUFFIX}"):
                with contextlib.suppress(OSError):
                    if path.suffix == ".claim" or path.stat().st_mtime < time.time() - 60:
                        path.unlink()

    def discard(self) -> None:
        """Remove the result from the cache, unless something else uses it."""
        if self._place is None and isinstance(self.path, Path):
            self._release()
            cache.evict(self.path)

    def _hold(self, create: bool) -> None:
        if self._place is None and isinstance(self.path, Path):
            with self.explaining() if create else contextlib.suppress(OSError):
                self._release = weakref.finalize(self, cache.hold(self.path, create).close)

    @contextlib.contextmanager
    def explaining(self) -> Iterator[None]:
        """Say what to do about a failure of the disk within the block."""
        try:
            yield
        except OSError as error:
            if isinstance(error, StorageError):
                raise
            full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
            cure = "Free some space, and the pass goes on" if full else "Check that folder"
            raise StorageError(
                f"Cannot store results in {printable(self.path)}: {error.strerror or error}. "
                f"{cure}, or {_CURE}."
            ) from error


class TooLargeError(StorageError):
    """A result does not fit the cache."""


def _listed(folder: AnyPath, pattern: str) -> list[AnyPath]:
    """List a folder as it is now. A URL remembers its first listing, so a new one is asked."""
    return list((replace(folder) if isinstance(folder, RemotePath) else folder).glob(pattern))
