"""Pictures to test with, and Pillow as the reference."""

import io
import struct
import zlib

import numpy as np
from PIL import Image

import feedline as fl
from tests.support.messages import example


def scenery(height=61, width=83, seed=0):
    """Return smooth colours with some noise, so that every pixel differs from its neighbours."""
    random = np.random.default_rng(seed)
    coarse = Image.fromarray(random.integers(0, 256, (5, 6, 3), np.uint8))
    smooth = np.array(coarse.resize((width, height), Image.BICUBIC), float)
    return (smooth + random.normal(0, 6, smooth.shape)).clip(0, 255).astype(np.uint8)


def encode(picture, kind="PNG", **options):
    picture = Image.fromarray(picture) if isinstance(picture, np.ndarray) else picture
    picture.save(buffer := io.BytesIO(), kind, **options)
    return buffer.getvalue()


def pillow(data, mode="RGB"):
    picture = Image.open(io.BytesIO(data))
    return np.atleast_3d(np.array(picture.convert("RGBA").convert(mode) if mode else picture))


def png_chunk(kind, body):
    return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))


def raw_png(width, height, depth, colour_type, rows, interlaced=False):
    header = struct.pack(">IIBBBBB", width, height, depth, colour_type, 0, 0, interlaced)
    data = zlib.compress(rows)
    chunks = (b"IHDR", header), (b"IDAT", data[:5]), (b"IDAT", data[5:]), (b"IEND", b"")
    return b"\x89PNG\r\n\x1a\n" + b"".join(png_chunk(*chunk) for chunk in chunks)


def decode(data, field=None):
    return fl.parse([example(x=data)], {"x": field or fl.Image()})["x"][0]


def dataset_of(folder, rows, fields):
    with fl.Writer(folder / "shard") as writer:
        for row in rows:
            writer.write(row)
    return fl.open(folder / "shard", fields)


def one_batch(dataset, **options):
    (batch,) = fl.Loader(dataset, len(dataset), **options)
    return batch


def distance(a, b):
    assert a.shape == b.shape
    return np.abs(a.astype(float) - b).max(initial=0)
