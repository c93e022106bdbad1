"""Our own inflating of tiny PNGs agrees with zlib, on sound streams and on spoilt ones."""

import random
import zlib

import numpy as np
import pytest

import feedline as fl
from tests.support.pictures import decode, png_chunk, raw_png


@pytest.fixture(autouse=True)
def codecs(monkeypatch):
    monkeypatch.delenv("FEEDLINE_PORTABLE_CODECS", raising=False)


def random_stream(draw):
    """Return a picture's shape and its stream, with matches of all lengths and distances."""
    height, width = draw.randint(1, 45), draw.randint(1, 45)
    alphabet, pixels = draw.randbytes(draw.choice([1, 2, 9, 40, 250])), bytearray(b"\7")
    while len(pixels) < height * width:
        distance = draw.randint(1, min(len(pixels), draw.choice([2, 9, 2000])))
        for _ in range(draw.choice([0, 0, 4, 20, 300])):
            pixels.append(pixels[-distance])
        pixels.extend(draw.choices(alphabet, k=draw.randrange(9)))
    rows = b"".join(b"\0" + pixels[y * width :][:width] for y in range(height))
    packer = zlib.compressobj(draw.choice([1, 6, 9]), strategy=draw.randrange(4))
    return (height, width), packer.compress(rows) + packer.flush()


def png_of(shape, stream):
    head = raw_png(*shape[::-1], 8, 0, b"")[:33]
    return head + png_chunk(b"IDAT", stream) + png_chunk(b"IEND", b"")


def outcome(data):
    try:
        return decode(data, fl.Image(channels=1)).tolist()
    except fl.DataError:
        return None


def test_a_stream_gives_zlibs_bytes():
    draw = random.Random(0)
    for shape, stream in (random_stream(draw) for _ in range(300)):
        rows = np.frombuffer(zlib.decompress(stream), np.uint8).reshape(shape[0], -1, 1)
        assert outcome(png_of(shape, stream)) == rows[:, 1:].tolist()


def test_a_spoilt_stream_fares_as_with_libpng(monkeypatch):
    draw, files = random.Random(1), []
    for shape, sound in (random_stream(draw) for _ in range(150)):
        spoilt, reach = bytearray(sound), draw.choice([12, 50, 9999])
        spoilt[draw.randrange(min(len(sound), reach))] ^= 1 << draw.randrange(8)
        files += [png_of(shape, s) for s in (bytes(spoilt), sound[: draw.randrange(len(sound))])]
    ours = list(map(outcome, files))
    monkeypatch.setenv("FEEDLINE_PORTABLE_CODECS", "1")
    assert ours == list(map(outcome, files))
