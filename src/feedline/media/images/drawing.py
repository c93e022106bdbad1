"""One picture on its way into a batch: which pixels are needed, their decoding, and resampling."""

import numpy as np

from feedline.core.types import Array, Bytes, Ints, Struct, i64
from feedline.jit.kernel import helper, inline
from feedline.jit.native import array_at, call, load64, store64
from feedline.media.images.convolution import floats_to_convolve
from feedline.media.images.fixed_point import (
    floats_in_fixed_point,
    goes_down_first,
)
from feedline.media.images.geometry import (
    AXIS,
    find_taps,
    is_filter,
    is_pillows,
    most_taps,
    taps_at,
    taps_size,
)
from feedline.media.images.guard import MESSAGE_CODE
from feedline.media.images.headers import DAMAGED
from feedline.media.images.huffman import PERSISTENT, reset_tables
from feedline.media.images.jpeg import decode_jpeg, jpeg_room
from feedline.media.images.on_demand import (
    FILTER,
    FIXED_POINT,
    JOB,
    PERMUTING,
    TINY_INFLATE,
    TWO_TAPS,
)
from feedline.media.images.permuting import can_permute, floats_to_permute
from feedline.media.images.pixels import JPEG, PICTURE, PNG, RAW, STORED, UINT8, WEBP
from feedline.media.images.png import Inflaters, decode_png, is_tiny, png_room
from feedline.media.images.resample import (
    copy_rows,
    floats_needed,
    mirror_rows,
    pick_pixels,
)
from feedline.media.images.simd import TILE
from feedline.storage.pages import SPARE, read_paged

DECODINGS = {"exact": 0, "fast": 1, "fast_dct": 2}
"""How a JPEG may be decoded: all but the first take the fast DCT, and `"fast"` a reduced size."""
_REDUCED = DECODINGS["fast"]

# The scratch starts with what lasts from one picture to the next: Huffman tables, and the axes that
# the taps were found for, with the part that those span, and the bytes read from files. Then come
# a job, the taps, rows of floats, and what the decoder needs.
_AXES = 2 * AXIS.itemsize
_PART = PERSISTENT + _AXES
BYTES_READ = _PART + 40
_JOB = PERSISTENT + 192
_SOURCE, _TAPS = _JOB + PICTURE.itemsize, _JOB + JOB.itemsize

NEEDS_PART = -200
"""This, less the number of a part in `on_demand`, is the status if that is not loaded."""


@helper
def reset_scratch(scratch: Bytes) -> None:
    """Mark an uninitialised scratch buffer as holding no tables and no taps."""
    reset_tables(i64(scratch.ctypes.data))
    store64(scratch, _PART, 0)
    store64(scratch, BYTES_READ, 0)


