"""Views whose rows, draws and states are pinned in `v1/arrays`."""

import itertools

import numpy as np

import feedline as fl
from feedline.loader.state import State

FIELDS = {
    "n": fl.Fixed("int64"),
    "name": fl.Fixed("bytes"),
    "tokens": fl.Steps(fl.Fixed("int64")),
}
PICKS = np.arange(150) ** 2 % 97


def drawing(dataset):
    return dataset.map(lambda batch, rng: batch | {"draw": rng.integers(0, 1000)})


def mixed(dataset):
    return fl.mix([dataset[:90], dataset[90:]], [3, 1], size=170)


def parts(dataset):
    return fl.concat([dataset[::3], dataset.take(range(1, 90, 3))[5:], dataset[:9], dataset[2::3]])


VIEWS = {
    "filter": lambda d: d.filter(lambda c: c["tokens"].lengths + c["n"] % 2 > 2, ["tokens", "n"]),
    "slices": lambda d: d[7:][::-2][3:40],
    "take": lambda d: drawing(d).take(PICKS),
    "filter of take": lambda d: d.take(PICKS).filter(lambda c: c["name"] != b"5", "name"),
    "concat": lambda d: parts(drawing(d)),
    "filter of mix": lambda d: drawing(mixed(d)).filter(lambda c: c["n"] % 3 > 0, "n"),
    "slice of mix": lambda d: mixed(drawing(d))[20:],
    "sequences": lambda d: d.take(PICKS).sequences("name"),
    "windows of take": lambda d: d.take(PICKS).windows(),
    "pack of concat": lambda d: parts(d).pack(7),
}


def shown(dataset):
    """Return the data's fingerprint, and the first batches of one rank of two."""
    options = {"shuffle": True, "seed": 3, "shuffle_pool": "150KiB", "shard": (1, 2)}
    loader = fl.Loader(dataset, 4, threads=1, last="drop", **options)
    batches = [
        {n: (c.values if isinstance(c, fl.RaggedArray) else c) for n, c in batch.items()}
        for batch in itertools.islice(loader, 3)
    ]
    rows = [b["n" if "n" in b else "tokens"].tolist() for b in batches]
    return [
        State.from_dict(loader.state_dict()).data,
        rows,
        [b["draw"].tolist() for b in batches if "draw" in b],
    ]
