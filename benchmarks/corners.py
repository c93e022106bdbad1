"""Unusual data and small calls, beside TensorFlow in one process: python -m benchmarks.corners."""

import contextlib
import io
import os
import tempfile
import time
from pathlib import Path

import numpy as np

import feedline as fl
from benchmarks.measure import drain
from benchmarks.tables import table
from feedline.cli.main import main as command

os.environ.update(TF_CPP_MIN_LOG_LEVEL="3", NO_GCE_CHECK="true")
import tensorflow as tf

RANDOM = np.random.default_rng(0)


def rate(count, work):
    """The best of three runs, after one to warm up."""
    times = []
    for _ in range(4):
        began = time.perf_counter()
        work()
        times.append(time.perf_counter() - began)
    return count / min(times[1:])


def loading(name, writer, dtypes, batch_size):
    dataset = fl.open(writer.paths, {key: fl.Fixed(dtype) for key, dtype in dtypes.items()})
    loader = fl.Loader(dataset, batch_size, shuffle=True)
    spec = {
        key: tf.io.FixedLenFeature((), dtype.replace("bytes", "string"))
        for key, dtype in dtypes.items()
    }
    records = tf.data.TFRecordDataset(list(map(str, writer.paths)), buffer_size=1 << 20)
    batches = (
        records.shuffle(min(10_000, 40 * batch_size))
        .batch(batch_size)
        .map(lambda batch: tf.io.parse_example(batch, spec), 2)
        .prefetch(4)
    )
    (plain := tf.data.Options()).autotune.enabled = False
    theirs = max(
        rate(len(dataset), lambda way=way: drain(way))
        for way in (batches, batches.with_options(plain))
    )
    return name, rate(len(dataset), lambda: drain(loader)), theirs


def cases(folder):
    with fl.Writer(folder / "wide@4") as writer:
        writer.write_batch({f"key {k}": np.arange(4000) for k in range(1000)})
    yield loading("3 keys of 1,000", writer, {f"key {k}": "int64" for k in (1, 500, 999)}, 256)

    entries = [
        tf.train.Example(
            features={"feature": {f"key {k}": {"int64_list": {"value": [k]}}}}
        ).features.SerializeToString()
        for k in range(7)
    ]
    with fl.Writer(folder / "mixed@4") as writer:
        for order in RANDOM.permuted(np.tile(range(7), (100_000, 1)), axis=1).tolist():
            body = b"".join(entries[k] for k in order)
            writer.write(bytes([10, len(body)]) + body)
    yield loading(
        "keys in a new order each time", writer, {f"key {k}": "int64" for k in range(7)}, 256
    )

    with fl.Writer(folder / "strings@4") as writer:
        writer.write_batch({key: [b"word %d" % n for n in range(100_000)] for key in "abcd"})
    yield loading("short strings", writer, dict.fromkeys("abcd", "bytes"), 256)

    with fl.Writer(folder / "huge@2") as writer:
        writer.write_batch({"x": [bytes(100_000_000)] * 4})
    yield loading("records of 100 MB", writer, {"x": "bytes"}, 1)

    with fl.Writer(folder / "small@10000") as writer:
        writer.write_batch({"n": np.arange(100_000)})
    yield loading("10,000 shards of 10 rows", writer, {"n": "int64"}, 256)

    row = {"n": 3, "x": np.ones(16, "f4"), "name": b"name"}

    def write():
        with fl.Writer(folder / "rows") as writer:
            for _ in range(20_000):
                writer.write(row)

    def write_theirs():
        with tf.io.TFRecordWriter(str(folder / "theirs")) as writer:
            for _ in range(20_000):
                feature = (example := tf.train.Example()).features.feature
                feature["n"].int64_list.value.append(row["n"])
                feature["x"].float_list.value.extend(row["x"].tolist())
                feature["name"].bytes_list.value.append(row["name"])
                writer.write(example.SerializeToString())

    yield "writing row by row", rate(20_000, write), rate(20_000, write_theirs)
    stream = tf.data.TFRecordDataset(str(folder / "rows"))
    yield (
        "read_records",
        *(
            rate(20_000, lambda way=way: drain(way()))
            for way in (lambda: fl.read_records(folder / "rows"), stream.as_numpy_iterator)
        ),
    )

    dataset, record = fl.open(folder / "rows"), next(fl.read_records(folder / "rows"))
    fields = dataset.fields
    spec = {
        "n": tf.io.FixedLenFeature((), tf.int64),
        "x": tf.io.FixedLenFeature(16, tf.float32),
        "name": tf.io.FixedLenFeature((), tf.string),
    }
    ways = lambda: fl.parse([record], fields), lambda: tf.io.parse_example([record], spec)
    yield (
        "parse, one record a call",
        *(rate(500, lambda way=way: [way() for _ in range(500)]) for way in ways),
    )
    parsed = stream.map(lambda record: tf.io.parse_single_example(record, spec))
    yield (
        "for row in dataset",
        rate(5000, lambda: drain(dataset[:5000])),
        rate(5000, lambda: drain(parsed.take(5000))),
    )
    yield "dataset[i]", rate(500, lambda: [dataset[37 * i] for i in range(500)]), None
    for options in [], ["--shuffle"]:
        arguments = [
            "convert",
            str(folder / "strings@4"),
            "-o",
            str(folder / "copy"),
            "--force",
            *options,
        ]
        with contextlib.redirect_stdout(io.StringIO()):
            ours = rate(100_000, lambda arguments=arguments: command(arguments))
        yield " ".join(["convert", *options]), ours, None


with tempfile.TemporaryDirectory() as temporary:
    os.environ["FEEDLINE_CACHE_DIR"] = f"{temporary}/cache"
    rows = [
        {"case": name, "feedline /s": ours}
        | ({"TensorFlow /s": theirs, "ratio": ours / theirs} if theirs else {})
        for name, ours, theirs in cases(Path(temporary))
    ]
print(table(rows))
