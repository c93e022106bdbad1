"""The entropy decoder of baseline JPEGs, which stands in for libjpeg's own.

Three quarters of libjpeg's time goes to this step, mostly in branches that it mispredicts. Here
the stuffed bytes are removed beforehand, and one lookup gives a symbol's length, run and sign.
Anything irregular only sets a flag, and libjpeg then decodes the picture again by itself.
"""

import numpy as np

from feedline.core.kernel import helper, inline
from feedline.core.native import (
    array_at,
    c_callback,
    c_function,
    copy_bytes,
    load8,
    load32,
    load64,
    shift_right,
    store64,
    swap_bytes,
)
from feedline.core.types import Array, Bytes, i64
from feedline.images.guard import STATE_SIZE

# Members of `jpeg_decompress_struct`, of a component, and of the entropy decoder.
_CLIENT, _SOURCE, _COMPONENTS, _TABLES, _PROGRESSIVE_AND_ARITHMETIC = 24, 40, 56, 232, 316
_RESTART_INTERVAL, _IN_SCAN, _SCAN_COMPONENTS = 372, 440, 448
_BLOCKS, _MEMBERS, _ENTROPY = 488, 492, 616
_TABLE_NUMBERS, _DECODE_MCU = 20, 8

_PEEK = 11  # Bits that index a table: a code of up to 10, and the sign after it.
_LONG = 1 << 14  # Entries for longer codes, by 17 bits. There are at most 256, of 64 entries each.
_TABLE = (1 << _PEEK) + _LONG + 2

_STATE = np.dtype(
    [
        *((name, "i8") for name in ("position", "size", "failed", "until_restart", "restarts")),
        ("last_dc", "i8", 4),
        ("tables", "i8", (4, 2)),  # For each component, the addresses of its two tables.
        ("spare", "i2", 64),  # Takes the values of a block that nobody wants.
    ]
)
_WORDS = _STATE.itemsize // 8
_DATA = 8 * _WORDS + 8 * 4 * _TABLE
_OVERRUN = 4096  # More than the longest MCU, which is all that is read before the end is noticed.

