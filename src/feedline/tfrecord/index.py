"""The index of one file: its records, in blocks that are read whole."""

import os
from pathlib import Path

import numpy as np

from feedline.core.kernel import helper, kernel
from feedline.core.native import load32
from feedline.core.options import KIB
from feedline.core.threads import Tick
from feedline.core.types import Array, Bytes
from feedline.storage.posix import read_at
from feedline.tfrecord.framing import CUT, FOOTER, FRAME, HEADER, fold, framing_error, length_at

VERSION = 1
BLOCK = np.dtype([("offset", "<i8"), ("size", "<u4"), ("count", "<u4"), ("digest", "<u4")])
"""A stored index is an array of these. How records fall into blocks decides every shuffle."""

_BLOCK_SIZE = 64 * KIB
_BLOCKS_PER_CALL = 1024


def build_index(plain: Path, name: Path, tick: Tick) -> Array:
    """Return the blocks of the uncompressed file `plain`, which errors call `name`.

    Only lengths are checked here, so that large records are hopped over, not read.
    """
    parts = [np.empty(0, BLOCK)]
    window = np.empty(_BLOCK_SIZE, np.uint8)
    with plain.open("rb", buffering=0) as file:
        offset, size = 0, os.fstat(file.fileno()).st_size
        while offset < size:
            blocks = np.empty(_BLOCKS_PER_CALL, BLOCK)
            count, end, fault = _scan(file.fileno(), offset, size, window, blocks)
            parts.append(blocks[:count])
            if fault:
                raise framing_error(name, sum(int(p["count"].sum()) for p in parts), end, fault)
            tick(end - offset)
            offset = end
    return np.concatenate(parts)


@kernel
def _scan(file: int, offset: int, size: int, window: Bytes, blocks: Array) -> tuple[int, int, int]:
    """Fill `blocks` from `offset` on. Returns how many, where they end, and a fault or 0."""
    for i in range(len(blocks)):
        if offset >= size:
            return i, offset, 0
        length = length_at(window, 0, read_at(file, window, 0, HEADER, offset))
        if length < 0:
            return i, offset, length
        if FRAME + length > _BLOCK_SIZE // 2:  # It is a block of its own.
            count = int(read_at(file, window, 0, FOOTER, offset + HEADER + length) == FOOTER)
            used, digest = FRAME + length, fold(0, length, load32(window, 0))
        else:
            count, used, digest = _small_records(
                window, read_at(file, window, 0, _BLOCK_SIZE, offset)
            )
        if count == 0:
            return i, offset, CUT
        block = blocks[i]
        block["offset"], block["size"], block["count"], block["digest"] = (
            offset,
            used,
            count,
            digest,
        )
        offset += used
    return len(blocks), offset, 0


@helper
def _small_records(window: Bytes, end: int) -> tuple[int, int, int]:
    """Return the count, bytes and digest of the whole, small records at the start of `window`."""
    count = used = digest = 0
    while True:
        length = length_at(window, used, end)
        if length < 0 or FRAME + length > min(end - used, _BLOCK_SIZE // 2):
            return count, used, digest
        digest = fold(digest, length, load32(window, used + HEADER + length))
        used += FRAME + length
        count += 1
