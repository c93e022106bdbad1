import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import feedline as fl
from tests.support.messages import example
from tests.support.records import write_records

NO_INTEGERS = np.array([], np.int64)


def column(field, *rows):
    return fl.parse([example(row) for row in rows], {"x": field})["x"]


@pytest.mark.parametrize(
    ("field", "rows", "expected"),
    [
        (fl.Fixed("int64"), [{"x": 1}, {"x": -2}], np.array([1, -2])),
        (fl.Fixed("uint8", (2, 2)), [{"x": [1, 2, 3, 255]}], np.uint8([[[1, 2], [3, 255]]])),
        (fl.Fixed("bool", key="y"), [{"y": 0}, {"y": 1}], np.array([False, True])),
        (fl.Fixed("float64", 1), [{"x": 0.5}], np.array([[0.5]])),
        (fl.Fixed("int64", 2, default=7), [{}, {"x": [1, 2]}], np.array([[7, 7], [1, 2]])),
        (fl.Fixed("int64", (2, 1), default=[3, 4]), [{"x": None}], np.array([[[3], [4]]])),
        (fl.Fixed("bytes", default="é"), [{"x": b"a\0"}, {}], np.array([b"a\0", b"\xc3\xa9"], "O")),
        (fl.Fixed("int64", ("h", -1)), [{"x": [1, 2], "h": 2}], np.array([[[1], [2]]])),
        (fl.Fixed("int64", "s"), [{"x": [1, 2], "s": [1, 2]}], np.array([[[1, 2]]])),
        (fl.Fixed("float32", (3,)), [], np.empty((0, 3), np.float32)),
        (fl.Raw("uint16", 2), [{"x": b"\1\0\0\1"}], np.uint16([[1, 256]])),
        (fl.Raw(">u2", 2), [{"x": b"\1\0\0\1"}], np.uint16([[256, 1]])),
        (fl.Raw("uint8", ("h", "w")), [{"x": b"ab", "h": 2, "w": 1}], np.uint8([[[97], [98]]])),
        (fl.Raw("int32", -1), [{"x": b""}], np.empty((1, 0), np.int32)),
    ],
)
def test_dense_fields(field, rows, expected):
    assert_array_equal(column(field, *rows), expected, strict=True)


def test_ragged_rows_may_be_absent_empty_or_untyped():
    rows = {"x": [1, 2, 3, 4]}, {}, {"x": NO_INTEGERS}, {"x": None}, {"x": [5, 6]}
    ragged = column(fl.Ragged("int32", (2,)), *rows)
    assert ragged.lengths.tolist() == [2, 0, 0, 0, 1]
    assert_array_equal(ragged.values, np.int32([[1, 2], [3, 4], [5, 6]]), strict=True)


@pytest.mark.parametrize("size", [4, (1 << 31) - 1])
def test_many_sparse_entries_are_sorted_as_python_sorts_them(size):
    rows = np.random.default_rng(0).integers(0, 4, (5, 2, 100))
    field = fl.Sparse("int64", ("size", "size"), index_key=["i", "j"], value_key="v")
    sparse = column(field, *({"i": i, "j": j, "v": range(100), "size": size} for i, j in rows))
    entries = [[n, i, j, v] for n, row in enumerate(rows) for v, (i, j) in enumerate(row.T)]
    assert np.column_stack([sparse.indices, sparse.values]).tolist() == sorted(entries)


def test_sparse_entries_are_sorted_and_repeats_kept():
    field = fl.Sparse("float32", 5, index_key="i", value_key="v")
    sparse = column(field, {"i": [3, 1, 3], "v": [1.0, 2.0, 3.0]}, {}, {"i": 0, "v": 4.0})
    assert sparse.indices.tolist() == [[0, 1], [0, 3], [0, 3], [2, 0]]
    assert sparse.values.tolist() == [2, 1, 3, 4]
    assert sparse.dense_shape == (3, 5)


def test_sparse_with_two_index_keys():
    field = fl.Sparse("int64", (2, 3), index_key=["r", "c"], value_key="v")
    sparse = column(field, {"r": [1, 0], "c": [0, 2], "v": [8, 9]})
    assert sparse.to_dense(-1).tolist() == [[[-1, -1, 9], [8, -1, -1]]]


SPARSE = fl.Sparse("int64", 4, index_key="i", value_key="x")


