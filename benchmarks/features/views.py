"""Each view and way of batching, in rows a second:"""

import numpy as np
import tensorflow as tf

import feedline as fl
from benchmarks.features.case import (
    RANDOM,
    Case,
    Fixed,
    loading,
    mapped,
    parsed,
    records,
    written,
)

FIELDS = {"x": fl.Fixed("float32", 24), "n": fl.Fixed("int64")}
SPEC = {"x": Fixed(24, tf.float32), "n": Fixed((), tf.int64)}


def cases(folder):
    for label, count in ("few", 2000), ("many", 80_000):
        for case in [*of_rows(folder / label, count), *of_lists(folder / label, count // 10)]:
            case.name += f", {label}"
            yield case


def of_rows(folder, count):
    columns = {"x": RANDOM.random((count, 24), np.float32), "n": np.arange(count) // 200}
    paths = written(folder / "rows", columns)
    dataset, theirs = fl.open(paths, FIELDS), parsed(paths, 100, SPEC)

    def parse(stream):
        return mapped(stream.batch(100), lambda batch: tf.io.parse_example(batch, SPEC))

    yield loading("a slice", dataset[: count // 2], 100, parse(records(paths).take(count // 2)))
    yield loading("take", dataset.take(RANDOM.permutation(count)[: count // 2]), 100)
    odd = theirs.map(lambda batch: {name: c[batch["n"] % 2 == 1] for name, c in batch.items()})
    yield loading("filter", dataset.filter(lambda c: c["n"] % 2 == 1, "n"), 100, odd.rebatch(100))
    parts = [fl.open(path, FIELDS) for path in paths]
    yield loading("concat", fl.concat(parts), 100, theirs)
    sources = [records(path).repeat() for path in paths]
    mixed = tf.data.Dataset.sample_from_datasets(sources, [0.4, 0.3, 0.2, 0.1]).take(count)
    yield loading("mix", fl.mix(parts, [4, 3, 2, 1]), 100, parse(mixed))
    shard = parse(records(paths[:1]))
    yield Case(
        "one rank of four", count // 4, fl.Loader(dataset, 100, shuffle=True, shard=(1, 4)), shard
    )
    order = tf.data.Dataset.range(count).shuffle(count).batch(100)
    gathered = mapped(order, lambda rows: {name: tf.gather(c, rows) for name, c in columns.items()})
    yield loading("from_arrays", fl.from_arrays(columns), 100, gathered)
    zipped = written(folder / "zipped", columns, compression="zlib")
    inflated = parsed(zipped, 100, SPEC, compression_type="ZLIB")
    yield loading("ZLIB", fl.open(zipped, FIELDS), 100, inflated)
    runs = tf.data.TFRecordDataset(paths, buffer_size=1 << 20).batch(50).shuffle(200).batch(8)
    runs = mapped(runs, lambda batch: tf.io.parse_example(tf.reshape(batch, [-1]), SPEC))
    yield loading("sequences", dataset.sequences("n"), 8, runs)
    # A function's column is not cached.
    yield Case("column", count, lambda: dataset.map(dict.copy).column("x"))
    yield Case("statistics", count, lambda: dataset.map(dict.copy).statistics("x"))

    damaged = written(folder / "damaged", columns)
    with open(damaged[0], "r+b") as file:  # noqa: PTH123
        file.seek(-20, 2)
        file.write(b"damaged")
    skipping = parse(
        tf.data.TFRecordDataset(damaged, buffer_size=1 << 20).ignore_errors().shuffle(2000)
    )
    yield loading("skipping", fl.open(damaged, FIELDS, on_error="skip"), 100, skipping)


def of_lists(folder, count):
    lengths = RANDOM.integers(1, 120, count)
    tokens = fl.RaggedArray.from_lengths(RANDOM.integers(0, 999, lengths.sum()), lengths)
    paths = written(folder / "lists", {"x": tokens})
    lists = fl.open(paths, {"x": fl.Ragged("int64")})
    steps = fl.open(paths, {"x": fl.Steps(fl.Fixed("int64"))})
    dense = {"x": tf.io.FixedLenSequenceFeature((), tf.int64, allow_missing=True)}
    padded = parsed(paths, 50, dense)
    yield loading("Pad", lists.map(fl.Pad(120)), 50, padded)
    yield loading("Pad to the longest", lists.map(fl.Pad(None)), 50, padded)
    single = mapped(records(paths), lambda record: tf.io.parse_single_example(record, dense)["x"])
    buckets = single.bucket_by_sequence_length(tf.size, [30, 60, 90], [50] * 4)
    yield loading("Buckets", lists.map(fl.Pad(None)), 50, buckets, batching=fl.Buckets("x"))
    yield loading("Segments", steps, 50, padded, batching=fl.Segments(20, overlap=1))

    flat = parsed(paths, 200, {"x": tf.io.RaggedFeature(tf.int64)}, lambda batch: batch["x"].values)
    rows = flat.rebatch(16 * 512, drop_remainder=True).map(lambda x: tf.reshape(x, (16, 512)))
    yield loading("pack", lists.pack(512), 16, rows)
    yield loading("pack whole documents", lists.pack(512, split=False), 16)

    def windows(x):
        places = tf.range(tf.size(x))[:, None] + tf.range(-3, 5)
        return tf.gather(x, tf.clip_by_value(places, 0, tf.size(x) - 1))

    shuffled = mapped(single, windows).unbatch().shuffle(10_000).batch(256)
    yield loading("windows", steps.windows({"x": range(-3, 5)}), 256, shuffled)

    def carry():
        carried = fl.CarriedState(h=np.zeros(64, np.float32))
        for batch in fl.Loader(steps, 50, shuffle=True, batching=fl.Segments(20)):
            carried.save(batch, h=carried.read(batch)["h"])

    def queue():
        inputs = ({"key": "k", "sequences": row} for row in steps[:2000])
        for batch in fl.batch_sequences_with_states(inputs, {"h": np.zeros(64)}, 20, 50):
            batch.save_state("h", batch.state("h"))

    yield Case("CarriedState", count, carry)
    yield Case("batch_sequences_with_states", min(count, 2000), queue)
