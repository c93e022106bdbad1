"""Decoding one picture through imagecodecs' public calls: for unusual ones, and as a fallback."""

import ctypes
import struct
import zlib

import numpy as np

from feedline.core.errors import RowError
from feedline.core.types import Array, Struct
from feedline.images.headers import DAMAGED, MOST_PIXELS, PALETTE, TOO_LARGE, problem
from feedline.images.pixels import BMP, GIF, JPEG, PNG, RAW, UINT8, WEBP, dtype_of


def decode_picture(picture: Struct, row: int, *, indices: bool, grey: bool = False) -> Array:
    """Return `[H, W, C]`. Of an animation, that is the first frame."""
    return _checked(picture, row, indices, grey, 0)[0]  # type: ignore[no-any-return]


def decode_frames(picture: Struct, row: int, *, indices: bool) -> Array:
    """Return `[frames, H, W, C]`."""
    return _checked(picture, row, indices, False, None)


def _checked(picture: Struct, row: int, indices: bool, grey: bool, frame: int | None) -> Array:
    data, size = (
        ctypes.string_at(int(picture["address"]), int(picture["size"])),
        picture[["height", "width"]].item(),
    )
    if picture["format"] == RAW:
        return np.frombuffer(data, dtype_of(picture["type"])).reshape(1, *size, -1)
    try:
        if picture["format"] == GIF and _gif_pixels(data, frame is None) > MOST_PIXELS:
            raise RowError(row, problem(picture, TOO_LARGE))
        frames = _decode(data, picture["format"], indices, grey, frame)
    except (RuntimeError, ValueError, IndexError, OverflowError, struct.error) as error:
        raise RowError(row, problem(picture, DAMAGED, f"{error}"[:100])) from None
    if frames.shape[1:3] != size:
        raise RowError(row, problem(picture, DAMAGED, "its header gives another size"))
    if picture["type"] == UINT8 and frames.dtype == np.uint16:
        frames = (frames >> (8 if picture["format"] == PNG else 4)).astype(np.uint8)
    return frames


def _decode(data: bytes, kind: int, indices: bool, grey: bool, frame: int | None) -> Array:
    import imagecodecs

    if kind == GIF:
        frames = imagecodecs.gif_decode(data, asrgb=not indices, index=frame)
        frames = frames[..., None] if indices else frames
    elif kind == WEBP:
        frames = imagecodecs.webp_decode(data, frame)
    elif kind == BMP:
        frames = np.atleast_3d(imagecodecs.bmp_decode(data, asrgb=False if indices else None))
    else:
        frames = _jpeg(data, grey) if kind == JPEG else _png(data, indices)
    return np.asarray(frames).reshape(-1, *frames.shape[-3:])


def _jpeg(data: bytes, grey: bool) -> Array:
    from imagecodecs import jpeg8_decode

    pixels = np.atleast_3d(jpeg8_decode(data))
    # This call fills in for missing data with grey. If it did, more data changes the result.
    if (pixels[-1, -1] == 128).all():
        body, marker, rest = data.rpartition(b"\xff\xd9")
        longer = np.atleast_3d(jpeg8_decode(body + b"\x55\xaa" * 4096 + marker + rest))
        if not np.array_equal(pixels, longer):
            raise ValueError("its data ends early")
    if pixels.shape[2] == 4:  # CMYK, inverted as Adobe writes it.
        return ((pixels[..., :3].astype(np.uint16) * pixels[..., 3:] + 127) // 255).astype(np.uint8)
    if grey and pixels.shape[2] == 3:
        return np.atleast_3d(jpeg8_decode(data, outcolorspace="GRAYSCALE"))
    return pixels


def _png(data: bytes, indices: bool) -> Array:
    from imagecodecs import png_decode

    # Chunks that give no pixels are left out, since the library would print warnings about them.
    chunks, position, kind = [data[:8]], 8, b""
    while kind != b"IEND":
        size, kind = struct.unpack_from(">I4s", data, position)
        if kind == b"PLTE" and indices:  # Each index gets itself for a colour.
            body = kind + np.arange(min(256, 1 << data[24]), dtype=np.uint8).repeat(3).tobytes()
            chunks.append(struct.pack(">I", len(body) - 4) + body + zlib.crc32(body).to_bytes(4))
        elif kind in (b"IHDR", b"PLTE", b"IDAT", b"IEND") or (kind == b"tRNS" and not indices):
            chunks.append(data[position : position + size + 12])
        position += size + 12
    pixels = np.atleast_3d(png_decode(b"".join(chunks)))
    if indices and data[25] == PALETTE:
        return pixels[..., :1]
    return pixels // (255 // ((1 << data[24]) - 1)) if indices and data[24] < 8 else pixels


def _gif_pixels(data: bytes, composed: bool) -> int:
    """Return the pixels of all the frames, each of which the library decodes."""

    def palette_size(flags: int) -> int:
        return 6 << (flags & 7) if flags & 0x80 else 0

    width, height, flags = struct.unpack_from("<HHB", data, 6)
    total, position = 0, 13 + palette_size(flags)
    while data[position] in b",!":
        if data[position] == ord(","):
            columns, rows, flags = struct.unpack_from("<HHB", data, position + 5)
            total += max(rows * columns, height * width * composed)
            position += 9 + palette_size(flags)
        position += 2
        while data[position]:
            position += data[position] + 1
        position += 1
    return total
