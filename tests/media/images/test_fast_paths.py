"""Each shortcut to a picture's pixels is taken. Without one, the pixels would still be right."""

import collections
import ctypes
import sys

import numpy as np
import pytest
from PIL import Image

import feedline as fl
from feedline.jit.processors import has_feature
from feedline.media.images import geometry, huffman, huffman_lanes, libraries, on_demand, render
from feedline.media.images.pixels import Pixels
from tests.support.pictures import dataset_of, decode, distance, encode, one_batch, pillow, scenery

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="other wheels may lack functions")

RGB = Image.fromarray(scenery())
LARGE = encode(scenery(400, 640), "JPEG")
# libjpeg does the DCT and the colours of this one, and of all on other processors.
LARGE_RGB = encode(scenery(400, 640), "JPEG", keep_rgb=True)
AVX2 = has_feature("avx2")
BASELINE = {
    **{f"JPEG {s}": encode(RGB, "JPEG", subsampling=s) for s in ("4:4:4", "4:2:2", "4:2:0")},
    "JPEG grey": encode(RGB.convert("L"), "JPEG"),
    "JPEG own tables": encode(RGB, "JPEG", optimize=True, quality=100),
    "JPEG restarts": encode(RGB, "JPEG", restart_marker_blocks=2),
}
ORDINARY = BASELINE | {
    "JPEG progressive": encode(RGB, "JPEG", progressive=True),
    **{f"PNG {mode}": encode(RGB.convert(mode)) for mode in ("1", "L", "LA", "P", "RGB", "RGBA")},
    "WebP": encode(RGB, "WEBP"),
    "WebP lossless": encode(RGB, "WEBP", lossless=True),
    **{f"BMP {mode}": encode(RGB.convert(mode), "BMP") for mode in ("RGB", "RGBA")},
    "GIF interlaced": encode(RGB, "GIF"),
    "GIF in order": encode(RGB.quantize(3), "GIF", interlace=False, comment="words"),
}
# Members of libjpeg's `jpeg_decompress_struct`, and of its entropy decoder.
CLIENT, OUTPUT_WIDTH, OUTPUT_HEIGHT, DCT, ENTROPY, DECODE_MCU = 24, 136, 140, 96, 616, 8
FUNCTION = ctypes.CFUNCTYPE(*[ctypes.c_int64] * 7)


@pytest.fixture(autouse=True)
def codecs(monkeypatch):
    """Returns the table of C functions that kernels call, and makes the fallback fail."""
    monkeypatch.delenv("FEEDLINE_PORTABLE_CODECS", raising=False)
    table = render._tested_codecs().copy()
    assert table != libraries.NO_CODECS
    monkeypatch.setattr(render, "_tested_codecs", lambda: table)
    monkeypatch.setattr(render, "decode_frames", lambda *_, **__: pytest.fail("It fell back."))
    return table


@pytest.fixture
def watch(codecs):
    """Has a function called with the result and the arguments of each call of a C function."""
    alive = []

    def install(name, note):
        real = FUNCTION(int(codecs[name][0]))

        def call(*arguments):
            note(result := real(*arguments), *arguments)
            return result

        alive.append(FUNCTION(call))
        codecs[name] = ctypes.cast(alive[-1], ctypes.c_void_p).value

    return install


@pytest.fixture
def libjpeg(watch):
    """Returns what libjpeg was asked to do."""
    seen = collections.Counter()

    def member(address, type_=ctypes.c_int32):
        return type_.from_address(address).value

    def entropy_decoder(state):
        return member(member(state + ENTROPY, ctypes.c_int64) + DECODE_MCU, ctypes.c_int64)

    def started(_, state, *__):
        seen["starts"] += 1
        seen["decoder"], seen["height"] = entropy_decoder(state), member(state + OUTPUT_HEIGHT)
        seen["fast DCT"] = member(state + DCT)

    def read(rows, state, *_):
        rows &= 0xFFFFFFFF
        seen["rows"] += rows
        seen["rows by our decoder"] += rows * (entropy_decoder(state) != seen["decoder"])
        seen["columns"] = member(state + OUTPUT_WIDTH)

    watch("jpeg_start_decompress", started)
    watch("jpeg_read_scanlines", read)
    return seen


def transformed(folder, data, *transforms, **options):
    dataset = dataset_of(folder, [{"x": data}], {"x": fl.Image(**options)})
    for transform in transforms:
        dataset = dataset.map(transform)
    return one_batch(dataset, threads=1)["x"]


@pytest.mark.parametrize("name", ORDINARY)
def test_an_ordinary_picture_is_decoded_inside_a_kernel(name):
    assert distance(decode(ORDINARY[name]), pillow(ORDINARY[name])) == 0


@pytest.mark.parametrize("name", BASELINE)
def test_a_baseline_jpeg_is_decoded_once_by_our_huffman_decoder(libjpeg, name):
    assert distance(decode(BASELINE[name]), pillow(BASELINE[name])) == 0
    assert (libjpeg["starts"], libjpeg["rows by our decoder"]) == (1, 0 if AVX2 else RGB.height)
    assert libjpeg["rows"] == libjpeg["rows by our decoder"]


def test_our_huffman_decoder_serves_libjpeg_for_a_rarer_kind(libjpeg):
    assert distance(decode(LARGE_RGB), pillow(LARGE_RGB)) == 0
    assert (libjpeg["starts"], libjpeg["rows by our decoder"]) == (1, 400)


