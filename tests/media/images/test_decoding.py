import random
import struct
import sys
import zlib

import imagecodecs
import numpy as np
import pytest
from PIL import Image

import feedline as fl
from tests.support.messages import example
from tests.support.pictures import (
    dataset_of,
    decode,
    distance,
    encode,
    one_batch,
    pillow,
    png_chunk,
    raw_png,
    scenery,
)
from tests.support.processes import UNCHECKED, start_script

RGB = Image.fromarray(scenery())
RGBA = Image.fromarray(np.dstack([scenery(), scenery(seed=1)[..., 0]]))
FILES = {
    **{f"JPEG {s}": encode(RGB, "JPEG", subsampling=s) for s in ("4:4:4", "4:2:2", "4:2:0")},
    **{f"JPEG {mode}": encode(RGB.convert(mode), "JPEG") for mode in ("L", "CMYK")},
    "JPEG progressive": encode(RGB, "JPEG", progressive=True),
    "JPEG restarts": encode(RGB, "JPEG", restart_marker_blocks=3),
    "JPEG as RGB": encode(RGB, "JPEG", keep_rgb=True),
    "JPEG trailing bytes": encode(RGB, "JPEG") + b"more",
    "JPEG stray bytes": encode(RGB, "JPEG").replace(b"\xff\xc0", b"\0\0\xff\xc0", 1),
    "JPEG all grey": encode(np.full((20, 20, 3), 128, np.uint8), "JPEG"),
    **{f"PNG {mode}": encode(RGBA.convert(mode)) for mode in ("1", "L", "LA", "RGB", "RGBA")},
    **{f"PNG {n} colours": encode(RGB.quantize(n)) for n in (2, 4, 16, 256)},
    "PNG clear palette": encode(RGB.quantize(9), transparency=bytes([0, 90, 200])),
    "PNG clear colour": encode(RGB, transparency=RGB.getpixel((0, 0))),
    "PNG interlaced": raw_png(2, 1, 8, 0, b"\0\x11\0\x22", interlaced=True),
    "WebP": encode(RGB, "WEBP"),
    "WebP lossless": encode(RGBA, "WEBP", lossless=True),
    "WebP alpha": encode(RGBA, "WEBP"),
    "WebP animation": encode(RGB, "WEBP", save_all=True, append_images=[RGB.rotate(9)]),
    **{f"BMP {mode}": encode(RGB.convert(mode), "BMP") for mode in ("1", "L", "P", "RGB")},
    "BMP of four bytes": encode(RGBA, "BMP"),
    "BMP top first": encode(RGB, "BMP").replace(struct.pack("<i", 61), struct.pack("<i", -61), 1),
    "GIF": encode(RGB, "GIF"),
    "GIF in order": encode(RGB.quantize(3), "GIF", interlace=False, comment="words", loop=0),
    "GIF own palette": encode(RGB.quantize(40), "GIF", include_color_table=True, duration=9),
    "GIF of one colour": encode(np.zeros((300, 200), np.uint8), "GIF"),
    "GIF with many codes": encode(scenery(300, 200), "GIF"),
    "GIF animation": encode(RGB, "GIF", save_all=True, append_images=[RGB.rotate(9)]),
}


@pytest.mark.parametrize("name", FILES)
def test_every_kind_of_file_in_every_number_of_channels(name):
    data = FILES[name]
    rgba = pillow(data, "RGBA")
    assert distance(decode(data), rgba[..., :3]) <= ("CMYK" in name)
    assert distance(decode(data, fl.Image(channels=4)), rgba) <= ("CMYK" in name)
    grey = np.array(Image.fromarray(rgba).convert("L"))[..., None]
    # A JPEG's own luma is from before its colours were clipped.
    assert np.quantile(np.abs(decode(data, fl.Image(channels=1)) - grey.astype(int)), 0.95) <= 1


