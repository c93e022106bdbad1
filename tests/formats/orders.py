"""The loaders whose stored states pin each kind of order."""

import feedline as fl

FIELDS = {"frame": fl.Steps(fl.Raw("uint8", 40_000)), "t": fl.Steps(fl.Fixed("int64"))}
OPTIONS = {"shuffle": True, "seed": 3, "epochs": None}
LOADERS = {
    "segments": lambda d: fl.Loader(d, 2, batching=fl.Segments(2), **OPTIONS),
    "windows": lambda d: fl.Loader(d.windows({}), 5, **OPTIONS),
    "buckets": lambda d: fl.Loader(d.windows({}), 4, batching=fl.Buckets("t"), **OPTIONS),
    "mixture": lambda d: fl.Loader(fl.mix([d[:1], d[1:]], [2, 1]).windows({}), 6, **OPTIONS),
    "packing": lambda d: fl.Loader(
        d.map(lambda b: {"t": b["t"]}).pack(12, split=False), 1, **OPTIONS
    ),
}


def open_episodes(folder, index=None):
    return fl.open(folder / "episodes.gz", FIELDS, index=index)
