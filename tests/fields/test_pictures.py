import pickle

import numpy as np
import pytest

import feedline as fl
from tests.support.corpus import CORPUS, needs_corpus
from tests.support.messages import example
from tests.support.pictures import dataset_of, decode, distance, encode, one_batch, pillow, scenery

SMALL, LARGE = scenery(4, 5), scenery(6, 7)


def test_a_batch_is_a_list_until_the_size_is_fixed(tmp_path):
    dataset = dataset_of(tmp_path, [{"x": encode(SMALL)}] * 2, {"x": fl.Image()})
    assert [array.shape for array in one_batch(dataset)["x"]] == [(4, 5, 3)] * 2
    assert isinstance(one_batch(dataset)["x"], list)
    resized = pickle.loads(pickle.dumps(dataset.map(fl.Resize((2, 3)))))
    assert one_batch(resized)["x"].shape == (2, 2, 3, 3)
    assert fl.parse([], {"x": fl.Image(shape=(4, 5, 3))})["x"].shape == (0, 4, 5, 3)


@pytest.mark.parametrize("shape", [(4, 5, 3), (4, -1, 3), ("h", "w", 3)])
def test_a_shape_checks(shape):
    good, bad = (example(x=encode(picture), h=4, w=5) for picture in (SMALL, LARGE))
    assert fl.parse([good], {"x": fl.Image(shape=shape)})["x"][0].shape == (4, 5, 3)
    with pytest.raises(fl.DataError, match=r"record 1: key 'x'.*\(6, 7, 3\).*Resize"):
        fl.parse([good, bad], {"x": fl.Image(shape=shape)})


def test_raw_and_encoded_records_share_a_batch():
    rows = [
        {"x": SMALL.tobytes(), "f": b"RAW"},
        {"x": encode(SMALL), "f": b"jpeg"},
        {"x": SMALL.tobytes()},
    ]
    field = fl.Image(shape=(4, 5, 3), format_key="f", default_format="raw", dtype="uint8")
    assert distance(fl.parse(map(example, rows), {"x": field})["x"], np.stack([SMALL] * 3)) == 0
    with pytest.raises(fl.DataError, match=r"record 1.*raw pixels.*shape"):
        fl.parse(map(example, rows[1::-1]), {"x": fl.Image(format_key="f")})


@pytest.mark.parametrize(
    ("field", "store"),
    [
        (fl.Raw("uint8", ("h", "w", 3)), np.ndarray.tobytes),
        (fl.Raw(">u2", "shape"), lambda picture: picture.astype(">u2").tobytes()),
        (fl.Fixed("int64", ("h", "w", 3)), np.ravel),
    ],
)
def test_pixels_of_many_sizes(field, store):
    records = [example(k=store(p), h=len(p), w=p.shape[1], shape=p.shape) for p in (SMALL, LARGE)]
    ours = fl.parse(records, {"x": fl.Image(field, key="k", dtype="float32")})["x"]
    assert list(map(distance, ours, [SMALL, LARGE])) == [0, 0]
    assert ours[0].dtype == np.float32


def test_a_list_of_pictures_under_one_key(tmp_path):
    rows = [{"x": [encode(SMALL), encode(LARGE)]}, {}, {"x": [encode(SMALL)] * 3}]
    dataset = dataset_of(tmp_path, rows, {"x": fl.Steps(fl.Image())})
    assert [frame.shape for frame in dataset[0]["x"]] == [(4, 5, 3), (6, 7, 3)]
    assert dataset[2]["x"].shape == (3, 4, 5, 3)
    assert one_batch(dataset.map(fl.CenterCrop(3)))["x"].to_dense().shape == (3, 3, 3, 3, 3)
    dataset = dataset_of(
        tmp_path, [*rows, {"x": [encode(SMALL), encode(SMALL)[:-20]]}], dataset.fields
    )
    with pytest.raises(fl.DataError, match=r"record 3.*step 1, key 'x'"):
        one_batch(dataset, shuffle=True)