# Where each value of the zigzag order lies in a block. Past the end, the last place is still zero.
_PLACES = np.array(
    sorted(range(64), key=lambda i: (i // 8 + i % 8, (i // 8, i % 8)[(i // 8 + i) % 2 == 0]))
    + [63] * 80,
    np.uint8,
)

_find_byte = c_function("memchr", "intp", "intp", "int32", "intp")


@helper
def huffman_room(size: int) -> int:
    """Return the scratch bytes for a JPEG of this size."""
    return (_DATA + size + _OVERRUN + 63) & -64


@helper
def take_over(decompressor: Bytes, scratch: Bytes) -> bool:
    """Replace the entropy decoder of a JPEG that was just started, if it has one plain scan."""
    count = load32(decompressor, _IN_SCAN)
    if load64(decompressor, _PROGRESSIVE_AND_ARITHMETIC) or count != load32(
        decompressor, _COMPONENTS
    ):
        return False
    state, built = array_at(scratch.ctypes.data, 1, _STATE)[0], 0
    for c in range(count):
        component = array_at(load64(decompressor, _SCAN_COMPONENTS + 8 * c), 32, np.uint8)
        for ac in range(2):
            number = 4 * ac + load32(component, _TABLE_NUMBERS + 4 * ac)
            address = state["tables"][c, ac] = (
                scratch.ctypes.data + 8 * _WORDS + 4 * _TABLE * number
            )
            if not built >> number & 1:
                codes = array_at(load64(decompressor, _TABLES + 8 * number), 17 + 256, np.uint8)
                _build_table(codes, ac, array_at(address, _TABLE, np.int32))
            built |= 1 << number
        state["last_dc"][c] = 0
    source = array_at(load64(decompressor, _SOURCE), 2, np.int64)
    state["size"] = _unstuff(array_at(source[0], source[1], np.uint8), scratch[_DATA:])
    state["position"] = state["failed"] = state["restarts"] = 0
    state["until_restart"] = load32(decompressor, _RESTART_INTERVAL) or -1
    store64(decompressor, _CLIENT, scratch.ctypes.data)
    entropy = array_at(load64(decompressor, _ENTROPY), 16, np.uint8)
    store64(entropy, _DECODE_MCU, c_callback(_decode_mcu))
    return True


@helper
def went_well(scratch: Bytes) -> bool:
    """Return whether all that was decoded since `take_over` was regular."""
    return not array_at(scratch.ctypes.data, 1, _STATE)[0]["failed"]


@helper
def _unstuff(data: Bytes, out: Bytes) -> int:
    """Copy a scan without the zero after each 0xFF, and return its size. Restarts are kept."""
    start = size = 0
    while start < len(data):
        found = _find_byte(data.ctypes.data + start, 0xFF, len(data) - start - 1)
        stop = i64(found - data.ctypes.data) if found else len(data)
        marker = load8(data, stop + 1) if found else 1
        kept = stop - start + (1 if marker == 0 else 2 if marker >> 3 == 0xD0 >> 3 else 0)
        copy_bytes(out, size, data, start, kept)
        start, size = stop + 2 if kept > stop - start else len(data), size + kept
    return size


@helper
def _build_table(codes: Bytes, ac: int, table: Array) -> None:
    """Fill a table from the counts and symbols of a Huffman code, which libjpeg has checked.

    An entry holds the bits to consume, the places to advance, and what to add to those bits to get
    the value. It is 0 for a longer or a bad code. The last two give the range of the longer ones.
    """
    for i in range(1 << _PEEK):
        table[i] = 0
    code, symbol, first_long = 0, 17, 0
    for length in range(1, 17):
        first_long = code << 17 - length if length == _PEEK else first_long
        for _ in range(codes[length]):
            run, size = codes[symbol] >> 4, codes[symbol] & 15
            advance = 0 if not ac else run + 1 if size or run == 15 else 64
            entry = (length + size) | advance << 8 if size <= 11 else 0
            half = 1 << (_PEEK if length < _PEEK else 17) - length - 1
            at = 2 * half * code + (0 if length < _PEEK else (1 << _PEEK) - first_long)
            for positive in range(2):  # A value that starts with a 0 bit is negative.
                bias = -(code << size) - (0 if positive else (1 << size) - 1)
                part = table[at + positive * half :][:half]
                for i in range(len(part)):
                    part[i] = entry | bias << 16 if entry else 0
            code, symbol = code + 1, symbol + 1
        code <<= 1
    table[-2], table[-1] = first_long, code - first_long


@inline
def _entry(table: Array, bits: int) -> int:
    entry = table[np.uint64(shift_right(bits, 64 - _PEEK))]
    if entry == 0:
        long = shift_right(bits, 47) - table[_TABLE - 2]
        entry = table[(1 << _PEEK) + long] if 0 <= long < table[_TABLE - 1] else entry
    return i64(entry)


@inline
def _value(bits: int, entry: int) -> int:
    return int(shift_right(bits, -entry & 63) + (entry >> 16))


@helper
def _decode_mcu(address: int, blocks: int) -> int:
    """Decode the next few blocks into those that `blocks` lists, unless it is 0."""
    decompressor = array_at(address, STATE_SIZE, np.uint8)
    client = load64(decompressor, _CLIENT)
    state = array_at(client, 1, _STATE)[0]
    data, position = array_at(client + _DATA, state["size"] + _OVERRUN, np.uint8), state["position"]
    if state["until_restart"] == 0:
        position = (position + 7 & -8) + 16
        marker = load32(data, (position >> 3) - 2) & 0xFFFF
        state["failed"] |= marker != 0xD0FF + (state["restarts"] % 8 << 8)
        state["until_restart"] = load32(decompressor, _RESTART_INTERVAL)
        state["restarts"] += 1
        for c in range(4):
            state["last_dc"][c] = 0
    state["until_restart"] -= 1
    for b in range(0 if state["failed"] else load32(decompressor, _BLOCKS)):
        c = load32(decompressor, _MEMBERS + 4 * b)
        out = array_at(blocks, b + 1, np.int64)[b] if blocks else state["spare"].ctypes.data
        dc, ac = state["tables"][c, 0], state["tables"][c, 1]
        block = array_at(out, 64, np.int16)
        position = _decode_block(
            data, position, array_at(dc, _TABLE, np.int32), array_at(ac, _TABLE, np.int32), block
        )
        if not 0 <= position <= 8 * state["size"]:
            state["failed"], position = 1, 0
            break
        block[0] = state["last_dc"][c] = state["last_dc"][c] + block[0]
    state["position"] = position if not state["failed"] else 0
    return 1


@inline
def _decode_block(data: Bytes, position: int, dc: Array, ac: Array, block: Array) -> int:
    """Decode a block that starts at a bit's position, and return where it ends, or -1."""
    bits = swap_bytes(load64(data, position >> 3)) << (position & 7)
    entry, k = _entry(dc, bits), 0
    block[0] = _value(bits, entry)
    while entry and k < 63:
        # A symbol takes at most 27 bits, so the word from before the last one still holds the next.
        # No lookup waits for a load.
        following = bits << (entry & 63)
        position += entry & 63
        bits = swap_bytes(load64(data, position >> 3)) << (position & 7)
        entry = _entry(ac, following)
        k += entry >> 8 & 0xFF
        block[_PLACES[np.uint64(k)]] = _value(following, entry)
    return position + (entry & 63) if entry else -1
