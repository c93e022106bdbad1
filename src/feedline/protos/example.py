"""The kernel that parses Examples and SequenceExamples, a whole request in one call.

It takes a tile of records at a time. First it walks each record and notes where the value of each
wanted key lies: a later entry replaces an earlier one, as in protobuf. Then it decodes the tile
column by column, so that the processor meets one kind of list at a time.
"""

import numpy as np

from feedline.core.kernel import helper, inline, kernel
from feedline.core.native import (
    CACHE_LINE,
    SLACK,
    array_at,
    load8,
    load32,
    prefetch,
    store32,
    store64,
)
from feedline.core.types import Array, Bytes, Ints, Struct
from feedline.protos.feature import merge_feature, read_alike, read_feature, read_single, width_of
from feedline.protos.keys import find_column
from feedline.protos.wire import FIELD_1, FIELD_2, FLOATS, MALFORMED, next_field

TILE = 16

# What stands in place of a count. Below ABSENT, MALFORMED too, it is a fault.
NO_KIND, ABSENT, WRONG_KIND = -1, -2, -4

COLUMN = np.dtype(
    [
        ("kind", "i8"),  # 0 takes on the first kind that is met.
        ("listed", "i8"),  # Whether the key is a feature list. Its counts are then of steps.
        ("values", "i8"),  # The address for the values,
        ("room", "i8"),  # how many fit there,
        ("total", "i8"),  # and how many there are.
        ("steps", "i8"),  # The same three for a feature list's count in each step.
        ("step_room", "i8"),
        ("step_total", "i8"),
        ("least", "i8"),  # The extremes of the records' counts.
        ("most", "i8"),
        ("step_least", "i8"),  # The extremes of the steps' counts.
        ("step_most", "i8"),
        ("found_kind", "i8"),  # What was met, after WRONG_KIND.
    ]
)

# A place is `start << 32 | stop` of a key's value, or 0. A value may come in parts, which merge:
# the place is then of the whole map entry, and has this bit.
_IN_PARTS = 1 << 31
_AHEAD = 10
_PREFETCHED = 2048


@kernel
def parse_records(
    records: Ints, table: Array, columns: Array, counts: Array, places: Ints, others: Ints
) -> tuple[int, int, int]:
    """Fill `columns`, and `counts[column, row]`. Returns a fault or 0, with its row and column.

    `places[column, TILE]` is zeroed scratch. Keys that are not in `table` are listed in `others`
    while it has room: `others[0, 0]` counts them, and then come address, size and `listed`.
    """
    with_lists = len(others) > 1
    for k in range(len(columns)):
        with_lists |= columns[k]["listed"] != 0
    # Records lie far apart. Each column's turn prefetches one, so that waiting overlaps work.
    size, fetched = min(TILE, max(1, len(columns))), 0
    for first in range(0, len(records), size):
        tile = records[first : first + size]
        for i in range(len(tile)):
            data = array_at(tile[i, 0], tile[i, 1] + SLACK, np.uint8)
            if not _find_values(data, table, with_lists, places, i, others):
                return MALFORMED, first + i, -1
        for k in range(len(columns)):
            if fetched < min(first + 2 * size + _AHEAD, len(records)):
                fetched = max(fetched, first + size + _AHEAD) + 1
                _prefetch(records[min(fetched, len(records)) - 1])
            if _decode_singles(tile, places[k], columns[k], counts[k, first:]):
                continue
            fault, i = _decode_column(tile, places[k], columns[k], counts[k, first:])
            if fault:
                return fault, first + i, k
    return 0, 0, 0


@inline
def _prefetch(record: Ints) -> None:
    """Ask for the parts of a record that hold most keys. Long values stream in by themselves."""
    address, size = record[0], record[1]
    for line in range(0, min(size, _PREFETCHED) + CACHE_LINE, CACHE_LINE):
        prefetch(address + line)
    prefetch(address + size - 1)


