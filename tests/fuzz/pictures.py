"""Mutated pictures, against Pillow."""

import collections
import warnings

from PIL import Image

import feedline as fl
from tests.fuzz.mutation import mutated
from tests.support.pictures import decode, distance, encode, pillow, png_chunk, scenery

_PICTURE = scenery(24, 40)
SEEDS = [
    *(encode(_PICTURE, "JPEG", subsampling=n) for n in (0, 2)),
    encode(_PICTURE, "JPEG", progressive=True),
    encode(_PICTURE[..., 0], "JPEG", optimize=True, restart_marker_blocks=2),
    encode(_PICTURE[:8, :9], "PNG", compress_level=0),
    encode(Image.fromarray(_PICTURE).quantize(13), "PNG"),
    *(encode(_PICTURE, "WEBP", lossless=lossless) for lossless in (False, True)),
    *(encode(_PICTURE[:8, :9], kind) for kind in ("BMP", "GIF")),
]


def fuzz_pictures(draw, count, _):
    outcomes = collections.Counter()
    for _ in range(count):
        data = _with_checksums(mutated(draw, draw.choice(SEEDS)))
        try:
            with warnings.catch_warnings(action="ignore"):
                ours = decode(data)
        except fl.DataError:
            outcomes["refused"] += 1
            continue
        try:
            with warnings.catch_warnings(action="ignore"):
                theirs = pillow(data) if ours.size < 1 << 20 else None
        except Exception:
            theirs = None
        outcomes["read" if theirs is not None else "read by us alone"] += 1
        assert theirs is None or (ours.shape == theirs.shape and distance(ours, theirs) <= 1), (
            data.hex()
        )
    return outcomes


def _with_checksums(data):
    """Repair a PNG's checksums, so that its decoder is reached."""
    position, chunks = 8, [data[:8]]
    while data[:4] == b"\x89PNG" and position + 12 <= len(data):
        end = position + 8 + int.from_bytes(data[position : position + 4])
        if end + 4 > len(data):
            break
        chunks.append(png_chunk(data[position + 4 : position + 8], data[position + 8 : end]))
        position = end + 4
    return b"".join(chunks) + data[position:]