@pytest.mark.parametrize(
    ("field", "good", "bad", "message"),
    [
        (fl.Fixed("int64"), {"x": 1}, {}, "'x' is absent.*default="),
        (fl.Fixed("int64", default=0), {}, {"x": NO_INTEGERS}, "'x' has 0 values"),
        (fl.Fixed("int64", 2), {"x": [1, 2]}, {"x": [1, 2, 3]}, "3 values.*needs 2.*Ragged"),
        (fl.Fixed("int64"), {"x": 1}, {"x": 1.0}, "'x' holds float32 values"),
        (fl.Ragged("float32"), {}, {"x": NO_INTEGERS}, "'x' holds int64 values"),
        (fl.Fixed("uint8"), {"x": 255}, {"x": 256}, "256, which does not fit uint8"),
        (fl.Fixed("uint64"), {"x": 1}, {"x": -1}, "-1, which does not fit uint64"),
        (fl.Fixed("bool"), {"x": 1}, {"x": 2}, "does not fit bool"),
        (fl.Fixed("float16"), {"x": 1.0}, {"x": 1e9}, "does not fit float16"),
        (fl.Ragged("int64", 2), {"x": [1, 2]}, {"x": [1]}, "no multiple of the 2"),
        (fl.Raw("int32", 1), {"x": b"1234"}, {"x": b"123"}, "holds 3 bytes.*takes 4"),
        (fl.Raw("uint8", 1), {"x": b"1"}, {"x": [b"1", b"2"]}, "has 2 values"),
        (fl.Raw("uint8", "n"), {"x": b"1", "n": 1}, {"x": b"1", "n": 1 << 40}, "no size"),
        (SPARSE, {}, {"i": 4, "x": 1}, r"index \[4\].*outside"),
        (SPARSE, {}, {"i": [1, 2], "x": 1}, "2 indices, but key 'x' has 1"),
    ],
)
def test_a_misfit_names_its_file_record_and_key(tmp_path, field, good, bad, message):
    path = write_records(tmp_path / "shard", map(example, [good, good, bad, good]))
    place = rf"shard, record 2 \(byte offset {2 * len(example(good)) + 32}\)"
    with pytest.raises(fl.DataError, match=f"{place}.*{message}"):
        list(fl.Loader(fl.open(path, {"x": field}), 4))


@pytest.mark.parametrize(
    "mistake",
    [
        lambda: fl.Fixed("string"),
        lambda: fl.Fixed("int64", (-2,)),
        lambda: fl.Fixed("int64", (2,), default=[1, 2, 3]),
        lambda: fl.Fixed("int64", default=0.5),
        lambda: fl.Fixed("int64", key=3),
        lambda: fl.Ragged("int64", (-1,)),
        lambda: fl.Raw("bytes", 2),
        lambda: fl.Sparse("int64", (2, 2), index_key="i", value_key="v"),
        lambda: fl.parse([b""], {}),
        lambda: fl.parse([b""], {"x": fl.Payload}),
        lambda: fl.parse([b""], {"x": fl.Location()}),
        lambda: fl.parse([b""], {"x": fl.Ragged("int64"), "y": fl.Ragged("bytes", key="x")}),
        lambda: fl.parse(example(x=1)),
    ],
)
def test_an_impossible_declaration_is_a_value_error(mistake):
    with pytest.raises(fl.Error) as caught:
        mistake()
    assert isinstance(caught.value, ValueError)


def test_two_fields_of_one_key_share_no_memory():
    batch = fl.parse([example(x=1)], {"x": fl.Fixed("int64"), "in": {"y": "x"}})
    batch["x"] += 1
    assert batch["in/y"].tolist() == [1]


class Mean:
    spec = fl.KeySpec(None, "float32")

    def needs(self):
        return (self.spec,)

    def build(self, parsed):
        if not (present := parsed.present(self.spec)).all():
            raise fl.RowError(present.argmin(), "there is nothing to average.")
        return np.array([row.mean() for row in parsed[self.spec]])


def test_a_field_of_the_users_own(tmp_path):
    path = write_records(tmp_path / "a", [example(x=[1.0, 2.0]), example()])
    dataset = fl.open(path, {"x": Mean()})
    assert dataset[0] == {"x": 1.5}
    with pytest.raises(fl.DataError, match=r"record 1.*nothing to average"):
        dataset[1]


@pytest.mark.parametrize("distinct", [40, 3000, 150_000])
def test_many_repeated_words_keep_their_own_bytes(distinct):
    """Words that repeat share an object. These differ only in a last byte, or in trailing zeros."""
    random = np.random.default_rng(distinct)
    alike = [
        stem * size + end
        for stem in (b"\0", b"\xff")
        for size in (0, 1, 6, 7, 8, 13, 14, 15, 16, 130, 5000)
        for end in (b"", b"\0", b"\1")
    ]
    words = np.array(alike + [b"%d" % n for n in range(distinct)], object)
    for _ in range(4):
        picks = random.integers(0, len(words), 60_000)
        picks[::10] = random.integers(0, len(alike), 6000)
        expected = words[picks].tolist()
        assert column(fl.Ragged("bytes"), {"x": expected}).values.tolist() == expected


def test_a_shared_word_is_held_once_for_each_use():
    def parsed():
        return column(fl.Ragged("bytes"), {"x": [b"a word that rep"] * 20_000}).values

    parsed()  # This makes room, if earlier words have taken it all.
    word = parsed()[0]
    unused, values = sys.getrefcount(word), parsed()
    assert sys.getrefcount(word) == unused + len(values)
    del values
    assert sys.getrefcount(word) == unused


def test_threads_that_share_words_give_the_stored_rows(tmp_path):
    words = np.array([b"%d" % n for n in range(100_000)], object)
    rows = words[np.random.default_rng(0).zipf(1.1, (400, 2000)) % len(words)]
    with fl.Writer(path := tmp_path / "words") as writer:
        writer.write_batch({"x": rows})
    loader = fl.Loader(fl.open(path, {"x": fl.Fixed("bytes", 2000)}), 10, threads=6)
    assert_array_equal(np.concatenate([batch["x"] for batch in loader]), rows)


@pytest.mark.parametrize("built", [3, None, np.zeros(5), {"part": np.zeros(5)}])
def test_a_field_that_builds_other_rows_than_it_was_given_is_named(built):
    class Odd:
        def needs(self):
            return ()

        def build(self, parsed):
            return built

    with pytest.raises(fl.ArgumentError, match="'x' was given 2 rows and built"):
        column(Odd(), {}, {})
