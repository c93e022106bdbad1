"""Flawed pictures that TensorFlow and Pillow decode, and formats that feedline only names."""

import base64
import io
import logging
import random
import re
import zlib

import imagecodecs
import numpy as np
import PIL.Image
import pytest

import feedline as fl
from feedline.cli.main import main
from tests.support.pictures import (
    dataset_of,
    decode,
    distance,
    encode,
    pillow,
    png_chunk,
    raw_png,
    scenery,
)

PICTURE = scenery(48, 64)
PLAIN, PROGRESSIVE, RESTARTS = (
    encode(PICTURE, "JPEG", **options)
    for options in ({}, {"progressive": True}, {"restart_marker_rows": 1})
)
END, SCAN, RESTART = b"\xff\xd9", PLAIN.index(b"\xff\xda"), RESTARTS.index(b"\xff\xd1")
ROWS = np.pad(PICTURE.reshape(48, -1), ((0, 0), (1, 0))).tobytes()


def png_of(*parts):
    chunks = [png_chunk(b"IDAT", part) for part in parts]
    return b"".join([raw_png(64, 48, 8, 2, b"")[:33], *chunks, png_chunk(b"IEND", b"")])


FLAWED = {
    "a scan ends early": PLAIN[:-12] + END,
    "half a scan": PLAIN[: (SCAN + len(PLAIN)) // 2] + END,
    "a last scan ends early": PROGRESSIVE[:-12] + END,
    "a wrong restart": RESTARTS[: RESTART + 1] + b"\xd3" + RESTARTS[RESTART + 2 :],
    "an early restart": RESTARTS[: RESTART - 6] + RESTARTS[RESTART:],
    "a comment in a scan": PLAIN[: SCAN + 100] + b"\xff\xfe\0\2" + END,
    "a bad marker before a restart": RESTARTS[: RESTART - 9] + b"\xff\x57" + RESTARTS[RESTART:],
    "a bad code": PLAIN[: SCAN + 100] + b"\xff\0" * 6 + PLAIN[SCAN + 112 :],
    "too many rows": png_of(zlib.compress(ROWS + bytes(500))),
    "a late wrong checksum": png_of(zlib.compress(ROWS)[:-4], b"abcd"),
}


@pytest.mark.parametrize("name", FLAWED)
def test_a_flawed_picture_has_pillows_pixels_in_any_crop(name, caplog):
    expected = pillow(FLAWED[name])
    rows = fl.from_arrays({"x": np.array([FLAWED[name]], object)}).cast({"x": fl.Image()})
    with caplog.at_level(logging.WARNING, "imagecodecs"):
        assert distance(rows[0]["x"], expected) == 0
        assert distance(rows.map(fl.CenterCrop((4, 20)))[0]["x"], expected[22:26, 22:42]) == 0
    assert not [record for record in caplog.records if record.name == "imagecodecs"]


@pytest.mark.parametrize("name", FLAWED)
def test_tensorflow_gives_those_pixels_too(name):
    tf = pytest.importorskip("tensorflow")
    theirs = tf.io.decode_jpeg(FLAWED[name], 3, dct_method="INTEGER_ACCURATE")  # It takes PNG too.
    assert distance(decode(FLAWED[name]), theirs.numpy()) == 0


@pytest.mark.parametrize("sound", [PLAIN, RESTARTS, PROGRESSIVE], ids=len)
def test_a_crop_of_a_spoilt_scan_is_that_part_of_the_whole(sound):
    draw, read = random.Random(0), 0
    for _ in range(100):
        at = draw.randrange(sound.index(b"\xff\xda") + 14, len(sound) - 8)
        data = sound[:at] + draw.randbytes(draw.randrange(3)) + sound[at + draw.randrange(1, 6) :]
        rows = fl.from_arrays({"x": np.array([data], object)}).cast({"x": fl.Image()})
        try:
            whole = rows[0]["x"]
        except fl.DataError:
            continue
        assert distance(rows.map(fl.CenterCrop((4, 20)))[0]["x"], whole[22:26, 22:42]) == 0
        read += 1
    assert read > 50


@pytest.mark.parametrize("marker", [b"\xff\x57", b"\xff\xc0", b"\xff\xd8"])
def test_a_marker_that_pillow_refuses_in_a_scan_is_an_error(marker):
    data = PLAIN[: SCAN + 100] + marker + PLAIN[SCAN + 102 :]
    with pytest.raises(OSError, match="broken"):
        pillow(data)
    rows = fl.from_arrays({"x": np.array([data], object)}).cast({"x": fl.Image()})
    for each in rows, rows.map(fl.CenterCrop((4, 20))):
        with pytest.raises(fl.DataError, match="damaged JPEG"):
            each[0]


def test_verify_lists_them_and_tells_them_from_the_unreadable(tmp_path, capsys):
    pictures = [PLAIN, *FLAWED.values(), png_of(zlib.compress(ROWS[:-200]))]
    dataset_of(tmp_path, [{"x": data} for data in pictures], {"x": fl.Image()})
    assert main(["verify", "--pictures", str(tmp_path)])
    faults = re.split(r"record (\d+) ", " ".join(capsys.readouterr().out.split()))[1:]
    assert list(map(int, faults[::2])) == list(range(1, len(pictures)))
    assert ["loader reads it" in text for text in faults[1::2]] == [True] * len(FLAWED) + [False]


def saved(array):
    np.save(buffer := io.BytesIO(), array)
    return buffer.getvalue()


OTHERS = {
    "TIFF": lambda: encode(PICTURE, "TIFF"),
    "JPEG 2000": lambda: imagecodecs.jpeg2k_encode(PICTURE),
    "JPEG XL": lambda: imagecodecs.jpegxl_encode(PICTURE, lossless=True, effort=1),
    "AVIF": lambda: imagecodecs.avif_encode(PICTURE, 100, speed=10),
    "Netpbm": lambda: encode(PICTURE, "PPM"),
    "NumPy": lambda: saved(PICTURE),
    "base64": lambda: base64.b64encode(encode(PICTURE)),
}


@pytest.mark.parametrize("name", OTHERS)
def test_another_format_is_named_with_a_cure_that_works(tmp_path, name):
    rows = [{"x": bytes(OTHERS[name]())}]
    with pytest.raises(fl.DataError, match=f"record 0 .*key 'x' holds [a-z ]*{name}") as refusal:
        dataset_of(tmp_path, rows, {"x": fl.Image()})[0]
    call = re.search(r"call (.*) in map_rows", str(refusal.value))[1]
    names = {"imagecodecs": imagecodecs, "np": np, "io": io, "PIL": PIL, "base64": base64}
    stored = dataset_of(tmp_path, rows, {"x": fl.Fixed("bytes")})
    decoded = stored.map_rows(lambda row: {"x": eval(call, names | {"data": row["x"]})})
    assert distance(decoded.cast({"x": fl.Image()})[0]["x"], PICTURE) <= 1


@pytest.mark.parametrize(
    ("data", "name"), [(b"<!DOCTYPE html><html>", "an HTML page"), (b"cats/1.JPG", "a file's name")]
)
def test_what_stands_in_for_a_picture_is_named(data, name):
    with pytest.raises(fl.DataError, match=f"holds {name}"):
        decode(data)
