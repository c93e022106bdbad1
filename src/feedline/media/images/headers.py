"""What an encoded picture is, from its first bytes: format, size, channels and depth."""

import ctypes
import re

import numpy as np

from feedline.arrays.spans import Spans
from feedline.core.errors import RowError
from feedline.core.types import Array, Bytes, Ints, Struct
from feedline.jit.kernel import brief_kernel, helper, inline, lock_again, unlock_for
from feedline.jit.native import SLACK, array_at, load8, load32
from feedline.media.images.other_formats import HEAD, other_format
from feedline.media.images.pixels import (
    BMP,
    FORMAT_NAMES,
    GIF,
    JPEG,
    PICTURE,
    PNG,
    UINT8,
    UINT16,
    WEBP,
    Pixels,
)

MOST_PIXELS = 1 << 28
MOST_SCANS = 1000  # Each scan of a progressive JPEG is a pass over the picture. Ten is usual.

UNKNOWN, CUT, DAMAGED, TOO_LARGE, TOO_MANY_SCANS = range(-1, -6, -1)


def _word(text: bytes) -> int:
    return int.from_bytes(text, "little")


IHDR, PLTE, TRNS, IDAT, IEND = map(_word, [b"IHDR", b"PLTE", b"tRNS", b"IDAT", b"IEND"])
PALETTE = 3
_SIGNATURES = b"\xff\xd8\xff", b"\x89PNG", b"RIFF", b"WEBP", b"GIF8", b"BM"
_JPEG, _PNG, _RIFF, _WEBP, _GIF, _BMP = map(_word, _SIGNATURES)
_PNG_END = _word(b"\r\n\x1a\n")
_LIKELY = re.compile(
    rb"%s.[\0-\x7f]|%s|%s....%s|%s[79]a|%s....\0\0\0\0.[\0-\4]\0\0" % _SIGNATURES, re.DOTALL
)
_LOSSY, _LOSSLESS, _EXTENDED = map(_word, [b"VP8 ", b"VP8L", b"VP8X"])


def read_headers(encoded: Spans, *, indices: bool, narrow: bool) -> Pixels:
    """Return the table of encoded pictures.

    Args:
        indices: Whether a palette's indices are wanted, and not its colours.
        narrow: Whether 16-bit values are to be cut to their high bytes.
    """
    table = np.zeros(len(encoded), PICTURE)
    row, fault = _read_headers(encoded.table, indices, narrow, table)
    if fault:
        raise RowError(row, problem(table[row], fault))
    return Pixels(table, encoded.owner)


def looks_like_picture(head: bytes) -> bool:
    """Return whether 16 bytes start a picture. More than a signature must fit, so no text does."""
    return bool(_LIKELY.match(head))


def problem(picture: Struct, fault: int, detail: str = "") -> str:
    """Return what is wrong with a picture, as a message to follow its key."""
    if fault == UNKNOWN:
        head = ctypes.string_at(int(picture["address"]), min(HEAD, int(picture["size"])))
        if other := other_format(head):
            return other
    kind, again = FORMAT_NAMES[picture["format"]], "Write the record again, or leave it out."
    return {
        UNKNOWN: f"holds {picture['size']} bytes that are no JPEG, PNG, WebP, BMP or GIF. For raw "
        "pixels, give the field pixels=Raw(dtype, shape).",
        CUT: f"holds a {kind} that is cut short. {again}",
        DAMAGED: f"holds a damaged {kind}{detail and f' ({detail})'}. {again}",
        TOO_LARGE: f"holds a {kind} of more than {MOST_PIXELS:,} pixels, which is the limit. "
        "Store it as tiles.",
        TOO_MANY_SCANS: f"holds a JPEG of more than {MOST_SCANS:,} scans, which is the limit. "
        "Encode it again.",
    }[fault]


@inline
def big16(data: Bytes, position: int) -> int:
    """Return the big-endian number of two bytes."""
    return int(load8(data, position) << 8 | load8(data, position + 1))


@inline
def big32(data: Bytes, position: int) -> int:
    """Return the big-endian number of four bytes."""
    return big16(data, position) << 16 | big16(data, position + 2)


@inline
def png_samples(colour_type: int) -> int:
    """Return the values that a PNG stores for each pixel."""
    return 1 if colour_type == PALETTE else 1 + (colour_type & 2) + (colour_type >> 2)


