import gzip
import importlib.util
import json
import signal
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import feedline as fl
from tests.support.messages import decoded
from tests.support.processes import output_of, run_script, start_script
from tests.support.records import unframed

INFLATERS = {None: bytes, "gzip": gzip.decompress, "zlib": zlib.decompress}
VALUES = st.one_of(
    st.lists(st.integers(-(1 << 63), (1 << 63) - 1)),
    st.lists(st.floats(width=32, allow_nan=False)),
    st.lists(st.binary() | st.sampled_from([bytes(120), bytes(17_000)]), max_size=3),
)


def rows_in(path):
    return list(map(decoded, unframed(path.read_bytes())))


@given(
    st.lists(st.dictionaries(st.text(), VALUES, max_size=4), max_size=5),
    st.sampled_from([*INFLATERS]),
)
def test_protobuf_reads_back_any_rows(tmp_path, rows, compression):
    rows = [{f"{key}{[*map(type, v[:1])]}": v for key, v in row.items()} for row in rows]
    with fl.Writer(tmp_path / "a", compression=compression) as writer:
        for row in rows:
            writer.write(row)
    data = INFLATERS[compression]((tmp_path / "a").read_bytes())
    assert list(map(decoded, unframed(data))) == rows


def test_every_kind_of_column(tmp_path):
    batch = {
        "flag": np.array([True, False]),
        "grid": np.arange(8, dtype="f8").reshape(2, 2, 2).transpose(0, 2, 1),
        "in": {"text": ["é", b"\0"]},
        "ragged": fl.RaggedArray.from_lengths(np.uint8([[1, 2], [3, 4]]), [0, 2]),
        "some": [None, 5],
    }
    with fl.Writer(tmp_path / "a") as writer:
        writer.write_batch(batch)
    assert rows_in(tmp_path / "a") == [
        {"flag": [1], "grid": [0, 2, 1, 3], "in/text": [b"\xc3\xa9"], "ragged": []},
        {
            "flag": [0],
            "grid": [4, 6, 5, 7],
            "in/text": [b"\0"],
            "ragged": [1, 2, 3, 4],
            "some": [5],
        },
    ]


def test_rows_bytes_and_batches_keep_their_order_through_shards(tmp_path):
    reused = np.zeros(1, int)
    with fl.Writer(tmp_path / "new/train", shards=3) as writer:
        for n in range(0, 30, 10):
            reused[0] = n
            writer.write({"n": reused})
            writer.write(b"")
            writer.write_batch({"n": np.arange(n + 2, n + 10)})
    expected = [{} if n % 10 == 1 else {"n": [n]} for n in range(30)]
    for i in range(3):
        assert rows_in(tmp_path / f"new/train-0000{i}-of-00003") == expected[i::3]
    assert len(fl.open(tmp_path / "new/train@3")) == 30


@pytest.mark.parametrize(
    "value",
    [
        1 << 63,
        [1 << 63, 5],
        np.ma.masked_equal([1], 1),
        np.uint64(1 << 63),
        1e39,
        [1, b"a"],
        [[1], [1, 2]],
        1j,
        object(),
    ],
    ids=type,
)
def test_a_bad_value_is_refused_and_the_other_rows_are_kept(tmp_path, value):
    with fl.Writer(tmp_path / "a") as writer:
        writer.write({"x": 1})
        with pytest.raises(ValueError, match="'bad'"):
            writer.write({"x": 2, "bad": value})
        with pytest.raises(ValueError, match="one length"):
            writer.write_batch({"x": [1, 2], "y": [1]})
    assert rows_in(tmp_path / "a") == [{"x": [1]}]


def test_an_error_leaves_the_old_file_and_nothing_else(tmp_path):
    (tmp_path / "a").write_text("old")
    writer = fl.Writer(tmp_path / "a")
    writer.write(bytes(5 << 20))
    with pytest.raises(KeyError), writer:
        raise KeyError
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
    with pytest.raises(fl.Error, match="discarded"):
        writer.write(b"")


def test_a_killed_writer_leaves_nothing_that_passes_for_data(tmp_path):
    code = """
        import os
        with fl.Writer(sys.argv[1], shards=2) as writer:
            for _ in range(30):
                writer.write(bytes(1 << 20))
            os.kill(os.getpid(), 9)
    """
    output_of(start_script(code, tmp_path / "a"), -signal.SIGKILL)
    with pytest.raises(fl.Error, match="only folders and side files"):
        fl.open(tmp_path)


@pytest.mark.skipif(not importlib.util.find_spec("tensorflow"), reason="TensorFlow is absent")
def test_tensorflow_reads_what_we_write(tmp_path):
    batch = {"i": [[-1, 1 << 40]] * 3000, "f": np.arange(3000) / 4, "b": ["text"] * 3000}
    for compression in INFLATERS:
        with fl.Writer(tmp_path / (compression or "plain"), compression=compression) as writer:
            writer.write_batch(batch)
    code = """
        import json, tensorflow as tf
        Fixed = tf.io.FixedLenFeature
        spec = {"i": Fixed([2], tf.int64), "f": Fixed([], tf.float32), "b": Fixed([], tf.string)}
        for name, kind in ("plain", ""), ("gzip", "GZIP"), ("zlib", "ZLIB"):
            (records,) = tf.data.TFRecordDataset(name, kind).batch(5000)
            parsed = {k: v.numpy().tolist() for k, v in tf.io.parse_example(records, spec).items()}
            print(json.dumps(parsed, default=bytes.decode))
    """
    read = list(map(json.loads, run_script(code, cwd=tmp_path).splitlines()))
    assert read == [batch | {"f": batch["f"].tolist()}] * 3


def test_threads_may_share_a_writer(tmp_path):
    with fl.Writer(tmp_path / "a") as writer, ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda k: [writer.write({"n": n}) for n in range(k, 40_000, 4)], range(4)))
    (batch,) = fl.Loader(fl.open(tmp_path), 40_000)
    assert sorted(batch["n"]) == list(range(40_000))


def test_a_key_keeps_one_type(tmp_path):
    with fl.Writer(tmp_path / "a") as writer:
        writer.write_batch({"x": [1, 2.5], "y": [[1], [0.5, 2]], "z": [[], [b"a"]]})
        with pytest.raises(ValueError, match="'x' holds int64 values here, but float32"):
            writer.write({"x": 0})
        with pytest.raises(ValueError, match="Two entries give the key 'a/b'"):
            writer.write({"a/b": 1, "a": {"b": 2}})
    assert fl.open(tmp_path)[0]["y"].tolist() == [1.0]


def test_a_writer_that_is_never_closed_says_so(tmp_path, caplog):
    fl.Writer(tmp_path / "a").write(b"lost")
    assert "never closed" in caplog.text
    assert not list(tmp_path.iterdir())
