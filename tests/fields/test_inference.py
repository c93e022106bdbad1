import pytest

import feedline as fl
from tests.support.messages import example, sequence_example
from tests.support.records import write_records


def spelled(dataset):
    return {
        name: repr(field).replace(f", key={name!r}", "") for name, field in dataset.fields.items()
    }


def test_every_record_of_every_file_counts(tmp_path):
    usual = {"one": 1, "three": [1.0, 2.0, 3.0], "varies": b"a", "lost": 1}
    write_records(tmp_path / "a", [example(usual)] * 3000 + [example(usual, varies=[b"a", b"b"])])
    write_records(tmp_path / "b", [example(usual, late=1.0, lost=None, never=None)])
    for _ in "surveyed", "cached":
        assert spelled(fl.open(tmp_path)) == {
            "late": "Ragged('float32')",
            "lost": "Ragged('int64')",
            "never": "Ragged('bytes')",
            "one": "Fixed('int64')",
            "three": "Fixed('float32', (3,))",
            "varies": "Ragged('bytes')",
        }


@pytest.mark.parametrize("split", [False, True])
def test_a_key_with_two_types_is_an_error_unless_left_out(tmp_path, split):
    records = [example(x=1, y=1), example(x=b"1", y=2)]
    write_records(tmp_path / "a", records[: 2 - split])
    write_records(tmp_path / "b", records[2 - split :])
    with pytest.raises(fl.DataError, match=r"'x' holds bytes values here, but int64"):
        fl.open(tmp_path)
    assert [row["y"] for row in fl.open(tmp_path, {"y": fl.Fixed("int64")})] == [1, 2]


def test_declared_fields_skip_the_survey(tmp_path):
    path = write_records(tmp_path / "a", [example(x=1), b"\xff"])
    assert fl.open(path, {"x": fl.Fixed("int64")})[0] == {"x": 1}
    with pytest.raises(fl.DataError, match=r"record 1.*malformed.*Payload"):
        fl.open(path)


def test_a_string_picks_and_renames(tmp_path):
    path = write_records(tmp_path / "a", [example({"image/label": 4, "other": 5})])
    assert fl.open(path, {"y": "image/label"})[0] == {"y": 4}
    with pytest.raises(ValueError, match=r"no record has.*'image/label'"):
        fl.open(path, {"y": "image/lable"})


def test_feature_lists_become_steps():
    batch = fl.parse([sequence_example({"x": 1}, {"x": [[1, 2], [3, 4]], "y": [[1.0], None]})])
    assert batch["context/x"].tolist() == [1]
    assert batch["x"][0].tolist() == [[1, 2], [3, 4]]
    assert batch["y"][0].lengths.tolist() == [1, 0]


def test_thousands_of_keys_and_the_limit():
    assert len(fl.parse([example({f"k{i}": i for i in range(5000)})])) == 5000
    with pytest.raises(fl.DataError, match="20,000 distinct keys"):
        fl.parse([example({f"k{i}": i for i in range(20_001)})])
