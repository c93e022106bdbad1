import shutil
from pathlib import Path

import numpy as np
import pytest

import feedline as fl
from tests.support.corpus import CORPUS, EXPECTED, needs_corpus
from tests.support.numbered import write_numbered
from tests.support.pictures import encode, scenery
from tests.support.records import flip_bit, unframed


def values_of(source):
    """Return each key's values as protobuf reads them. An empty key counts as absent."""
    messages = pytest.importorskip("tensorflow.core.example.example_pb2")
    rows = []
    for message in map(messages.SequenceExample.FromString, fl.read_records(source)):

        def listed(feature):
            return [
                *feature.int64_list.value,
                *feature.bytes_list.value,
                *map(repr, feature.float_list.value),
            ]

        row = {key: listed(feature) for key, feature in message.context.feature.items()}
        row |= {
            (key,): list(map(listed, steps.feature))
            for key, steps in message.feature_lists.feature_list.items()
        }
        rows.append({key: values for key, values in row.items() if values})
    return rows


def test_reshard_recompress_and_shuffle(run, tmp_path):
    records = list(fl.read_records(data := write_numbered(tmp_path / "data", 500)))
    run(
        "convert",
        data,
        "-o",
        tmp_path / "packed/t",
        "--shards",
        4,
        "--compression",
        "gzip",
        "--shuffle",
    )
    assert [path.read_bytes()[:2] for path in (tmp_path / "packed").iterdir()] == [b"\x1f\x8b"] * 4
    assert (
        run("convert", tmp_path / "packed", "-o", tmp_path / "one", "--json")[0]["records"] == 500
    )
    copied = unframed((tmp_path / "one").read_bytes())
    assert sorted(copied) == sorted(records)
    assert abs(np.corrcoef(range(500), list(map(records.index, copied)))[0, 1]) < 0.2


@needs_corpus
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", [name for name in EXPECTED if EXPECTED[name]["kind"] != "other"])
def test_real_files_come_back_from_parquet(run, tmp_path, name):
    pytest.importorskip("pyarrow")
    run("convert", CORPUS / name, "-o", tmp_path / "table.parquet")
    run("convert", tmp_path / "table.parquet", "-o", tmp_path / "back")
    assert values_of(tmp_path / "back") == values_of(CORPUS / name)


def test_another_tool_s_parquet(run, tmp_path):
    pa, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    columns = {
        "n": [1, None, 1 << 60],
        "text": ["é", "", None],
        "lists": [[1.5], None, []],
        "nest": [{"on": True}] * 3,
    }
    parquet.write_table(pa.table(columns), tmp_path / "a.parquet")
    run("convert", tmp_path / "a.parquet", "-o", tmp_path / "a")
    assert run("head", tmp_path / "a", "--json") == [
        {"n": 1, "text": "é", "lists": 1.5, "nest/on": 1},
        {"text": "", "nest/on": 1},
        {"n": 1 << 60, "lists": [], "nest/on": 1},
    ]
    run("convert", tmp_path / "a", "-o", tmp_path / "b.parquet")
    assert parquet.read_table(tmp_path / "b.parquet")["n"].to_pylist() == [[1], [], [1 << 60]]
    (tmp_path / "c.parquet").write_text("no table")
    assert "no whole Parquet file" in run(
        "convert", tmp_path / "c.parquet", "-o", tmp_path / "c", status=1
    )


def test_a_folder_of_pictures(run, tmp_path):
    names = ["cats/a.JPG", "cats/b.jpg", "dogs/young/c.jpg"]
    for seed, name in enumerate([*names, "dogs/notes.txt", "dogs/._c.jpg"]):
        (path := tmp_path / "photos" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(encode(scenery(seed=seed), "JPEG"))
    run("convert", tmp_path / "photos", "--from", "pictures", "-o", tmp_path / "out", "--shuffle")
    rows = {
        (row["image/encoded"], row["image/class/label"], row["image/class/text"])
        for row in fl.open(tmp_path / "out")
    }
    assert rows == {
        ((tmp_path / "photos" / name).read_bytes(), name[0] == "d", name[:4].encode())
        for name in names
    }


def test_the_digits(run, tmp_path):
    (tmp_path / "t10k-images-idx3-ubyte").write_bytes(
        np.array([2051, 2, 28, 28], ">i4").tobytes() + bytes(2 * 784)
    )
    (tmp_path / "t10k-labels-idx1-ubyte").write_bytes(
        np.array([2049, 2], ">i4").tobytes() + b"\7\3"
    )
    command = "convert", tmp_path, "--from", "mnist", "-o", tmp_path / "out"
    assert "2 records" in run(*command)
    assert fl.open(tmp_path / "out").column("image/class/label").tolist() == [7, 3]
    assert "--force" in run(*command, status=2)


def test_nothing_is_overwritten_or_left_half_done(run, tmp_path):
    data = write_numbered(tmp_path / "data", 50)
    (tmp_path / "link").symlink_to(data / "part-0001")
    (tmp_path / "old").write_text("kept")
    assert "is an input" in run("convert", data, "-o", tmp_path / "link", "--force", status=2)
    assert "--force" in run("convert", data, "-o", tmp_path / "old", status=2)
    flip_bit(data / "part-0002", 20)
    assert "part-0002" in run("convert", data, "-o", tmp_path / "old", "--force", status=1)
    assert (tmp_path / "old").read_text() == "kept"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["data", "link", "old"]


def test_tfds_metadata_is_an_input_too(run, tmp_path):
    shutil.copytree(Path(__file__).parents[1] / "datasets/tfds/every/1.10.0", tmp_path / "t")
    assert "is an input" in run(
        "convert", tmp_path / "t", "-o", tmp_path / "t/features.json", "--force", status=2
    )
