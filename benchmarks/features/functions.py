"""Functions of one row, and stored results, in rows a second:"""

import itertools
from functools import partial

import numpy as np
import tensorflow as tf
import torch

import feedline as fl
from benchmarks.features.case import (
    RANDOM,
    Case,
    Fixed,
    Peer,
    loading,
    mapped,
    parsed,
    records,
    stepping,
    written,
)
from benchmarks.measure import drain


def cases(folder):
    for label, shape, count, size in ("small", (4, 3), 6000, 100), ("large", (400, 64), 800, 8):
        for case in of_shape(folder / label, shape, count, size):
            case.name += f", {label}"
            yield case


def of_shape(folder, shape, count, size):
    paths = written(folder / "rows", {"x": RANDOM.random((count, *shape), "f4")})
    dataset = fl.open(paths, {"x": fl.Steps(fl.Fixed("float32", shape[1]))})
    spec = {"x": Fixed(shape, tf.float32)}

    def centred(row):
        return {"x": row["x"] - row["x"].mean(0)}

    def halves(row):
        return ({"x": row["x"][start::2]} for start in range(2))

    def collated(some):
        features = (tf.train.Example.FromString(record).features.feature for record in some)
        rows = ({"x": np.array(f["x"].float_list.value, "f4").reshape(shape)} for f in features)
        return torch.utils.data.default_collate(list(map(centred, rows)))

    stored = list(fl.read_records(paths))
    workers = torch.utils.data.DataLoader(
        stored, size, True, num_workers=2, persistent_workers=True, collate_fn=collated
    )
    theirs = Peer("DataLoader", partial(drain, workers), 1)
    yield stepping("map_rows", dataset, lambda rows: rows.map_rows(centred), size, theirs)
    rows, theirs = dataset.map_rows(centred), Peer("protobuf", lambda: collated(stored[:1]), 1)
    yield Case("map_rows, dataset[i]", 1, lambda: rows[0], theirs)

    def in_graph(function):
        """A function of Python that is given a row at a time, as ours is."""

        def one(record):
            x = tf.io.parse_single_example(record, spec)["x"]
            return tf.numpy_function(lambda x: function({"x": x}), [x], tf.float32, stateful=False)

        return mapped(records(paths), one)

    fresh, doubled = itertools.count(), partial(parsed, paths, size, spec, lambda b: 2 * b["x"])
    for name, store, made in [
        (
            "cache",
            dataset.map(lambda batch: {"x": 2 * batch["x"].values.reshape(-1, *shape)}).cache,
            doubled(),
        ),
        (
            "map_sequences",
            partial(dataset.map_sequences, centred),
            in_graph(lambda row: centred(row)["x"]).batch(size),
        ),
        (
            "flat_map",
            partial(dataset.flat_map, halves),
            in_graph(lambda row: np.stack([half["x"] for half in halves(row)])).batch(size // 2),
        ),
    ]:

        def ours(store=store):
            drain(fl.Loader(store(depends=next(fresh)), size, shuffle=True))

        def first(made=made):
            drain(made.cache(str(folder / f"cache {next(fresh)}")).prefetch(4))

        yield Case(f"{name}, first pass", count, ours, first)
        drain(kept := made.cache(str(folder / name)))
        yield loading(f"{name}, later", store(), size, kept.unbatch().shuffle(2000).batch(size))