@helper
def _find_values(
    data: Bytes, table: Array, with_lists: bool, places: Ints, row: int, others: Ints
) -> bool:
    """Note the place of each wanted key of one record. Returns whether it is well formed."""
    position, end = 0, len(data) - SLACK
    while position < end:
        tag, entry, position = next_field(data, position, end)
        if position < 0:
            return False
        listed = int(tag == FIELD_2)
        if tag != FIELD_1 and not (listed and with_lists):
            continue
        while entry < position:
            key, size, place, entry = _next_entry(data, entry, position)
            if entry < 0:
                return False
            if place == 0:  # An unknown field.
                continue
            column = find_column(table, data, key, size, listed)
            if column >= 0:
                replaced = places[np.uint64(column), np.uint64(row)]
                if replaced and not _well_formed(data, replaced, listed):
                    return False
                places[np.uint64(column), np.uint64(row)] = place
            elif others[0, 0] + 1 < len(others):
                other = others[0, 0] = others[0, 0] + 1
                others[other, 0], others[other, 1] = data.ctypes.data + key, size
                others[other, 2] = listed
    return True


@inline
def _next_entry(data: Bytes, position: int, end: int) -> tuple[int, int, int, int]:
    """Return a map entry's key and its size, its value's place, and its stop or MALFORMED."""
    head = load32(data, position)
    size, stop = head >> 24, position + 2 + (head >> 8 & 0xFF)
    value = position + 6 + size
    # The usual entry is short, and is a key and then a value.
    usual = head & 0x80FF80FF == FIELD_1 | FIELD_1 << 16 and value <= stop <= end
    if usual and load8(data, value - 2) == FIELD_2 and load8(data, value - 1) == stop - value:
        return position + 4, size, value << 32 | stop, stop
    return _any_entry(data, position, end)


@helper
def _any_entry(data: Bytes, position: int, end: int) -> tuple[int, int, int, int]:
    tag, entry, end = next_field(data, position, end)
    if end < 0 or tag != FIELD_1:
        return 0, 0, 0, end
    key = size = parts = 0
    position, place = entry, end << 32 | end
    while position < end:
        tag, start, position = next_field(data, position, end)
        if position < 0:
            return 0, 0, 0, MALFORMED
        if tag == FIELD_1:
            key, size = start, position - start
        elif tag == FIELD_2:
            parts, place = parts + 1, start << 32 | position
    return key, size, entry << 32 | end | _IN_PARTS if parts > 1 else place, end


@inline
def _next_part(data: Bytes, place: int) -> tuple[int, int, int]:
    """Return the start and stop of the first part of a value, and the place of the rest or 0."""
    position, end = place >> 32, place & (_IN_PARTS - 1)
    if not place & _IN_PARTS:
        return position, end, 0
    while position < end:  # `_any_entry` has checked these fields.
        tag, start, position = next_field(data, position, end)
        if tag == FIELD_2:
            return start, position, position << 32 | end | _IN_PARTS
    return end, end, 0


@helper
def _well_formed(data: Bytes, place: int, listed: int) -> bool:
    while place:
        position, end, place = _next_part(data, place)
        while position < end:
            tag, start, position = (
                next_field(data, position, end) if listed else (FIELD_1, position, end)
            )
            if position < 0:
                return False
            if tag == FIELD_1 and merge_feature(data, start, position, 0, 0, 0, 0, 0)[1] < 0:
                return False
    return True


@inline
def _decode_singles(tile: Ints, places: Ints, column: Struct, counts: Array) -> bool:
    """Do what `_decode_column` does, four times as fast, if each row has just one number."""
    kind, total = column["kind"], column["total"]
    if kind < FLOATS or column["listed"] or column["room"] - total < len(tile):
        return False
    values = array_at(
        column["values"] + total * width_of(kind), len(tile) * width_of(kind), np.uint8
    )
    for i in range(len(tile)):
        data = array_at(tile[i, 0], tile[i, 1] + SLACK, np.uint8)
        single, bits = read_single(data, places[i] >> 32, places[i] & 0xFFFFFFFF, kind)
        if not single or places[i] & _IN_PARTS:
            return False
        if kind == FLOATS:
            store32(values, 4 * i, bits)
        else:
            store64(values, 8 * i, bits)
    for i in range(len(tile)):
        places[i], counts[i] = 0, 1
    column["total"] = total + len(tile)
    column["least"], column["most"] = min(column["least"], 1), max(column["most"], 1)
    return True


