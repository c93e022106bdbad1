"""From the stored bytes of blocks to their records, with every checksum verified."""

import numpy as np

from feedline.arrays.spans import Spans
from feedline.core.options import KIB
from feedline.core.types import Array, Bytes, Ints, Struct
from feedline.formats.arrayrecord.codecs import new_codecs
from feedline.formats.arrayrecord.faults import BAD_DATA, BAD_HEADER
from feedline.formats.arrayrecord.framing import (
    GROUP,
    HEADER,
    SHARED_BLOCK,
    TRANSPOSED,
    after,
    gather,
    read_header,
)
from feedline.formats.arrayrecord.groups import set_fault
from feedline.formats.arrayrecord.highway import highway_hash
from feedline.formats.arrayrecord.simple import decode_simple
from feedline.formats.arrayrecord.transposed import decode_transposed
from feedline.formats.tfrecord.framing import CHANGED, FRAME, UNREADABLE
from feedline.jit import memory
from feedline.jit.kernel import helper, kernel
from feedline.jit.native import SLACK
from feedline.storage.chunks import TABLE_ENTRY
from feedline.storage.crc import advance

BLOCK = np.dtype(
    [("offset", "<i8"), *((name, "<u4") for name in ("size", "count", "digest", "stored"))]
)
"""A stored index is an array of these. `stored` is the bytes of the file that a block covers.

`size` is what its records would take in a TFRecord file, so that both formats shuffle alike.
"""

_FIRST_SCRATCH = 16 * KIB


def decode(
    blocks: Array, raw: Bytes, places: Ints, buffer: Bytes | None = None
) -> tuple[Spans, Ints]:
    """Return the records of some blocks, and their positions in their files.

    Each block lies at its place in `raw`, which is changed, or else has -1 for one. A bad record
    has a fault in place of its size. A position is the group's offset plus the number in the group.
    """
    count, size = int(blocks["count"].sum()), int(blocks["size"].sum())
    if buffer is None:
        buffer = memory.empty(TABLE_ENTRY * count + size + SLACK)
    table = buffer[: TABLE_ENTRY * count].view(np.int64).reshape(count, 2)
    rest = buffer[TABLE_ENTRY * count :]  # Positions take some of the room of the frames.
    positions, data = rest[: 8 * count].view(np.int64), rest[8 * count :]
    groups = memory.empty(min(count, len(raw) // HEADER) + 1, GROUP)
    groups = groups[: _verify(blocks, raw, places, groups, table, positions)]
    codecs, scratch = new_codecs(), np.empty(_FIRST_SCRATCH, np.uint8)
    transposed = [decode_transposed] if (groups["kind"] == TRANSPOSED).any() else []
    for decoder in decode_simple, *transposed:
        waiting = groups
        while len(waiting):
            done, needed = decoder(codecs, waiting, raw, data, table, scratch)
            if len(waiting := waiting[done:]):
                scratch = memory.empty(needed + needed // 8)
    return Spans(table, buffer), positions


@kernel
def _verify(
    blocks: Array, raw: Bytes, places: Ints, groups: Array, table: Ints, positions: Ints
) -> int:
    """List the groups that are whole, and return their number. Other records get their faults."""
    found = row = target = 0
    for i in range(len(blocks)):
        block, count = blocks[i], int(np.int64(blocks[i]["count"]))
        for k in range(row, row + count):
            table[k, 0], table[k, 1], positions[k] = table.ctypes.data, UNREADABLE, block["offset"]
        if places[i] >= 0:
            own = groups[found:]
            whole = _verify_block(block, raw[places[i] :], own, table[row:], positions[row:])
            for k in range(whole):
                own[k]["source"] += places[i]
                own[k]["target"] += target
                own[k]["row"] += row
            found += whole
        row, target = row + count, target + block["size"] - FRAME * count
    return found


@helper
def _verify_block(block: Struct, raw: Bytes, groups: Array, table: Ints, positions: Ints) -> int:
    """Do the same for the block that `raw` starts with."""
    base, end, count = (
        block["offset"],
        int(np.int64(block["stored"])),
        int(np.int64(block["count"])),
    )
    position = row = target = digest = whole = 0
    headless, room = False, block["size"] - FRAME * count
    while position < end and row < count:
        group, offset = groups[whole], base + position
        fault = read_header(raw, position, end, offset, group)
        if fault == BAD_HEADER:
            position, later = _after_damage(raw, position, end, base, count - row, group)
            headless, size = True, count - row - later
        else:
            size, decoded = group["count"], group["decoded"]
            fits = group["end"] <= base + end and decoded <= room - target
            if fault or not fits or not 0 < size <= count - row:
                break
            start = after(offset, HEADER) - base
            good = gather(raw, start, base + start, group["size"], raw, start)
            if good and highway_hash(raw, start, group["size"]) == group["data_hash"]:
                group["source"], group["target"], group["row"] = start, target, row
                whole += 1
            else:
                fault = BAD_DATA
            position, target = group["end"] - base, target + decoded
            digest = advance(digest, group["hash"])
        for k in range(size):
            table[row + k, 1], positions[row + k] = fault, offset + k
        row += size
    if position == end and row == count and (headless or digest == block["digest"]):
        return whole
    set_fault(table[:count], CHANGED)  # These are not the records that were indexed.
    return 0


@helper
def _after_damage(
    raw: Bytes, position: int, end: int, base: int, count: int, group: Struct
) -> tuple[int, int]:
    """Return where whole headers lead on to a block's end, after a damaged one, and their records.

    Those must be fewer than `count`. If there is no such place, it is the end itself.
    """
    start, later = position + HEADER if end <= SHARED_BLOCK else end, 0
    position = start
    while position < end:
        fault = read_header(raw, position, end, base + position, group)
        size = group["count"]
        if not fault and group["end"] <= base + end and 0 < size < count - later:
            position, later = group["end"] - base, later + size
        else:
            start, position, later = position + 1, position + 1, 0
    return min(start, end), later
