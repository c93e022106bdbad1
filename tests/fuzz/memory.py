"""Draws chains of views over large rows, and checks each loader's peak against its `memory`.

`python -m tests.fuzz.memory [--seeds 200] [--first 0]` needs Linux, and a process of its own.
"""

import argparse
import ctypes
import functools
import gc
import itertools
import logging
import os
import random
import re
import sys
import tempfile
import threading
import time
import zlib
from pathlib import Path

import numpy as np
from imagecodecs import jpeg_encode, png_encode, webp_encode
from numba.core import event

import feedline as fl
from feedline.core.options import byte_size

MIB = 1 << 20
ALLOWED = 32 * MIB
THREADS = 16


class Sources(dict):
    """Datasets whose rows are small at first, and then tens or thousands of times larger."""

    def __init__(self, folder):
        self.folder = folder

    def __missing__(self, kind):
        field, rows = KINDS[kind]
        with fl.Writer(self.folder / kind, compression="gzip" if kind == "zipped" else None) as out:
            for n, x in enumerate(rows()):
                out.write({"x": x, "n": n})
        self[kind] = fl.open(self.folder / kind, {"x": field, "n": fl.Fixed("int64")})
        return self[kind]


@functools.cache
def picture(side, value, encode=png_encode):
    return encode(np.full((side, side, 3), 40 * value, np.uint8))


def photos(encode, side=720):
    def rows():
        return (picture(16 if n < 300 else side, n % 4, encode) for n in range(380))

    return fl.Image(channels=3, dtype="uint8"), rows


def series():
    return (np.full((20 if n < 100 else 20_000, 16), n, "f4") + np.arange(16) for n in range(148))


def tokens():
    return (np.arange(8 if n < 1500 else 150_000) % (n % 120 + 2) for n in range(1580))


def episodes():
    return ([picture(160, (n + t) % 4) for t in range(2 if n < 40 else 60)] for n in range(72))


def strings():
    return (bytes([n % 256]) * (20 if n < 1500 else 600_000) for n in range(1600))


KINDS = {
    "series": (fl.Steps(fl.Fixed("float32", 16)), series),
    "tokens": (fl.Ragged("int32"), tokens),
    "zipped": (fl.Ragged("int64"), tokens),
    "strings": (fl.Fixed("bytes"), strings),
    "episodes": (fl.Steps(fl.Image(shape=(160, 160, 3))), episodes),
    "png": photos(png_encode),
    "jpeg": photos(jpeg_encode),
    "webp": photos(webp_encode, 960),
}
NORMALIZE = fl.Normalize(mean=3, std=2, scale=1, on="x")
ON_PICTURES = {
    "jitter": fl.ColorJitter(brightness=0.3, on="x"),
    "flip": fl.RandomFlip(on="x"),
    "blur": fl.GaussianBlur(3, on="x"),
    "affine": fl.RandomAffine(20, on="x"),
    "policy": fl.RandAugment(on="x"),
    "perhaps": fl.RandomApply(0.5, fl.Solarize(on="x")),
}


def taking(batch):
    return {"x": batch["x"], "n": batch["n"]}


def copying(batch):
    x = batch["x"]
    return batch | {"x": x.with_values(x.values + 1) if type(x) is fl.RaggedArray else x + 1}


def row_taking(row):
    return {"x": row["x"], "n": row["n"] + 1}


