"""A hash table from keys to columns, so that the order of a record's keys costs nothing."""

from collections.abc import Sequence

import numpy as np

from feedline.core.kernel import brief_kernel, inline
from feedline.core.native import array_at, load64, shift_right
from feedline.core.spans import Spans
from feedline.core.types import Array, Bytes, Ints

_SLOT = np.dtype([("hash", "i8"), ("form", "i8"), ("column", "i8"), ("address", "i8")])
_MULTIPLIER = 0x9E3779B97F4A7C15 - (1 << 64)


def key_table(names: Spans, listed: Sequence[bool]) -> Array:
    """Return the table of these keys. A feature list and a feature may have the same name."""
    table = np.zeros(8 << len(names).bit_length(), _SLOT)  # Nearly empty, so one probe decides.
    table["column"] = -1
    _insert(names.table, np.array(listed, np.int64), table)
    return table


@inline
def find_column(table: Array, data: Bytes, start: int, size: int, listed: int) -> int:
    """Return the column of the key at `start`, or -1."""
    hashed, form = _hash(data, start, size), 2 * size + listed
    place = shift_right(hashed, 40)
    while True:
        slot = table[np.uint64(place & (len(table) - 1))]
        # Up to eight bytes, no two keys of one size have the same hash.
        same = slot["hash"] == hashed and slot["form"] == form
        if slot["column"] < 0 or (
            same and (size <= 8 or _equal(slot["address"], data, start, size))
        ):
            return np.int64(slot["column"])  # type: ignore[return-value]
        place += 1


@inline
def _hash(data: Bytes, start: int, size: int) -> int:
    if size <= 8:
        word: int = load64(data, start) & ((1 << 4 * size << 4 * size) - 1)
    else:
        word = load64(data, start + size - 8)
        for position in range(start, start + size - 8, 8):
            word = (word ^ shift_right(word, 32)) * _MULTIPLIER + load64(data, position)
    return (word ^ word >> 32 & 0xFFFFFFFF) * _MULTIPLIER


@inline
def _equal(address: int, data: Bytes, start: int, size: int) -> bool:
    name = array_at(address, size, np.uint8)
    difference: int = load64(name, size - 8) ^ load64(data, start + size - 8)
    for i in range(0, size - 8, 8):
        difference |= load64(name, i) ^ load64(data, start + i)
    return difference == 0


@brief_kernel
def _insert(names: Ints, listed: Ints, table: Array) -> None:
    for column in range(len(names)):
        address, size = names[column, 0], names[column, 1]
        hashed = _hash(array_at(address, size + 8, np.uint8), 0, size)
        place = shift_right(hashed, 40)
        while table[place & (len(table) - 1)]["column"] >= 0:
            place += 1
        slot = table[place & (len(table) - 1)]
        slot["hash"], slot["form"] = hashed, 2 * size + listed[column]
        slot["column"], slot["address"] = column, address
