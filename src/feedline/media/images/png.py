"""Decoding a PNG that is not interlaced.

The inflating is libdeflate's. PNG libraries use zlib, which takes over twice as long.
"""

import numpy as np

from feedline.core.types import Bytes, Struct, i64
from feedline.jit.kernel import helper, inline
from feedline.jit.native import (
    SLACK,
    array_at,
    call,
    choose,
    copy_bytes,
    load8,
    load32,
    load64,
    store8,
    store32,
)
from feedline.media.images.headers import IDAT, IEND, IHDR, PALETTE, PLTE, TRNS, big32, png_samples
from feedline.media.images.pixels import UINT16
from feedline.media.images.tiny_inflate import CODE, TINY

_COLOURS = 4 * 256
# Near the end of its input libdeflate copies a byte at a time, and a mask's last bytes hold many
# of its pixels. Zeros after the stream, which it ignores, make a mask inflate 5 times as fast.
_RUN_OUT = 64
_RUN_ON = 320  # So it does near the end of the room for its output.
_WORK = 3 * CODE.itemsize + 64
_SUB, _UP, _AVERAGE, _PAETH = 1, 2, 3, 4

Inflaters = tuple[int, int, int]
"""Two of libdeflate's, and the address of `inflate_tiny`. The second is for streams that start with
the fixed Huffman code, whose tables it then keeps."""


@inline
def is_tiny(picture: Struct) -> bool:
    """Return whether a PNG needs `inflate_tiny`."""
    return bool(i64(picture["width"]) * picture["height"] * picture["channels"] <= TINY)


@helper
def png_room(picture: Struct) -> int:
    """Return the scratch bytes for a palette, the joined data, and its rows in two forms."""
    row = i64(picture["width"]) * picture["channels"] * 2 + 8
    return int(
        _COLOURS
        + picture["size"]
        + _RUN_OUT
        + _RUN_ON
        + _WORK
        + (2 * picture["height"] + 1) * row
        + SLACK
    )


@helper
def decode_png(
    codecs: Struct,
    inflaters: Inflaters,
    picture: Struct,
    part: tuple[int, int, int, int],
    indices: bool,
    scratch: Bytes,
) -> tuple[int, int]:
    """Decode at least `(top, left, bottom, right)` of the picture.

    Returns the address of the first pixel, which is 0 on failure, and the bytes between rows.
    """
    data, base = array_at(picture["address"], picture["size"], np.uint8), scratch.ctypes.data
    depth, colour_type = load8(data, 24), load8(data, 25)
    bits = depth * png_samples(colour_type)
    stride, joined = 1 + (picture["width"] * bits + 7) // 8, _join_chunks(codecs, data, scratch)
    if joined < 0:
        return 0, 0
    first, size = _COLOURS + joined + _RUN_OUT + stride, stride * picture["height"]
    for i in range(_COLOURS + joined, first):  # The last of these are the row above the first.
        store8(scratch, i, 0)
    source, out, done = base + _COLOURS, base + first, -1
    if is_tiny(picture):
        work = base + len(scratch) - _WORK + 63 & -64
        done = call(inflaters[2], source, joined, out, size, work, codecs["libdeflate_adler32"])
        assert done  # Only a check of bounds raises.
    if done < 0:
        inflate, room = codecs["libdeflate_zlib_decompress"], size + _RUN_ON
        inflater = inflaters[load8(scratch, _COLOURS + 2) >> 1 & 1]
        fault = call(inflate, inflater, source, joined + _RUN_OUT, out, room, out + room)
        if fault & 0xFF or load64(scratch, first + room) != size:
            return 0, 0
    top, _, bottom, right = part
    start, length = top, 1 + (right * bits + 7) // 8
    while start and load8(scratch, first + start * stride) > _SUB:  # It needs the row above.
        start -= 1
    for y in range(start, bottom):
        if not _unfilter(scratch, first + y * stride, length, stride, max(1, bits >> 3)):
            return 0, 0
    if depth == 8 and (colour_type != PALETTE or indices):
        return base + first + 1, stride
    step = picture["width"] * picture["channels"] * (picture["type"] & 0xFF)
    for y in range(top, bottom):
        row, out = first + y * stride + 1, first + size + y * step
        _unpack(scratch, row, out, picture, depth, colour_type == PALETTE, indices)
    return base + first + size, step


