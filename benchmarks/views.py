"""What views of very many rows cost beside a plain loader: anonymous memory, and time to start.

    python -m benchmarks.views [VIEW ...] [--rows 100000000]

The data is hard links to one file of a million rows. Each view is made with no shared arrays in
the cache, and then opened again by another process.
"""

import os
import shutil
import time

import numpy as np

import feedline as fl
from benchmarks.tables import table
from benchmarks.watching import new_parser, watch

ROWS, ROWS_A_FILE, BATCH_SIZE, BATCHES = 100_000_000, 1_000_000, 256, 400
FIELDS = {"label": fl.Fixed("int64"), "tokens": fl.Steps(fl.Fixed("int64"))}

# Each gives a dataset, and the loader's `batching`.
VIEWS = {
    "plain": lambda d: (d, None),
    "filter": lambda d: (d.filter(lambda c: c["label"] < 7, "label"), None),
    "windows": lambda d: (d.windows({"tokens": [-1, 0]}), None),
    "pack": lambda d: (d.pack(64), None),
    "pack_whole": lambda d: (d.pack(64, split=False), None),
    "buckets": lambda d: (d, fl.Buckets("tokens")),
    "segments": lambda d: (d, fl.Segments(4)),
    "mix": lambda d: (mixed(d), None),
    "mix_slice": lambda d: (mixed(d)[1000:], None),
    "sequences": lambda d: (d.select("label").sequences("label"), None),
}


def mixed(dataset):
    return fl.mix([dataset[: len(dataset) // 4], dataset[len(dataset) // 4 :]], [1, 1])


def make_data(folder, rows):
    """Return a folder with about so many rows. A new link changes a file, so each has its own."""
    if not (data := folder / f"rows-{rows}").exists():
        shutil.rmtree(partial := data.with_suffix(".partial"), ignore_errors=True)
        partial.mkdir(parents=True)
        random, count = np.random.default_rng(0), min(rows, ROWS_A_FILE)
        lengths = random.integers(1, 9, count)
        tokens = fl.RaggedArray.from_lengths(random.integers(0, 30000, lengths.sum()), lengths)
        with fl.Writer(first := partial / "00000.tfrecord") as writer:
            writer.write_batch({"label": random.integers(0, 10, count), "tokens": tokens})
        for number in range(1, rows // count):
            os.link(first, partial / f"{number:05}.tfrecord")
        partial.rename(data)
    return data


def run(view, data):
    """Print the seconds from opening the files to the first batch, and take some more."""
    began = time.perf_counter()
    dataset, batching = VIEWS[view](fl.open(data, FIELDS))
    batches = iter(fl.Loader(dataset, BATCH_SIZE, shuffle=True, batching=batching, threads=2))
    next(batches)
    print(time.perf_counter() - began, flush=True)
    for _ in zip(range(BATCHES), batches, strict=False):
        pass


def measure(view, data, cache):
    """Return the seconds that `run` prints in a new process, and its peak anonymous MiB."""
    seconds, peaks = watch("benchmarks.views", [view, str(data)], cache, ["RssAnon"])
    return seconds, peaks[0]


def figures(folder, names, rows):
    """Yield a row of the table for the plain loader, and for each of some views."""
    data, cache = make_data(folder / "views", rows), folder / f"views/cache-{rows}"
    few = make_data(folder / "views", min(rows, 100_000))
    measure("plain", data, cache)  # This indexes the files.
    plain = None
    for view in dict.fromkeys(["plain", *names]):
        measure(view, few, cache)  # This compiles the kernels.
        shutil.rmtree(cache / "arrays", ignore_errors=True)
        (first, made), (again, reopened) = (measure(view, data, cache) for _ in range(2))
        plain = plain or max(made, reopened)
        stored = sum(path.stat().st_size for path in cache.glob("arrays/*/*"))
        row = {"view": view, "rows": f"{rows:,}", "peak MiB": max(made, reopened)}
        if view != "plain":
            row |= {"above plain, made": made - plain, "above plain, again": reopened - plain}
            row |= {"must MiB": 256, "goal MiB": 64}
        times = {"made s": first, "again s": again, "must s": 2, "goal s": 1}
        yield row | times | {"cache MiB": stored >> 20}
    shutil.rmtree(cache / "arrays", ignore_errors=True)


def views(runner, workloads, peers):
    """Anonymous memory of views of 100 million rows, and seconds to their first batch"""
    return figures(runner.folder, VIEWS, ROWS)


def main():
    parser = new_parser("benchmarks.views", __doc__)
    parser.add_argument("views", nargs="*", help=f"of {', '.join(VIEWS)}; all by default")
    parser.add_argument("--rows", type=int, default=ROWS, help="%(default)s by default")
    options = parser.parse_args()
    if unknown := set(options.views) - set(VIEWS):
        parser.error(f"unknown views: {', '.join(sorted(unknown))}")
    if options.run:
        run(*options.run)
    else:
        print(table(list(figures(options.folder.absolute(), options.views or VIEWS, options.rows))))


if __name__ == "__main__":
    main()
