"""Filling packed rows. A piece is its row, its start there and in its document, and its size."""

from feedline.core.types import Array, Bytes, Flags, Ints
from feedline.jit.kernel import kernel
from feedline.jit.native import copy_bytes
from feedline.jit.streaming import end_streams, stream_bytes


@kernel
def copy_pieces(
    values: Bytes,
    offsets: Ints,
    kept: Ints,
    members: Ints,
    pieces: Ints,
    ending: Bytes,
    length: int,
    out: Bytes,
) -> None:
    """Copy each piece from its member of a ragged column. After `kept` tokens comes `ending`."""
    item = len(ending)
    for i in range(len(pieces)):
        row, place, skip, size = pieces[i]
        start, to = offsets[members[i]] + skip, (row * length + place) * item
        stored = min(size, kept[members[i]] - skip)
        stream_bytes(out, to, values, start * item, stored * item)
        copy_bytes(out, to + stored * item, ending, 0, (size - stored) * item)
    end_streams()


@kernel
def clear_ends(layout: Ints, length: int, out: Array) -> None:
    """Fill each row of bytes with zeros after its last piece."""
    for i in range(len(layout)):
        row, place, _, size = layout[i]
        if i + 1 == len(layout) or layout[i + 1, 0] != row:
            rest = out[row, (place + size) * (out.shape[1] // length) :]
            for k in range(len(rest)):
                rest[k] = 0


@kernel
def mark(layout: Ints, segments: Array, positions: Array, mask: Flags) -> None:
    """Fill in `_segment`, `_position` and `_mask`."""
    number = 0
    for i in range(len(layout)):
        row, place, _, size = layout[i]
        number = number + 1 if i and layout[i - 1, 0] == row else 1
        last = i + 1 == len(layout) or layout[i + 1, 0] != row
        own = slice(place, mask.shape[1] if last else place + size)
        segment, position, real = segments[row, own], positions[row, own], mask[row, own]
        for k in range(len(real)):
            segment[k], position[k], real[k] = number * (k < size), k * (k < size), k < size
