"""One comparison, and the parts that most are made of."""

import itertools
import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import psutil
import tensorflow as tf

import feedline as fl
from benchmarks.measure import drain
from feedline.core.threads import default_threads

RANDOM = np.random.default_rng(1)
Fixed = tf.io.FixedLenFeature
_SECONDS, _LONG = 0.1, 0.3


@dataclass
class Peer:
    """A library's work on one core. By the clock, it is credited with perfect scaling."""

    library: str
    work: Callable
    cores: int = default_threads()
    share: float = 1
    """The part of the rows that it does, where it is slow."""


@dataclass
class Case:
    """Work on `count` rows. Each side is a function that does it, or batches to run through."""

    name: str
    count: int
    ours: Callable | fl.Loader
    theirs: Callable | tf.data.Dataset | Peer | None = None
    behind: fl.Loader | None = None
    """The same as `ours`, behind a user's function that changes nothing."""

    def measure(self, clock):
        row = {"case": self.name, "feedline /s": self._rate(clock, self.ours)}
        if self.theirs is None:
            return row
        if isinstance(self.theirs, Peer):
            cores = self.theirs.cores if clock is time.perf_counter else 1
            peer = self.theirs.library
            theirs = cores * self.theirs.share * self._rate(clock, self.theirs.work)
        else:
            peer, theirs = "TensorFlow", self._rate(clock, *_variants(self.theirs))
        row |= {"peer": peer, "peer /s": theirs, "ratio": row["feedline /s"] / theirs}
        if self.behind is not None:
            row["behind a function"] = self._rate(clock, self.behind) / theirs
        return row

    def _rate(self, clock, *ways):
        """Each way runs once, which also warms up. The quickest then runs again."""

        def seconds(work, calls=1):
            began = clock()
            for _ in range(calls):
                work() if callable(work) else drain(work)
            return (clock() - began) / calls

        firsts, times = list(map(seconds, ways)), []
        if len(ways) > 1 and min(firsts) > _LONG:  # The first way has warmed up the second.
            return self.count / min(firsts)
        calls = 1 + int(_SECONDS / 10 / max(1e-4, min(firsts)))
        while calls * sum(times) < _SECONDS and len(times) < 20:
            times.append(seconds(ways[np.argmin(firsts)], calls))
        return self.count / min(firsts + times)


class ProcessorClock:
    """The processor seconds of this process and its workers, less those of reading the clock."""

    _own = 0.0

    def __call__(self):
        began = time.thread_time()
        living = sum(sum(child.cpu_times()[:2]) for child in psutil.Process().children())
        self._own += time.thread_time() - began
        return time.process_time() - self._own + sum(os.times()[2:4]) + living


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


def contents(records):
    """Yield the bytes under "x". Other libraries get records in memory, which protobuf parses."""
    for record in records:
        yield tf.train.Example.FromString(record).features.feature["x"].bytes_list.value[0]


def unchanged(batch):
    return batch


def stepping(name, dataset, then, size, theirs, **options):
    """Return the case of `then(dataset)`, alone and behind a function."""
    case = loading(name, then(dataset), size, theirs, **options)
    case.behind = fl.Loader(then(dataset.map(unchanged)), size, shuffle=True, **options)
    return case


def interfaces(name, paths, fields, size, theirs, one, **options):
    """Yield the cases of some fields in a loader, by index and in `parse`.

    `one` is the peer's function of a list of records, which it is given from memory.
    """
    dataset = fl.open(paths, fields, **options)
    yield stepping(name, dataset, unchanged, size, theirs)
    some = list(itertools.islice(fl.read_records(paths), size))
    library = theirs.library if isinstance(theirs, Peer) else "TensorFlow"
    for call, count, ours in [
        ("parse", size, lambda: fl.parse(some, fields, **options)),
        ("dataset[i]", 1, lambda: dataset[0]),
    ]:
        yield Case(f"{name}, {call}", count, ours, Peer(library, partial(one, some[:count]), 1))
