"""Transposed groups, in which the values of each protobuf field lie together in a buffer.

A header lists the buffers, which are compressed in buckets, and the states of a machine. Each state
writes one field, or opens or closes a message. A string of transitions leads through the states,
which write the group's records from its last byte to its first.
"""

import numpy as np

from feedline.core.options import GIB, MIB
from feedline.core.types import Array, Bytes, Ints, Struct
from feedline.formats.arrayrecord.codecs import declared_size, expand, is_known, read_size
from feedline.formats.arrayrecord.faults import MALFORMED, TOO_LARGE, UNKNOWN
from feedline.formats.arrayrecord.groups import decode_groups
from feedline.formats.protos.wire import DELIMITED, FIXED32, FIXED64, VARINT
from feedline.jit.kernel import helper, inline, kernel
from feedline.jit.native import PAGE, SLACK, array_at, copy_bytes, leading_zeros, stack_page

# What a state has in place of a tag, and the wire type of one that comes to a submessage's end.
_NOTHING, _NO_MESSAGE, _SUBMESSAGE_START, _RECORD_START = range(4)
_SUBMESSAGE_END = 6
_INLINE = 10  # A varint's subtype is its length less one or, from this up, this plus its value.

_TAG, _NEXT, _SUBTYPE, _BUFFER = range(4)  # The words of a state. A buffer's are a start and end.
_LARGEST_HEADER = 16 * MIB
_STEPS_A_BYTE = 8  # The writer puts only a few idle states between two that write.


@kernel
def decode_transposed(
    codecs: Array, groups: Array, raw: Bytes, data: Bytes, table: Ints, scratch: Bytes
) -> tuple[int, int]:
    """Decode the transposed groups, as `decode_groups` does."""
    return decode_groups(_decode, True, codecs, groups, raw, data, table, scratch)


