"""Benchmarks that start themselves again, and watch the memory of that process."""

import argparse
import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.runner import FOLDER


def new_parser(module, description):
    """Return a parser with `--folder`, and the `--run` by which `watch` passes its arguments."""
    parser = argparse.ArgumentParser(
        prog=f"python -m {module}",
        description=description,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--folder", type=Path, default=FOLDER)
    parser.add_argument("--run", type=json.loads, help=argparse.SUPPRESS)
    return parser


def watch(module, arguments, cache, counters, phase=lambda: 0):
    """Run a module, and return the JSON that it prints and its peak MiB in each of two phases.

    `counters` are the lines of `/proc/PID/status` to add up. The system keeps no peak of those.
    """
    with subprocess.Popen(
        [sys.executable, "-m", module, "--run", json.dumps(arguments)],
        cwd=Path(__file__).parent.parent,
        env=os.environ | {"FEEDLINE_CACHE_DIR": str(cache)},
        stdout=subprocess.PIPE,
    ) as process:
        peaks, status = [0, 0], Path(f"/proc/{process.pid}/status")
        while process.poll() is None:
            found = re.findall(rf"(?:{'|'.join(counters)}):\s*(\d+)", status.read_text())
            now = phase()
            peaks[now] = max(peaks[now], sum(map(int, found)) >> 10)
            time.sleep(0.005)
        if process.returncode:
            sys.exit(f"{module} failed on {arguments}.")
        return json.loads(process.stdout.read()), peaks
