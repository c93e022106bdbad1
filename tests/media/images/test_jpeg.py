"""Our own steps of a JPEG's decoding give libjpeg's pixels, whatever the size and the content."""

import io
import random

import numpy as np
import pytest
from PIL import Image

import feedline as fl
from tests.support.messages import example
from tests.support.pictures import dataset_of, decode, distance, encode, one_batch, pillow, scenery


@pytest.fixture(autouse=True)
def codecs(monkeypatch):
    monkeypatch.delenv("FEEDLINE_PORTABLE_CODECS", raising=False)


def random_jpeg(draw, most):
    """Lanes meet late or never in a flat stretch, and noise fills blocks to their last value."""
    picture = scenery(draw.randint(1, most), draw.randint(1, most), draw.randrange(100))
    start = draw.randrange(len(picture))
    band = picture[start : start + draw.randrange(most)]
    band[:] = draw.choice([band, draw.randrange(256), 255 * (band & 1)])
    options = {"quality": draw.choice([5, 75, 92, 100]), "subsampling": draw.randrange(3)}
    options |= draw.choice([{}, {}, {"restart_marker_blocks": draw.choice([1, 7, 100])}])
    options["optimize"] = options["quality"] < 80 and draw.random() < 0.5
    return encode(picture[..., 0] if draw.random() < 0.15 else picture, "JPEG", **options)


def drafted(data, mode):
    picture = Image.open(io.BytesIO(data))
    picture.draft(mode, picture.size)
    return np.atleast_3d(np.array(picture.convert(mode)))


@pytest.mark.parametrize("most", [20, 90, 400])
def test_random_jpegs_have_pillows_pixels(most):
    draw = random.Random(most)
    files = [random_jpeg(draw, most) for _ in range(60)]
    fields = {"x": fl.Image(), "grey": fl.Image(key="x", channels=1)}
    batch = fl.parse([example(x=data) for data in files], fields)
    for data, colours, grey in zip(files, batch["x"], batch["grey"], strict=True):
        assert distance(colours, pillow(data)) == distance(grey, drafted(data, "L")) == 0


class Window(fl.Geometric):
    def __init__(self, windows):
        super().__init__()
        self.windows = windows

    def move(self, scene, draws):
        scene.crop(self.windows[: len(draws)])


@pytest.mark.parametrize("subsampling", range(3))
def test_every_edge_of_a_crop_has_the_chroma_of_its_neighbours(tmp_path, subsampling):
    data = encode(scenery(71, 141) ^ 99, "JPEG", subsampling=subsampling, quality=95)
    rng = np.random.default_rng(0)
    corners, ends = np.sort(rng.integers(0, (71, 141), (300, 2, 2)), axis=1).transpose(1, 0, 2)
    dataset = dataset_of(tmp_path, [{"x": data}] * 300, {"x": fl.Image()})
    crops, whole = (
        one_batch(dataset.map(Window(np.hstack([corners, ends + 1 - corners]))))["x"],
        pillow(data),
    )
    for crop, (top, left), (bottom, right) in zip(crops, corners, ends + 1, strict=True):
        assert distance(crop, whole[top:bottom, left:right]) == 0


@pytest.mark.parametrize("subsampling", range(3))
def test_the_fast_and_the_halving_dct_are_tensorflows(tmp_path, subsampling):
    tf = pytest.importorskip("tensorflow")
    data = encode(scenery(70, 150) ^ 99, "JPEG", subsampling=subsampling, quality=95)
    dataset = dataset_of(tmp_path, [{"x": data}], {"x": fl.Image(decode="fast")})
    for ratio in 1, 2:
        resize = fl.Resize((70 // ratio, 150 // ratio), mode="half_pixel")
        theirs = tf.io.decode_jpeg(data, ratio=ratio, dct_method="INTEGER_FAST").numpy()
        assert distance(one_batch(dataset.map(resize))["x"][0], theirs) == 0


def test_a_flat_picture_of_more_tokens_than_a_lane_holds():
    picture = np.zeros((2200, 2200), np.uint8)
    picture[-16:] = scenery(16, 2200)[..., 0]
    data = encode(picture, "JPEG", optimize=True, quality=100)
    assert distance(decode(data, fl.Image(channels=1)), pillow(data, "L")) == 0


def test_values_that_overflow_are_left_to_libjpeg():
    data = bytearray(encode(255 * (scenery() & 1), "JPEG", quality=100))
    table = data.index(b"\xff\xdb") + 5
    data[table : table + 64] = b"\x63" * 64
    assert distance(decode(bytes(data)), pillow(bytes(data))) == 0
