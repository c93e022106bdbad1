"""Tables by which one lookup decodes one or two symbols of a JPEG's Huffman code.

An entry holds the bits to consume, the places to advance in the block, and a bias. Those bits, as a
number, plus the bias are the value. So the bias takes away the code and applies the sign. An entry
for two symbols also has the first one's advance, and its value.
"""

import numpy as np

from feedline.core.types import Bytes, Struct, i64
from feedline.jit.kernel import helper, inline
from feedline.jit.native import array_at, c_function, copy_bytes, shift_right

PEEK = 11  # Bits that index a table: a code of up to 10, and the sign after it.
_LONG = 1 << 14  # Entries for longer codes, by 17 bits. There are at most 256, of 64 entries each.
CODES = 17 + 256  # libjpeg's form of a code: how many of each length there are, and the symbols.
PAIRED_ADVANCE = 8
"""The most places that the first of two symbols advances."""

# The fields of an entry, by the bit that each starts at. The bits to consume come first.
FIRST_VALUE, PLACE, FIRST_PLACE, VALUE = 8, 16, 32, 48
BOTH_PLACES = 1 << PLACE | 1 << FIRST_PLACE

TABLE = np.dtype(
    [
        # For a longer or a bad code, these two consume nothing, and hold the table's address.
        ("singles", "i8", 1 << PEEK),
        ("pairs", "i8", 1 << PEEK),
        ("first_long", "i8"),
        ("long_count", "i8"),
        ("codes", "u1", CODES + 31),  # What the table was built from. Most files share theirs.
        ("long", "i8", _LONG),
    ]
)

_compare = c_function("memcmp", "int32", "intp", "intp", "intp")


@inline
def long_entry(entry: int, bits: int) -> int:
    """Return the entry of the symbol that `bits` start with, for one that is empty. Or return 0."""
    table = array_at(shift_right(entry, 8), 1, TABLE)[0]
    long = shift_right(bits, 47) - table["first_long"]
    return i64(table["long"][np.uint64(long)]) if 0 <= long < table["long_count"] else 0


@inline
def with_value(entry: int, bits: int) -> int:
    """Return an entry with the value of its last symbol in place of the bias."""
    return int(entry + (shift_right(bits, -entry & 63) << VALUE))


@helper
def update_table(table: Struct, address: int, ac: int) -> None:
    """Build `table` for the Huffman code at `address`, which libjpeg has checked."""
    if _compare(table["codes"].ctypes.data, address, CODES):
        copy_bytes(table["codes"], 0, array_at(address, CODES, np.uint8), 0, CODES)
        _list_symbols(table, table["codes"], ac)
        if ac:
            _list_pairs(table)


@helper
def _list_symbols(table: Struct, codes: Bytes, ac: int) -> None:
    """Fill in the entries for one symbol. It stands as the first too, and then overwrites that."""
    empty = i64(table["singles"].ctypes.data) << 8
    for i in range(1 << PEEK):
        table["singles"][i] = empty
    code, symbol, first_long = 0, 17, 0
    for length in range(1, 17):
        first_long = code << 17 - length if length == PEEK else first_long
        for _ in range(codes[length]):
            run, size = codes[symbol] >> 4, codes[symbol] & 15
            advance = 0 if not ac else run + 1 if size or run == 15 else 64
            entry = length + size + advance * BOTH_PLACES - (code << size << VALUE)
            half = 1 << (PEEK if length < PEEK else 17) - length - 1
            at = 2 * half * code - (0 if length < PEEK else first_long)
            entries = table["singles"][at:] if length < PEEK else table["long"][at:]
            for i in range(2 * half):  # A value that starts with a 0 bit is negative.
                signed = entry - (0 if i >= half else (1 << size) - 1 << VALUE)
                entries[i] = signed if size <= 11 else empty if length < PEEK else 0
            code, symbol = code + 1, symbol + 1
        code <<= 1
    table["first_long"], table["long_count"] = first_long, code - first_long


@helper
def _list_pairs(table: Struct) -> None:
    """Fill in the entries for two symbols, wherever the second's code and sign are in sight."""
    singles, pairs = table["singles"], table["pairs"]
    i = 0
    while i < 1 << PEEK:
        first = pairs[i] = singles[i]
        used, advance = first & 0xFF, first >> PLACE & 0xFF
        value = with_value(first, i << 64 - PEEK) >> VALUE
        if not (0 < used < PEEK and advance <= PAIRED_ADVANCE and abs(value) < 128):
            i += 1
            continue
        own = used + ((value & 0xFF) << FIRST_VALUE) + advance * BOTH_PLACES
        lead, unseen = i >> PEEK - used, (1 << used) - 1
        for rest in range(0, 1 << PEEK, 1 << used):  # All that may follow the first symbol.
            second = singles[np.uint64(rest)]
            pair = (second & ~(0xFFFF << FIRST_PLACE)) + own - (lead << (second & 63) << VALUE)
            in_sight = (second & 0xFF != 0) & (second == singles[np.uint64(rest | unseen)])
            pairs[np.uint64(i)], i = pair if in_sight else first, i + 1
