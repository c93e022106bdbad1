"""Runs loaders of every kind for a long time, and fails if what they hold keeps growing.

Resident memory wanders by megabytes with glibc's free heap and with the buffers that wait for
reuse. So the measures are of what is alive, in this process and in each worker. It needs glibc.
"""

import argparse
import ctypes
import gc
import itertools
import logging
import os
import sys
import tempfile
import time
from array import array
from collections import defaultdict
from pathlib import Path

import numpy as np
from imagecodecs import jpeg_encode

import feedline as fl
from feedline.jit.memory import Recycler

LEAST_ROUNDS = 24
ROWS = 40_000
# What each measure may surely gain from one quarter of the run to the next.
ALLOWED = {
    "objects": 500,
    "heap bytes": 256 << 10,  # NumPy's cache of small blocks takes minutes to fill.
    "buffer bytes": 1 << 20,
    "resident bytes": 32 << 20,  # For what the others miss, such as a library's own mappings.
    "threads": 0,
    "open files": 0,
}
PLANTED = []


def live():
    """Return how many objects Python has, and how many bytes malloc has given out."""

    class Usage(ctypes.Structure):
        _fields_ = [("numbers", ctypes.c_size_t * 10)]

    gc.collect()
    (mallinfo2 := ctypes.CDLL(None).mallinfo2).restype = Usage
    *_, mapped, _, _, in_heaps, _, _ = mallinfo2().numbers
    return sys.getallocatedblocks(), mapped + in_heaps


def usage():
    objects, heap = live()
    recyclers = (each for each in gc.get_objects() if type(each) is Recycler)
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    return {
        "objects": objects,
        "heap bytes": heap,
        "buffer bytes": sum(recycler.in_use for recycler in recyclers),
        "resident bytes": pages * os.sysconf("SC_PAGE_SIZE"),
        "threads": len(list(Path("/proc/self/task").iterdir())),
        "open files": len(list(Path("/proc/self/fd").iterdir())),
    }


def reporting(leak):
    """Return a function of a row, which now and then says what its worker holds."""

    def report(row):
        if leak and row["n"] % 32 == 0:
            vars(sys).setdefault("planted", []).append(bytes(leak))
        found = (os.getpid(), *live()) if row["n"] % 250 == 0 else (0, 0, 0)
        return {"tokens": row["tokens"][::2], "worker": np.array(found)}

    return report


def datasets(folder):
    random = np.random.default_rng(0)
    with fl.Writer(folder / "rows/part@8", compression="gzip") as writer:
        lengths = random.integers(1, 200, ROWS)
        tokens = fl.RaggedArray.from_lengths(random.integers(0, 50_000, lengths.sum()), lengths)
        names = [b"row %d" % n for n in range(ROWS)]
        writer.write_batch({"tokens": tokens, "name": names, "n": np.arange(ROWS)})
    with fl.Writer(folder / "films/part@2") as writer:
        for n in range(16):
            frames = random.integers(0, 256, (12 + n % 5, 48, 64, 3), "u1")
            writer.write({"image": list(map(jpeg_encode, frames)), "n": n})
    fields = {"image": fl.Steps(fl.Image(shape=(48, 64, 3))), "n": fl.Fixed("int64")}
    return fl.open(folder / "rows"), fl.open(folder / "films", fields)


