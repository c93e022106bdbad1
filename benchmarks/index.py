"""What the block index of terabytes costs a rank: anonymous memory, cache disk, and time to start.

    python -m benchmarks.index [TERABYTES ...] [--row-size 500]

The data is hard links to one file of 256 MiB. Indexing each link would take as long as real data
does, so their indexes are links too, as if `feedline index` had run. A process then opens them and
takes shuffled batches as one rank of eight, and another does so again. The cache needs 0.6 GB of
disk for each terabyte.
"""

import json
import os
import tempfile
import time
from pathlib import Path

import numpy as np

import feedline as fl
from benchmarks.tables import table
from benchmarks.watching import new_parser, watch
from feedline.formats.tfrecord.shard import Shard

TERABYTES = 0.5, 5
ROW_SIZES = 500, 100_000  # Many rows share a block, or each is one.
FILE_SIZE, FEW_FILES, BATCHES = 256 << 20, 4, 400
_LINKS_TO_ONE = 60_000  # ext4 allows 65,000.
_FRAMING = 50  # The bytes of a record beside its payload.


def link_files(folder, row_size, count):
    """Return a folder of so many equal files, and a cache that has just their indexes."""
    (data := folder / "data").mkdir()
    (indexes := folder / "cache/indexes").mkdir(parents=True)
    paths = [data / f"{number:07}.tfrecord" for number in range(count)]
    for first, *links in (paths[i : i + _LINKS_TO_ONE] for i in range(0, count, _LINKS_TO_ONE)):
        rows = FILE_SIZE // row_size
        with fl.Writer(first) as writer:
            payloads = [bytes(row_size - _FRAMING)] * rows
            writer.write_batch({"n": np.arange(rows), "x": np.array(payloads, object)})
        for link in links:
            os.link(first, link)
        (shard := Shard(first)).build_index([indexes], lambda _: None)
        for link in links:
            os.link(indexes / shard.index_name, indexes / Shard(link).index_name)
    return data, indexes.parent


def run(data, row_size):
    """Print the rows, and the seconds and processor seconds to the open and to the first batch."""
    open_files, marks = fl.open, [(time.perf_counter(), time.process_time())]
    dataset = open_files(data, {"n": fl.Fixed("int64")})
    marks.append((time.perf_counter(), time.process_time()))
    Path(data).with_name("opened").touch()
    batch_size = 1024 if row_size < 10_000 else 32
    loader = fl.Loader(dataset, batch_size, shuffle=True, epochs=None, shard=(0, 8), threads=2)
    next(batches := iter(loader))
    loader.state_dict()
    marks.append((time.perf_counter(), time.process_time()))
    for _ in range(BATCHES):
        next(batches)
    print(json.dumps([len(dataset), *(np.array(marks[1:]) - marks[0]).tolist()]))


def measure(data, cache, row_size):
    """Return what `run` prints in a new process, and its peak MiB while opening and after."""
    (opened := data.with_name("opened")).unlink(missing_ok=True)
    arguments, counters = [str(data), row_size], ["RssAnon", "VmPTE"]
    printed, peaks = watch("benchmarks.index", arguments, cache, counters, opened.exists)
    return *printed, np.array(peaks)


def figures(folder, sizes, row_sizes):
    """Yield a row of the table for the first and a later open of each size, in terabytes."""
    folder.mkdir(parents=True, exist_ok=True)
    for row_size in row_sizes:
        base, found = None, []
        for count in FEW_FILES, *(round(size * 1e12 / FILE_SIZE) for size in sizes):
            with tempfile.TemporaryDirectory(dir=folder) as place:
                data, cache = link_files(Path(place), row_size, count)
                results = {name: measure(data, cache, row_size) for name in ("first", "later")}
                disk = [_size_of(cache.glob(part)) for part in ("indexes/*", "arrays/*/*")]
            if base is None:  # The first has compiled the kernels.
                base = results["later"][-1]
                continue
            above = {name: int((result[-1] - base).max()) for name, result in results.items()}
            found.append((terabytes := count * FILE_SIZE / 1e12, max(above.values())))
            for name, (rows, opening, starting, peaks) in results.items():
                yield {
                    "row bytes": row_size,
                    "TB": terabytes,
                    "files": count,
                    "rows": f"{rows:,}",
                    "open": name,
                    "peak MiB": int(peaks.max()),
                    "above 1 GB, MiB": above[name],
                    "open s": opening[0],
                    "first batch s": starting[0],
                    "processor s": starting[1],
                    "files' indexes MB": disk[0],
                    "shared MB": disk[1],
                }
        terabytes, most = max(found)  # Scaling it counts the noise and any constant part too.
        row = {"row bytes": row_size, "TB": 10, "open": f"scaled from {terabytes:.3g} TB"}
        yield row | {"above 1 GB, MiB": round(most * 10 / terabytes), "must": 512, "goal": 128}


def _size_of(paths):
    return sum(path.stat().st_size for path in paths) // 10**6


def index(runner, workloads, peers):
    """A rank's anonymous memory and page tables for the index of terabytes, and its start"""
    return figures(runner.folder, TERABYTES, ROW_SIZES)


def main():
    parser = new_parser("benchmarks.index", __doc__)
    parser.add_argument("sizes", nargs="*", type=float, help=f"in TB; {TERABYTES} by default")
    parser.add_argument("--row-size", type=int, action="append", help=f"{ROW_SIZES} by default")
    options = parser.parse_args()
    if options.run:
        run(*options.run)
    else:
        sizes, row_sizes = options.sizes or TERABYTES, options.row_size or ROW_SIZES
        print(table(list(figures(options.folder.absolute(), sizes, row_sizes))))


if __name__ == "__main__":
    main()
