"""The entropy decoder of baseline JPEGs, which stands in for libjpeg's own.

Three quarters of libjpeg's time goes to this step, mostly in branches that it mispredicts. Here
the stuffed bytes are removed beforehand, `huffman_lanes` turns the rest into tokens, and those are
put in their places. Anything irregular only sets a flag, and libjpeg then decodes the picture again
by itself.
"""

import numpy as np

from feedline.core.types import Array, Bytes, Struct, i64
from feedline.jit.kernel import helper, inline
from feedline.jit.native import (
    array_at,
    c_callback,
    c_function,
    copy_bytes,
    load8,
    load32,
    load64,
    store32,
    store64,
    unlikely,
)
from feedline.media.images import decompressor as members
from feedline.media.images.decompressor import component
from feedline.media.images.guard import STATE_SIZE
from feedline.media.images.huffman_lanes import (
    BAD,
    MOST_BLOCKS,
    OVER,
    OVERRUN,
    READER,
    SPAN,
    next_lane,
    set_block,
    start_reading,
)
from feedline.media.images.huffman_tables import TABLE, update_table

_STATE = np.dtype(
    [
        *((name, "i8") for name in ("token", "failed", "interval", "until_restart", "blocks")),
        ("components", "i8", MOST_BLOCKS),  # That of each block.
        ("last_dc", "i8", 9),
        ("spare", "i2", 64 * MOST_BLOCKS),  # Takes the values of an MCU that nobody wants.
    ]
)
_TABLES_START, _TABLE_SIZE = _STATE.itemsize, TABLE.itemsize
_READER_START = _TABLES_START + 8 * _TABLE_SIZE
PERSISTENT = (_READER_START + READER.itemsize + 63) & -64
"""The bytes of state and tables, which last from one picture to the next."""

