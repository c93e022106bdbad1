"""Small calls, the writer and the commands, in rows a second:"""

import contextlib
import functools
import io

import numpy as np
import tensorflow as tf

import feedline as fl
from benchmarks.features.case import RANDOM, Case, Fixed, ragged, written
from benchmarks.measure import drain
from feedline.cli.main import main as command

SPEC = {"n": Fixed((), tf.int64), "x": Fixed(16, tf.float32), "name": Fixed((), tf.string)}
ROW = {"n": 3, "x": np.ones(16, "f4"), "name": b"name"}


def cases(folder):
    yield from writing(folder)
    paths = written(folder / "rows", rows=[ROW], count=100_000)
    yield from reading(paths)
    yield from commands(folder, paths)


def example_of(row):
    feature = (example := tf.train.Example()).features.feature
    feature["n"].int64_list.value.append(row["n"])
    feature["x"].float_list.value.extend(row["x"].tolist())
    feature["name"].bytes_list.value.append(row["name"])
    return example.SerializeToString()


def writing(folder):
    def ours(rows, method="write", **options):
        with fl.Writer(folder / "ours", **options) as writer:
            drain(map(getattr(writer, method), rows))

    def theirs(rows, encode=example_of, options=None):
        with tf.io.TFRecordWriter(str(folder / "theirs"), options) as writer:
            drain(map(writer.write, map(encode, rows)))

    def case(name, rows, **options):
        return Case(name, len(rows), lambda: ours(rows), lambda: theirs(rows, **options))

    yield case("write, small rows", [ROW] * 20_000)
    yield case("write, large rows", [ROW | {"x": np.ones(5000, "f4")}] * 1000)
    yield case("write, bytes", [example_of(ROW)] * 100_000, encode=bytes)
    x = ragged(50_000, 40, lambda n: RANDOM.random(n, np.float32))
    batch = {"n": np.arange(50_000), "x": x, "name": [b"name %d" % n for n in range(50_000)]}
    rows = [dict(zip(batch, row, strict=True)) for row in zip(*batch.values(), strict=True)]
    for kind in None, "GZIP":
        yield Case(
            f"write_batch, {kind or 'plain'}",
            len(rows),
            functools.partial(ours, [batch], "write_batch", compression=kind),
            functools.partial(theirs, rows, options=kind),
        )


def reading(paths):
    dataset, records = fl.open(paths), list(fl.read_records(paths))
    stream, fields = tf.data.TFRecordDataset(paths, buffer_size=1 << 20), dataset.fields
    yield Case(
        "read_records", 25_000, lambda: drain(fl.read_records(paths[0])), stream.take(25_000)
    )
    for size, calls in (1, 300), (20_000, 2):
        lists = [records[:size]] * calls
        yield Case(
            f"parse, {size:,} a call",
            size * calls,
            lambda lists=lists: [fl.parse(some, fields) for some in lists],
            lambda lists=lists: [tf.io.parse_example(some, SPEC) for some in lists],
        )
    rows = stream.take(5000).batch(500).map(lambda batch: tf.io.parse_example(batch, SPEC))
    yield Case("for row in dataset", 5000, lambda: drain(dataset[:5000]), rows.unbatch())
    yield Case("dataset[i]", 500, lambda: [dataset[137 * i] for i in range(500)])
    loader = fl.Loader(dataset, 100, shuffle=True)
    yield Case("batch_at", 2000, lambda: [loader.batch_at(step) for step in range(20)])


def commands(folder, paths):
    def run(*arguments):
        with contextlib.redirect_stdout(io.StringIO()):
            assert command(list(arguments)) == 0

    copy, table = ("-o", str(folder / "copy"), "--force"), str(folder / "table.parquet")
    for name, arguments in {
        "inspect": ["inspect", *paths, "--all"],
        "count": ["count", *paths],
        "verify --messages": ["verify", *paths, "--messages"],
        "convert": ["convert", *paths, *copy],
        "convert --shuffle": ["convert", *paths, *copy, "--shuffle"],
        "convert to Parquet": ["convert", *paths, "-o", table, "--force"],
        "convert from Parquet": ["convert", table, *copy],
    }.items():
        yield Case(name, 100_000, functools.partial(run, *arguments))
    yield Case("head --json", 500, functools.partial(run, "head", *paths, "-n", "500", "--json"))
