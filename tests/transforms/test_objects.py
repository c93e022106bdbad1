"""Boxes, keypoints and masks stay on the things that they mark."""

import numpy as np
import pytest

import feedline as fl
from tests.support.messages import example
from tests.support.pictures import dataset_of, encode, one_batch

SIDES = ["ymin", "xmin", "ymax", "xmax"]
FIELDS = {
    "image": fl.Image(),
    "classes": fl.Mask(),
    "things": fl.Boxes(
        "o/",
        label=fl.Ragged("int64"),
        name=fl.Fixed("bytes"),
        shape=fl.Mask(),
        middle=fl.Keypoints("o/"),
    ),
}


def scene(seed):
    """Return a row with rectangles of class 1, 2, ... in separate quarters of a picture."""
    random, size = np.random.default_rng(seed), np.array([120, 160])
    classes, labels, boxes = np.zeros(size, np.uint8), list(range(1, 1 + seed % 5)), []
    for label in labels:
        corner = size // 2 * divmod(label - 1, 2) + random.integers(0, 25, 2)
        (top, left), (bottom, right) = corner, corner + random.integers(20, 35, 2)
        classes[top:bottom, left:right] = label
        boxes.append([top, left, bottom, right] / np.tile(size, 2))
    boxes = np.reshape(boxes, (-1, 4))
    objects = dict(zip(SIDES, boxes.T, strict=True)) | {
        "y": boxes[:, ::2].mean(1),
        "x": boxes[:, 1::2].mean(1),
        "label": labels,
        "name": [f"thing {label}" for label in labels],
        "shape": [encode(np.uint8(classes == label)) for label in labels],
    }
    return {"image": encode(classes * 60), "classes": encode(classes), "o": objects}


@pytest.fixture
def scenes(tmp_path):
    return dataset_of(tmp_path, map(scene, range(40)), FIELDS)


@pytest.mark.parametrize(
    ("steps", "slack"),
    [
        ([fl.RandomCrop((120, 160), padding=15)], 0.01),
        ([fl.RandomFlip()], 0.01),
        ([fl.RandomResizedCrop((90, 70)), fl.RandomFlip()], 1),
        ([fl.RandomFlip(), fl.SSDRandomCrop(), fl.Resize((64, 64), mode="half_pixel")], 1),
        ([fl.Resize(80), fl.ColorJitter(), fl.CenterCrop(60)], 1),
        ([fl.CenterCrop(120), fl.RandomRotate((90, 90))], 0.01),
        ([fl.RandomRotate(8)], 4),
    ],
)
def test_everything_follows_the_same_draw(scenes, steps, slack):
    batch, seen = one_batch(scenes.map(*steps)), 0
    for row in range(len(scenes)):
        classes, image = batch["classes"][row][..., 0], batch["image"][row][..., 0]
        assert np.mean(np.abs(image - 60.0 * classes) > 60) < 0.03
        things = {n[7:]: column[row] for n, column in batch.items() if n.startswith("things/")}
        for box, label, name, shape, middle in zip(*things.values(), strict=True):
            assert name == b"thing %d" % label
            assert np.array_equal(shape[..., 0], classes == label)
            if len(inside := np.argwhere(classes == label)):
                found = np.concatenate([inside.min(0), inside.max(0) + 1])
                assert np.abs(box * np.tile(classes.shape, 2) - found).max() <= slack
                seen += 1
            if (abs(middle - 0.5) < 0.5).all():
                assert classes[tuple((middle * classes.shape).astype(int))] == label
    assert seen > 30


def test_the_ssd_crop_keeps_its_rules(scenes):
    case = {"min_object_covered": 1, "overlap_thresh": 0.9, "random_coef": 0.2, "max_area": 0.5}
    batch = one_batch(fl.concat([scenes[4::5]] * 50).map(fl.SSDRandomCrop([case])))
    heights, widths = np.array([image.shape[:2] for image in batch["image"]]).T
    changed = heights * widths < 120 * 160
    assert 0.72 < changed.mean() < 0.88
    assert (abs(heights * widths / (120 * 160) - 0.3)[changed] <= 0.2).all()
    assert (abs(np.log2(widths / heights)) <= 1.03).all()
    counts = batch["things/bbox"].lengths
    assert (counts[~changed] == 4).all()
    assert counts[changed].min() == 1
    assert counts[changed].mean() < 2