@brief_kernel
def _read_headers(spans: Ints, indices: bool, narrow: bool, table: Array) -> tuple[int, int]:
    """Fill `table`. Returns a row and its fault, or 0. `SLACK` covers all fixed positions."""
    state = unlock_for(8 * len(spans))  # Each header is a miss of the processor's caches.
    for row in range(len(spans)):
        picture, size = table[row], spans[row, 1]
        picture["address"], picture["size"], picture["type"] = spans[row, 0], size, UINT8
        data = array_at(spans[row, 0], size + SLACK, np.uint8)
        if size >= 3 and load32(data, 0) & 0xFFFFFF == _JPEG:
            picture["format"], fault = JPEG, _jpeg(data, size, picture)
        elif size >= 8 and load32(data, 0) == _PNG and load32(data, 4) == _PNG_END:
            picture["format"], fault = PNG, _png(data, size, indices, picture)
        elif size >= 12 and load32(data, 0) == _RIFF and load32(data, 8) == _WEBP:
            picture["format"], fault = WEBP, _webp(data, size, picture)
        elif size >= 13 and load32(data, 0) == _GIF:
            width, height = load32(data, 6) & 0xFFFF, load32(data, 6) >> 16
            picture["format"], fault = GIF, _set_shape(picture, height, width, 3 - 2 * indices)
            picture["unusual"] = 1
        elif size >= 30 and load32(data, 0) & 0xFFFF == _BMP:
            picture["format"], fault = BMP, _bmp(data, indices, picture)
        else:
            fault = UNKNOWN
        if fault:
            lock_again(state)
            return row, fault
        if narrow:
            picture["type"] = UINT8
    lock_again(state)
    return 0, 0


@helper
def _set_shape(picture: Struct, height: int, width: int, channels: int) -> int:
    picture["height"], picture["width"], picture["channels"] = height, width, channels
    if min(height, width) < 1:
        return DAMAGED
    return TOO_LARGE if height > MOST_PIXELS // width else 0


@helper
def _jpeg(data: Bytes, size: int, picture: Struct) -> int:
    position, frame, marker = 2, 0, 0
    while marker != 0xDA:  # The first scan.
        if position + 4 > size:
            return CUT
        marker = load8(data, position + 1) if load8(data, position) == 0xFF else 0
        if marker in (0, 1, 0xFF) or 0xD0 <= marker <= 0xD9:  # Stray bytes, or no segment.
            position += 1
            continue
        if marker >> 4 == 0xC and marker not in (0xC4, 0xC8, 0xCC):
            frame = frame or position
        position += 2 + big16(data, position + 2)
    if frame == 0:
        return DAMAGED
    precision, components = load8(data, frame + 4), load8(data, frame + 9)
    kind = load8(data, frame + 1) & 3  # 2 is progressive, and 3 lossless.
    picture["unusual"] = precision != 8 or components not in (1, 3) or kind == 3
    picture["type"] = UINT16 if precision > 8 else UINT8
    height, width = big16(data, frame + 5), big16(data, frame + 7)
    fault = _set_shape(picture, height, width, 1 if components == 1 else 3)
    # A crop may never reach the end of the data, so look for the end's marker now.
    end = size
    while end > position and big16(data, end - 2) != 0xFFD9:
        end -= 1
    scans = 0
    for i in range(position, end if kind == 2 else 0):
        scans += big16(data, i) == 0xFFDA
    return fault or (CUT if end <= position else TOO_MANY_SCANS if scans > MOST_SCANS else 0)


@helper
def _png(data: Bytes, size: int, indices: bool, picture: Struct) -> int:
    position, transparent = 8, False
    while position + 12 <= size and load32(data, position + 4) != IDAT:
        transparent |= load32(data, position + 4) == TRNS
        position += 12 + big32(data, position)
    if position + 12 > size:
        return CUT
    depth, colour_type = load8(data, 24), load8(data, 25)
    small = depth in (1, 2, 4) and colour_type in (0, PALETTE)
    usual = depth in (8, 16) and colour_type in (0, 2, 4, 6)
    if load32(data, 12) != IHDR or not (small or usual or (depth == 8 and colour_type == PALETTE)):
        return DAMAGED
    channels = png_samples(colour_type)
    if not indices and colour_type < 4:
        channels = (3 if colour_type == PALETTE else channels) + transparent
    picture["type"] = UINT16 if depth == 16 else UINT8
    picture["unusual"] = load32(data, 26) & 0xFFFFFF != 0 or (transparent and colour_type < PALETTE)
    return _set_shape(picture, big32(data, 20), big32(data, 16), channels)


@helper
def _webp(data: Bytes, size: int, picture: Struct) -> int:
    if size < max(25, 8 + load32(data, 4)):
        return CUT
    kind, bits = load32(data, 12), load32(data, 21)
    if kind == _LOSSY:
        return _set_shape(picture, load32(data, 28) & 0x3FFF, load32(data, 26) & 0x3FFF, 3)
    if kind == _LOSSLESS:
        return _set_shape(
            picture, (bits >> 14 & 0x3FFF) + 1, (bits & 0x3FFF) + 1, 3 + (bits >> 28 & 1)
        )
    if kind != _EXTENDED:
        return DAMAGED
    picture["unusual"] = load8(data, 20) & 2  # An animation.
    height, width = (load32(data, 27) & 0xFFFFFF) + 1, (load32(data, 24) & 0xFFFFFF) + 1
    return _set_shape(picture, height, width, 3 + (load8(data, 20) >> 4 & 1))


@helper
def _bmp(data: Bytes, indices: bool, picture: Struct) -> int:
    picture["unusual"] = 1
    bits, height = load32(data, 28) & 0xFFFF, load32(data, 22)
    alpha = load32(data, 14) >= 56 and load32(data, 30) == 3 and load32(data, 66) != 0
    channels = 1 if indices and bits <= 8 else 3 + alpha
    return _set_shape(picture, min(height, (1 << 32) - height), load32(data, 18), channels)