def draw(draws, sources):
    """Return a dataset, the options of its loader, and words for both."""
    kind = draws.choice([*KINDS, "series", "episodes"])
    dataset, words, options = sources[kind], [kind], {}
    timed, listed = kind in ("series", "episodes"), kind in ("tokens", "zipped")
    pictures = kind in ("episodes", "png", "jpeg", "webp")

    def perhaps(chance, word):
        words.extend([word] * (chosen := draws.random() < chance))
        return chosen

    if perhaps(0.25, "filter"):
        dataset = dataset.filter(lambda c: c["n"] % 5 > 0, "n")
    steps = {
        "slice": lambda d: d[len(d) // 4 :],
        "concat": lambda d: fl.concat([d, d[::-2]]),
        "cache": lambda d: d.cache(seed=0),
        "function": lambda d: d.map(taking),
        "rows": lambda d: d.map_rows(row_taking),
    }
    if kind == "series" or listed:
        steps["copy"] = lambda d: d.map(copying)
    for name in draws.sample(list(ON_PICTURES), 3 * pictures):
        steps[name] = lambda d, name=name: d.map(ON_PICTURES[name])
    for name in draws.sample(list(steps), draws.randint(0, 3)):
        dataset = steps[name](dataset)
        words.append(name)

    views = ["plain", "mix", *["windows", "segments", "clip", "clips"] * timed]
    words.append(view := draws.choice(views + ["pack", "pack", "buckets", "pad"] * listed))
    length = draws.choice([4, 16] if pictures else [4, 512, 8192])
    if view == "mix" or (view in ("segments", "pack") and perhaps(0.3, "mixed")):
        dataset = fl.mix([dataset, dataset[::2]], [1, 1])
    if view == "windows":
        dataset = dataset.windows({"x": range(-1, length)})
    elif view == "clip":
        dataset = dataset.map(fl.RandomClip(length, on="x"))
    elif view == "clips":
        dataset = dataset.clips(2, length, on="x")
    elif view == "pack":
        dataset = dataset.select(["x"]).pack(draws.choice([1024, 32_768]))
    elif view == "pad":
        dataset = dataset.map(fl.Pad(None, on="x"))
    elif view in ("buckets", "segments"):
        options["batching"] = fl.Buckets("x") if view == "buckets" else fl.Segments(8)

    if pictures and perhaps(0.2, "views"):
        sizes = {"x": fl.Resize((96, 96)), "small": [fl.RandomResizedCrop(32), fl.RandomFlip()]}
        dataset = dataset.map(fl.Views(sizes, on="x"))
    elif pictures and perhaps(0.6, "resize"):
        dataset = dataset.map(fl.Resize((side := draws.choice([32, 200]), side), on="x"))
    if (pictures or kind == "series" or listed) and perhaps(0.3, "normalize"):
        dataset = dataset.map(NORMALIZE)
    dense = view in ("windows", "clip", "clips") if timed else {"views", "resize"} & {*words}
    if dense and perhaps(0.3, "mixup"):
        mixing = fl.CutMix if pictures and draws.random() < 0.5 else fl.Mixup
        dataset = dataset.map(fl.OneHot(2000, on="n"), mixing(labels="n", on="x"))
    if pictures and perhaps(0.25, "planes"):
        dataset = dataset.map(fl.ChannelsFirst(on="x"))
    if perhaps(0.25, "function"):
        dataset = dataset.map(lambda batch: {"x": batch["x"]})
    if not options and view != "mix" and "mixed" not in words and perhaps(0.2, "repeats"):
        options["repeats"] = 2
    options |= {
        "batch_size": draws.choice([1, 4, 16, 32]),
        "shuffle": draws.random() < 0.5,
        "shuffle_pool": draws.choice(["2MiB", "16MiB"]),
    }
    return dataset, options, words


def digest_of(item):
    if isinstance(item, dict):
        return [(name, digest_of(column)) for name, column in item.items()]
    if isinstance(item, fl.RaggedArray):
        return digest_of(item.values), digest_of(item.offsets)
    if isinstance(item, list) or (isinstance(item, np.ndarray) and item.dtype.hasobject):
        return list(map(digest_of, item))
    return np.shape(item if isinstance(item, np.ndarray) else 0), zlib.crc32(
        np.ascontiguousarray(item) if isinstance(item, np.ndarray) else item
    )


def status(key):
    return int(Path("/proc/self/status").read_text().split(f"{key}:")[1].split()[0]) << 10


def run(dataset, steps, **options):
    """Return the digests of some batches, and how far this process has grown meanwhile."""
    while True:
        with event.install_recorder("numba:compiler_lock") as compiling:
            result = run_once(dataset, steps, options)
        if not compiling.buffer or options["threads"] == 1:  # The compiler takes memory of its own.
            return result


def run_once(dataset, steps, options):
    loader = fl.Loader(dataset, processes=2, **options)
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before, batches = status("VmRSS"), iter(loader)
    try:
        return list(map(digest_of, itertools.islice(batches, steps))), status("VmHWM") - before
    finally:
        batches.close()
        for thread in threading.enumerate():
            if thread.name.startswith("feedline_"):
                thread.join()


def check(seed, sources):
    """Return a line about one chain, and whether all was well."""
    draws = random.Random(seed)
    dataset, options, words = draw(draws, sources)
    memory = draws.choice([24, 48, 96, 160]) * MIB
    # Windows, segments and packed rows are many, and most lie in large rows.
    many = {"windows", "segments", "pack"} & {*words}
    steps = max(6, 200 // options["batch_size"]) if many else None
    if many and "windows" in words and not options["shuffle"]:
        dataset = dataset[len(dataset) // 25 if "episodes" in words else len(dataset) // 500 :]
    expected, _ = run(dataset, steps, threads=1, memory="4GiB", **options)
    line = f"{seed}: {' '.join(words)} {options} in {memory // MIB} MiB"
    try:
        found, grown = run(dataset, steps, threads=THREADS, memory=memory, **options)
    except fl.ArgumentError as refusal:
        memory = byte_size("memory", re.search(r"Pass memory='(\w+)'", str(refusal))[1])
        line += f", refused for {memory // MIB} MiB"
        found, grown = run(dataset, steps, threads=THREADS, memory=memory, **options)
    line += f": grew by {grown // MIB} MiB" + ", and gave other batches" * (found != expected)
    return line, found == expected and grown <= memory + ALLOWED


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.fuzz.memory", description=__doc__)
    parser.add_argument("--seeds", type=int, default=200)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("only", type=int, nargs="*", help="seeds to run instead")
    options, failed = parser.parse_args(), 0
    logging.disable()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        os.environ["FEEDLINE_CACHE_DIR"] = f"{folder}/cache"
        sources = Sources(Path(folder))
        for seed in options.only or range(options.first, options.first + options.seeds):
            began = time.process_time()
            try:
                line, well = check(seed, sources)
            except Exception as error:
                line, well = f"{seed}: {error!r}", False
            seconds = time.process_time() - began
            print("ok    " if well else "FAILED", line, f"({seconds:.1f} s)", flush=True)
            failed += not well
    sys.exit(f"{failed} chains failed" if failed else 0)


if __name__ == "__main__":
    main()