@helper
def draw(
    codecs: Struct,
    inflaters: tuple[int, int],
    parts: Ints,
    picture: Struct,
    axes: Array,
    target: Struct,
    options: tuple[int, bool, bool, int],
    scratch: Bytes,
) -> int:
    """Draw one picture. Returns 0, a fault, or the scratch bytes that it needs.

    After a fault in a JPEG, the scratch starts with the code of libjpeg's message.
    """
    mode, nearest, mask, decoding = options
    y, x, format_ = axes[0], axes[1], picture["format"]
    if format_ == PNG and is_tiny(picture) and not parts[TINY_INFLATE]:
        return NEEDS_PART - TINY_INFLATE
    shrink, spare = 1, min(y["size"] / y["full"], x["size"] / x["full"])
    while decoding == _REDUCED and format_ == JPEG and not nearest and 2 * shrink <= min(spare, 8):
        shrink *= 2

    rows, columns, room = y["size"] // shrink + 2, x["size"] // shrink + 2, 0
    if format_ == STORED:
        room = min(rows, picture["height"]) * _row_size(picture) + SPARE
    elif format_ != RAW:
        room = jpeg_room(picture, rows, columns) if format_ == JPEG else png_room(picture)
    tall, wide = most_taps(y, mode, shrink), most_taps(x, mode, shrink)
    channels, type_ = i64(picture["channels"]), i64(picture["type"])
    channels = 1 if format_ == JPEG and target["channels"] == 1 else channels
    filtered, option = is_filter(mode) and not nearest, nearest
    if fixed := filtered and is_pillows(mode) and type_ == target["type"] == UINT8:
        way, option = FIXED_POINT, goes_down_first(y, x)
        floats = floats_in_fixed_point(rows, columns, channels, option, target)
    elif filtered:
        way, floats = FILTER, floats_to_convolve(columns, channels, target, tall)
    elif not nearest and can_permute(x, shrink, channels, type_, target):
        way, floats = PERMUTING, floats_to_permute(columns, channels, target)
    else:
        way, floats = TWO_TAPS, floats_needed(columns, channels, target)
    base = i64(scratch.ctypes.data)
    taps = base + _TAPS + taps_size(y["count"], tall)
    lines = taps + taps_size(x["count"], wide)
    used = (lines - base + 4 * floats + 63) & -64
    if used + room > len(scratch):
        return int(used + room)
    down, across = taps_at(base + _TAPS, y["count"], tall), taps_at(taps, x["count"], wide)
    decoder = scratch[used : used + room]

    alike = channels == target["channels"] and type_ == target["type"]
    plain = alike and _keeps_size(y) and _keeps_size(x)
    mirrored, upturned = plain and _is_flipped(x), _is_flipped(y)
    plain &= not mirrored
    mirrored &= type_ == UINT8 and channels == 3 and x["count"] >= TILE
    if plain or mirrored:
        top, bottom, left, right = y["low"], y["low"] + y["size"], x["low"], x["low"] + x["size"]
        store64(scratch, _PART, 0)
    elif not (parts[way] or (nearest and alike)):
        return NEEDS_PART - way
    else:
        known = array_at(base + _PART, 5, np.int64)
        same = _same_axes(array_at(axes.ctypes.data, _AXES, np.uint8), scratch)
        kind = 4 * shrink + way + (type_ << 8) + (channels << 24) + (i64(target["channels"]) << 44)
        option = same and known[0] == kind if way == PERMUTING else option
        if not same or known[0] != kind:
            known[0] = kind
            known[1], known[2] = find_taps(y, mode, nearest, fixed, shrink, down)
            known[3], known[4] = find_taps(x, mode, nearest, fixed, shrink, across)
        _, top, bottom, left, right = known

    direct = plain and not upturned
    whole = target["height"] == picture["height"] and target["width"] == picture["width"]
    if format_ == WEBP and direct and whole:  # It needs no copy.
        return 0 if _decode_webp(codecs, picture, target["address"]) else DAMAGED
    part, fast = (top, left, bottom, right), decoding > 0
    if format_ == JPEG:
        out = target["address"] if direct and target["width"] == picture["width"] else 0
        first, stride = decode_jpeg(
            codecs, base, picture, part, channels, shrink, fast, decoder, out
        )
    elif format_ == STORED:
        stride = _row_size(picture)
        first, got = read_paged(picture["address"], top * stride, bottom * stride, decoder)
        first += left * channels * (type_ & 0xFF) * (first != 0)
        store64(scratch, BYTES_READ, load64(scratch, BYTES_READ) + got)
    else:
        first, stride = _decode_whole(
            codecs, (*inflaters, parts[TINY_INFLATE]), picture, part, mask, decoder
        )
        first += (top * stride + left * channels * (type_ & 0xFF)) * (first != 0)
    if first == 0:
        store64(scratch, 0, load64(decoder, MESSAGE_CODE) if format_ == JPEG else 0)
        return DAMAGED

    if first == target["address"]:
        return 0
    if upturned and (plain or mirrored):
        first, stride = first + (bottom - top - 1) * stride, -stride
    source = first, stride, top, left, right - left, channels, type_
    if plain:
        copy_rows(source, target)
    elif mirrored:
        mirror_rows(source, target)
    elif nearest and alike:
        pick_pixels(source, down[0], across[0], target)
    else:
        job = array_at(base + _JOB, 1, JOB)[0]
        array_at(base + _JOB, 1, PICTURE)[0], job["option"] = target, option
        for i, word in enumerate((*source, base + _TAPS, tall, taps, wide, lines, floats)):
            store64(scratch, _SOURCE + 8 * i, word)
        assert call(parts[way], base + _JOB, 0, 0, 0, 0, 0)  # Only a check of bounds raises.
    return 0


@inline
def _same_axes(axes: Bytes, scratch: Bytes) -> bool:
    """Return whether these are the axes of the last call, and keep them for the next."""
    difference = 0
    for i in range(0, _AXES, 8):
        difference |= load64(axes, i) ^ load64(scratch, PERSISTENT + i)
        store64(scratch, PERSISTENT + i, load64(axes, i))
    return difference == 0


@inline
def _row_size(picture: Struct) -> int:
    return int(i64(picture["width"]) * picture["channels"] * (picture["type"] & 0xFF))


@helper
def _keeps_size(axis: Struct) -> bool:
    return bool(axis["size"] == axis["full"] == axis["count"])


@helper
def _is_flipped(axis: Struct) -> bool:
    return bool(axis["mirror"] != axis["reverse"])


@helper
def _decode_whole(
    codecs: Struct,
    inflaters: Inflaters,
    picture: Struct,
    part: tuple[int, int, int, int],
    mask: bool,
    scratch: Bytes,
) -> tuple[int, int]:
    """Return the address of a picture's pixels, or 0, and the bytes between rows."""
    stride = _row_size(picture)
    if picture["format"] == PNG:
        return decode_png(codecs, inflaters, picture, part, mask, scratch)
    if picture["format"] == WEBP:
        return _decode_webp(codecs, picture, i64(scratch.ctypes.data)), stride
    return picture["address"], stride


@helper
def _decode_webp(codecs: Struct, picture: Struct, out: int) -> int:
    """Return `out`, or 0."""
    opaque, stride = picture["channels"] == 3, i64(picture["width"]) * picture["channels"]
    decode = codecs["WebPDecodeRGBInto"] if opaque else codecs["WebPDecodeRGBAInto"]
    size = stride * picture["height"]
    return int(call(decode, picture["address"], picture["size"], out, size, stride, 0))
