"""Renaming, casting, choosing, filling, repeating and packing columns, in rows a second:"""

import numpy as np
import tensorflow as tf

import feedline as fl
from benchmarks import photographs
from benchmarks.features.case import (
    RANDOM,
    Fixed,
    mapped,
    parsed,
    ragged,
    records,
    stepping,
    written,
)
from benchmarks.features.pictures import exact_jpeg

BYTES = Fixed((), tf.string)


def cases(folder):
    for label, width, side, share in ("small", 3, 36, 1), ("large", 2000, 500, 30):
        for case in [
            *of_arrays(folder / label, width, 30_000 // share),
            *of_pictures(folder / label, side, 1500 // share),
            *of_lists(folder / label, 4 * width, 15_000 // share),
        ]:
            case.name += f", {label}"
            yield case


def of_arrays(folder, width, count):
    paths = written(folder / "rows", dict.fromkeys("abc", RANDOM.random((count, width), "f4")))
    dataset = fl.open(paths, dict.fromkeys("abc", fl.Fixed("float32", width)))
    spec = Fixed(width, tf.float32)

    def case(name, then, keys, function=lambda batch: batch, spec=spec):
        return stepping(
            name, dataset, then, 64, parsed(paths, 64, dict.fromkeys(keys, spec), function)
        )

    def chosen(batch):
        return tf.where(
            tf.random.uniform((tf.shape(batch["a"])[0], 1)) < 0.5, batch["a"], batch["b"]
        )

    yield case("rename", lambda rows: rows.rename({"a": "z"}), "abc")
    yield case("select", lambda rows: rows.select(["b"]), "b")
    yield case(
        "RandomChoice", lambda rows: rows.map(fl.RandomChoice(["a", "b"], to="z")), "abc", chosen
    )
    for name, join in ("concat", fl.concat), ("mix", lambda p, fill: fl.mix(p, [1, 1], fill=fill)):

        def filled(rows, join=join):
            return join([rows[: count // 2], rows[count // 2 :].drop(["c"])], fill=True)

        yield case(
            f"{name} with fill", filled, "abc", spec=Fixed(width, tf.float32, np.zeros(width))
        )


def of_pictures(folder, side, count):
    rows = [{"x": photographs.jpeg(np.random.default_rng(0), side, side)}]
    paths, crop = written(folder / "pictures", rows=rows, count=count), side // 2

    def decoded(record):
        return exact_jpeg(tf.io.parse_single_example(record, {"x": BYTES})["x"])

    def cast(rows):
        return rows.cast({"x": fl.Image()})

    theirs = mapped(records(paths, 64), decoded).batch(10)
    yield stepping("cast to Image", fl.open(paths, {"x": fl.Fixed("bytes")}), cast, 10, theirs)

    def thrice(record):
        picture = decoded(record)
        return tf.stack([tf.image.random_crop(picture, (crop, crop, 3)) for _ in range(3)])

    dataset, theirs = fl.open(paths, {"x": fl.Image()}), mapped(records(paths, 64), thrice).batch(4)
    yield stepping("repeats", dataset, lambda d: d.map(fl.RandomCrop(crop)), 12, theirs, repeats=3)


def of_lists(folder, longest, count):
    columns = {key: ragged(count, longest, lambda n: RANDOM.integers(1, 999, n)) for key in "ab"}
    paths, lengths = written(folder / "lists", columns), dict.fromkeys("ab", 4 * longest)
    dataset = fl.open(paths, dict.fromkeys("ab", fl.Ragged("int64")))

    def numbered(batch):
        """tf.data has no packing. It fills each row with seven documents, and pads or cuts them."""
        return [
            tf.RaggedTensor.from_row_splits(values, lists.row_splits[::7]).to_tensor(
                shape=(None, 4 * longest)
            )
            for lists in batch.values()
            for values in (
                lists.values,
                lists.value_rowids(),
                tf.ragged.range(lists.row_lengths()).values,
            )
        ]

    spec = dict.fromkeys("ab", tf.io.RaggedFeature(tf.int64))
    batches = records(paths).batch(7 * 16, drop_remainder=True)
    theirs = mapped(batches, lambda batch: numbered(tf.io.parse_example(batch, spec)))
    yield stepping("pack of two columns", dataset, lambda rows: rows.pack(lengths), 16, theirs)
