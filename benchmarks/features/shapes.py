"""Records and files of unusual shapes, in rows a second:"""

import numpy as np
import tensorflow as tf

import feedline as fl
from benchmarks.features.case import RANDOM, Fixed, loading, parsed, written


def scalars(name, paths, keys, dtype="int64", size=256):
    dataset = fl.open(paths, dict.fromkeys(keys, fl.Fixed(dtype)))
    spec = dict.fromkeys(keys, Fixed((), dtype.replace("bytes", "string")))
    return loading(name, dataset, size, parsed(paths, size, spec))


def cases(folder):
    keys = [f"key {k}" for k in range(1000)]
    paths = written(folder / "wide", dict.fromkeys(keys, np.arange(4000)))
    yield scalars("3 keys of 1,000", paths, keys[1::499])
    yield scalars("1,000 keys of 1,000", paths, keys)

    features = ({"feature": {key: {"int64_list": {"value": [7]}}}} for key in keys[:7])
    entries = [tf.train.Features(**feature).SerializeToString() for feature in features]
    bodies = (b"".join(entries[k] for k in RANDOM.permutation(7)) for _ in range(5000))
    rows = [bytes([10, len(body)]) + body for body in bodies]
    paths = written(folder / "mixed", rows=rows, count=100_000)
    yield scalars("keys in a new order each time", paths, keys[:7])

    words = [b"word %d" % n for n in range(100_000)]
    paths = written(folder / "strings", dict.fromkeys("abcd", words))
    yield scalars("short strings", paths, "abcd", "bytes")

    paths = written(folder / "huge", {"x": [bytes(100_000_000)] * 4})
    yield scalars("records of 100 MB", paths, "x", "bytes", 1)

    with fl.Writer(folder / "small@10000") as writer:
        writer.write_batch({"n": np.arange(100_000)})
    yield scalars("10,000 shards of 10 rows", list(map(str, writer.paths)), "n")

    yield scalars("100 rows in all", written(folder / "few", {"n": np.arange(100)}), "n", size=10)
    paths = written(folder / "many", {"n": np.arange(5000)})
    yield scalars("batches of one row", paths, "n", size=1)
