"""Each field but pictures, in rows a second:"""

import numpy as np
import tensorflow as tf

import feedline as fl
from benchmarks.features.case import (
    RANDOM,
    Fixed,
    loading,
    mapped,
    parsed,
    ragged,
    records,
    written,
)
from feedline.writing.sequences import sequence_example

WORDS = np.array([b"word%d" % n for n in range(30_000)], object)
SIDES = "ymin", "xmin", "ymax", "xmax"
Ragged = tf.io.RaggedFeature


def cases(folder):
    for label, rows, longest in ("short", 30_000, 6), ("long", 2000, 1500):
        yield from lists(folder / label, label, rows, longest)
    yield from steps(folder)


def lists(path, label, rows, longest):
    ids = ragged(rows, longest, lambda n: RANDOM.integers(0, 30_000, n))
    floats = fl.RaggedArray(RANDOM.random(len(ids.values), np.float32), ids.offsets)
    words = fl.RaggedArray(WORDS[ids.values], ids.offsets)
    dense = RANDOM.integers(0, 200, (rows, longest))
    some = [row if n % 3 else None for n, row in enumerate(dense)]

    def case(name, columns, field, spec, then=lambda batch: batch):
        paths = written(path.with_name(f"{label} {name}"), columns)
        theirs = spec and parsed(paths, 128, spec, then)
        return loading(f"{name}, {label}", fl.open(paths, {"x": field}), 128, theirs)

    spec = {"x": Fixed(longest, tf.int64, [0] * longest)}
    yield case("Fixed with a default", {"x": some}, fl.Fixed("int64", longest, default=0), spec)
    small = fl.Fixed("uint8", longest)
    yield case("Fixed as uint8", {"x": dense}, small, spec, lambda b: tf.cast(b["x"], tf.uint8))
    yield case("Ragged floats", {"x": floats}, fl.Ragged("float32"), {"x": Ragged(tf.float32)})
    yield case("Ragged bytes", {"x": words}, fl.Ragged("bytes"), {"x": Ragged(tf.string)})
    unique = fl.RaggedArray(np.char.mod(b"id%d", range(len(ids.values))).astype("O"), ids.offsets)
    yield case("Ragged unique bytes", {"x": unique}, fl.Ragged("bytes"), {"x": Ragged(tf.string)})
    raw, spec = {"x": [row.tobytes() for row in dense]}, {"x": Fixed((), tf.string)}
    field = fl.Raw("int64", longest)
    yield case("Raw", raw, field, spec, lambda b: tf.io.decode_raw(b["x"], tf.int64))
    field = fl.Sparse("float32", 30_000, index_key="i", value_key="v")
    spec = {"x": tf.io.SparseFeature("i", "v", tf.float32, 30_000)}
    yield case("Sparse, unsorted", {"i": ids, "v": floats}, field, spec)
    for kind, values, known in ("words", words, WORDS), ("integers", ids, np.arange(30_000)):
        start = tf.lookup.KeyValueTensorInitializer(known[:20_000], np.arange(20_000))
        table = tf.lookup.StaticVocabularyTable(start, 100)
        field = fl.Lookup(fl.Ragged(values.values.dtype), known[:20_000].tolist(), buckets=100)
        spec = {"x": Ragged(start.key_dtype)}
        yield case(f"Lookup of {kind}", {"x": values}, field, spec, lambda b, t=table: t[b["x"]])
    field = fl.FirstOf(fl.Ragged("int64", key="a"), fl.Ragged("int64", key="b"))
    yield case("FirstOf", {"a": some, "b": ids}, field, None)
    spec = dict.fromkeys(SIDES, Ragged(tf.float32))
    boxes = dict.fromkeys(SIDES, floats)
    yield case(
        "Boxes", boxes, fl.Boxes(), spec, lambda b: tf.stack([b[s].values for s in SIDES], 1)
    )
    yield case("Keypoints", dict.fromkeys("yx", floats), fl.Keypoints(), None)
    paths = written(path, {"x": ids})
    for field in fl.Payload(), fl.RowId(), fl.Location():
        theirs = records(paths).batch(128) if field == fl.Payload() else None
        yield loading(f"{type(field).__name__}, {label}", fl.open(paths, {"x": field}), 128, theirs)


def steps(folder):
    for name, dtype, make in [
        ("bytes", tf.string, lambda n: WORDS[:n]),
        ("int64", tf.int64, np.arange),
        ("float32", tf.float32, np.ones),
    ]:
        rows = [sequence_example({}, {"x": ragged(n, 9, make)}) for n in range(1, 60)]
        paths = written(folder / name, rows=rows, count=10_000)
        theirs = mapped(
            records(paths).batch(64),
            lambda batch, dtype=dtype: tf.io.parse_sequence_example(
                batch, {}, {"x": Ragged(dtype)}
            ),
        )
        dataset = fl.open(paths, {"x": fl.Steps(fl.Ragged(name))})
        yield loading(f"Steps of ragged {name}", dataset, 64, theirs)