def loaders(folder, leak_in_workers):
    """Return loaders whose passes end, and some passes that never do."""
    rows, films = datasets(folder)
    small = films.map(fl.RandomResizedCrop((32, 32)), fl.RandomFlip())
    views = fl.Views({"large": fl.RandomCrop(40), "small": [fl.RandomResizedCrop(16)]})
    mixup = fl.OneHot(16, on="n"), fl.Mixup(labels="n")
    tokens, some = rows.select(["tokens"]), rows.filter(lambda columns: columns["n"] < 4000, "n")
    doubled = some.map(lambda batch: batch | {"n": 2 * batch["n"]})
    mixed_films = fl.mix([small, small[:4]], [3, 1])

    def loader(dataset, batch_size, **options):
        options = {"shuffle_pool": "4MiB", "memory": "64MiB", "threads": 4} | options
        return fl.Loader(dataset, batch_size, shuffle=True, **options)

    finite = [
        loader(rows, 64),
        loader(rows.filter(lambda columns: columns["n"] % 3 == 0, "n"), 64),
        loader(fl.mix([tokens[:500], tokens], [1, 3]).pack(512), 32),
        loader(fl.concat([doubled, doubled.cache()]), 32),
        loader(some.map_rows(reporting(leak_in_workers)), 32, processes=2),
        loader(small.windows({"image": range(-1, 1)}), 16),
        loader(mixed_films, 4, batching=fl.Segments(5), epochs=2),
        loader(films.clips(3, 4).map(views), 8),
        loader(small.map(fl.RandomClip(4), *mixup), 8, repeats=2),
        # Its requests overrun the memory, and are made again in pieces.
        loader(films.map(fl.Resize(400), fl.GaussianBlur(3), fl.Resize(8))[:2], 2, memory="8MiB"),
    ]
    endless = [
        loader(rows, 64, epochs=None, batching=fl.Buckets("tokens"), memory="16MiB"),
        loader(fl.mix([tokens[:9], tokens], [1, 9]).pack(64), 8, epochs=None, memory="16MiB"),
    ]
    return finite, list(map(iter, endless))


def one_round(finite, endless):
    for loader in finite:  # A whole pass, and one that is dropped.
        yield from itertools.chain(loader, itertools.islice(loader, 3))
        loader.load_state_dict(loader.state_dict())
    for batches in endless:
        yield from itertools.islice(batches, 400)


def growth(samples):
    """Return what a measure has gained over the last two quarters, and surely in each of them.

    The first quarter warms up. A sure gain is from the upper quartile of one quarter to the lower
    of the next, so noise gives none. Nor does a cache that fills once, since both steps must rise.
    """
    quarters = np.array_split(np.array(samples), 4)[1:]
    low, middle, high = np.array([np.percentile(part, [25, 50, 75]) for part in quarters]).T
    return middle[2] - middle[0], min(low[1:] - high[:-1])


def soak(folder, options):
    """Return how many batches were made, and the samples of each measure of each process."""
    finite, endless = loaders(folder, options.leak_in_workers)
    samples, batches = defaultdict(lambda: array("q")), 0
    deadline = time.monotonic() + 60 * options.minutes
    while time.monotonic() < deadline or len(samples["caller", "objects"]) < LEAST_ROUNDS:
        reports = {}
        for batch in one_round(finite, endless):
            batches += 1
            PLANTED.extend([bytes(options.leak)] if options.leak else ())
            if "worker" in batch:
                reports |= {pid: rest for pid, *rest in batch["worker"].tolist() if pid}
        time.sleep(options.rest)
        for name, value in usage().items():
            samples["caller", name].append(value)
        for pid, values in reports.items():
            for name, value in zip(ALLOWED, values, strict=False):
                samples[f"worker {pid}", name].append(value)
    return batches, samples


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.soak", description=__doc__)
    parser.add_argument("--minutes", type=float, default=20, help="how long to run, at least")
    parser.add_argument("--rest", type=float, default=0.05, help="seconds to sleep after a round")
    for name in "--leak", "--leak-in-workers":
        parser.add_argument(name, type=int, default=0, help="bytes to lose a batch, as a check")
    options = parser.parse_args()
    logging.disable()  # One loader is short of memory on purpose, and would say so in each round.
    # A worker that is still reading ahead makes the cache again while it is being removed.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        os.environ["FEEDLINE_CACHE_DIR"] = f"{folder}/cache"
        batches, samples = soak(Path(folder), options)
    rounds, failed = len(samples["caller", "threads"]), False
    print(f"{batches:,} batches in {rounds:,} rounds")
    for (process, name), own in samples.items():
        if len(own) < rounds // 4:
            print(f"{process} has reported in only {len(own)} rounds")
            failed = True
            continue
        gained, sure = growth(own)
        # The samples themselves lie on the caller's heap.
        grows = sure > ALLOWED[name] + 4 * len(samples) * rounds * (name == "heap bytes")
        line = f"{process}, {name}: {own[-1]:,}, {gained / (batches / 2):+.3f} a batch"
        print(line, *["GROWS"] * bool(grows))
        failed |= grows
    sys.exit("Something keeps growing." if failed else 0)


if __name__ == "__main__":
    main()