def test_random_resized_crops_spread_over_their_ranges():
    rows = fl.from_arrays(
        {
            "at": np.broadcast_to(
                np.indices((100, 100), "f4").transpose(1, 2, 0), (2000, 100, 100, 2)
            )
        }
    )
    at = one_batch(
        rows.map(fl.RandomResizedCrop(2, area=(0.1, 0.5), mode="align_corners", on="at"))
    )["at"]
    heights, widths = (at[:, 1, 1] - at[:, 0, 0] + 1).T
    assert np.quantile(heights * widths / 1e4, [0, 0.5, 1]) == pytest.approx(
        [0.1, 0.3, 0.5], abs=0.015
    )
    assert np.quantile(widths / heights, [0, 0.5, 1]) == pytest.approx([3 / 4, 1, 4 / 3], abs=0.04)
    assert (at.min(), at.max(), at.mean()) == pytest.approx((0, 99, 49.5), abs=0.9)


def test_a_flip_swaps_mirrored_keypoints(tmp_path):
    fields = {"p": fl.Keypoints(key="p", mirror=[1, 0, 2])}
    dataset = dataset_of(tmp_path, [{"p": [0.5, 0.25, 0.0, 0.875, 1.0, np.nan]}], fields)
    expected = [[[0, 0.125], [0.5, 0.75], [1, np.nan]]]
    np.testing.assert_array_equal(dataset.map(fl.RandomFlip(1))[0]["p"], expected)


def test_pictures_of_other_sizes_get_the_same_window(tmp_path):
    ramp = np.indices((64, 96), np.uint8).sum(0, np.uint8)
    rows = [{"a": encode(ramp), "b": encode(ramp.repeat(2, 0).repeat(2, 1))}] * 20
    dataset = dataset_of(tmp_path, rows, {"a": fl.Image(), "b": fl.Image()})
    batch = one_batch(dataset.map(fl.RandomResizedCrop(8, on=["a", "b"])))
    assert np.abs(batch["a"] - batch["b"].astype(int)).max() <= 1
    with pytest.raises(fl.ArgumentError, match=r"several images.*on="):
        dataset.map(fl.RandomFlip())


def test_padded_objects(scenes):
    batch = one_batch(scenes[:4].map(fl.Resize((6, 8)), fl.Pad(3, fill=1)))
    assert batch["things/label"].tolist() == [[1, 1, 1], [1, 1, 1], [1, 2, 1], [1, 2, 3]]
    assert batch["_mask/things"].sum(1).tolist() == [0, 1, 2, 3]
    assert batch["things/name"][1].tolist() == [b"thing 1", b"", b""]
    assert batch["things/shape"].shape == (4, 3, 6, 8, 1)
    assert batch["things/shape"].max(axis=(2, 3, 4)).tolist() == batch["_mask/things"].tolist()
    with pytest.raises(fl.DataError, match=r"record 4 .*4 items, more than Pad\(3\)"):
        one_batch(scenes.map(fl.Pad(3)))
    assert one_batch(scenes.map(fl.Pad(1, overflow="truncate")))["things/bbox"].shape == (40, 1, 4)
    with pytest.raises(fl.ArgumentError, match="Put Pad after"):
        one_batch(scenes.map(fl.Pad(4), fl.RandomFlip()))


@pytest.mark.parametrize("short", ["xmax", "label"])
def test_unequal_lists_name_the_key(short):
    lists = {key: [0.5, 0.5] for key in SIDES} | {"label": [1, 2]}
    records = [example(lists), example(lists | {short: lists[short][:1]})]
    with pytest.raises(
        fl.DataError, match=f"record 1: key '{short}' has 1 items, but 'ymin' has 2"
    ):
        fl.parse(records, {"x": fl.Boxes(label=fl.Ragged("int64"))})


def test_boxes_under_one_key():
    record = example({"o/bbox": [0.0, 0.25, 0.5, 1.0], "o/label": 3})
    batch = fl.parse([record], {"x": fl.Boxes(key="o/bbox", label=fl.Fixed("int64"))})
    assert (batch["x/bbox"][0].tolist(), batch["x/label"][0].tolist()) == ([[0, 0.25, 0.5, 1]], [3])
