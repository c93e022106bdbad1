"""The parser against Google's, on every spelling that the wire format allows."""

import random
import struct
from pprint import pformat

import numpy as np
import pytest
from google.protobuf.message import DecodeError
from hypothesis import given, settings
from hypothesis import strategies as st

import feedline as fl
from tests.support.messages import SequenceExample, decoded, example, sequence_example, values_of
from tests.support.processes import UNCHECKED, run_script
from tests.support.records import write_records

KEYS = {"i": 3, "f": 2, "b": 1, "": 3, "a/key/longer/than/two/words": 3, "é" * 70: 2}
DTYPES = {1: "bytes", 2: "float32", 3: "int64"}
KINDS = {"bytes_list": 1, "float_list": 2, "int64_list": 3}
FIELDS = {f"context:{key}": fl.Ragged(DTYPES[kind], key=key) for key, kind in KEYS.items()} | {
    f"list:{key}": fl.Steps(fl.Ragged(DTYPES[kind], key=key), listed=True)
    for key, kind in KEYS.items()
}


def varint(value, spare=0):
    value %= 1 << 64
    size = min(10, max(1, -(-value.bit_length() // 7)) + spare)
    return bytes(value >> 7 * i & 0x7F | 0x80 * (i < size - 1) for i in range(size))


def delimited(number, content, spare=0):
    return varint(number << 3 | 2) + varint(len(content), spare) + content


class Speller:
    """Writes random messages, with the odd forms among the usual ones."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.oddity = self.random.choice([0, 0.05, 0.3])

    def odd(self):
        return self.random.random() < self.oddity

    def field(self, number, content):
        return delimited(number, content, self.odd())

    def joined(self, parts):
        unknown = [b"\x78\x05", b"\x7d1234", b"\x7912345678", b"\x7a\x01x", b"\x7b\x73\x74\x7c"]
        return b"".join(self.random.choice(unknown) * self.odd() + part for part in [*parts, b""])

    def some(self, make):
        return [make() for _ in range(self.random.choice([0, 2]) if self.odd() else 1)]

    def run(self, kind):
        draw, count = self.random, self.random.choice([0, 1, 1, 1, 2, 7, 40, 200])
        if kind == 1:
            sizes = draw.choices([0, 3, 125, 126, 20_000], [4, 9, 2, 2, 1], k=count % 4)
            return b"".join(self.field(1, draw.randbytes(size)) for size in sizes)
        if kind == 2:
            values = [struct.pack("<f", draw.random()) for _ in range(count)]
        else:
            bits = draw.choice([7, 16, 56, 57, 64])
            values = [varint(draw.getrandbits(draw.randint(bits // 2, bits))) for _ in range(count)]
        if self.odd():
            return b"".join((b"\x0d" if kind == 2 else b"\x08") + value for value in values)
        return self.field(1, b"".join(values))

    def feature(self, kind):
        def one_list(kind):
            return self.field(kind, self.joined(self.some(lambda: self.run(kind))))

        lists = self.some(lambda: one_list(kind))
        return self.joined([one_list(kind % 3 + 1)] * (bool(lists) and self.odd()) + lists)

    def steps(self, kind):
        count = self.random.randrange(4)
        return self.joined(self.field(1, self.feature(kind)) for _ in range(count))

    def entry(self, value):
        key, kind = self.random.choice([*KEYS.items(), ("unread", 2)])
        parts = [self.field(1, key.encode()), *self.some(lambda: self.field(2, value(kind)))]
        return self.field(1, b"".join(parts[::-1] if self.odd() else parts))

    def record(self):
        def mapping(number, value):
            entries = [self.entry(value) for _ in range(self.random.randrange(6))]
            return self.field(number, self.joined(entries))

        context = self.some(lambda: mapping(1, self.feature))
        record = self.joined(context + self.some(lambda: mapping(2, self.steps)))
        return record + example(unread=1.0) * bool(self.oddity)  # Unknown fields alone are refused.


def reference(record):
    """Return what `FIELDS` should give, or None if a key has another type."""
    message, row = SequenceExample.FromString(record), {}
    for key, kind in KEYS.items():
        feature = message.context.feature[key]
        steps = message.feature_lists.feature_list[key].feature
        if any(KINDS.get(f.WhichOneof("kind"), kind) != kind for f in [feature, *steps]):
            return None
        row[f"context:{key}"], row[f"list:{key}"] = values_of(feature), list(map(values_of, steps))
    return row


def as_lists(value):
    return list(map(as_lists, value)) if isinstance(value, fl.RaggedArray) else value.tolist()


def parsed_rows(records):
    batch = fl.parse(records, FIELDS)
    return [{name: as_lists(batch[name][i]) for name in FIELDS} for i in range(len(records))]


@settings(max_examples=60)
@given(st.integers(0, 1 << 32), st.integers(0, 40))
def test_any_valid_message_gives_protobufs_values(seed, count):
    records = [Speller(seed + i).record() for i in range(count)]
    assert parsed_rows(records) == list(map(reference, records))


def has_unknown_fields(record):
    """Google's parser drops a whole map entry that has one, where TensorFlow's rules skip it."""
    message = SequenceExample.FromString(record)
    size = message.ByteSize()
    message.DiscardUnknownFields()
    return message.ByteSize() != size


def test_a_damaged_message_is_refused_or_read_as_protobuf_reads_it():
    draw, agreed, refused = random.Random(0), 0, 0
    whole = {"i": [1, -5, 300], "f": [0.5], "b": b"xy"}
    record = sequence_example(
        whole, {"i": [[4], [5], [300], range(200, 230)], "f": [[1.0, 2.0]] * 3, "b": [b"q", None]}
    )
    for _ in range(3000):
        damaged = bytearray(record[: draw.choice([None, None, draw.randrange(1, len(record))])])
        damaged[draw.randrange(len(damaged))] = draw.choice(
            [0, 1, 8, 10, 11, 18, 26, 127, 128, 255]
        )
        try:
            if has_unknown_fields(bytes(damaged)):
                continue
            expected = reference(bytes(damaged))
        except DecodeError:
            expected = None
        try:
            (row,) = parsed_rows([bytes(damaged)])
        except fl.DataError:
            assert expected is None, damaged.hex()
            refused += 1
        else:  # Google's parser also checks the keys that are not read.
            assert expected is None or pformat(row) == pformat(expected), damaged.hex()
            agreed += expected is not None
    assert min(agreed, refused) > 500


@given(st.binary(max_size=60))
def test_any_bytes_give_a_batch_or_an_error(data):
    try:
        assert len(fl.parse([data], FIELDS)["context:i"]) == 1
    except fl.DataError as error:
        if "it has no features" not in str(error):
            with pytest.raises(DecodeError):
                SequenceExample.FromString(data)


@given(st.lists(st.tuples(st.sampled_from([0, 1, 3, 16, 30, 31]), st.integers(1, 70)), max_size=6))
def test_runs_of_steps_that_are_alike(runs):
    counts = [count for count, repeats in runs for _ in range(repeats)]
    floats = [np.arange(count) + t / 2 for t, count in enumerate(counts)]
    integers = [np.full(count, (-9) ** (t % 19)) for t, count in enumerate(counts)]
    records = [sequence_example({}, {"f": floats, "i": integers})] * 2
    assert parsed_rows(records) == list(map(reference, records))


@settings(max_examples=150)
@given(st.integers(0, 1 << 32), st.sampled_from([0, 1, 6, 7, 8, 15, 16, 63, 64, 65, 100]))
def test_records_with_their_keys_in_one_order_and_a_few_that_differ(seed, size):
    draw = random.Random(seed)
    keys = ["a", "b", "c", "k" * size, *("k" * i + "x" + "k" * (size - i - 1) for i in range(size))]
    keys = [*keys[:4], *draw.sample(keys[4:], min(size, 3))]
    order, records = draw.choices(keys, k=6), []
    for _ in range(draw.randrange(1, 40)):
        own = [draw.choice(keys) if draw.random() < 0.02 else key for key in order]
        lists = ([draw.getrandbits(40)] * draw.choice([1] * 30 + [0, 30]) for _ in own)
        entries = [
            delimited(1, key.encode())
            + delimited(2, delimited(3, delimited(1, b"".join(map(varint, values)))))
            for key, values in zip(own[: draw.choice([6] * 30 + [0, 3])], lists, strict=False)
        ]
        records.append(delimited(1, b"".join(delimited(1, entry) for entry in entries)))
    batch = fl.parse(records, {f"_{key}": fl.Ragged("int64", key=key) for key in keys[1:]})
    for key in keys[1:]:
        assert as_lists(batch[f"_{key}"]) == [decoded(record).get(key, []) for record in records]


@pytest.mark.parametrize("processor", [{}, {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""}])
def test_long_lists_in_large_batches_on_any_processor(tmp_path, processor):
    draw = np.random.default_rng(0)
    integers = [
        draw.integers(0, 1 << bits, draw.integers(900)) for bits in [6, 9, 17, 55, 62] * 160
    ]
    floats = [draw.random(len(row), np.float32) for row in integers]
    path = write_records(
        tmp_path / "a", [example(i=i, f=f) for i, f in zip(integers, floats, strict=True)]
    )
    code = """
        import numpy as np
        batch = fl.parse(fl.read_records(sys.argv[1]))
        np.savez(sys.argv[2], **{name: batch[name].to_dense(-1, 901) for name in batch})
    """
    run_script(code, path, tmp_path / "dense.npz", **processor, **UNCHECKED)
    with np.load(tmp_path / "dense.npz") as dense:
        for name, rows in ("i", integers), ("f", floats):
            expected = [np.pad(row, (0, 901 - len(row)), constant_values=-1) for row in rows]
            np.testing.assert_array_equal(dense[name], expected)


def test_an_unknown_field_in_an_entry_is_skipped():
    value = delimited(2, delimited(3, delimited(1, b"\x07")))
    record = delimited(1, delimited(1, b"\x78\x05" + delimited(1, b"i") + b"\x7a\x01x" + value))
    assert fl.parse([record])["i"].tolist() == [7]


def test_of_two_concatenated_examples_the_last_entry_wins_whole():
    batch = fl.parse([example(a=[1, 2], b=5, c=6) + example(a=[3], c=None)])
    assert (batch["a"].tolist(), batch["b"].tolist(), len(batch["c"][0])) == ([3], [5], 0)


def test_the_extremes_of_each_type():
    integers = [-(1 << 63), -1, 0, *(1 << bits for bits in range(63)), (1 << 63) - 1]
    floats = np.array([np.nan, np.inf, -0.0, 1e-45, 3e38], np.float32)
    batch = fl.parse([example(i=integers, f=floats)])
    assert batch["i"][0].tolist() == integers
    assert batch["f"][0].tobytes() == floats.tobytes()


@pytest.mark.parametrize("longest", range(1, 11))
def test_long_lists_of_integers_of_mixed_sizes(longest):
    draw, rows = random.Random(longest), []
    for count in [*range(130), 1000, 5000]:
        usual = draw.randint(1, longest)
        sizes = [longest if draw.random() < 0.03 else draw.randint(1, usual) for _ in range(count)]
        words = [draw.getrandbits(min(64, 7 * size)) for size in sizes]
        rows.append(np.array(words, np.uint64).view(np.int64).tolist())
    records = [example(x=np.array(row, np.int64)) for row in rows]
    assert as_lists(fl.parse(records, {"x": fl.Ragged("int64")})["x"]) == rows
    for record, row in list(zip(records, rows, strict=True))[1::8]:  # These have no room to spare.
        assert fl.parse([record], {"x": fl.Fixed("int64", len(row))})["x"].tolist() == [row]
