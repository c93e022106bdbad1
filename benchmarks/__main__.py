"""Makes the data, runs feedline and its peers side by side, and prints Markdown tables."""

import argparse
import json
import sys
from pathlib import Path

from benchmarks import pipelines, workloads
from benchmarks.conditions import CONDITIONS
from benchmarks.runner import FOLDER, Runner
from benchmarks.tables import cell, table

WORKLOADS = workloads.WORKLOADS | pipelines.workloads()


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"of {', '.join(WORKLOADS)}; all by default")
    parser.add_argument("--condition", action="append", choices=[*CONDITIONS, "all"])
    parser.add_argument("--alone", action="store_true", help="run feedline without its peers")
    parser.add_argument(
        "--folder",
        type=Path,
        default=FOLDER,
        help="where the data and the peers' environment are kept (%(default)s)",
    )
    parser.add_argument("--json", type=Path, help="also write the tables to this file")
    options = parser.parse_args()
    if unknown := set(options.workloads) - set(WORKLOADS):
        parser.error(f"unknown workloads: {', '.join(sorted(unknown))}")
    chosen = [WORKLOADS[name] for name in options.workloads or WORKLOADS]
    names = options.condition or ["steady"]
    runner = Runner(options.folder.absolute(), options.folder.absolute() / "peers")
    tables = {}
    for name in CONDITIONS if "all" in names else names:
        rows = tables[name] = []
        for row in CONDITIONS[name](runner, chosen, 0 if options.alone else sys.maxsize):
            print(name, *map(cell, row.values()), file=sys.stderr)
            rows.append(row)
        if rows:
            print(f"\n{CONDITIONS[name].__doc__}:\n\n{table(rows)}", flush=True)
    if options.json:
        options.json.write_text(json.dumps(tables, indent=1))


main()