@pytest.mark.parametrize("alike", [True, False])
def test_concatenated_pictures_keep_their_rows_and_their_errors(tmp_path, alike):
    rows = [{"x": encode(np.full((3, 3), n, np.uint8)), "n": n} for n in range(20)]
    fields = {"x": fl.Image(), "n": fl.Fixed("int64")}

    def both():
        first, second = (dataset_of(tmp_path / f"{i}", rows[i::2], fields) for i in range(2))
        return fl.concat([first, second if alike else second.map(fl.ColorJitter())]).map(
            fl.Resize((2, 2))
        )

    for batch in fl.Loader(both(), 3, shuffle=True):
        assert batch["x"][:, 0, 0, 0].tolist() == batch["n"].tolist()
    rows[7]["x"] = rows[7]["x"][:-20]
    with pytest.raises(fl.DataError, match=r"1/shard, record 3 "):
        list(fl.Loader(both(), 3, shuffle=True))


@pytest.mark.parametrize(
    "options",
    [
        {"pixels": "image/encoded"},
        {"channels": 5},
        {"shape": (3,)},
        {"dtype": "bytes"},
        {"decode": "quick"},
        {"default_format": "raw"},
    ],
    ids=str,
)
def test_an_impossible_option(options):
    with pytest.raises(fl.ArgumentError):
        fl.Image(**options)


@needs_corpus
@pytest.mark.parametrize(
    ("name", "key"),
    [
        ("go-tfdata/tf-train-medium.record", "image_raw"),
        ("datumaro/train.tfrecord", "image/encoded"),
    ],
)
def test_real_files(name, key):
    for row in fl.open(CORPUS / name, {"data": key, "x": fl.Image(key=key)}):
        assert distance(row["x"], pillow(row["data"])) <= 1
        assert distance(row["x"], decode(row["data"])) == 0


def test_what_a_field_drops_stays_dropped(tmp_path):
    row = {
        "x": encode(SMALL),
        "f": np.float32([1.7] * 4).tobytes(),
        "i": np.int32([20_000_001]).tobytes(),
    }
    fields = {
        "x": fl.Image(channels=1),
        "f": fl.Image(fl.Raw("float32", (2, 2)), dtype="uint8"),
        "i": fl.Mask(fl.Raw("int32", (1, 1)), dtype="int64"),
    }
    row = dataset_of(tmp_path, [row], fields).map(
        fl.ToRGB(on="x"), fl.Resize((2, 2), dtype="float32", on="f")
    )[0]
    assert (row["x"] == row["x"][..., :1]).all()
    assert (row["f"][0, 0], row["i"][0, 0]) == (2, 20_000_001)


def test_a_format_for_all_steps_or_for_each():
    frames = [SMALL.tobytes(), encode(SMALL)]
    records = [example(x=frames[1:] * 2, f=b"png"), example(x=frames, f=[b"raw", b"png"])]
    clips = fl.parse(records, {"x": fl.Steps(fl.Image(format_key="f", shape=SMALL.shape))})["x"]
    assert distance(clips.values, np.stack([SMALL] * 4)) == 0


def test_pictures_of_several_sizes_in_a_row_go_by_their_own(tmp_path):
    wide, tall = scenery(20, 40), scenery(40, 20)
    row = {"x": [encode(wide), encode(tall)], "a": encode(wide), "b": encode(tall)}
    dataset = dataset_of(
        tmp_path, [row], {"x": fl.Steps(fl.Image()), "a": fl.Image(), "b": fl.Image()}
    )
    assert [frame.shape[:2] for frame in dataset.map(fl.Resize(10, on="x"))[0]["x"]] == [
        (10, 20),
        (20, 10),
    ]
    row = dataset.map(fl.CenterCrop(10, on="x"), fl.CenterCrop(10, on=["a", "b"]))[0]
    assert distance(row["x"][1], tall[15:25, 5:15]) == distance(row["b"], tall[15:25, 5:15]) == 0
