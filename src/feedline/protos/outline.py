"""The outline of a record: the same message, with a stub in place of each large bytes value."""

import numpy as np

from feedline.core.kernel import helper
from feedline.core.native import copy_bytes, store8, store64
from feedline.core.types import Bytes, Ints
from feedline.protos.wire import FIELD_1, FIELD_2, next_field

STUB_SIZE = 32
"""Four words: `STUB_MARK`, the file's number, the value's offset, and its checksum and size."""
STUB_MARK = 0x7B9D_E1F0_A5C3_8642
LARGE = 512

# Each kind of message, and the kinds that its fields 1 and 2 hold.
_RECORD, _FEATURES, _ENTRY, _LISTS, _LIST_ENTRY, _LIST, _FEATURE, _BYTES, _VALUE, _OTHER = range(10)
_INSIDE = np.array(
    [
        (_FEATURES, _LISTS),
        (_ENTRY, _OTHER),
        (_OTHER, _FEATURE),
        (_LIST_ENTRY, _OTHER),
        (_OTHER, _LIST),
        (_FEATURE, _OTHER),
        (_BYTES, _OTHER),
        (_VALUE, _OTHER),
    ]
)
DEPTH = 7


@helper
def put_outline(
    data: Bytes, size: int, out: Bytes, to: int, stack: Ints, stubs: Ints
) -> tuple[int, int]:
    """Write the outline of a record at `to`, and return its end and the number of stubs.

    The last three words of each are the caller's to fill: `stubs` gets their position, and the
    value's start and size. An outline is at most an eighth longer than its record.
    """
    kind, position, end, depth, count = _RECORD, 0, size, 0, 0
    while position < end or depth:
        if position == end:  # A message ends, and its length is now known.
            depth -= 1
            kind, end, opened = stack[depth, 0], stack[depth, 1], stack[depth, 2]
            for i in range(5):
                store8(out, opened - 5 + i, (to - opened) >> 7 * i & 0x7F | (i < 4) << 7)
            continue
        tag, start, stop = next_field(data, position, end)
        inside = _OTHER
        if stop - start >= LARGE and tag in (FIELD_1, FIELD_2):
            inside = _INSIDE[kind, int(tag == FIELD_2)]
        if inside == _OTHER:  # What is malformed stays so, for the parser to report.
            stop = end if stop < 0 else stop
            copy_bytes(out, to, data, position, stop - position)
            position, to = stop, to + stop - position
        elif inside == _VALUE:
            store64(out, to, FIELD_1 | STUB_SIZE << 8)
            store64(out, to + 2, STUB_MARK)
            stubs[count, 0], stubs[count, 1], stubs[count, 2] = to + 10, start, stop - start
            position, to, count = stop, to + 2 + STUB_SIZE, count + 1
        else:
            store8(out, to, tag)
            stack[depth, 0], stack[depth, 1], stack[depth, 2] = kind, end, to + 6
            kind, position, end, to, depth = inside, start, stop, to + 6, depth + 1
    return to, count
