"""The parts of remote objects that have been downloaded, kept in the cache folder.

An object's file has its bytes at their own offsets, so the kernels read it like a local file. After
the last page comes the map, with a byte for each page that is 1 once the page is written. What has
not been downloaded is a hole. Nothing here is trusted: a reader verifies what it gets, and
downloads it again if that fails. So processes share a file without locks, and nothing is synced.
"""

import contextlib
import functools
import os
import shutil
import threading
import time
import weakref
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from feedline.core.options import KIB, one_of
from feedline.storage import cache
from feedline.storage.remote import RemotePath

PAGE = 4 * KIB
_SUFFIX = ".feedline-remote1"  # The number is the version of the format.
_NO_VERSION = "1970-01-01"  # What stands in if a server sends neither an ETag nor a time.
_IDLE_AFTER = 600  # Seconds without use, after which an object gives way to new ones.
_PAUSE = 30  # Seconds between two marks of use, and between two attempts to find room.


@dataclass
class _Room:
    """What this process may still take of a cache folder without listing it again."""

    reserved: int = 0
    free: int = 0
    """All that there was at the last listing, which holds for refusals until `next_look`."""
    next_look: float = -float("inf")


_rooms: dict[tuple[Path, int], _Room] = {}
_open_objects: "weakref.WeakSet[CachedObject]" = weakref.WeakSet()
_admitting, _listing_open = threading.Lock(), threading.RLock()


class CachedObject:
    """One version of a remote object. While this lives, no other object takes its room."""

    def __init__(self, path: RemotePath, stamp: str) -> None:
        """`stamp` is a digest of the URL, without credentials, and of the object's version."""
        self.path, self._stamp, self.size = path, stamp, path.status.size
        self._pages = -(-self.size // PAGE)
        self.map_offset = self._pages * PAGE
        self._next_mark = self._next_write = -float("inf")
        with _listing_open:
            _open_objects.add(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return CachedObject, (self.path, self._stamp)

    @functools.cached_property
    def file(self) -> Path:
        """Where it lies, if it has been given room."""
        return cache.cache_folder(cache.REMOTE) / f"{self._stamp}{_SUFFIX}"

    def missing(self) -> int:
        """Return about how many of its bytes the cache lacks."""
        with contextlib.suppress(OSError), self.file.open("rb") as file:
            file.seek(self.map_offset)
            return max(0, self.size - PAGE * file.read().count(1))
        return self.size

    def mark_used(self) -> None:
        """Tell other processes that it is in use."""
        if (now := time.monotonic()) > self._next_mark:
            self._next_mark = now + _PAUSE
            with contextlib.suppress(OSError):
                os.utime(self.file)

    def read_range(self, start: int, size: int) -> memoryview:
        """Download some bytes, and keep the pages that they lie in if there is room."""
        if not self._has_room():
            return memoryview(self.path.read_range(start, size))
        first, end = start - start % PAGE, min(self.size, -(-(start + size) // PAGE) * PAGE)
        data = memoryview(self.path.read_range(first, max(end, start + size) - first))
        self._write(first, data)
        return data[start - first : start - first + size]

    def keep(self, start: int, data: bytes) -> None:
        """Keep downloaded bytes if there is room. They are whole pages, or end with the object."""
        if data and self._has_room():
            self._write(start, memoryview(data))

    def _write(self, start: int, data: memoryview) -> None:
        pages = b"\1" * -(-len(data) // PAGE)
        try:
            with self.file.open("r+b", buffering=0) as file:
                if os.pwrite(file.fileno(), data, start) == len(data):
                    os.pwrite(file.fileno(), pages, self.map_offset + start // PAGE)
        except FileNotFoundError:  # It has just been evicted.
            pass
        except OSError:  # The disk is full, or fails.
            self._next_write = time.monotonic() + _PAUSE

    def _has_room(self) -> bool:
        """Return whether its file exists, and make that if the cache has room for all of it."""
        if time.monotonic() < self._next_write:
            return False
        if self._exists():
            return True
        size, root, limit = self.map_offset + self._pages, self.file.parents[1], cache.cache_limit()
        room = _rooms.setdefault((root, limit), _Room())
        if size > limit or (size > room.free and time.monotonic() < room.next_look):
            return False
        with contextlib.suppress(OSError), _admitting, cache.changing_sizes():
            if self._exists():
                return True
            self.file.parent.mkdir(parents=True, exist_ok=True)
            self.file.unlink(missing_ok=True)
            if size > room.reserved and (size <= room.free or time.monotonic() >= room.next_look):
                room.free, room.next_look = _make_room(root, limit, size), time.monotonic() + _PAUSE
                # Listing for each of many objects would take quadratic time, so room is reserved.
                room.reserved = min(room.free, max(size, min(room.free // 8, limit // 64)))
            if size > room.reserved:
                return False
            room.reserved -= size
            with self.file.open("xb") as file:
                file.truncate(size)
            return True
        self._next_write = time.monotonic() + _PAUSE
        return False

    def _exists(self) -> bool:
        with contextlib.suppress(OSError):
            return self.file.stat().st_size == self.map_offset + self._pages
        return False


def may_be_cached(path: RemotePath) -> bool:
    """Return whether the user lets remote data be kept, and a change of this object would show."""
    name = "FEEDLINE_CACHE_REMOTE"
    allowed = one_of(name, os.environ.get(name) or "1", ["0", "1"]) == "1"
    return allowed and not path.status.version.startswith(_NO_VERSION)


def _make_room(root: Path, limit: int, size: int) -> int:
    """Return the bytes that new objects may take, and evict idle ones to get `size`.

    Nothing else is evicted, since all else costs more to make again. Nor is an object in use: with
    more data than room, each would be gone before its next turn. Objects leave free as much of the
    disk as they take.
    """
    entries, idle_since = cache.entries_in(root), time.time() - _IDLE_AFTER
    objects = [entry for entry in entries if entry.is_remote]
    disk = shutil.disk_usage(root).free + sum(entry.written for entry in objects)
    free = min(
        limit - sum(entry.size for entry in entries),
        disk // 2 - sum(entry.size for entry in objects),
    )
    with _listing_open:
        in_use = {f"{each._stamp}{_SUFFIX}" for each in _open_objects}
    idle = [e for e in objects if e.used < idle_since and e.path.name not in in_use]
    if free < size <= free + sum(entry.size for entry in idle):
        for entry in idle:
            if free < size + limit // 8 and cache.evict(entry.path):
                free += entry.size
    return max(0, free)


def _forget_locks() -> None:
    global _admitting, _listing_open
    _admitting, _listing_open = threading.Lock(), threading.RLock()
    _rooms.clear()


os.register_at_fork(after_in_child=_forget_locks)