_TOKEN = np.dtype(
    [("bits", "u1"), ("first_value", "i1"), ("place", "u2"), ("first_place", "u2"), ("value", "i2")]
)
_ORDER = sorted(range(64), key=lambda i: (i // 8 + i % 8, (i // 8, i % 8)[(i // 8 + i) % 2 == 0]))
ZIGZAG = np.array(_ORDER + [63] * (SPAN - 64), np.uint16)
"""Where each place lies in a block. Those past its end stand for its last, as in libjpeg."""
_PLACES = (64 * np.arange(MOST_BLOCKS)[:, None] + ZIGZAG).astype(np.uint16).ravel()

_find_byte = c_function("memchr", "intp", "intp", "int32", "intp")


@helper
def huffman_room(size: int) -> int:
    """Return the scratch bytes for a JPEG of this size."""
    return (size + size // 4 + 2 * OVERRUN + 63) & -64


@helper
def reset_tables(persistent: int) -> None:
    """Mark the Huffman tables in uninitialised memory as not yet built."""
    tables = array_at(persistent + _TABLES_START, 8, TABLE)
    for i in range(8):
        tables[i]["codes"][1] = 0xFF  # No code has so many of one bit.


@helper
def install_decoder(decompressor: Bytes, persistent: int, share: float, scratch: Bytes) -> bool:
    """Replace the entropy decoder of a JPEG that was just started, if it has one plain scan.

    `share` is about how much of the scan will be read.
    """
    count = load32(decompressor, members.IN_SCAN)
    one_scan = count == load32(decompressor, members.COMPONENTS)
    if not one_scan or load64(decompressor, members.PROGRESSIVE_AND_ARITHMETIC):
        return False
    state, blocks = array_at(persistent, 1, _STATE)[0], load32(decompressor, members.BLOCKS)
    reader = array_at(persistent + _READER_START, 1, READER)[0]
    for b in range(blocks):
        state["components"][b] = load32(decompressor, members.MEMBERS + 4 * b)
        following = b + 1 if b + 1 < blocks else 0
        ac = _table_of(decompressor, persistent, b, 1)
        set_block(reader, b, following, ac, _table_of(decompressor, persistent, following, 0))
    source = array_at(load64(decompressor, members.SOURCE), 2, np.int64)
    interval = load32(decompressor, members.RESTART_INTERVAL)
    units = load32(decompressor, members.UNITS_ACROSS) * load32(decompressor, members.UNITS_DOWN)
    restarts = (units - 1) // interval if interval else 0
    size = _unstuff(array_at(source[0], source[1], np.uint8), restarts, scratch)
    start_reading(reader, scratch[:size], int(8 * size * share))
    state["failed"] = state["until_restart"] = 0
    state["interval"], state["blocks"] = interval or -1, blocks
    store64(decompressor, members.CLIENT, persistent)
    entropy = array_at(load64(decompressor, members.ENTROPY), 16, np.uint8)
    store64(entropy, members.DECODE_MCU, c_callback(_decode_mcu))
    return True


@helper
def succeeded(persistent: int) -> bool:
    """Return whether all that was decoded since `install_decoder` was regular."""
    return not array_at(persistent, 1, _STATE)[0]["failed"]


@inline
def give_up(persistent: int) -> None:
    """Leave the picture to libjpeg."""
    array_at(persistent, 1, _STATE)[0]["failed"] = 1


@helper
def _table_of(decompressor: Bytes, persistent: int, block: int, ac: int) -> int:
    """Return the address of the DC or AC table of a block, which is then up to date."""
    own = component(decompressor, load32(decompressor, members.MEMBERS + 4 * block))
    number = 4 * ac + own["tables"][ac]
    address = persistent + _TABLES_START + int(number) * _TABLE_SIZE
    codes = load64(decompressor, members.HUFFMAN_TABLES + 8 * number)
    update_table(array_at(address, 1, TABLE)[0], codes, ac)
    return address


@helper
def _unstuff(data: Bytes, restarts: int, out: Bytes) -> int:
    """Copy a scan without the zero after each 0xFF, and return the size of the copy.

    Each restart interval follows its size. So many markers of them are passed, if they are in
    order. Any other marker ends the scan.
    """
    start, head, size, passed = 0, 0, 4, 0
    while start < len(data):
        found = _find_byte(data.ctypes.data + start, 0xFF, len(data) - start - 1)
        stop = i64(found - data.ctypes.data) if found else len(data)
        marker = load8(data, stop + 1) if found else 1
        kept = stop - start + (marker == 0)
        copy_bytes(out, size, data, start, kept)
        start, size = stop + 2, size + kept
        if marker:
            fits = size + len(data) - start + 2 * OVERRUN <= len(out)
            if passed == restarts or marker != 0xD0 + passed % 8 or not fits:
                break
            store32(out, head, size - head - 4)
            head, size, passed = size, size + 4, passed + 1
    store32(out, head, size - head - 4)
    store32(out, size, 0)
    return size


@helper
def _decode_mcu(address: int, blocks: int) -> int:
    """Serve as libjpeg's `decode_mcu`. It lists blocks that lie end to end, unless it is 0."""
    persistent = load64(array_at(address, STATE_SIZE, np.uint8), members.CLIENT)
    spare = array_at(persistent, 1, _STATE)[0]["spare"]
    out = array_at(blocks, 1, np.int64)[0] if blocks else i64(spare.ctypes.data)
    decode_unit(persistent, i64(_PLACES.ctypes.data), out, len(spare))
    return 1


@helper
def decode_unit(persistent: int, places_at: int, values_at: int, size: int) -> None:
    """Put the next MCU among `size` values that are zero, by a table of where each place lies."""
    state = array_at(persistent, 1, _STATE)[0]
    count, token = state["blocks"], state["token"]
    places, values = (
        array_at(places_at, count * SPAN, np.uint16),
        array_at(values_at, size, np.int16),
    )
    restart, place = state["until_restart"] == 0, OVER
    while not state["failed"]:
        if not restart:
            token, place = _place_values(token, (count - 1) * SPAN + 63, places, values)
            if place != OVER:
                break
        token, fresh = next_lane(array_at(persistent + _READER_START, 1, READER)[0])
        state["failed"] = token == 0 or (fresh and not restart)
        if fresh:
            restart, state["until_restart"] = False, state["interval"]
            for c in range(4):
                state["last_dc"][c] = 0
    state["failed"] |= place == BAD
    state["token"], state["until_restart"] = token, state["until_restart"] - 1
    for b in range(count):
        own, dc = np.uint64(state["components"][b]), places[np.uint64(b * SPAN)]
        values[dc] = state["last_dc"][own] = state["last_dc"][own] + values[dc]


@inline
def _place_values(address: int, last: int, places: Array, values: Array) -> tuple[int, int]:
    """Follow tokens up to one whose place is `last` or more. Returns the next, and that place."""
    while True:
        token = array_at(address, 1, _TOKEN)[0]
        place, address = i64(token["place"]), address + 8
        if unlikely(place >= last):
            if place < BAD:
                _place(token, places, values)
            return address, place
        _place(token, places, values)


@inline
def _place(token: Struct, places: Array, values: Array) -> None:
    first, second = places[token["first_place"]], places[token["place"]]
    first_value, value = token["first_value"], token["value"]
    values[first], values[second] = first_value, value
