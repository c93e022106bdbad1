"""Times every feature, beside its quickest peer: python -m benchmarks.features."""

import argparse
import importlib
import os
import re
import statistics
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.features.case import ProcessorClock
from benchmarks.tables import cell, table

GROUPS = (
    *("shapes", "fields", "tensors", "messages", "containers", "pictures", "media", "transforms"),
    *("augmentation", "views", "columns", "functions", "calls", "corpus"),
)

parser = argparse.ArgumentParser(prog="python -m benchmarks.features", description=__doc__)
parser.add_argument("groups", nargs="*", help=f"of {', '.join(GROUPS)}; all by default")
parser.add_argument("-k", default="", help="only the cases that match this expression")
parser.add_argument("--busy", action="store_true", help="count processor time, not the clock's")
options = parser.parse_args()
clock, summary = ProcessorClock() if options.busy else time.perf_counter, []
for name in options.groups or GROUPS:
    group, rows, began = importlib.import_module(f"benchmarks.features.{name}"), [], clock()
    with tempfile.TemporaryDirectory() as folder:
        os.environ["FEEDLINE_CACHE_DIR"] = f"{folder}/cache"
        for case in group.cases(Path(folder)):
            if re.search(options.k, case.name):
                rows.append(case.measure(clock))
                print(*map(cell, rows[-1].values()), sep=" | ", file=sys.stderr)
    if rows:
        print(f"\n{group.__doc__}\n\n{table(rows)}", flush=True)
    if ratios := [row[key] for row in rows for key in ("ratio", "behind a function") if key in row]:
        figures = {"least": min(ratios), "median": statistics.median(ratios), "most": max(ratios)}
        summary.append({"group": name, "ratios": len(ratios), **figures, "s": clock() - began})
print(f"\n{table(summary)}")