@helper
def _decode(
    codecs: Struct, group: Struct, raw: Bytes, out: Bytes, records: Ints, scratch: Bytes
) -> int:
    """Return 0, a fault, or the bytes of scratch that it needs.

    The scratch takes the header, the buffers, the transitions, and then two tables.
    """
    end, kind = group["source"] + group["size"], int(raw[group["source"]])
    stored, start = read_size(raw, group["source"] + 1, end)
    if start < 0 or stored > end - start:
        return MALFORMED
    if not is_known(kind):
        return UNKNOWN
    header = declared_size(kind, raw, start, start + stored)
    if not 0 <= header <= _LARGEST_HEADER:
        return MALFORMED if header < 0 else TOO_LARGE
    if header + SLACK > len(scratch):
        return header + SLACK
    if not expand(codecs, kind, raw, start, start + stored, scratch[:header]):
        return MALFORMED
    buckets, position = read_size(scratch, 0, header)
    count, position = read_size(scratch, position, header)
    if buckets + count > header:
        return MALFORMED

    # Each bucket and then the transitions are expanded, or only measured once the room is used up.
    steps = min(_STEPS_A_BYTE * (len(out) + len(records) + 8), 2 * GIB)
    start, used, transitions = start + stored, header, header
    for bucket in range(buckets + 1):
        stored, most, transitions = end - start, steps, used
        if bucket < buckets:
            stored, position = read_size(scratch, position, header)
            most = header + len(out) + 5 * len(records) - used
        if position < 0 or stored > end - start:
            return MALFORMED
        size = declared_size(kind, raw, start, start + stored)
        if not 0 <= size <= most:
            return MALFORMED
        part = scratch[used : used + size]
        if len(part) == size and not expand(codecs, kind, raw, start, start + stored, part):
            return MALFORMED
        start, used = start + stored, used + size

    # A state takes at least two bytes of the header.
    tables, room = (used + SLACK) // 8 * 8, header // 2
    needed = tables + 16 * count + 32 * room
    if needed > len(scratch):
        return needed
    buffers = array_at(scratch.ctypes.data + tables, 2 * count, np.int64)
    start = header
    for i in range(count):
        size, position = read_size(scratch, position, header)
        buffers[2 * i], buffers[2 * i + 1] = start, start + size
        start += size
        if start > transitions:
            return MALFORMED
    count, position = read_size(scratch, position, header)
    if start != transitions or count > room:
        return MALFORMED
    states = array_at(scratch.ctypes.data + tables + 8 * len(buffers), 4 * count, np.int64)
    first = _read_states(scratch, position, header, states, len(buffers) // 2)
    moves = scratch[transitions:used]
    good = first >= 0 and _run(scratch, buffers, states, first, moves, steps, out, records)
    return 0 if good else MALFORMED


@helper
def _read_states(header: Bytes, position: int, end: int, states: Ints, buffers: int) -> int:
    """Fill `states`, and return the first to run or -1. One that needs no buffer gets -1."""
    for word in range(2):
        for at in range(0, len(states), 4):
            states[at + word], position = read_size(header, position, end)
    for at in range(0, len(states), 4):
        tag, states[at + _SUBTYPE] = states[at + _TAG], 0
        if _RECORD_START < tag < 8 or tag & 7 == 7 or tag >> 32 or position < 0:
            return -1
        if tag >= 8 and tag & 7 == VARINT:
            if position >= end or header[position] >= _INLINE + 128:
                return -1
            states[at + _SUBTYPE] = header[position]
            position += 1
    for at in range(0, len(states), 4):
        tag, buffer = states[at + _TAG], -1
        stored = tag & 7 in (VARINT, FIXED64, DELIMITED, FIXED32) and tag >= 8
        if tag == _NO_MESSAGE or (stored and states[at + _SUBTYPE] < _INLINE):
            buffer, position = read_size(header, position, end)
        if buffer >= buffers or states[at + _NEXT] >= len(states) // 2:
            return -1
        states[at + _BUFFER] = buffer
    first, position = read_size(header, position, end)
    return first if position == end and first < len(states) // 4 else -1


@helper
def _run(
    data: Bytes,
    buffers: Ints,
    states: Ints,
    state: int,
    moves: Bytes,
    steps: int,
    out: Bytes,
    records: Ints,
) -> bool:
    """Run the machine for at most so many steps. Returns whether it wrote just the records."""
    opened, depth = array_at(stack_page(), PAGE // 8, np.int64), 0  # Each one's end and tag.
    count, left, cursor, record_end = len(states) // 4, len(records), len(out), len(out)
    # A state whose next is given as `count` more goes on by itself. Otherwise a move says how far
    # past the next to go, and how many times after that to go to the next itself.
    moved, free = 0, int(states[4 * state + _NEXT] >= count)
    for _ in range(steps):
        tag = states[4 * state + _TAG]
        if tag & 7 == _SUBMESSAGE_END:
            if depth == len(opened):
                return False
            opened[depth], opened[depth + 1] = cursor, tag - _SUBMESSAGE_END + DELIMITED
            depth += 2
        elif tag == _SUBMESSAGE_START:
            if depth == 0:
                return False
            depth -= 2
            cursor = _prepend(out, _prepend(out, cursor, opened[depth] - cursor), opened[depth + 1])
        elif tag == _NO_MESSAGE or tag >= 8:
            cursor = _write_field(data, buffers, states[4 * state : 4 * state + 4], out, cursor)
        if cursor < 0:
            return False
        if tag in (_NO_MESSAGE, _RECORD_START):
            if depth or left == 0:
                return False
            left -= 1
            records[left, 0], records[left, 1] = out.ctypes.data + cursor, record_end - cursor
            record_end = cursor
        state = states[4 * state + _NEXT]
        state -= count if state >= count else 0
        if free:
            free -= states[4 * state + _NEXT] < count
        elif moved == len(moves):
            return depth == 0 and left == 0 and record_end == 0
        else:
            state += moves[moved] >> 2
            if state >= count:
                return False
            free, moved = (moves[moved] & 3) + (states[4 * state + _NEXT] >= count), moved + 1
    return False


@inline
def _write_field(data: Bytes, buffers: Ints, state: Ints, out: Bytes, cursor: int) -> int:
    """Write a field, or a record that is no message, before `cursor`. Returns its start or -1."""
    tag, subtype, buffer = state[_TAG], state[_SUBTYPE], 2 * state[_BUFFER]
    if subtype >= _INLINE:
        cursor = _prepend(out, cursor, subtype - _INLINE)
    elif buffer >= 0:
        start, end, rest = buffers[buffer], buffers[buffer + 1], 0
        if tag == _NO_MESSAGE:  # The last buffer holds the sizes of these.
            size, rest = read_size(data, buffers[-2], buffers[-1])
            buffers[-2] = rest
        elif tag & 7 == DELIMITED:
            size, rest = read_size(data, start, end)
            size += rest - start
        else:
            size = subtype + 1 if tag & 7 == VARINT else 4 if tag & 7 == FIXED32 else 8
        if rest < 0 or size > min(cursor, end - start):
            return -1
        cursor, buffers[buffer] = cursor - size, start + size
        copy_bytes(out, cursor, data, start, size)
        for i in range(subtype):  # A varint is stored without the bits that continue it.
            out[cursor + i] |= 0x80
    return cursor if tag == _NO_MESSAGE else _prepend(out, cursor, tag)


@helper
def _prepend(out: Bytes, cursor: int, value: int) -> int:
    """Write a varint that ends at `cursor`. Returns its start, which is negative with no room."""
    start: int = cursor - (70 - leading_zeros(value | 1)) // 7
    if start >= 0:
        for position in range(start, cursor - 1):
            out[position], value = value & 0x7F | 0x80, value >> 7
        out[cursor - 1] = value
    return start