@helper
def _decode_column(tile: Ints, places: Ints, column: Struct, counts: Array) -> tuple[int, int]:
    """Append one key's values in a tile to `column`. Returns a fault or 0, and its row."""
    wanted, values, room, total = column["kind"], column["values"], column["room"], column["total"]
    least, most = column["least"], column["most"]
    for i in range(len(tile)):
        data, place = array_at(tile[i, 0], tile[i, 1] + SLACK, np.uint8), places[i]
        places[i] = 0
        if place == 0:
            count = ABSENT
        elif column["listed"]:
            count = _decode_steps(data, place, column)
            wanted, total = column["kind"], column["total"]
        else:
            out, left = values + total * width_of(wanted), room - total
            if place & _IN_PARTS:
                kind, count = _merge_parts(data, place, wanted, out, left)
            else:
                kind, count = read_feature(data, place >> 32, place & 0xFFFFFFFF, wanted, out, left)
            if kind != wanted or kind == 0:
                count, wanted = _other_kind(column, kind, count), column["kind"]
            total += max(count, 0)
        if count < ABSENT:
            return count, i
        counts[i], least, most = count, min(least, count), max(most, count)
    column["total"], column["least"], column["most"] = total, least, most
    return 0, 0


@helper
def _merge_parts(data: Bytes, place: int, wanted: int, out: int, room: int) -> tuple[int, int]:
    kind = count = 0
    while place and count >= 0:
        start, stop, place = _next_part(data, place)
        kind, count = merge_feature(data, start, stop, wanted, out, room, kind, count)
    return kind, count


@helper
def _decode_steps(data: Bytes, place: int, column: Struct) -> int:
    """Append a feature list's steps to `column`. Returns their number, or a fault."""
    wanted, values, room, total = column["kind"], column["values"], column["room"], column["total"]
    counts = array_at(column["steps"], column["step_room"], np.int32)
    first = step = column["step_total"]
    least, most = column["step_least"], column["step_most"]
    while place:
        position, end, place = _next_part(data, place)
        while position < end:
            tag, start, stop = FIELD_1, position + 2, position + 2 + load8(data, position + 1)
            if load32(data, position) & 0x80FF != FIELD_1 or stop > end:
                tag, start, stop = next_field(data, position, end)
            if stop < 0:
                return MALFORMED
            position = stop
            if tag != FIELD_1:
                continue
            out = values + total * width_of(wanted)
            kind, count = read_feature(data, start, stop, wanted, out, room - total)
            if kind != wanted or kind == 0:
                count, wanted = _other_kind(column, kind, count), column["kind"]
            if count < ABSENT:
                return count
            if step < len(counts):
                counts[np.uint64(step)] = count
            step, total = step + 1, total + max(count, 0)
            least, most = min(least, count), max(most, count)
            if count > 0 and kind >= FLOATS:
                out, left = (
                    values + total * width_of(kind),
                    min((room - total) // count, len(counts) - step),
                )
                alike, position = read_alike(data, position, end, kind, count, out, left)
                for i in range(step, step + alike):
                    counts[np.uint64(i)] = count
                step, total = step + alike, total + alike * count
    column["total"], column["step_total"] = total, step
    column["step_least"], column["step_most"] = least, most
    return int(step - first)


@helper
def _other_kind(column: Struct, kind: int, count: int) -> int:
    """Return what counts for a Feature that is not of the column's kind."""
    if count < 0 or kind == 0:
        return MALFORMED if count < 0 else NO_KIND
    if column["kind"] == 0:
        column["kind"] = kind
        return count
    column["found_kind"] = kind
    return WRONG_KIND