@helper
def _join_chunks(codecs: Struct, data: Bytes, scratch: Bytes) -> int:
    """Put the palette and then the data in `scratch`, and return the data's size, or -1."""
    position, joined, coloured = 8, 0, load8(data, 25) != PALETTE
    for i in range(0, 0 if coloured else _COLOURS, 4):
        store32(scratch, i, 0xFF << 24)
    while position + 12 <= len(data):
        size, kind, start = big32(data, position), load32(data, position + 4), position + 8
        if kind == IEND or size > len(data) - position - 12:
            return joined if kind == IEND and coloured else -1
        if kind in (IHDR, PLTE, TRNS, IDAT):
            crc = call(
                codecs["libdeflate_crc32"], 0, data.ctypes.data + start - 4, size + 4, 0, 0, 0
            )
            if crc & 0xFFFFFFFF != big32(data, start + size):
                return -1
        if kind == IDAT:
            copy_bytes(scratch, _COLOURS + joined, data, start, size)
            joined += size
        elif kind == PLTE:
            coloured = True
            for i in range(min(256, size // 3)):
                copy_bytes(scratch, 4 * i, data, start + 3 * i, 3)
        elif kind == TRNS:
            for i in range(min(256, size)):
                store8(scratch, 4 * i + 3, load8(data, start + i))
        position = start + size + 4
    return -1


@inline
def _unfilter(data: Bytes, start: int, length: int, stride: int, step: int) -> bool:
    """Undo the filter in `length` bytes of the row at `start`, whose pixels lie `step` apart."""
    kind, first, stop = load8(data, start), start + 1, start + length
    if kind == _UP:
        for i in range(first, stop):
            store8(data, i, load8(data, i) + load8(data, i - stride))
    elif kind == _SUB and step == 1:  # As below, the byte before stays in a register.
        left = 0
        for i in range(first, stop):
            left += load8(data, i)
            store8(data, i, left)
    elif kind == _SUB:
        for i in range(first + step, stop):
            store8(data, i, load8(data, i) + load8(data, i - step))
    elif kind in (_AVERAGE, _PAETH):
        for i in range(first, first + step):
            store8(data, i, load8(data, i) + (load8(data, i - stride) >> (kind == _AVERAGE)))
        if kind == _AVERAGE:
            for i in range(first + step, stop):
                guess = (load8(data, i - step) + load8(data, i - stride)) >> 1
                store8(data, i, load8(data, i) + guess)
        elif step == 1:  # Each byte waits for the one before, so that stays in a register.
            left = load8(data, first)
            for i in range(first + 1, stop):
                guess = _paeth(left, load8(data, i - stride), load8(data, i - stride - 1))
                left = (load8(data, i) + guess) & 0xFF
                store8(data, i, left)
        else:
            for i in range(first + step, stop):
                corner = load8(data, i - stride - step)
                guess = _paeth(load8(data, i - step), load8(data, i - stride), corner)
                store8(data, i, load8(data, i) + guess)
    return bool(kind <= _PAETH)


@inline
def _paeth(left: int, above: int, corner: int) -> int:
    """Return whichever is nearest to `left + above - corner`, with no branch to mispredict."""
    # The corner wins if it lies in the middle third between the two, and otherwise the farther.
    less, mark = left < above, 3 * corner - above - left
    low, high = choose(less, left, above), choose(less, above, left)
    return int(choose(mark <= low, high, choose(high <= mark, low, corner)))


@helper
def _unpack(
    data: Bytes, row: int, out: int, picture: Struct, depth: int, palette: bool, indices: bool
) -> None:
    """Turn a row of 16-bit values, small values or palette indices into pixels."""
    channels = picture["channels"]
    if depth == 16:
        wide = int(picture["type"] == UINT16)
        for i in range(picture["width"] * channels):
            store8(data, out + (i << wide), load8(data, row + 2 * i + 1))
            store8(data, out + (i << wide) + wide, load8(data, row + 2 * i))
        return
    largest = (1 << depth) - 1
    scale = 1 if indices or palette else 255 // largest
    for x in range(picture["width"]):
        value = (load8(data, row + (x * depth >> 3)) >> (8 - depth - (x * depth & 7))) & largest
        colour = load32(data, 4 * value) if palette and not indices else value * scale
        store32(data, out + x * channels, colour)  # The next pixel overwrites the excess.