@pytest.mark.parametrize("options", [{}, {"restart_marker_rows": 1}])
def test_all_lanes_of_the_huffman_decoder_count(watch, options):
    counts, data = [], encode(scenery(256, 256), "JPEG", quality=90, **options)

    def note(_, state, *__):
        start = ctypes.c_int64.from_address(state + CLIENT).value + huffman._READER_START
        place = huffman_lanes.READER.fields["count"][1]
        counts.append(ctypes.c_int64.from_address(start + place).value)

    watch("jpeg_destroy_decompress", note)
    assert distance(decode(data), pillow(data)) == 0
    assert counts == [4]


def test_a_jpeg_is_not_read_past_a_crop(tmp_path, libjpeg):
    at = len(LARGE) * 3 // 4
    spoilt = LARGE[:at] + b"\xff\0" * 8 + LARGE[at:]  # No code is all ones.
    (picture,) = transformed(tmp_path, spoilt, fl.CenterCrop(40))
    assert distance(picture, pillow(LARGE)[180:220, 300:340]) == 0
    assert libjpeg["starts"] == 1
    decode(spoilt)
    assert libjpeg["starts"] == 3


def test_only_the_part_of_a_jpeg_that_a_crop_keeps_is_decoded(tmp_path, libjpeg):
    (picture,) = transformed(tmp_path, LARGE_RGB, fl.CenterCrop(40))
    assert distance(picture, pillow(LARGE_RGB)[180:220, 300:340]) == 0
    assert (libjpeg["starts"], libjpeg["rows"]) == (1, 40)
    assert 40 <= libjpeg["columns"] <= 80


@pytest.mark.parametrize("shrink", [2, 4, 8])
def test_fast_decoding_reduces_a_jpeg_before_a_resize(tmp_path, libjpeg, shrink):
    size = 400 // shrink, 640 // shrink
    (picture,) = transformed(tmp_path, LARGE, fl.Resize(size), decode="fast")
    assert distance(picture, np.array(Image.fromarray(pillow(LARGE)).reduce(shrink))) < 16
    assert (libjpeg["height"], libjpeg["fast DCT"]) == (size[0], 1)


def test_crops_flips_and_a_resize_are_one_pass(tmp_path, libjpeg, monkeypatch):
    chain = fl.CenterCrop(200), fl.RandomFlip(), fl.Resize((100, 100)), fl.CenterCrop(20)
    on_demand.load_part(on_demand.FIXED_POINT)
    passes, real = [], render._render
    monkeypatch.setattr(render, "_render", lambda *given: passes.append(1) or real(*given))
    assert transformed(tmp_path, LARGE_RGB, *chain).shape == (1, 20, 20, 3)
    assert len(passes) == 1
    assert 40 <= libjpeg["rows"] <= 44


@pytest.mark.parametrize("dtype", ["u1", "f4"])
@pytest.mark.parametrize(("stored", "wanted"), [(1, 1), (1, 3), (3, 3), (4, 4)])
def test_two_taps_are_permuted_to_the_same_values(monkeypatch, dtype, stored, wanted):
    """Only the way that is needed is loaded. Values of 16 bits take the other one."""
    rng, addresses = np.random.default_rng(0), np.zeros(5, np.int64)
    for module in render, on_demand:
        monkeypatch.setattr(module, "ADDRESSES", addresses)
    sizes = rng.integers(1, 90, (200, 2))
    pictures = [rng.integers(0, 256, (*size, stored)) for size in sizes]
    axes = geometry.flipped(geometry.whole(sizes), rng.random(200) < 0.5, 1, resized=False)
    axes = geometry.resized(axes, np.maximum(sizes * rng.uniform(0.1, 2, (200, 2)), 1).astype(int))
    axes = geometry.flipped(axes, rng.random(200) < 0.5, 0, resized=True)
    for mode in geometry.HALF_PIXEL, geometry.LEGACY, geometry.ALIGN_CORNERS:
        stage = render.Render(wanted, np.dtype(dtype), mode)
        wide, own = (stage(Pixels.of([p.astype(t) for p in pictures]), axes) for t in ("u2", dtype))
        np.testing.assert_array_equal(own.owner, wide.owner)
    assert (addresses != 0).tolist() == [True, has_feature("avx512vbmi"), False, False, False]


def test_a_tiny_png_with_a_code_of_its_own_is_inflated_by_us(watch):
    calls, data = [], encode(scenery(28, 28)[..., 0] // 16)
    watch("libdeflate_zlib_decompress", lambda *_: calls.append(1))
    assert distance(decode(data), pillow(data)) == 0
    assert not calls


def test_a_whole_webp_is_decoded_straight_into_the_batch(watch):
    targets = []
    watch("WebPDecodeRGBInto", lambda result, *_: targets.append(result))
    picture = decode(ORDINARY["WebP"])
    assert targets == [picture.ctypes.data]


def test_a_jpeg_of_its_whole_width_is_decoded_straight_into_the_batch(watch, tmp_path):
    lines = []
    watch(
        "jpeg_read_scanlines",
        lambda _, __, places, *___: lines.append(ctypes.c_int64.from_address(places).value),
    )
    pictures = dataset_of(tmp_path, [{"image": LARGE_RGB}] * 2, {"image": fl.Image()})
    batch = one_batch(pictures.map(fl.CenterCrop((100, 640))))["image"]
    assert distance(batch[1], pillow(LARGE_RGB)[150:250]) == 0
    assert lines
    assert all(0 <= line - batch.ctypes.data < batch.nbytes for line in lines)
