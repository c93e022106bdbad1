"""A loader of each kind whose state differs, and a state of it that is well under way."""

import itertools

import numpy as np

import feedline as fl
from tests.support.sequences import in_memory

FIRST, SECOND = in_memory([9, 31, 4, 17, 1, 26, 12, 8, 20]), in_memory([5, 3, 14, 7, 11])
KINDS = {
    "plain": (FIRST, {}),
    "large seed": (FIRST, {"seed": 2**100 + 1, "repeats": 2, "shuffle_group": "5GiB"}),
    "buckets": (FIRST, {"batching": fl.Buckets("x")}),
    "segments": (FIRST, {"batching": fl.Segments(4)}),
    "reweighted": (fl.mix([FIRST, SECOND], [1, 3]), {}),
    "mixed segments": (fl.mix([FIRST, SECOND], [2, 1]), {"batching": fl.Segments(4)}),
}


def fresh(kind, rank=0, world=1):
    dataset, options = KINDS[kind]
    return fl.Loader(dataset, 4 // world, shuffle=True, epochs=None, shard=(rank, world), **options)


def advanced(kind):
    (loader := fresh(kind)).set_epoch(0, step=1001)
    if kind == "reweighted":
        before = fl.Loader(fl.mix([FIRST, SECOND], [5, 1]), 4, shuffle=True, epochs=None)
        before.set_epoch(0, step=1001)
        loader.load_state_dict(before.state_dict(), reweight=True)
    return loader


def following(*ranks):
    """Return the sequence and the step of all the rows of each of the next few global batches."""
    steps = itertools.islice(zip(*ranks, strict=False), 5)
    return [
        sorted(np.asarray(row)[0].tolist() for batch in step for row in batch["x"])
        for step in steps
    ]


def carry(batches, carried, steps):
    """Count each row's segments in the state `h`, and check the count against its offset."""
    for batch in itertools.islice(batches, steps):
        h = carried.read(batch)["h"]
        assert h[:, 0].tolist() == (batch["_offset"] // 4).tolist()
        carried.save(batch, h=h + 1)
