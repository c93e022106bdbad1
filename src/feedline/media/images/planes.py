"""The rest of an ordinary JPEG's decoding, after its Huffman code: the DCT, chroma and colours.

libjpeg takes a block at a time, in narrow registers, and that is over half of its time once the
Huffman code is ours. Here four MCUs are taken at a time, and the pixels are the same.
"""

import numpy as np

from feedline.core.types import Array, Bytes, Struct, i64
from feedline.jit.kernel import helper, inline
from feedline.jit.native import array_at, copy_bytes, load8, load32, store8
from feedline.media.images import decompressor as members
from feedline.media.images.dct import FAST_SCALES, accurate_dct, fast_dct, halving_dct
from feedline.media.images.decompressor import component
from feedline.media.images.huffman import ZIGZAG, decode_unit, give_up
from feedline.media.images.huffman_lanes import SPAN
from feedline.media.images.words import MOST_WORDS, WORDS
from feedline.media.images.ycbcr import to_rgb, widened_to_rgb

_UNITS, _BLOCKS = MOST_WORDS // 8, 6  # MCUs at a time, and the most blocks in each.
_GROUP = 8 * MOST_WORDS  # The values of blocks that lie side by side.
_VALUES = _BLOCKS * _GROUP
_RING = 32  # Rows of each plane that are kept: two of MCUs.
_EDGE = 64  # Bytes before each row.
_PLACES = (ZIGZAG // 8 * MOST_WORDS + ZIGZAG % 8).astype(np.uint16)

_WORK = np.dtype(
    [
        ("values", "i2", 2 * _VALUES),  # The second half takes the MCUs that nobody wants.
        ("places", "u2", (_UNITS, _BLOCKS * SPAN)),
        ("factors", "i2", (3, 64)),
        ("last_pixels", "u1", 6 * MOST_WORDS),
    ]
)
_PLANES = _WORK.itemsize


@helper
def planes_room(columns: int) -> int:
    """Return the scratch bytes for a part of so many columns."""
    return _PLANES + 3 * _RING * _pitch(columns)


@inline
def _pitch(columns: int) -> int:
    """Return an odd number of cache lines for a row, with room for whole MCUs and registers."""
    return (columns + 255 + _EDGE) & -64 | 64


@helper
def is_ordinary(decompressor: Bytes) -> bool:
    """Return whether this module takes a JPEG: grey, 4:4:4, 4:2:2 or 4:2:0, whole or halved."""
    luma = component(decompressor, 0)
    if not WORDS or luma["size"] < 4:
        return False
    if load32(decompressor, members.COMPONENTS) == 1:
        return True
    ordinary = load32(decompressor, members.COLOURS) == members.YCBCR
    for c in range(1, 3):
        own = component(decompressor, c)  # libjpeg does not interpolate a narrower one.
        ordinary &= own["index"] == c and own["across"] == own["down"] == 1 and own["width"] > 2
    return bool(ordinary and luma["down"] <= luma["across"] <= 2)


@helper
def decode_planes(
    decompressor: Bytes,
    persistent: int,
    part: tuple[int, int, int, int],
    channels: int,
    scratch: Bytes,
    out: Bytes,
    stride: int,
) -> None:
    """Decode `(top, left, bottom, right)` to `out`. `left` must be even."""
    (top, left, bottom, right), luma = part, component(decompressor, 0)
    work, pitch = array_at(i64(scratch.ctypes.data), 1, _WORK)[0], _pitch(right - left)
    planes = array_at(i64(scratch.ctypes.data) + _PLANES, 3 * _RING * pitch, np.uint8)
    _prepare(decompressor, work)
    wide, tall = i64(luma["across"]) * luma["size"], i64(luma["down"]) * luma["size"]
    across = load32(decompressor, members.UNITS_ACROSS)
    # Chroma is interpolated from the pixels next to the part.
    first, stop = max(left - 1, 0) // wide, min(right // wide + 1, across)
    rows = min(bottom // tall + 1, load32(decompressor, members.UNITS_DOWN))
    values, done = i64(work["values"].ctypes.data), top
    for row in range(rows):
        above = (row + 1) * tall < top
        for unit in range(across if row + 1 < rows else stop):
            wanted, slot = first <= unit < stop and not above, unit - first & _UNITS - 1
            places = i64(work["places"][slot].ctypes.data)
            decode_unit(persistent, places, values + (0 if wanted else 2 * _VALUES), _VALUES)
            if wanted and (slot == _UNITS - 1 or unit + 1 == stop):
                place = row, unit - slot - first
                if not _transform(decompressor, work, channels, place, planes, pitch):
                    give_up(persistent)
        if channels > 1 and not above:
            _repeat_edges(component(decompressor, 1), row, first, stop == across, planes, pitch)
        ready = bottom if row + 1 == rows else min(bottom, (row + 1) * tall - 1)
        for y in range(done, ready):
            to, span = (y - top) * stride, (first * wide, left, right)
            if channels == 1:
                start = y % _RING * pitch + _EDGE + left - span[0]
                copy_bytes(out, to, planes, start, right - left)
            else:
                _convert(decompressor, work, planes, pitch, y, span, out, to)
        done = max(done, ready)


@helper
def _prepare(decompressor: Bytes, work: Struct) -> None:
    """Find where the values of each MCU go, so that blocks lie as they do in their plane."""
    block = 0
    for c in range(load32(decompressor, members.COMPONENTS)):
        own = component(decompressor, c)
        across, steps = i64(own["across"]), array_at(own["quantisation"], 64, np.uint16)
        fast = load32(decompressor, members.DCT) and own["size"] == 8
        for i in range(64):
            work["factors"][c, i] = (
                i64(steps[i]) * FAST_SCALES[i] + 2048 >> 12 if fast else steps[i]
            )
        for b in range(across * own["down"]):
            for slot in range(_UNITS):
                x = (b // across * _UNITS + slot) * across + b % across
                start = (block + x // _UNITS) * _GROUP + x % _UNITS * 8
                places = array_at(
                    i64(work["places"][slot].ctypes.data) + 2 * (block + b) * SPAN, SPAN, np.uint16
                )
                for k in range(SPAN):
                    places[k] = start + _PLACES[k]
        block += across * own["down"]
    for i in range(_VALUES):
        work["values"][i] = 0


@helper
def _transform(
    decompressor: Bytes,
    work: Struct,
    channels: int,
    place: tuple[int, int],
    planes: Bytes,
    pitch: int,
) -> bool:
    """Turn the MCUs at a row and column into pixels of each plane. Returns false if it cannot."""
    values: Array = work["values"]
    at, sound, fast = 0, True, load32(decompressor, members.DCT)
    for c in range(channels):
        own, factors = component(decompressor, c), work["factors"][c]
        across, down, size = i64(own["across"]), i64(own["down"]), i64(own["size"])
        for y in range(place[0] * down, (place[0] + 1) * down):
            to = (c * _RING + y * size % _RING) * pitch + _EDGE + place[1] * across * size
            for x in range(0, across * MOST_WORDS, WORDS or 1):
                start = at + x // MOST_WORDS * _GROUP + x % MOST_WORDS
                if size == 4:
                    sound &= halving_dct(values, start, factors, planes, to + x // 2, pitch)
                elif fast:
                    sound &= fast_dct(values, start, factors, planes, to + x, pitch)
                else:
                    sound &= accurate_dct(values, start, factors, planes, to + x, pitch)
            at += across * _GROUP
    return sound


@helper
def _repeat_edges(
    chroma: Struct, row: int, first: int, last: bool, planes: Bytes, pitch: int
) -> None:
    """Give a row of MCUs the chroma to the left of the picture, and to the right if it is there."""
    size = i64(chroma["size"])
    for i in range(2 * size):
        start = ((1 + (i & 1)) * _RING + (row * size + (i >> 1)) % _RING) * pitch + _EDGE
        store8(planes, start - 1, load8(planes, start))
        if last:
            end = start + chroma["width"] - first * size
            store8(planes, end, load8(planes, end - 1))


@helper
def _convert(
    decompressor: Bytes,
    work: Struct,
    planes: Bytes,
    pitch: int,
    y: int,
    span: tuple[int, int, int],
    out: Bytes,
    to: int,
) -> None:
    """Store a row's colours. `span` is the column that planes start at, the left and the right."""
    (origin, left, right), step = span, 2 * WORDS
    luma, chroma = component(decompressor, 0), component(decompressor, 1)
    widens = i64(luma["across"] * luma["size"] > chroma["size"])
    near = far = y
    halves = 4, 8
    if luma["down"] * luma["size"] > chroma["size"]:
        near, halves = y >> 1, (8, 7)
        far = min(max(near + (y & 1) * 2 - 1, 0), chroma["height"] - 1)
    start, red = y % _RING * pitch + _EDGE - origin, _RING * pitch
    near = red + near % _RING * pitch + _EDGE - (origin >> widens)
    far = red + far % _RING * pitch + _EDGE - (origin >> widens)
    last_pixels = array_at(i64(work["last_pixels"].ctypes.data), 3 * step, np.uint8)
    for x in range(left, right, step or 1):
        at, shift = to + 3 * (x - left), x >> widens
        places = start + x, near + shift, near + red + shift, far + shift, far + red + shift
        fits = at + 3 * step <= len(out)
        pixels, first = (out, at) if fits else (last_pixels, 0)
        if widens:
            widened_to_rgb(planes, places, halves, pixels, first)
        else:
            to_rgb(planes, places, halves, pixels, first)
        if not fits:
            copy_bytes(out, at, pixels, 0, 3 * min(step, right - x))
