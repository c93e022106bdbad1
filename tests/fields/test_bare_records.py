"""Records that are no Examples, but a picture each."""

import io
import pickle

import numpy as np
import PIL.Image
import pytest

import feedline as fl
from feedline.cli.main import main

PIXELS = np.random.default_rng(0).integers(0, 256, (6, 10, 12, 3), np.uint8)


def png(pixels):
    PIL.Image.fromarray(pixels).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def write(path, records):
    with fl.Writer(path) as writer:
        for record in records:
            writer.write(record)
    return path


def test_bare_pictures_and_masks_are_decoded_late_like_any_other(tmp_path):
    path = write(tmp_path / "pictures", map(png, PIXELS))
    data = pickle.loads(pickle.dumps(fl.open(path, {"image": fl.Image(fl.Payload())})))
    [batch] = fl.Loader(data.map(fl.CenterCrop(4)).cache(), 6)
    np.testing.assert_array_equal(batch["image"], PIXELS[:, 3:7, 4:8])
    path = write(tmp_path / "masks", map(png, PIXELS[..., 0]))
    masks = fl.open(path, {"mask": fl.Mask(fl.Payload(), shape=(10, 12))})
    assert masks.columns["mask"].kind == "mask"
    np.testing.assert_array_equal(next(iter(fl.Loader(masks, 6)))["mask"], PIXELS[..., 0])


def test_an_empty_record_is_a_missing_picture(tmp_path):
    path = write(tmp_path / "d", [png(PIXELS[0]), b"", png(PIXELS[2])])
    field = fl.Image(fl.Payload(), shape=(10, 12, 3), missing="zeros")
    [batch] = fl.Loader(fl.open(path, {"image": field}), 3)
    assert batch["_present/image"].tolist() == [True, False, True]
    np.testing.assert_array_equal(batch["image"], [PIXELS[0], 0 * PIXELS[1], PIXELS[2]])


@pytest.mark.parametrize("options", [{"key": "a"}, {"format_key": "a"}, {"shape": ("h", "w")}])
def test_a_bare_picture_has_no_keys(options):
    with pytest.raises(fl.ArgumentError, match="no key"):
        fl.Image(fl.Payload(), **options)


def test_the_advice_and_the_command_lead_to_the_pictures(tmp_path, capsys):
    path = write(tmp_path / "d", map(png, PIXELS))
    with pytest.raises(fl.DataError, match=r"Image\(Payload\(\)\)"):
        fl.open(path, {"image": fl.Image()})[0]
    assert main(["inspect", str(path)]) == 0
    text = capsys.readouterr().out
    assert "PNG 10x12x3" in text
    fields = eval(text.partition("fields = ")[2], {"fl": fl})
    np.testing.assert_array_equal(fl.open(path, fields)[4]["image"], PIXELS[4])
    assert main(["head", str(path)]) == 0
    assert "<PNG 10x12x3>" in capsys.readouterr().out
    assert main(["preview", str(path), "-o", str(tmp_path / "sheet.png")]) == 0


def test_a_damaged_one_is_located_by_the_loader_and_by_verify(tmp_path, capsys):
    records = list(map(png, PIXELS))
    records[3] = records[3][:90]
    path = write(tmp_path / "d", records)
    with pytest.raises(fl.DataError, match=r"record 3.*PNG"):
        list(fl.Loader(fl.open(path, {"image": fl.Image(fl.Payload())}), 2))
    assert main(["verify", str(path), "--pictures"]) == 1
    assert "record 3" in " ".join(capsys.readouterr().out.split())
