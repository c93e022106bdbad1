"""One measurement in a process of its own. It takes a JSON job, and prints a JSON result."""

import collections
import importlib
import json
import multiprocessing
import os
import re
import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.gil import held_share

LEAST_PASSES, LEAST_SECONDS, ENOUGH_SECONDS = 3, 1.5, 5.0
STEP_SECONDS, BUSY_STEPS = 0.03, 100


def peak_memory():
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024


def repeat(one_pass, before=lambda: None):
    """Return the median seconds of a pass."""
    times, total = [], 0
    while total < (LEAST_SECONDS if len(times) >= LEAST_PASSES else ENOUGH_SECONDS):
        before()
        began = time.perf_counter()
        one_pass()
        times.append(time.perf_counter() - began)
        total += times[-1]
    return statistics.median(times)


def drain(batches):
    for _ in batches:
        pass


def content(library, batches):
    """Return the dtype and the sum of each numeric column over a pass."""
    sums = collections.Counter()
    for batch in batches:
        for name, column in batch.items():
            if name != "id" and not name.startswith("_"):
                array = library.to_numpy(column)
                sums[f"{name} {array.dtype}"] += float(array.sum(dtype=float))
    return sums


def empty_cache():
    for part in "indexes", "inflated", "stored", "arrays":
        shutil.rmtree(Path(os.environ["FEEDLINE_CACHE_DIR"], part), ignore_errors=True)


def evict(files):
    empty_cache()
    for file in files:
        with Path(file).open("rb") as opened:
            os.fsync(opened.fileno())
            os.posix_fadvise(opened.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def train(batches):
    """Return the seconds of a step that holds the GIL, once the first batches are past."""
    marks = []
    while len(marks) < BUSY_STEPS:
        for _ in batches:
            marks.append(time.perf_counter())
            if len(marks) == BUSY_STEPS:
                break
            until = time.thread_time() + STEP_SECONDS
            while time.thread_time() < until:
                sum(i * i for i in range(500))
    return (marks[-1] - marks[10]) / (BUSY_STEPS - 11)


def measure_writing(library, job):
    import numpy as np

    from benchmarks.tabular import tabular_columns

    columns = tabular_columns(np.random.default_rng(0), job["rows"])
    with tempfile.TemporaryDirectory(dir=Path(job["files"][0]).parent.parent) as folder:
        path = Path(folder, "rows.tfrecord")
        seconds = repeat(
            lambda: library.write(path, columns, job["batch_size"]),
            lambda: path.unlink(missing_ok=True),
        )
    return {"rate": job["rows"] / seconds}


def measure(library, job):
    def make():
        return library.batches(job["pipeline"], job["files"], job["batch_size"], **job["variant"])

    rows, mode = job["rows"], job["mode"]
    if job["pipeline"] == "write":
        return measure_writing(library, job)
    if mode == "start":
        next(iter(make()))
        return {"rate": 1 / (time.time() - job["started"])}
    batches = make()
    result = {"content": content(library, batches)}
    if mode == "busy":
        return result | {"rate": 1 / train(batches), "ready": 1 / train([None])}
    if mode == "gil":
        share = held_share(lambda: drain(batches), job["py_spy"], job["spare_core"])
        return result | {"rate": 1 / share}
    if mode == "steady":
        return result | {"rate": rows / repeat(lambda: drain(batches))}
    batches = None  # Its memory must not count.
    before = empty_cache if mode == "empty_cache" else lambda: evict(job["files"])
    return result | {"rate": rows / repeat(lambda: drain(make()), before)}


if __name__ == "__main__":
    job = json.loads(sys.argv[1])
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[slice(*job.get("cores", [None]))])
    result = measure(importlib.import_module(job["module"]), job)
    print(json.dumps(result | {"memory": peak_memory()}), flush=True)
    for worker in multiprocessing.active_children():  # They would keep the output open.
        worker.kill()
    os._exit(0)  # Some peers take long to shut down.
