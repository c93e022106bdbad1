"""Going through the headers of one file's groups, on a disk or in an object store."""

import contextlib
import os
import stat
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from feedline.arrays.spans import Spans
from feedline.core.options import KIB
from feedline.core.types import Array, Bytes, Ints
from feedline.formats.arrayrecord.decoding import BLOCK, decode
from feedline.formats.arrayrecord.faults import CUT
from feedline.formats.arrayrecord.framing import (
    GROUP,
    HEADER,
    MARK,
    SHARED_BLOCK,
    STRIDE,
    is_mark,
    read_header,
)
from feedline.formats.tfrecord.framing import FRAME
from feedline.formats.tfrecord.index import BLOCK_SIZE
from feedline.jit import memory
from feedline.jit.kernel import kernel
from feedline.jit.native import SLACK, load64
from feedline.storage.cached_objects import CachedObject
from feedline.storage.crc import advance
from feedline.storage.posix import read_at
from feedline.storage.remote import PIECE, AnyPath

_LONGEST_HEADER = HEADER + MARK
_HOPPED = 8 * KIB  # After a group of this size, only the next header is read.


class File:
    """An open file."""

    def __init__(
        self, path: AnyPath, size: int, descriptor: int = -1, cached: CachedObject | None = None
    ) -> None:
        """A remote file is always downloaded, and `cached` keeps that."""
        self._cached = cached
        self.path, self.size, self._descriptor = path, size, descriptor
        self._window = np.empty(STRIDE + SLACK, np.uint8)
        self._held = np.zeros(2, np.int64)  # The offsets between which the window lies.

    def read(self, offset: int, size: int) -> Bytes:
        """Return some bytes and `SLACK` more. Those that the file lacks are zeros."""
        data, done = memory.empty(size + SLACK), 0
        while done < min(size, self.size - offset):
            part = min(size - done, self.size - offset - done, PIECE)
            if isinstance(self.path, Path):
                part = os.preadv(self._descriptor, [data[done : done + part].data], offset + done)
            else:
                data[done : done + part] = np.frombuffer(
                    (self._cached or self.path).read_range(offset + done, part), np.uint8
                )
            if not part:
                break
            done += part
        data[done:] = 0
        return data

    def headers(self, offset: int, end: int, most: int) -> tuple[Array, int, int]:
        """Return the next few groups that have records, where they end, and a fault or 0."""
        start, stop = self._held.tolist()
        if self._descriptor < 0 and not start <= offset <= stop - _LONGEST_HEADER:
            size = PIECE if most > 1 else _LONGEST_HEADER
            # Windows that meet leave the cache no gaps, each of which would take a request later.
            start = stop if most > 1 and 0 < offset - stop < PIECE // 2 else offset
            self._window, self._held[:] = self.read(start, size), (start, start + size)
        groups = np.empty(most, GROUP)
        count, offset, fault = _walk(
            self._descriptor, self._window, self._held, offset, end, groups
        )
        return groups[:count], offset, fault

    def records(self, blocks: Array) -> tuple[Spans, Ints]:
        """Return what `decode` does for some blocks that lie close together."""
        start, end = int(blocks["offset"][0]), int(blocks["offset"][-1] + blocks["stored"][-1])
        return decode(blocks, self.read(start, end - start), blocks["offset"] - start)

    def next_group(self, offset: int, end: int) -> int:
        """Return where the marks say that a group after `offset` starts, or else `end`."""
        for mark in range(offset - offset % STRIDE + STRIDE, end, STRIDE):
            back, on = _distances(self.read(mark, MARK))
            if on > 0:
                return mark - back if 0 <= back < mark - offset else min(mark + on, end)
        return end


@contextlib.contextmanager
def opened(path: AnyPath, cached: CachedObject | None = None) -> Iterator[File]:
    """Open a file for the time of a block."""
    if not isinstance(path, Path):
        yield File(path, path.status.size, cached=cached)
        return
    if not stat.S_ISREG((status := path.stat()).st_mode):
        raise OSError("ArrayRecord is read from its end, and so not from a pipe")
    with path.open("rb", buffering=0) as file:
        yield File(path, status.st_size, file.fileno())


def blocks_of(groups: Array) -> tuple[Array, int]:
    """Return the blocks of some groups, and how many groups come before the last block.

    A group whose kind is negative is a block of its own, whose digest is its hash.
    """
    blocks = np.zeros(len(groups), BLOCK)
    count, last = _join(groups, blocks)
    return blocks[:count], last


@kernel
def _walk(
    file: int, window: Bytes, held: Ints, offset: int, end: int, groups: Array
) -> tuple[int, int, int]:
    """With no file, this stops at the window's end."""
    count, wanted = 0, _LONGEST_HEADER
    while offset < end and count < len(groups):
        if offset < held[0] or min(offset + _LONGEST_HEADER, end) > held[1]:
            if file < 0:
                break
            held[0], held[1] = offset, offset + read_at(file, window, 0, wanted, offset)
        group = groups[count]
        fault = read_header(window, offset - held[0], min(held[1], end) - held[0], offset, group)
        if fault or group["end"] > end:
            return count, offset, fault if fault else CUT
        wanted = STRIDE if group["end"] - offset < _HOPPED else _LONGEST_HEADER
        count, offset = count + (group["count"] > 0), group["end"]
    return count, offset, 0


@kernel
def _join(groups: Array, blocks: Array) -> tuple[int, int]:
    """Groups of one record fall into the blocks that the records of a TFRecord file would."""
    count = last = room = 0
    for i in range(len(groups)):
        group = groups[i]
        size, stored = group["decoded"] + FRAME * group["count"], group["end"] - group["offset"]
        alone = size > BLOCK_SIZE // 2 or group["kind"] < 0
        block = blocks[max(0, count - 1)]
        follows = block["offset"] + block["stored"] == group["offset"]
        if alone or size > room or not follows or block["stored"] + stored > SHARED_BLOCK:
            block, count, last, room = blocks[count], count + 1, i, BLOCK_SIZE
            block["offset"] = group["offset"]
        room = -1 if alone else room - size
        block["size"] += size
        block["count"] += group["count"]
        block["stored"] += stored
        digest = advance(int(np.int64(block["digest"])), group["hash"])
        block["digest"] = group["hash"] if group["kind"] < 0 else digest
    return count, last


@kernel
def _distances(mark: Bytes) -> tuple[int, int]:
    """Return how far back its group starts and how far on it ends, or zeros if it is damaged."""
    return (load64(mark, 8), load64(mark, 16)) if is_mark(mark, 0) else (0, 0)
