import numpy as np
import pytest
from PIL import Image

import feedline as fl
from tests.support.clips import clip
from tests.support.numbered import write_numbered
from tests.support.pictures import encode
from tests.support.records import write_records

GREY, LIME = [90] * 3, [0, 255, 0]


@pytest.fixture
def data(tmp_path):
    mask = np.zeros((48, 48), np.uint8)
    mask[36:] = 1
    with fl.Writer(tmp_path / "data") as writer:
        box = {"ymin": 0.25, "xmin": 0.0, "ymax": 0.5, "xmax": 0.25}
        writer.write(
            {
                "image": encode(np.full((48, 48, 3), 90, np.uint8), "PNG"),
                "mask": encode(mask, "PNG"),
                "bbox": box,
                "label": 3,
            }
        )
    return tmp_path / "data"


def test_the_sheet_shows_the_picture_its_box_mask_and_label(run, data, tmp_path):
    run("preview", data, "-o", tmp_path / "sheet.png")
    with Image.open(tmp_path / "sheet.png") as opened:
        sheet = np.array(opened)[4:, 4:]
    assert [sheet[y, x].tolist() for y, x in [(20, 20), (48, 20), (48, 170)]] == [GREY, LIME, GREY]
    assert sheet[170, 100].tolist() != GREY
    assert sheet[192:].min() < 100
    assert "--force" in run("preview", data, "-o", tmp_path / "sheet.png", status=2)
    assert "is an input" in run("preview", data, "-o", data, "--force", status=2)


def test_an_augmented_batch(data):
    fields = {"image": fl.Image(), "objects": fl.Boxes("bbox/")}
    dataset = fl.open(data, fields).map(
        fl.Resize((32, 32)), fl.RandomFlip(1.0), fl.Normalize(0.5, 0.5, scale=1 / 255), fl.Pad(3)
    )
    for rows in dataset, next(iter(fl.Loader(dataset, 1))):
        sheet = np.array(fl.preview(rows))[4:, 4:]
        assert sheet[48, 170].tolist() == LIME != sheet[48, 20].tolist()


def test_a_sequence_shows_its_frames(run, tmp_path):
    run("preview", write_records(tmp_path / "clips", [clip()] * 2), "-o", tmp_path / "sheet.png")
    with Image.open(tmp_path / "sheet.png") as sheet:
        assert sheet.width > 3 * 192
        assert (np.array(sheet) == LIME).all(-1).any()


def test_data_with_no_pictures(run, tmp_path):
    assert "holds pictures" in run(
        "preview", write_numbered(tmp_path, 3), "-o", tmp_path / "x", status=1
    )
