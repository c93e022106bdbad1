"""Hashes and crosses give TensorFlow's ids."""

import pickle

import numpy as np
import pytest

import feedline as fl

FIELDS = {
    "site": fl.Fixed("bytes"),
    "user": fl.Fixed("int64"),
    "pair": fl.Fixed("int32", 2),
    "tags": fl.Ragged("bytes"),
    "seen": fl.Ragged("int64"),
}


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    random, path = np.random.default_rng(0), tmp_path_factory.mktemp("cross") / "log"
    with fl.Writer(path, FIELDS) as writer:
        for n in range(60):
            writer.write({
                "site": random.bytes(2 * n),
                "user": random.integers(-(1 << 63), (1 << 63) - 1) if n % 2 else n - 1,
                "pair": random.integers(-9, 9, 2),
                "tags": [random.bytes(k) for k in range(n % 4)],
                "seen": random.integers(-2, 99, n % 5),
            })  # fmt: skip
    return path


def as_lists(column):
    return [np.atleast_1d(np.array(row, object)).tolist() for row in column]


def tensor_of(tf, column):
    rows = as_lists(column)
    return tf.ragged.constant(rows, tf.string if isinstance(rows[-1][0], bytes) else tf.int64)


@pytest.mark.parametrize(
    ("names", "shape"),
    [
        (["site", "user"], ()),
        (["user", "user"], ()),
        (["pair", "site", "pair"], (4,)),
        (["user", "tags"], (None,)),
        (["seen", "pair", "tags", "site"], (None,)),
    ],
)
@pytest.mark.parametrize("options", [{}, {"hash_key": 7}])
def test_a_cross_has_tensorflows_ids_in_its_order(log, names, shape, options):
    tf = pytest.importorskip("tensorflow")
    crossed = fl.open(log, FIELDS).map(fl.Cross(names, 10**12 + 1, to="x", **options))
    (batch,) = fl.Loader(crossed, 60)
    inputs = [tensor_of(tf, batch[name]).to_sparse() for name in names]
    wanted = tf.RaggedTensor.from_sparse(tf.sparse.cross_hashed(inputs, 10**12 + 1, **options))
    assert as_lists(batch["x"]) == as_lists(crossed.column("x")) == wanted.to_list()
    assert crossed.columns["x"].shape == shape
    assert isinstance(batch["x"], fl.RaggedArray) or batch["x"].shape == (60, *shape)


def test_a_cross_takes_text_from_a_function():
    tf = pytest.importorskip("tensorflow")
    words, numbers = ["a", "é", "long"], np.arange(3)
    inputs = [tf.constant(words)[:, None], tf.constant(numbers)[:, None]]
    wanted = tf.sparse.cross_hashed(inputs, 99).values
    for made in words, np.array(words), np.array(words, object), [w.encode() for w in words]:
        rows = fl.from_arrays({"n": numbers})
        rows = rows.map(lambda b, made=made: b | {"w": made[: len(b["n"])]})
        (batch,) = fl.Loader(rows.map(fl.Cross(["w", "n"], 99, to="x")), 3)
        assert batch["x"].tolist() == wanted.numpy().tolist()


@pytest.mark.parametrize("name", ["site", "user", "tags", "seen"])
def test_a_hash_has_tensorflows_ids(log, name):
    tf = pytest.importorskip("tensorflow")
    words = tensor_of(tf, fl.open(log, FIELDS).column(name))
    words = words if words.dtype == tf.string else tf.strings.as_string(words)
    for buckets in 1000, 7:  # The second must not find the first one's cached column.
        field = pickle.loads(pickle.dumps(fl.Hash(FIELDS[name], buckets)))
        wanted = tf.strings.to_hash_bucket_fast(words, buckets).to_list()
        assert as_lists(fl.open(log, {name: field}).column(name)) == wanted
    assert repr(field) == f"Hash({FIELDS[name]!r}, 7)"


def test_a_cross_of_an_absent_value_is_marked_absent():
    rows = fl.from_arrays({"a": np.arange(1), "b": np.arange(1)})
    joined = fl.concat([rows, rows.select("a"), rows.select("b")], fill=True)
    crossed = joined.map(fl.Cross(["a", "b"], 99, to="x"))
    (batch,) = fl.Loader(crossed, 3)
    assert batch.keys() == crossed.columns.keys()
    assert batch["_present/x"].tolist() == [True, False, False]
    assert crossed.column("_present/x").tolist() == [True, False, False]
    assert crossed.column("x").tolist() == batch["x"].tolist()


def test_what_cannot_be_crossed_is_refused(log):
    rows = fl.open(log, FIELDS).map(fl.Normalize(0, 1, scale=1, on="pair"), fl.Pad(9, on="seen"))
    for names, to, words in [
        (["site", "pair"], "x", "floats into buckets"),
        (["site", "seen"], "x", "before Pad"),
        (["site", "nothing"], "x", "the columns are"),
        (["site", "user"], "tags", "already a column"),
        ("site", "x", "two or more"),
    ]:
        with pytest.raises(fl.ArgumentError, match=words):
            rows.map(fl.Cross(names, 10, to=to))
    with pytest.raises(fl.ArgumentError, match="at least 1"):
        fl.Hash(fl.Fixed("bytes"), 0)
    with pytest.raises(fl.ArgumentError, match="bytes or integers"):
        fl.Hash(fl.Fixed("float32"), 9)


def test_a_row_with_too_many_combinations_is_named():
    rows = fl.from_arrays({"a": [[1], list(range(20_000))]}).map(fl.Cross(["a", "a"], 9, to="x"))
    with pytest.raises(fl.DataError, match=r"1.*400,000,000 combinations"):
        list(fl.Loader(rows, 2))
