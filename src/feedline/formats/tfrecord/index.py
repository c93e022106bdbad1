"""The index of one file: its records, in blocks that are read whole."""

import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from feedline.arrays.runs import offsets_of
from feedline.core.options import KIB
from feedline.core.threads import Tick
from feedline.core.types import Array, Bytes
from feedline.formats.tfrecord.framing import (
    CUT,
    FOOTER,
    FRAME,
    HEADER,
    corrected_length,
    fold,
    framing_error,
    length_at,
)
from feedline.jit.kernel import helper, kernel
from feedline.jit.native import copy_bytes, load32
from feedline.storage.cached_objects import CachedObject
from feedline.storage.posix import read_at
from feedline.storage.remote import PIECE, AnyPath, RemotePath
from feedline.storage.shared_arrays import Writer, shared_arrays, stretches

VERSION = 1
BLOCK = np.dtype([("offset", "<i8"), ("size", "<u4"), ("count", "<u4"), ("digest", "<u4")])
"""A stored index is an array of these. How records fall into blocks decides every shuffle."""

BLOCK_SIZE = 64 * KIB
_BLOCKS_PER_CALL = 1024


def build_index(
    plain: AnyPath,
    name: AnyPath,
    tick: Tick,
    *,
    skip: bool = False,
    cached: CachedObject | None = None,
) -> Array:
    """Return the blocks of the uncompressed file `plain`, which errors call `name`.

    Only lengths are checked here, so that large local records are hopped over, not read. With
    `skip`, each damaged stretch of a local file is a `gap`. What is downloaded goes to `cached`.
    """

    def make(out: Writer) -> None:
        out.append("", np.empty(0, BLOCK))
        record = 0
        walk = _walk_file(plain, skip) if isinstance(plain, Path) else _walk_object(plain, cached)
        for blocks in walk:
            if len(blocks) and not blocks["count"][0] and not skip:
                offset, _, _, fault = blocks[0].tolist()
                raise framing_error(name, record, offset, -fault)
            out.append("", blocks)
            record += int(blocks["count"].sum())
            tick(int(blocks["size"].sum()))

    return shared_arrays(None, make)[""]


def load_index(stored: bytes | memoryview, size: int | None, gaps: bool) -> Array | None:
    """Return a stored index, unless it fits no file, or none of `size` bytes."""
    if len(stored) % BLOCK.itemsize:
        return None
    blocks, end = np.frombuffer(stored, BLOCK), 0
    if not blocks["count"].all():  # A gap's size is only an estimate.
        return blocks if gaps else None
    for part in stretches(len(blocks)):
        counts, sizes = blocks["count"][part], blocks["size"][part]
        ends = end + offsets_of(sizes)
        fitting = (counts <= sizes // FRAME) & ((counts == 1) | (sizes <= BLOCK_SIZE))
        if not (fitting & (blocks["offset"][part] == ends[:-1])).all():
            return None
        end = int(ends[-1])
    return blocks if size in (None, end) else None


def gap(offset: int, size: int, fault: int) -> Array:
    """Return a block of no records for some lost bytes, with their fault for a digest."""
    return np.array([(offset, min(size, 0xFFFFFFFF), 0, -fault)], BLOCK)


def _walk_file(path: Path, skip: bool) -> Iterator[Array]:
    window = np.empty(BLOCK_SIZE, np.uint8)
    with path.open("rb", buffering=0) as opened:
        file = opened.fileno()
        offset, size = 0, os.fstat(file).st_size
        while offset < size:
            blocks = np.empty(_BLOCKS_PER_CALL, BLOCK)
            count, offset, fault = _scan(file, window[:0], offset, size, window, blocks)
            yield blocks[:count].copy()
            if fault:
                resumed = _resume(file, offset, size, window) if skip and fault != CUT else size
                yield gap(offset, resumed - offset, fault)
                offset = resumed


def _resume(file: int, offset: int, size: int, window: Bytes) -> int:
    """Return where the record after a damaged header starts."""
    # A record that holds TFRecords would mislead a search, so a header is corrected if it can be.
    if (length := corrected_length(os.pread(file, HEADER, offset))) >= 0:
        return min(offset + FRAME + length, size)
    found, offset = False, offset + 1
    while not found and offset < size:
        found, offset = _search(file, offset, window)
    return min(offset, size)


def _walk_object(path: RemotePath, cached: CachedObject | None) -> Iterator[Array]:
    """A request for each header would take longer than the download, so this reads it all.

    It never reads the cache, since there is no index yet to verify that by.
    """
    window, held, start = np.empty(BLOCK_SIZE, np.uint8), bytearray(), 0
    with path.open() as file:
        while start < path.status.size:
            piece = file.read(PIECE)
            if cached:
                cached.keep(start + len(held), piece)
            held += piece
            ended = start + len(held) == path.status.size
            blocks = np.empty(_BLOCKS_PER_CALL, BLOCK)
            stop = len(held) if ended else len(held) - BLOCK_SIZE
            count, end, fault = _scan(-1, np.frombuffer(held, np.uint8), 0, stop, window, blocks)
            blocks["offset"][:count] += start
            yield blocks[:count].copy()
            if fault and (ended or fault != CUT):
                yield gap(start + end, path.status.size - start - end, fault)
                return
            del held[:end]
            start += end


@helper
def _peek(file: int, held: Bytes, window: Bytes, size: int, offset: int) -> int:
    """Fill `window` from a file or, with none, from `held`. Returns how many bytes there were."""
    if file >= 0:
        return read_at(file, window, 0, size, offset)
    size = max(0, min(size, len(held) - offset))
    copy_bytes(window, 0, held, min(offset, len(held)), size)
    return size


@kernel
def _scan(
    file: int, held: Bytes, offset: int, size: int, window: Bytes, blocks: Array
) -> tuple[int, int, int]:
    """Fill `blocks` from `offset` on. Returns how many, where they end, and a fault or 0."""
    for i in range(len(blocks)):
        if offset >= size:
            return i, offset, 0
        length = length_at(window, 0, _peek(file, held, window, HEADER, offset))
        if length < 0:
            return i, offset, length
        if FRAME + length > BLOCK_SIZE // 2:  # It is a block of its own.
            count = int(_peek(file, held, window, FOOTER, offset + HEADER + length) == FOOTER)
            used, digest = FRAME + length, fold(0, length, load32(window, 0))
        else:
            got = _peek(file, held, window, BLOCK_SIZE, offset)
            count, used, digest = _small_records(window, got)
        if count == 0:
            return i, offset, CUT
        block = blocks[i]
        block["offset"], block["size"] = offset, used
        block["count"], block["digest"] = count, digest
        offset += used
    return len(blocks), offset, 0


@kernel
def _search(file: int, offset: int, window: Bytes) -> tuple[bool, int]:
    """Returns whether one window has a header, and its offset or the next to try."""
    end = read_at(file, window, 0, len(window), offset)
    for position in range(end - HEADER + 1):
        if length_at(window, position, end) >= 0:
            return True, offset + position
    return False, offset + max(1, end - HEADER + 1)


@helper
def _small_records(window: Bytes, end: int) -> tuple[int, int, int]:
    """Return the count, bytes and digest of the whole, small records at the start of `window`."""
    count = used = digest = 0
    while True:
        length = length_at(window, used, end)
        if length < 0 or FRAME + length > min(end - used, BLOCK_SIZE // 2):
            return count, used, digest
        digest = fold(digest, length, load32(window, used + HEADER + length))
        used += FRAME + length
        count += 1
