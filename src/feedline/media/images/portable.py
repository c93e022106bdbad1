"""Decoding one picture through libraries' public calls: for unusual ones, and as a fallback.

JPEG and PNG go to imagecodecs, which keeps 16 bits. The others go to Pillow, which composes
animations, and does not crash on a damaged BMP as imagecodecs does.
"""

import contextvars
import ctypes
import io
import itertools
import logging
import re
import struct
import zlib

import numpy as np

from feedline.core.codec_libraries import codec_function
from feedline.core.errors import RowError
from feedline.core.types import Array, Struct
from feedline.media.images.headers import DAMAGED, MOST_PIXELS, PALETTE, TOO_LARGE, problem
from feedline.media.images.pixels import FORMAT_NAMES, JPEG, PNG, RAW, STORED, UINT8, dtype_of
from feedline.storage.pages import read_whole

_warnings = contextvars.ContextVar[list[str] | None]("warnings", default=None)


def decode_frames(
    picture: Struct,
    row: int,
    *,
    indices: bool,
    grey: bool = False,
    first: bool = False,
    strict: bool = False,
) -> list[Array]:
    """Return the `[H, W, C]` pixels of each frame, or just of the `first`.

    If `strict`, the flaws that TensorFlow and Pillow pass over are errors.
    """
    address, length, kind, *size = picture[["address", "size", "format", "height", "width"]].item()
    if kind == STORED:
        return [read_whole(address, length, row).view(dtype_of(picture["type"])).reshape(*size, -1)]
    data = ctypes.string_at(address, length)
    if kind == RAW:
        return [np.frombuffer(data, dtype_of(picture["type"])).reshape(*size, -1)]
    try:
        if kind in (JPEG, PNG):
            frames = [_jpeg(data, grey, strict) if kind == JPEG else _png(data, indices, strict)]
        else:
            most = 1 if first else MOST_PIXELS // (size[0] * size[1]) + 1
            frames = _by_pillow(data, FORMAT_NAMES[kind], int(picture["channels"]), most)
    except Exception as error:  # Codecs raise errors of every kind.
        fault = TOO_LARGE if "DecompressionBomb" in type(error).__name__ else DAMAGED
        raise RowError(row, problem(picture, fault, f"{error}"[:100])) from None
    if len(frames) * size[0] * size[1] > MOST_PIXELS:
        raise RowError(row, problem(picture, TOO_LARGE))
    if any(list(frame.shape[:2]) != size for frame in frames):
        raise RowError(row, problem(picture, DAMAGED, "its header gives another size"))
    if picture["type"] == UINT8 and frames[0].dtype == np.uint16:
        return [(frames[0] >> (8 if kind == PNG else 4)).astype(np.uint8)]
    return frames


def _by_pillow(data: bytes, kind: str, channels: int, most: int) -> list[Array]:
    from PIL import Image, ImageSequence

    frames = []
    with Image.open(io.BytesIO(data), formats=[kind]) as opened:
        for frame in itertools.islice(ImageSequence.Iterator(opened), most):
            if channels != 1 or frame.mode not in ("1", "L", "P"):
                frame = frame.convert("RGBA" if channels == 4 else "RGB")
            frames.append(np.atleast_3d(np.array(frame, np.uint8)))
    return frames


def _jpeg(data: bytes, grey: bool, strict: bool) -> Array:
    decode = codec_function("jpeg", "decode")
    pixels = np.atleast_3d(decode(data))
    # This call fills in for missing data with grey. If it did, more data changes the result.
    if strict and (pixels[-1, -1] == 128).all():
        head, start, scan = data.rpartition(b"\xff\xda")
        scan = re.sub(rb"(?=\xff[\xd0-\xd7\xd9])", b"\x55\xaa" * 64, scan)  # Before each marker.
        longer = np.atleast_3d(decode(head + start + scan))
        if not np.array_equal(pixels, longer):
            raise ValueError("its data ends early")
    if pixels.shape[2] == 4:  # CMYK, inverted as Adobe writes it.
        return np.asarray((pixels[..., :3].astype("u2") * pixels[..., 3:] + 127) // 255, np.uint8)
    if grey and pixels.shape[2] == 3:
        return np.atleast_3d(decode(data, outcolorspace="GRAYSCALE"))
    return pixels


def _png(data: bytes, indices: bool, strict: bool) -> Array:
    from imagecodecs import png_decode

    # Chunks that give no pixels are left out, so that no flaw of theirs counts.
    chunks, position, kind = [data[:8]], 8, b""
    while kind != b"IEND":
        size, kind = struct.unpack_from(">I4s", data, position)
        if kind == b"PLTE" and indices:  # Each index gets itself for a colour.
            body = kind + np.arange(min(256, 1 << data[24]), dtype=np.uint8).repeat(3).tobytes()
            chunks.append(struct.pack(">I", len(body) - 4) + body + zlib.crc32(body).to_bytes(4))
        elif kind in (b"IHDR", b"PLTE", b"IDAT", b"IEND") or (kind == b"tRNS" and not indices):
            chunks.append(data[position : position + size + 12])
        position += size + 12
    logging.getLogger("imagecodecs").addFilter(_is_not_ours)
    token = _warnings.set(warnings := list[str]())
    try:
        pixels = np.atleast_3d(png_decode(b"".join(chunks)))
    finally:
        _warnings.reset(token)
    for warning in warnings:
        if "CRC" in warning or (strict and "IDAT" in warning):
            raise ValueError(warning.removeprefix("PNG warning: "))
    if indices and data[25] == PALETTE:
        return pixels[..., :1]
    return pixels // (255 // ((1 << data[24]) - 1)) if indices and data[24] < 8 else pixels


def _is_not_ours(record: logging.LogRecord) -> bool:
    """Keep what libpng says of our own calls out of the log."""
    if (warnings := _warnings.get()) is not None:
        warnings.append(record.getMessage())
    return warnings is None
