"""The long run of every fuzzer: `python -m tests.fuzz [NAME ...] [--scale 0.1] [--seed 1]`."""

import argparse
import faulthandler
import logging
import os
import random
import tempfile
from pathlib import Path

os.environ["NUMBA_BOUNDSCHECK"] = "1"

from tests.fuzz.fuzzers import FUZZERS

parser = argparse.ArgumentParser(prog="python -m tests.fuzz", description=__doc__)
parser.add_argument("names", nargs="*", help=f"of {', '.join(FUZZERS)}; all by default")
parser.add_argument("--scale", type=float, default=1)
parser.add_argument("--seed", type=int, default=1)
options = parser.parse_args()
faulthandler.enable()
logging.disable()
for name in options.names or FUZZERS:
    fuzzer, _, count = FUZZERS[name]
    with tempfile.TemporaryDirectory() as folder:
        os.environ["FEEDLINE_CACHE_DIR"] = f"{folder}/cache"
        print(
            name,
            dict(fuzzer(random.Random(options.seed), int(count * options.scale), Path(folder))),
            flush=True,
        )
