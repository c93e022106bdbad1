"""Decoding a part of a JPEG with libjpeg-turbo."""

import numpy as np

from feedline.core.types import Bytes, Struct, i64
from feedline.jit.kernel import helper
from feedline.jit.native import array_at, c_callback, copy_bytes, load32, store32, store64
from feedline.media.images import decompressor as members
from feedline.media.images.guard import (
    ERRORS,
    FAILED,
    HARMFUL,
    STATE_SIZE,
    guarded,
    on_error,
    on_message,
)
from feedline.media.images.huffman import huffman_room, install_decoder, succeeded
from feedline.media.images.planes import decode_planes, is_ordinary, planes_room

_VERSION, _STRUCT_SIZE = 80, 656

_MARGIN = 8  # Chroma is interpolated from neighbours, which the edge of a crop would lack.
_LARGEST_BLOCK = 32
_LINES_PER_CALL = 16
_CROP, _LINES = STATE_SIZE, STATE_SIZE + 8
_PIXELS = _LINES + 8 * _LINES_PER_CALL + 63 & -64


@helper
def jpeg_room(picture: Struct, rows: int, columns: int) -> int:
    """Return the scratch bytes that a part of this size needs."""
    pixels = rows * _stride(columns + 2 * _MARGIN + _LARGEST_BLOCK, 3)
    return _PIXELS + pixels + planes_room(columns + 1) + huffman_room(picture["size"])


@helper
def _stride(columns: int, channels: int) -> int:
    return (columns * channels + 127) & -64  # Vector code may read past the end of a row.


@helper
def decode_jpeg(
    codecs: Struct,
    persistent: int,
    picture: Struct,
    part: tuple[int, int, int, int],
    channels: int,
    shrink: int,
    fast: bool,
    scratch: Bytes,
    out: int,
) -> tuple[int, int]:
    """Decode `(top, left, bottom, right)` of the picture at `1 / shrink` of its size.

    Returns the address of the first pixel, which is 0 on failure, and the bytes between rows.
    A part of the whole width may go straight to `out`, with no gaps. Otherwise `out` is 0.
    """
    state, split = i64(scratch.ctypes.data), len(scratch) - huffman_room(picture["size"])
    guarded(codecs["jpeg_std_error"], state + ERRORS, 0, 0)
    store64(scratch, 0, state + ERRORS)
    store64(scratch, ERRORS, c_callback(on_error))
    store64(scratch, ERRORS + 8, c_callback(on_message))
    copy_bytes(scratch, HARMFUL, array_at(codecs["harmful"], 256, np.uint8), 0, 256)
    for attempt in range(2):  # First with our entropy decoder, and then with the library's.
        address, stride, ours = 0, 0, False
        if _start(codecs, picture, channels, shrink, fast, scratch):
            share = min(1.0, (part[2] * shrink + _LARGEST_BLOCK) / picture["height"])
            ours = attempt == 0 and install_decoder(scratch, persistent, share, scratch[split:])
            width = (picture["width"] + shrink - 1) // shrink
            if ours and is_ordinary(scratch):
                address, stride = _decode_part(
                    persistent, width, part, channels, scratch[:split], out
                )
            else:
                address, stride = _read_part(codecs, width, part, channels, scratch[:split], out)
        guarded(codecs["jpeg_destroy_decompress"], state, 0, 0)
        if not ours or succeeded(persistent):
            break
    return address, stride


@helper
def _start(
    codecs: Struct, picture: Struct, channels: int, shrink: int, fast: bool, scratch: Bytes
) -> bool:
    state = i64(scratch.ctypes.data)
    if (
        guarded(codecs["jpeg_CreateDecompress"], state, _VERSION, _STRUCT_SIZE) == FAILED
        or guarded(codecs["jpeg_mem_src"], state, picture["address"], picture["size"]) == FAILED
        or guarded(codecs["jpeg_read_header"], state, 1, 0) == FAILED
        or load32(scratch, members.HEIGHT) != picture["height"]
        or load32(scratch, members.WIDTH) != picture["width"]
    ):
        return False
    store32(scratch, members.OUT_COLOURS, members.GREY if channels == 1 else members.RGB)
    store32(scratch, members.SCALE_NUMERATOR, 1)
    store32(scratch, members.SCALE_DENOMINATOR, shrink)
    store32(scratch, members.DCT, fast)
    return bool(guarded(codecs["jpeg_start_decompress"], state, 0, 0) != FAILED)


@helper
def _decode_part(
    persistent: int,
    width: int,
    part: tuple[int, int, int, int],
    channels: int,
    scratch: Bytes,
    out: int,
) -> tuple[int, int]:
    (top, left, bottom, right), room = part, planes_room(part[3] - part[1] + 1)
    stride = width * channels if out else _stride(right - left + 1, channels)
    size = (bottom - top) * stride
    pixels = array_at(out, size, np.uint8) if out else scratch[_PIXELS + room :][:size]
    even = top, left & -2, bottom, right
    decode_planes(scratch, persistent, even, channels, scratch[_PIXELS:], pixels, stride)
    return int(i64(pixels.ctypes.data) + (left & 1) * channels), stride


@helper
def _read_part(
    codecs: Struct,
    width: int,
    part: tuple[int, int, int, int],
    channels: int,
    scratch: Bytes,
    out: int,
) -> tuple[int, int]:
    state, (top, left, bottom, right) = i64(scratch.ctypes.data), part
    store32(scratch, _CROP, max(0, left - _MARGIN))
    store32(scratch, _CROP + 4, min(width, right + _MARGIN) - max(0, left - _MARGIN))
    if guarded(codecs["jpeg_crop_scanline"], state, state + _CROP, state + _CROP + 4) == FAILED:
        return 0, 0
    if top > 0 and guarded(codecs["jpeg_skip_scanlines"], state, top, 0) != top:
        return 0, 0
    # The library has widened the crop to the left, to the edge of a block.
    stride, done = _stride(load32(scratch, _CROP + 4), channels), 0
    if _PIXELS + (bottom - top) * stride > len(scratch):
        return 0, 0
    first, stride = (out, width * channels) if out else (state + _PIXELS, stride)
    while done < bottom - top:
        count = min(_LINES_PER_CALL, bottom - top - done)
        for i in range(count):
            store64(scratch, _LINES + 8 * i, first + (done + i) * stride)
        count = guarded(codecs["jpeg_read_scanlines"], state, state + _LINES, count)
        if count <= 0:
            return 0, 0
        done += count
    if members.met_bad_marker(scratch):
        return 0, 0
    return int(first + (left - load32(scratch, _CROP)) * channels), stride
