"""Data whose rows know their numbers."""

import numpy as np

import feedline as fl

FIELDS = {"n": fl.Fixed("int64")}


def write_numbered(folder, count, *, padding=0, shards=3, compression=None):
    """Write rows `n` = 0, 1, ... in order through the shards, and return the folder."""
    for shard, rows in enumerate(np.array_split(np.arange(count), shards)):
        with fl.Writer(folder / f"part-{shard:04d}", compression=compression) as writer:
            writer.write_batch({"n": rows, "padding": np.ones((len(rows), padding // 4), "f4")})
    return folder


def numbers(batches):
    return [batch["n"].tolist() for batch in batches]


def flat(lists):
    return [item for items in lists for item in items]


def rows_of(source, **options):
    return flat(numbers(fl.Loader(fl.open(source, FIELDS, **options), 64)))
