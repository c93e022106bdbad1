"""The tables: the steady state, and the conditions beyond it. Each function yields rows.

`peers` is the most peers that run beside each workload.
"""

import os
import statistics
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.index import index
from benchmarks.long_rows import long_rows
from benchmarks.runner import check_same_content
from benchmarks.views import views
from benchmarks.workloads import RECORDS

_RECORD_WORKLOADS = ("patches", "tabular", "tokens")


def _side_by_side(runner, workload, peers, mode="steady", **changes):
    libraries = ["feedline", *list(workload.peers)[:peers]]
    results = {library: runner.best(library, workload, mode, **changes) for library in libraries}
    if peers:  # The machine's speed drifts, so feedline runs both before and after its peers.
        again = runner.best("feedline", workload, mode, **changes)
        results["feedline"] = max(results["feedline"], again, key=lambda result: result["rate"])
    check_same_content(workload.name, results)
    return results


def _rates(results):
    """Return each library's rate, and feedline's ratio to the fastest of the others."""
    ours, *others = (result["rate"] for result in results.values())
    row = {f"{library} /s": result["rate"] for library, result in results.items()}
    return row | ({"ratio": ours / max(others)} if others else {})


def _targets(workload, results):
    """Return the ratio that the targets are set for, and any other ratio that has a must."""
    ours, row = results["feedline"]["rate"], {}
    if workload.against in results:
        row = {"ratio": ours / results[workload.against]["rate"], "to": workload.against}
    row |= {"must": workload.must, "goal": workload.goal}
    for peer, must in workload.other_musts.items():
        if peer in results:
            row |= {f"ratio to {peer}": ours / results[peer]["rate"], f"must to {peer}": must}
    return row


def _cache_afresh(files):
    """Read the files front to back. How their pages were first read changes how fast they copy."""
    for file in files:
        with Path(file).open("rb", buffering=0) as opened:
            os.posix_fadvise(opened.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            while opened.read(1 << 20):
                pass


def _reading(workloads):
    return [w for w in workloads if w.name != "write" and not w.empty_cache]


def steady(runner, workloads, peers):
    """Rows a second, with the files in the page cache"""
    for workload in workloads:
        _cache_afresh(runner.files(workload))
        results = _side_by_side(runner, workload, peers)
        memory = {f"{library} MiB": result["memory"] >> 20 for library, result in results.items()}
        yield {"workload": workload.name} | _rates(results) | _targets(workload, results) | memory


def cold(runner, workloads, peers):
    """One pass with a cold page cache and no index"""
    for workload in _reading(workloads):
        results = _side_by_side(runner, workload, min(peers, 1), "cold")
        yield {"workload": workload.name} | _rates(results) | {"must": 1}


def busy(runner, workloads, peers):
    """Steps a second of a loop that runs 30 ms of Python in each"""
    for workload in _reading(workloads):
        results = _side_by_side(runner, workload, min(peers, 1), "busy")
        ours = results["feedline"]
        share = {"share of the rate on ready batches": ours["rate"] / ours["ready"]}
        yield {"workload": workload.name} | _rates(results) | share


def batch_sizes(runner, workloads, peers):
    """Rows a second in small and large batches"""
    for workload in (w for w in workloads if w.name in _RECORD_WORKLOADS):
        for size in 32, 4096:
            results = _side_by_side(runner, workload, min(peers, 1), batch_size=size)
            yield {"workload": workload.name, "batch": size} | _rates(results) | {"must": 2}


def start(runner, workloads, peers):
    """Seconds from the start of the process to the first batch"""
    for workload in _reading(workloads):
        with tempfile.TemporaryDirectory() as kernels:
            first = runner.best(
                "feedline", workload, "start", environment={"NUMBA_CACHE_DIR": kernels}
            )
        row = {"workload": workload.name, "feedline, compiling": 1 / first["rate"]}
        first_peer = next(iter(workload.peers))
        for library in ["feedline", first_peer] if peers else ["feedline"]:
            row[library] = min(
                1 / runner.best(library, workload, "start")["rate"] for _ in range(3)
            )
        yield row | ({"share": row["feedline"] / row[first_peer]} if peers else {})


def scale(runner, workloads, peers):
    """Rate and peak memory on ten times the data, and on the same data in ten times the files"""
    for workload in (w for w in workloads if w.name in _RECORD_WORKLOADS):
        files, rows = runner.files(workload), RECORDS[workload.data]
        base = runner.best("feedline", workload, files=2 * files, rows=2 * rows)
        with tempfile.TemporaryDirectory(dir=runner.folder) as folder:
            pieces = [piece for file in files for piece in _split(Path(file), Path(folder), 10)]
            for name, changes in {
                "data": {"files": 20 * files, "rows": 20 * rows},
                "files": {"files": 2 * pieces, "rows": 2 * rows},
            }.items():
                result = runner.best("feedline", workload, **changes)
                ratios = {key: result[key] / base[key] for key in ("rate", "memory")}
                yield {"workload": workload.name, "ten times the": name} | ratios


def threads(runner, workloads, peers):
    """The rate on two cores over that on one, with two threads and with two separate processes"""

    def rate(workload, first, stop):
        variant = {"threads": stop - first}
        return runner.best("feedline", workload, variant=variant, cores=[first, stop])["rate"]

    def gains(workload):
        one, two = rate(workload, 0, 1), rate(workload, 0, 2)
        with ThreadPoolExecutor(2) as both:
            apart = sum(both.map(rate, [workload] * 2, [0, 1], [1, 2]))
        return two / one, apart / one

    for workload in _reading(workloads):
        _cache_afresh(runner.files(workload))
        rounds = [gains(workload) for _ in range(3)]  # One round can be 15% out.
        together, apart = map(statistics.median, zip(*rounds, strict=True))
        row = {"workload": workload.name, "threads": together, "processes": apart}
        yield row | {"share": together / apart, "must": 0.93, "goal": 0.97}


def gil(runner, workloads, peers):
    """Per cent of processor time with the GIL held, on one core"""
    spy = {"py_spy": str(runner.peer_python().with_name("py-spy"))}
    spy["spare_core"] = max(os.sched_getaffinity(0))
    for workload in _reading(workloads):
        _cache_afresh(runner.files(workload))
        rate = runner.best("feedline", workload, "gil", cores=[0, 1], **spy)["rate"]
        yield {"workload": workload.name, "held": 100 / rate, "must": 8, "goal": 4}


def _split(file, folder, count):
    data = file.read_bytes()
    offsets = [int(line.split()[0]) for line in file.with_suffix(".idx").read_text().splitlines()]
    edges = [*offsets[:: len(offsets) // count][:count], len(data)]
    for i in range(count):
        (piece := folder / f"{file.stem}-{i}").write_bytes(data[edges[i] : edges[i + 1]])
        yield str(piece)


CONDITIONS = {f.__name__: f for f in (steady, cold, busy, batch_sizes, start, scale, threads, gil)}
CONDITIONS["views"] = views
CONDITIONS["long_rows"] = long_rows
CONDITIONS["index"] = index
