"""Runs loaders of every kind for a long time, and fails if memory, threads or open files grow."""

import argparse
import itertools
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from imagecodecs import jpeg8_encode

import feedline as fl

MOST_GROWTH = 0.02


def usage():
    resident = int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    return resident, *(len(list(Path(f"/proc/self/{name}").iterdir())) for name in ("task", "fd"))


def loaders(folder):
    random = np.random.default_rng(0)
    with fl.Writer(folder / "rows/part@8", compression="gzip") as writer:
        lengths = random.integers(1, 200, 100_000)
        tokens = fl.RaggedArray.from_lengths(random.integers(0, 50_000, lengths.sum()), lengths)
        writer.write_batch({"tokens": tokens, "name": [b"row %d" % n for n in range(100_000)]})
    with fl.Writer(folder / "clips/part@2") as writer:
        for _ in range(32):
            writer.write(
                {
                    "image": [
                        jpeg8_encode(random.integers(0, 256, (96, 128, 3), "u1")) for _ in range(16)
                    ]
                }
            )
    rows = fl.open(folder / "rows")
    clips = fl.open(folder / "clips", {"image": fl.Steps(fl.Image())})
    clips = clips.map(fl.RandomResizedCrop((64, 64)), fl.RandomFlip())
    options = {"shuffle": True, "shuffle_pool": "8MiB", "memory": "128MiB"}
    return [
        fl.Loader(rows, 256, **options),
        fl.Loader(fl.mix([rows[:500], rows], [1, 3]).pack(512), 32, **options),
        fl.Loader(clips.windows({"image": range(-1, 1)}), 16, **options),
        fl.Loader(clips, 4, batching=fl.Segments(5), **options),
    ], iter(fl.Loader(rows, 256, epochs=None, batching=fl.Buckets("tokens"), **options))


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.soak", description=__doc__)
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--rest", type=float, default=0, help="seconds to sleep after each round")
    options = parser.parse_args()
    # A worker that is still reading ahead makes the cache again while it is being removed.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        os.environ["FEEDLINE_CACHE_DIR"] = f"{folder}/cache"
        (finite, endless), samples, batches = loaders(Path(folder)), [], 0
        deadline = time.monotonic() + 60 * options.minutes
        while time.monotonic() < deadline or len(samples) < 8:
            for loader in finite:  # A whole pass, and one that is dropped.
                batches += sum(1 for _ in itertools.chain(loader, itertools.islice(loader, 3)))
                loader.load_state_dict(loader.state_dict())
            batches += sum(1 for _ in itertools.islice(endless, 400))
            time.sleep(options.rest)
            samples.append(usage())
        del endless
    # The first quarter warms up. The second is compared with the last.
    quarter = len(samples) // 4
    early, late = (
        [statistics.median(v) for v in zip(*part, strict=True)]
        for part in (samples[quarter : 2 * quarter], samples[-quarter:])
    )
    print(f"{batches:,} batches in {len(samples):,} rounds")
    print(
        f"memory: {early[0] / 2**20:.1f} to {late[0] / 2**20:.1f} MiB, "
        f"{late[0] / early[0] - 1:+.2%}"
    )
    print(f"threads: {early[1]:g} to {late[1]:g}; open files: {early[2]:g} to {late[2]:g}")
    sys.exit(
        late[0] > early[0] * (1 + MOST_GROWTH) or late[1] > early[1] + 2 or late[2] > early[2] + 2
    )


main()
