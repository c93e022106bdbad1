"""Sequences whose steps know their numbers."""

import numpy as np

import feedline as fl
from tests.support.messages import sequence_example

FIELDS = {"x": fl.Steps(fl.Fixed("int64", 2)), "id": fl.Fixed("int64")}


def write_sequences(path, lengths):
    """Write SequenceExamples whose step `t` of sequence `n` is `[n, t]`."""
    with fl.Writer(path) as writer:
        for n, length in enumerate(lengths):
            writer.write(sequence_example({"id": n}, {"x": [[n, t] for t in range(length)]}))
    return fl.open(path, FIELDS)


def in_memory(lengths):
    steps = np.array([[n, t] for n, length in enumerate(lengths) for t in range(length)], np.int64)
    x = fl.RaggedArray.from_lengths(steps.reshape(-1, 2), lengths)
    return fl.from_arrays({"x": x, "id": np.arange(len(lengths))})


def together(ranks):
    """Return the global batches of loaders whose columns are arrays."""
    return [
        {name: np.concatenate([batch[name] for batch in step]) for name in step[0]}
        for step in zip(*ranks, strict=True)
    ]


def same_batches(first, second):
    pairs = list(zip(first, second, strict=True))
    return all(
        a.keys() == b.keys() and all(np.array_equal(a[k], b[k]) for k in a) for a, b in pairs
    )
