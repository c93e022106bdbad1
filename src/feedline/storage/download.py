"""Many ranges of remote objects for one buffer: from the cache, or else fetched at once."""

import functools
import itertools
import os
import weakref
from collections.abc import Callable, Sequence
from typing import Self

import numpy as np

from feedline.arrays.spans import Spans
from feedline.core.metering import byte_counter
from feedline.core.types import Array, Bytes, Ints
from feedline.jit.kernel import kernel
from feedline.storage.cached_objects import PAGE, CachedObject
from feedline.storage.freshness import Freshness
from feedline.storage.posix import read_at, switch_file
from feedline.storage.remote import PIECE, RemotePath
from feedline.storage.waiting import Errand

_GAP = 64  # So few bytes between two ranges, as between two values, are not worth a request.
_WINDOW = 2048  # So much of a map is read at a time, which covers 8 MiB of its object.


class Objects:
    """The remote ones among some files, by the files' numbers."""

    def __init__(self, objects: Sequence[CachedObject | RemotePath | None], local: Spans) -> None:
        """A bare URL is never cached. `local` has the other files' paths, as C strings."""
        self.objects, self.local = objects, local
        self.cached = {n: each for n, each in enumerate(objects) if isinstance(each, CachedObject)}
        self.is_remote = np.array([each is not None for each in objects])
        self.map_offsets = np.full(len(objects), -1, np.int64)
        self.map_offsets[list(self.cached)] = [each.map_offset for each in self.cached.values()]
        files = Spans.of([os.fsencode(each.file) + b"\0" for each in self.cached.values()])
        self.with_cached = Spans(local.table.copy(), (local, files))
        """Those paths, and the path in the cache of each object that may be there."""
        self.with_cached.table[list(self.cached)] = files.table

    def are_cached(self) -> bool:
        """Return whether the cache has nearly all their bytes. Padding is never read."""
        spare = sum(each.size for each in self.cached.values()) // 16
        missing = itertools.accumulate(each.missing() for each in self.cached.values())
        return len(self.cached) == self.is_remote.sum() and all(size <= spare for size in missing)


class Download:
    """Ranges to be read together. Its requests and their retries end with it.

    Bytes from the cache may be wrong. Whoever finds a fault must try `again` before reporting it.
    """

    def __init__(self, objects: Objects, ranges: Ints) -> None:
        """Each row of `ranges` is a file's number, an offset, a size, and a place in the buffer."""
        self._objects = objects
        self._buffer: Bytes
        self._errands: list[Errand[None]] = []
        weakref.finalize(self, _cancel, self._errands)
        ranges = self._ranges = ranges[objects.is_remote[ranges[:, 0]]]
        found, window = np.empty(len(ranges), np.bool_), np.empty(_WINDOW, np.uint8)
        _find(ranges, objects.with_cached.table, objects.map_offsets, window, found)
        self._cached, self._missing = ranges[found], ranges[~found]
        self._freshness = Freshness.current()
        numbers = set(self._cached[:, 0].tolist())
        self._questions = self._freshness.ask(objects.cached[number] for number in numbers)
        self.size = int(self._missing[:, 2].sum())
        """The bytes that it asks the network for at first. It counts what it fetches itself."""

    def into(self, buffer: Bytes) -> Self:
        """Start to fetch what the cache lacks."""
        self._buffer = buffer
        self._start(self._missing)
        return self

    def wait(self) -> Spans:
        """Return the paths to read the ranges from. Those with an empty one are in the buffer.

        If the cache has them all, the caller reads each just before it verifies it, which finds it
        in the processor's cache.
        """
        self._freshness.rely_on(self._questions)
        if not self._errands:
            return self._objects.with_cached
        _read(self._cached, self._objects.with_cached.table, self._buffer)
        for errand in self._errands:
            errand.result()
        return self._objects.local

    def again(self) -> bool:
        """If any range came from the cache, start to fetch them all, and return True."""
        if not len(self._cached):
            return False
        self._cached = self._cached[:0]
        self._start(self._ranges)  # The caller may have decoded the others in place.
        return True

    def _start(self, ranges: Ints) -> None:
        run: list[list[int]] = []
        last = -1
        for number, offset, size, place in ranges.tolist():
            if run and not (
                number == last
                and 0 <= offset - run[-1][0] - run[-1][1] <= _GAP
                and offset + size - run[0][0] <= PIECE
            ):
                self._request(last, run)
                run = []
            if run and run[-1][0] + run[-1][1] == offset and run[-1][2] + run[-1][1] == place:
                run[-1][1] += size
            else:
                run.append([offset, size, place])
            last = number
        if run:
            self._request(last, run)

    def _request(self, number: int, run: list[list[int]]) -> None:
        source = self._objects.objects[number]
        assert source
        work = functools.partial(_fetch, source, run, self._buffer, byte_counter())
        self._errands.append(Errand(work))


def _fetch(
    source: CachedObject | RemotePath,
    run: list[list[int]],
    buffer: Bytes,
    count: Callable[[int], None],
) -> None:
    first = run[0][0]
    data = np.frombuffer(source.read_range(first, run[-1][0] + run[-1][1] - first), np.uint8)
    count(len(data))
    for offset, size, place in run:
        buffer[place : place + size] = data[offset - first : offset - first + size]


def _cancel(errands: list[Errand[None]]) -> None:
    for errand in errands:
        errand.cancel()


@kernel
def _find(ranges: Ints, paths: Ints, map_offsets: Ints, window: Bytes, found: Array) -> None:
    """Say of each range whether its object's map has all its pages. `window` is scratch."""
    file, number, start, low, high = -1, -1, 0, 0, 0
    for i in range(len(ranges)):
        if ranges[i, 0] != number:
            number, low, high = ranges[i, 0], 0, 0
            start = map_offsets[number]
            file = switch_file(file, paths[number, 0] if start >= 0 else 0)
        found[i] = file >= 0
        for page in range(ranges[i, 1] // PAGE, (ranges[i, 1] + ranges[i, 2] - 1) // PAGE + 1):
            if file >= 0 and not low <= page < high:
                low, high = page, page + read_at(file, window, 0, len(window), start + page)
            if not low <= page < high or window[page - low] != 1:
                found[i] = False
                break
    switch_file(file, 0)


@kernel
def _read(ranges: Ints, paths: Ints, buffer: Bytes) -> None:
    """What cannot be read becomes zeros, which no checksum passes, as old bytes might."""
    file = -1
    for i in range(len(ranges)):
        number, offset, size, place = ranges[i]
        if i == 0 or number != ranges[i - 1, 0]:
            file = switch_file(file, paths[number, 0])
        for k in range(place + read_at(file, buffer, place, size, offset), place + size):
            buffer[k] = 0
    switch_file(file, 0)
