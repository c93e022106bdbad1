"""One comparison, and the parts that most are made of."""

import itertools
import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import tensorflow as tf

import feedline as fl
from benchmarks.measure import drain

RANDOM = np.random.default_rng(1)
Fixed = tf.io.FixedLenFeature
_SECONDS = 0.4


@dataclass
class Case:
    """Work on `count` rows. Each side is a function that does it, or batches to run through."""

    name: str
    count: int
    ours: Callable | fl.Loader
    theirs: Callable | tf.data.Dataset | None = None

    def measure(self):
        row = {"case": self.name, "feedline /s": self._rate(self.ours)}
        if self.theirs is None:
            return row
        theirs = max(map(self._rate, _variants(self.theirs)))
        return row | {"TensorFlow /s": theirs, "ratio": row["feedline /s"] / theirs}

    def _rate(self, work):
        """The best of at least two runs. The first also warms up."""
        times = []
        while len(times) < 2 or sum(times[1:]) < _SECONDS:
            began = time.perf_counter()
            work() if callable(work) else drain(work)
            times.append(time.perf_counter() - began)
        return self.count / min(times)


def _variants(work):
    if not isinstance(work, tf.data.Dataset):
        return [work]
    (plain := tf.data.Options()).autotune.enabled = False
    return [work.prefetch(tf.data.AUTOTUNE), work.prefetch(4).with_options(plain)]


def written(path, columns=None, *, rows=(), count=None, **options):
    """Return four shards of some columns, or of rows or records that are repeated to `count`."""
    with fl.Writer(path, shards=4, **options) as writer:
        if columns:
            writer.write_batch(columns)
        for row in itertools.islice(itertools.cycle(rows), count or len(rows)):
            writer.write(row)
    return list(map(str, writer.paths))


def ragged(rows, longest, make):
    lengths = RANDOM.integers(0, longest + 1, rows)
    return fl.RaggedArray.from_lengths(make(lengths.sum()), lengths)


def records(paths, buffer=2000, **options):
    return tf.data.TFRecordDataset(paths, buffer_size=1 << 20, **options).shuffle(buffer)


def mapped(dataset, function):
    return dataset.map(function, num_parallel_calls=2, deterministic=False)


def parsed(paths, size, spec, then=lambda batch: batch, **options):
    """Return tf.data's shuffled batches, which are parsed whole."""
    batches = records(paths, min(10_000, 40 * size), **options).batch(size)
    return mapped(batches, lambda batch: then(tf.io.parse_example(batch, spec)))


def loading(name, dataset, size, theirs=None, **options):
    return Case(name, len(dataset), fl.Loader(dataset, size, shuffle=True, **options), theirs)
