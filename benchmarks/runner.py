"""The peers' environment, the data, and the processes that measure."""

import json
import math
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import platformdirs

from benchmarks.workloads import EDITIONS, RECORDS

ROOT = Path(__file__).parent.parent
FOLDER = platformdirs.user_cache_path("feedline-benchmarks")


class Runner:
    def __init__(self, folder, peers):
        self.folder, self._peers = folder, peers
        self.environment = os.environ | {
            "FEEDLINE_CACHE_DIR": str(folder / "cache"),
            "TF_CPP_MIN_LOG_LEVEL": "3",
            "AWS_EC2_METADATA_DISABLED": "true",
            "NO_GCE_CHECK": "true",
        }
        self.environment.pop("PYTHONDONTWRITEBYTECODE", None)

    def peer_python(self):
        python, wanted = self._peers / "bin/python", (ROOT / "benchmarks/peers.txt").read_text()
        stamp = self._peers / "peers.txt"
        if not stamp.exists() or stamp.read_text() != wanted:
            print("Installing the peers.", file=sys.stderr)
            subprocess.run([sys.executable, "-m", "venv", self._peers], check=True)
            self._run(python, "pip", "install", "-r", "benchmarks/peers.txt")
            stamp.write_text(wanted)
        return python

    def made(self, name, module):
        """Return the folder of some data, which the module writes unless it is up to date."""
        folder, edition = self.folder / name, EDITIONS.get(name)
        stamp = folder / (f"edition-{edition}" if edition else "")
        if not stamp.exists():
            print(f"Writing the {name} data.", file=sys.stderr)
            shutil.rmtree(partial := folder.with_suffix(".partial"), ignore_errors=True)
            partial.mkdir(parents=True)
            self._run(self.peer_python(), module, name, partial)
            shutil.rmtree(folder, ignore_errors=True)
            partial.rename(folder)
            stamp.touch()
        return folder

    def files(self, workload):
        folder = self.made(workload.data, f"{workload.package}.data")
        return sorted(map(str, [*folder.rglob("*.tfrecord*"), *folder.rglob("*.array_record*")]))

    def best(self, library, workload, mode="steady", *, variant=None, environment=None, **changes):
        """Return the result of the library's quickest variant."""
        peer_pipeline = library != "feedline" and workload.peer_pipeline
        job = {
            "module": f"{workload.package}.with_{library}",
            "pipeline": peer_pipeline or workload.pipeline or workload.name,
            "files": self.files(workload),
            "rows": workload.rows or RECORDS[workload.data],
            "batch_size": workload.batch_size,
            "mode": "empty_cache" if mode == "steady" and workload.empty_cache else mode,
        } | changes
        python = sys.executable if library == "feedline" else self.peer_python()
        variants = [variant] if variant else workload.peers.get(library, [{}])
        results = []
        for options in variants[:1] if mode == "start" or job["pipeline"] == "write" else variants:
            text = json.dumps(job | {"variant": options, "started": time.time()})
            output = self._run(python, "benchmarks.measure", text, environment=environment)
            results.append(json.loads(output.splitlines()[-1]) | {"variant": options})
        return max(results, key=lambda result: result["rate"])

    def _run(self, python, *arguments, environment=None):
        done = subprocess.run(
            [python, "-m", *arguments],
            cwd=ROOT,
            env=self.environment | (environment or {}),
            capture_output=True,
            text=True,
            check=False,
        )
        if done.returncode:
            sys.exit(f"{arguments} failed:\n{done.stderr[-4000:]}")
        return done.stdout


def check_same_content(name, results):
    """Stop unless every library gave the values that feedline did.

    Sums may differ a little: pictures are cropped at random, and DALI fills its last batch.
    """
    ours = results["feedline"].get("content", {})
    for library, result in results.items():
        theirs = result.get("content", {})
        if theirs.keys() != ours.keys() or not all(
            math.isclose(theirs[key], total, rel_tol=0.02) for key, total in ours.items()
        ):
            sys.exit(f"On {name}, {library} gave {theirs}, but feedline gave {ours}.")
