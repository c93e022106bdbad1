"""A release of imagecodecs that changes what is private costs only speed."""

import ctypes

import imagecodecs
import numpy as np
import pytest

import feedline as fl
from feedline.core import codec_libraries
from feedline.media.images import libraries, render
from tests.support.messages import example

PICTURE = np.random.default_rng(0).integers(0, 255, (24, 40, 3), np.uint8)
FILES = [bytes(encode(PICTURE)) for encode in (imagecodecs.jpeg_encode, imagecodecs.png_encode)]
EXPECTED = [imagecodecs.jpeg_decode(FILES[0]), PICTURE]
DOES_NOTHING = ctypes.CFUNCTYPE(ctypes.c_int64)(lambda: 0)


@pytest.fixture(autouse=True)
def forgetting(monkeypatch):
    monkeypatch.delenv("FEEDLINE_PORTABLE_CODECS", raising=False)
    cached = codec_libraries.codec_function, codec_libraries._library, render._tested_codecs
    for function in cached:
        function.cache_clear()
    yield
    for function in cached:
        function.cache_clear()


def assert_decodes():
    batch = fl.parse([example(x=data) for data in FILES], {"x": fl.Image()})
    np.testing.assert_array_equal(list(batch["x"]), EXPECTED)


def wrapped_in_python(monkeypatch):
    real = imagecodecs.deflate_decode
    monkeypatch.setattr(imagecodecs, "deflate_decode", lambda *all: real(*all))


def built_without_webp(monkeypatch):
    def missing(_):
        raise imagecodecs.DelayedImportError("webp_encode")

    monkeypatch.setattr(imagecodecs, "webp_encode", missing)


def with_another_meaning(monkeypatch):
    def address(codec, name):
        if name == "WebPDecodeRGBInto":
            return ctypes.cast(DOES_NOTHING, ctypes.c_void_p).value
        return codec_libraries.c_address(codec, name)

    monkeypatch.setattr(libraries, "c_address", address)


@pytest.mark.parametrize("change", [wrapped_in_python, built_without_webp, with_another_meaning])
def test_pictures_are_the_same(change, monkeypatch, caplog):
    change(monkeypatch)
    assert_decodes()
    assert "more slowly" in caplog.text


@pytest.mark.parametrize("portable", ["", "1"])
def test_a_release_without_jpeg8_is_as_fast(portable, monkeypatch, caplog):
    for action in "decode", "encode":
        real = codec_libraries.codec_function.__wrapped__("jpeg", action)
        monkeypatch.setattr(imagecodecs, f"jpeg_{action}", real)
        monkeypatch.setattr(imagecodecs, f"jpeg8_{action}", None)
    monkeypatch.setattr(imagecodecs, "__version__", "2028.1.1")
    monkeypatch.setenv("FEEDLINE_PORTABLE_CODECS", portable)
    assert_decodes()
    assert "more slowly" not in caplog.text
