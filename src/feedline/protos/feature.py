"""Decoding one Feature message: a list of bytes, floats or integers.

Each function stores values at the address `out` only if they fit in `room` values, and counts
them either way. A bytes value is stored as its address and size.
"""

import numpy as np

from feedline.core.kernel import helper, inline
from feedline.core.native import (
    CACHE_LINE,
    array_at,
    copy_bytes,
    count_ones,
    high_bits,
    load8,
    load32,
    load64,
    prefetch,
    shift_right,
    store32,
    store64,
    trailing_zeros,
)
from feedline.core.types import Bytes
from feedline.protos.wire import (
    BYTES,
    DELIMITED,
    FIELD_1,
    FIXED32,
    FLOATS,
    INTEGERS,
    MALFORMED,
    TOP_BITS,
    VARINT,
    first_varint,
    next_field,
    read_varint,
)

_ONE_FLOAT = 1 << 3 | FIXED32
_ONE_INTEGER = 1 << 3 | VARINT
_FEW_BYTES = 16


@inline
def width_of(kind: int) -> int:
    """Return the bytes that a decoded value takes."""
    return 16 if kind == BYTES else 4 if kind == FLOATS else 8


@inline
def feature_head(kind: int, size: int) -> int:
    """Return how nearly every short Feature starts: its list's tag and size, then one run's."""
    return (kind << 3 | DELIMITED | 2 << 8 | FIELD_1 << 16) + size * (1 << 8 | 1 << 24)


@inline
def read_single(data: Bytes, start: int, stop: int, kind: int) -> tuple[bool, int]:
    """Return whether a Feature is one number of `kind` in the usual form, and its bits."""
    size, word = stop - start - 4, load64(data, start + 4)
    usual = load32(data, start) == feature_head(kind, size)
    if kind == FLOATS:
        return usual and size == 4, word
    return usual and trailing_zeros(~word & TOP_BITS) == 8 * size - 1, first_varint(word)


@helper
def read_alike(
    data: Bytes, position: int, end: int, kind: int, count: int, out: int, most: int
) -> tuple[int, int]:
    """Decode up to `most` steps of a feature list, while each is `count` floats or one integer.

    Returns how many, and the position after them. That is most lists, at four times the speed.
    """
    size, done = count * width_of(kind), 0
    values = array_at(out, max(0, most) * size, np.uint8)
    if kind == FLOATS and size < 124:
        head = FIELD_1 | (size + 4) << 8 | feature_head(FLOATS, size) << 16
        most = min(most, (end - position) // (size + 6))
        while done < most and load64(data, position) & 0xFFFFFFFFFFFF == head:
            prefetch(data.ctypes.data + position + 32 * CACHE_LINE)
            to, i = done * size, 0
            while i + 8 <= size:
                store64(values, to + i, load64(data, position + 6 + i))
                i += 8
            store32(values, to + size - 4, load32(data, position + 2 + size))
            position, done = position + size + 6, done + 1
    elif kind == INTEGERS and count == 1:
        while done < most and position < end:
            stop = position + 2 + load8(data, position + 1)
            single, bits = read_single(data, position + 2, stop, INTEGERS)
            if not single or stop > end or load8(data, position) != FIELD_1:
                break
            store64(values, 8 * done, bits)
            position, done = stop, done + 1
    return done, position


@inline
def read_feature(
    data: Bytes, start: int, stop: int, wanted: int, out: int, room: int
) -> tuple[int, int]:
    """Return a Feature's kind, or 0, and its count, or MALFORMED. Only `wanted` is stored."""
    size = stop - start - 4
    if 0 <= size < 126 and load32(data, start) == feature_head(wanted, size) and wanted:
        return wanted, _read_run(data, start + 4, stop, wanted, out, room)
    return merge_feature(data, start, stop, wanted, out, room, 0, 0)


@helper
def merge_feature(
    data: Bytes, position: int, end: int, wanted: int, out: int, room: int, kind: int, count: int
) -> tuple[int, int]:
    """Add a Feature to the `count` values of `kind` that earlier parts of it gave."""
    while position < end:
        tag, start, position = next_field(data, position, end)
        if position < 0:
            return kind, MALFORMED
        if tag & 7 == DELIMITED and tag >> 3 <= INTEGERS:
            if tag >> 3 != kind:  # Another kind of list replaces the one before.
                kind, count = tag >> 3, 0
            left = room - count if kind == wanted else 0
            more = _read_list(data, start, position, kind, out + count * width_of(kind), left)
            if more < 0:
                return kind, MALFORMED
            count += more
    return kind, count


@helper
def _read_list(data: Bytes, position: int, end: int, kind: int, out: int, room: int) -> int:
    unpacked = _ONE_FLOAT if kind == FLOATS else _ONE_INTEGER if kind == INTEGERS else FIELD_1
    count = 0
    while position < end:
        tag, start, position = next_field(data, position, end)
        if position < 0:
            return MALFORMED
        if tag in (FIELD_1, unpacked):  # An unpacked number is a run of one.
            more = _read_run(
                data, start, position, kind, out + count * width_of(kind), room - count
            )
            if more < 0:
                return MALFORMED
            count += more
    return count


@inline
def _read_run(data: Bytes, start: int, stop: int, kind: int, out: int, room: int) -> int:
    """Decode packed numbers, or one bytes value, and return the count."""
    size = stop - start
    values = array_at(out, max(0, room) * width_of(kind), np.uint8)
    if kind == INTEGERS:
        return _read_varints(data, start, stop, out, room)
    if kind == FLOATS:
        if 0 < size <= 4 * room:
            copy_bytes(values, 0, data, start, size)
        return MALFORMED if size & 3 else size >> 2
    if room > 0:
        store64(values, 0, data.ctypes.data + start)
        store64(values, 8, size)
    return 1


@inline
def _last_bytes(data: Bytes, position: int, end: int) -> int:
    """Return a bit for each of the next 64 bytes, up to `end`, that ends a varint."""
    return ~high_bits(data, position) & shift_right(-1, max(0, 64 - (end - position)))  # type: ignore[no-any-return]


@helper
def _read_varints(data: Bytes, start: int, stop: int, out: int, room: int) -> int:
    values = array_at(out, 8 * max(0, room), np.uint8)
    if stop - start > _FEW_BYTES and load8(data, stop - 1) < 0x80:
        count = 0
        for position in range(start, stop, 64):
            count += count_ones(_last_bytes(data, position, stop))
        if count <= room and _read_short_varints(data, start, stop, values, count):
            return count
    count = 0
    while start < stop:
        value, start = read_varint(data, start, stop)
        if start < 0:
            return MALFORMED
        if count < room:
            store64(values, 8 * count, value)
        count += 1
    return count


@helper
def _read_short_varints(data: Bytes, start: int, stop: int, values: Bytes, count: int) -> bool:
    """Decode `count` varints, and return whether none was longer than eight bytes."""
    # No step waits for the length of the varint before, and the second loop is vectorised.
    to = 0
    for position in range(start, stop, 64):
        ends = _last_bytes(data, position, stop)
        while ends:
            store64(values, to, load64(data, start))
            start = position + 1 + trailing_zeros(ends)
            ends &= ends - 1
            to += 8
    too_long = 0
    for i in range(count):
        word = load64(values, 8 * i)
        too_long |= (~word & TOP_BITS) == 0
        store64(values, 8 * i, first_varint(word))
    return too_long == 0
