"""Objects in buckets, on the web and on the Hub, with the part of `Path` that feedline uses."""

import fnmatch
import functools
import io
import re
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

from feedline.core.errors import ArgumentError, MissingFileError, StorageError, printable
from feedline.core.options import MIB
from feedline.storage import retries, stores, urls
from feedline.storage.replies import NO_RANGES, Reply, Span
from feedline.storage.retries import DeniedError
from feedline.storage.waiting import Errand

if TYPE_CHECKING:  # They are imported late, so that local data does not wait for TLS and HTTP.
    from feedline.storage.buckets import Bucket
    from feedline.storage.hub import Hub
    from feedline.storage.web import Web

R = TypeVar("R")

PIECE = 4 * MIB
"""The most that one request for a range asks for."""

_HEAD_SIZE, _SAMPLE = 16, 4096
_PIECES_AHEAD = 4


@dataclass(frozen=True)
class Status:
    """An object as it was when it was first looked at."""

    size: int
    version: str
    head: bytes
    has_ranges: bool


@dataclass(frozen=True, order=True, repr=False)
class RemotePath:
    """A URL. Its text leaves out any query and password, so it is safe to show."""

    origin: str
    key: str
    root: str = field(compare=False)
    """What a client is made for: the origin, or a web URL whole, with its secrets."""
    folder: bool | None = field(default=None, compare=False)
    """Whether it is a folder, if that is known without asking."""

    @classmethod
    def parse(cls, url: str) -> "RemotePath":
        origin, key, root = urls.split(url)
        folder = True if key[-1:] in "/" else False if origin.startswith("http") else None
        return cls(origin, re.sub("//+", "/", key).strip("/"), root, folder)

    def __str__(self) -> str:
        return f"{self.origin}/{self.key}"

    def __repr__(self) -> str:
        return f"RemotePath({str(self)!r})"

    def __truediv__(self, name: str) -> "RemotePath":
        return replace(self, key=f"{self.key}/{name}".lstrip("/"), folder=None)

    @property
    def name(self) -> str:
        return PurePosixPath(self.key).name

    @property
    def parent(self) -> "RemotePath":
        return replace(self, key=self.key.rpartition("/")[0], folder=True)

    def with_name(self, name: str) -> "RemotePath":
        return self.parent / name

    def absolute(self) -> "RemotePath":
        return self

    @property
    def status(self) -> Status:
        """This asks with a GET, since a signed URL allows nothing else."""

        def look() -> Status:
            reply = self._get((0, _HEAD_SIZE), fresh=True)
            has_ranges = not reply.whole or reply.size <= _HEAD_SIZE
            return Status(reply.size, reply.version, bytes(reply.data[:_HEAD_SIZE]), has_ranges)

        return self._once("status", look)

    def is_file(self) -> bool:
        try:
            return not self.folder and self.status.size >= 0
        except MissingFileError:
            return False

    def is_dir(self) -> bool:
        if self.folder is not None or self._is_web:
            return bool(self.folder)
        try:
            is_file = self.is_file()
        except DeniedError:  # A policy for `folder/*` does not cover the key `folder`.
            if self.listing():
                return True
            raise
        return not is_file and bool(self._children)

    def exists(self) -> bool:
        return self.is_file() or self.is_dir()

    def iterdir(self) -> Iterator["RemotePath"]:
        return iter(self._children)

    def listing(self) -> list["RemotePath"] | None:
        """Return what a folder holds, or None if it cannot or may not be listed."""
        try:
            return None if self._is_web else self._children
        except DeniedError:
            return None

    def glob(self, pattern: str) -> Iterator["RemotePath"]:
        """Yield what matches a pattern, in which `**` stands for any number of folders."""
        first, _, rest = pattern.partition("/")
        if first == "**":
            yield from self.glob(rest or "*")
        for child in self._children:
            if child.name.startswith(".") and not first.startswith("."):
                continue
            if first == "**":
                yield from child.glob(pattern) if child.folder else ()
            elif fnmatch.fnmatchcase(child.name, first) and (child.folder or not rest):
                yield from child.glob(rest) if rest else [child]

    def read_range(self, start: int, size: int) -> Any:
        """Return a buffer of bytes that the object had when it was first looked at."""
        status, reply = self.status, self._get((start, start + size))
        data = reply.data[start : start + size] if reply.whole else reply.data
        if (reply.size, reply.version, len(data)) != (status.size, status.version, size):
            raise StorageError(
                f"{printable(self)} changed after it was opened. Wait until it is written, and "
                "open it again."
            )
        if reply.whole and status.size > max(size, PIECE):
            raise StorageError(f"Cannot read {printable(self)}: {'. '.join(NO_RANGES)}")
        return data

    def ends(self) -> bytes:
        """Return a web object's first and last bytes, since its version may be just a time."""
        if not self._is_web or not (size := min(self.status.size, _SAMPLE)):
            return b""
        return b"".join(
            bytes(self.read_range(start, size)) for start in (0, self.status.size - size)
        )

    def read_bytes(self) -> bytes:
        return bytes(self._get(None).data)

    def open(self, mode: str = "rb") -> "io.BufferedReader[Any]":
        """Return a file to read from front to back."""
        return io.BufferedReader(_Stream(self))

    def check_writable(self) -> None:
        if not self._is_bucket:
            raise StorageError(f"Cannot write {printable(self)}. Write to a bucket or a folder.")
        stores.check_installed()

    def upload(self, content: bytes | Path) -> None:
        """Store bytes or a file's content. The object appears whole, or not at all."""
        self.check_writable()
        self._ask("write", lambda: self._bucket().upload(self.key, content))

    def create(self, content: bytes) -> bool:
        """Store a few bytes unless the object exists. Returns whether they were stored."""
        self.check_writable()
        return self._ask("write", lambda: self._bucket().create(self.key, content))

    def unlink(self) -> None:
        self.check_writable()
        self._ask("remove", lambda: self._bucket().delete(self.key))

    @property
    def _is_web(self) -> bool:
        return self.origin.startswith("http")

    @property
    def _is_bucket(self) -> bool:
        return not self.origin.startswith(("http", "hf"))

    def _bucket(self) -> "Bucket":
        from feedline.storage.buckets import bucket_of

        return bucket_of(self.root)

    def _lister(self) -> "Bucket | Hub":
        from feedline.storage.hub import Hub

        return self._bucket() if self._is_bucket else Hub(self.root)

    def _reader(self) -> "Bucket | Web":
        from feedline.storage.web import Web

        return Web(self.root) if self._is_web else self._lister()

    @property
    def _children(self) -> list["RemotePath"]:
        if self._is_web:
            raise ArgumentError(
                f"Cannot list {printable(self)}, since a web server has no folders. Give each "
                "file's URL, or name@N."
            )

        def listed() -> list[RemotePath]:
            folders, files = self._ask("list", lambda: self._lister().children(self.key))
            return [
                *(replace(self, key=key, folder=True) for key in folders),
                *(replace(self, key=key, folder=False) for key in files),
            ]

        return self._once("children", listed)

    def _once(self, name: str, find: Callable[[], R]) -> R:
        """In Python 3.11, `cached_property` would let just one path ask at a time."""
        known = vars(self)
        found: R = known[name] if name in known else known.setdefault(name, find())
        return found

    def _ask(self, action: str, call: Callable[[], R]) -> R:
        return retries.ask(action, self, call)

    def _get(self, span: Span | None, *, fresh: bool = False) -> Reply:
        return self._ask("read", lambda: self._reader().get(self.key, span, fresh=fresh))


AnyPath: TypeAlias = Path | RemotePath


class _Stream(io.RawIOBase):
    """Reads an object in order, with several pieces on their way."""

    def __init__(self, path: RemotePath) -> None:
        self._coming: deque[Errand[Any]] = deque()
        self.name, self._path, self._size = str(path), path, path.status.size
        self._piece = memoryview(b"")
        self._asked = self._position = 0
        if not path.status.has_ranges:
            self._piece, self._asked = memoryview(path.read_range(0, self._size)), self._size

    def readable(self) -> bool:
        return True

    def close(self) -> None:
        while self._coming:
            self._coming.pop().cancel()
        super().close()

    def tell(self) -> int:
        return self._position

    def readinto(self, buffer: Any) -> int:
        while len(self._coming) < _PIECES_AHEAD and (size := min(PIECE, self._size - self._asked)):
            self._coming.append(Errand(functools.partial(self._path.read_range, self._asked, size)))
            self._asked += size
        if not self._piece and self._coming:
            self._piece = memoryview(self._coming[0].result())
            self._coming.popleft()
        size = min(len(buffer), len(self._piece))
        buffer[:size], self._piece = self._piece[:size], self._piece[size:]
        self._position += size
        return size