def test_a_batch_of_all_kinds_keeps_its_order():
    batch = fl.parse([example(x=data) for data in FILES.values()], {"x": fl.Image()})
    assert max(map(distance, batch["x"], map(pillow, FILES.values()))) <= 1


@pytest.mark.parametrize("kind", ["BMP", "GIF"])
def test_more_bitmaps_than_are_decoded_at_once(kind):
    files = [encode(scenery(500 + seed, 601, seed) // 16 * 16, kind) for seed in range(3)] * 3
    batch = fl.parse([example(x=data) for data in files], {"x": fl.Image()})
    assert max(map(distance, batch["x"], map(pillow, files))) == 0


@pytest.mark.parametrize(
    ("name", "count"), [("JPEG L", 1), ("PNG LA", 2), ("WebP", 3), ("PNG clear palette", 4)]
)
def test_channels_as_stored(name, count):
    assert decode(FILES[name], fl.Image(channels=0)).shape == (61, 83, count)


@pytest.mark.parametrize("colour_type", [0, 2, 4, 6])
def test_every_png_filter(colour_type):
    draw, size = random.Random(0), 9 * [1, 0, 3, 0, 2, 0, 4][colour_type]
    rows = b"".join(bytes([y % 5]) + draw.randbytes(size) for y in range(4, 30))
    data = raw_png(9, 26, 8, colour_type, rows)
    assert distance(decode(data, fl.Image(channels=0)), pillow(data, None)) == 0


def test_a_png_whose_stream_is_cut_or_has_a_wrong_sum_is_damaged():
    rows = bytes(41 * 39) + b"\0" + b"\7" * 40
    head, stream = raw_png(40, 40, 8, 0, rows)[:33], zlib.compress(rows)

    def decoded(data):
        return decode(head + png_chunk(b"IDAT", data) + png_chunk(b"IEND", b""))

    assert decoded(stream).sum() == 3 * 7 * 40
    for data in *(stream[:n] for n in range(len(stream))), stream[:-1] + bytes([stream[-1] ^ 1]):
        with pytest.raises(fl.DataError, match="damaged PNG"):
            decoded(data)


@pytest.mark.parametrize("channels", [1, 3])
def test_sixteen_bits_are_kept_unless_bytes_are_asked_for(channels):
    values = np.random.default_rng(0).integers(0, 1 << 16, (5, 7, channels), np.uint16)
    data = bytes(imagecodecs.png_encode(values))
    for dtype, expected in [
        (None, values),
        ("f4", values.astype("f4")),
        ("i8", values.astype("i8")),
        ("u1", np.uint8(values >> 8)),
    ]:
        np.testing.assert_array_equal(
            decode(data, fl.Image(channels=0, dtype=dtype)), expected, strict=True
        )
    with pytest.raises(fl.DataError, match=r"record 1.*uint8 here, but.*uint16.*dtype="):
        fl.parse(
            [example(x=data), example(x=encode(scenery(5, 7)))], {"x": fl.Image(shape=(5, 7, 3))}
        )


@pytest.mark.parametrize(
    "name",
    [
        "PNG 2 colours",
        "PNG 16 colours",
        "PNG 256 colours",
        "PNG clear palette",
        "PNG 1",
        "BMP P",
        "GIF",
    ],
)
def test_a_mask_keeps_indices(name):
    assert distance(decode(FILES[name], fl.Mask()), pillow(FILES[name], None)) == 0


def test_a_mask_in_colour_is_never_made_grey():
    classes = scenery()[..., :1]
    assert distance(decode(encode(classes.repeat(3, 2)), fl.Mask()), classes) == 0
    with pytest.raises(fl.DataError, match="colour picture"):
        decode(FILES["PNG RGB"], fl.Mask())


@pytest.mark.parametrize("name", ["GIF animation", "WebP animation"])
def test_every_frame_of_an_animation(name):
    frames = decode(FILES[name], fl.Image(animated=True))
    assert frames.shape == (2, 61, 83, 3)
    assert np.abs(frames[1] - np.array(RGB.rotate(9), int)).mean() < 12


@pytest.mark.parametrize(
    "name", ["JPEG 4:2:0", "JPEG progressive", "PNG RGB", "WebP", "BMP RGB", "GIF"]
)
def test_a_cut_picture_is_an_error_even_if_the_crop_misses_the_cut(tmp_path, name):
    whole = FILES[name]
    for size in 40, len(whole) // 2, len(whole) - 30:
        dataset = dataset_of(tmp_path, [{"x": whole}, {"x": whole[:size]}], {"x": fl.Image()})
        with pytest.raises(fl.DataError, match=r"shard, record 1 .*key 'x' holds a.*(cut|damaged)"):
            one_batch(dataset.map(fl.CenterCrop(2)))


@pytest.mark.parametrize("data", [b"", bytes(range(99))])
def test_an_unknown_format(data):
    with pytest.raises(fl.DataError, match=r"no JPEG.*pixels=Raw"):
        decode(data)


def test_a_header_that_claims_too_many_pixels():
    jpeg, gif = FILES["JPEG L"], FILES["GIF"]
    frame = gif.index(b",\0\0\0\0" + struct.pack("<HH", 83, 61)) + 5
    for data in (
        raw_png(1 << 20, 1 << 20, 8, 0, b""),
        raw_png((1 << 32) - 1, 1, 8, 0, b""),
        jpeg.replace(struct.pack(">HH", 61, 83), b"\xf0\0\xf0\0", 1),
        gif[:frame] + b"\xff" * 4 + gif[frame + 4 :],
    ):
        with pytest.raises(fl.DataError, match="268,435,456 pixels"):
            decode(data)


@pytest.mark.parametrize("name", FILES)
def test_a_mutated_picture_gives_pillows_pixels_unless_a_checksum_forbids(name):
    draw, read = random.Random(name), 0
    for _ in range(25):
        data, reach = bytearray(FILES[name]), draw.choice([40, 700, 10**6])
        data[at := draw.randrange(min(len(data), reach))] ^= 1 << draw.randrange(8)
        ours = outcome(decode, bytes(data), fl.DataError)
        if isinstance(ours, fl.DataError):
            assert "key 'x'" in str(ours)
            assert not (name.startswith("BMP") and at >= 54), "Any pixel or palette is valid."
        elif name.startswith("PNG"):  # Only a chunk that adds no colour may be damaged.
            assert distance(ours, pillow(FILES[name])) == 0
        elif ours.size < 1 << 20:
            theirs = outcome(pillow, bytes(data), Exception)
            assert isinstance(theirs, Exception) or distance(ours, theirs) <= 1
            read += 1
    assert read or name.startswith("PNG")


def outcome(function, data, refusal):
    try:
        return function(data)
    except refusal as error:
        return error


@pytest.mark.skipif(sys.platform != "linux", reason="other wheels may not export the functions")
@pytest.mark.parametrize("sabotage", ["", "libraries._SYMBOLS['webp'] = ['Absent']"])
def test_a_missing_function_only_costs_speed(sabotage):
    code = f"""
        from feedline.media.images import libraries
        {sabotage}
        print(fl.parse([{example(x=FILES["JPEG L"])}], {{"x": fl.Image()}})["x"][0].sum())
    """
    out, errors = start_script(code, FEEDLINE_PORTABLE_CODECS="", **UNCHECKED).communicate()
    assert int(out) == pillow(FILES["JPEG L"]).sum()
    assert ("more slowly" in errors) == bool(sabotage)


@pytest.mark.parametrize("options", [{}, {"restart_marker_blocks": 1000}])
def test_a_stray_restart_marker_is_never_read_as_data(options):
    data = encode(scenery(), "JPEG", **options)
    for at in range(len(data) - 400, len(data) - 300):
        spoilt = data[:at] + b"\xff\xd0" + data[at:]
        assert distance(decode(spoilt), pillow(spoilt)) == 0
