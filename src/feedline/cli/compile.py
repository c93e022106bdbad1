"""`feedline compile`: every kernel ahead of time, for the processors that an image may run on."""

import contextlib
import logging
import os
import shlex
import stat
import subprocess
import sys
from argparse import Namespace
from pathlib import Path

import numba

from feedline.cli.output import report
from feedline.cli.signatures import Signature, listed, parsed
from feedline.core.errors import ArgumentError, Error
from feedline.core.threads import Tick, thread_map, usable_cores
from feedline.jit import kernel  # noqa: F401  # Its import tests Numba, here and not in workers.
from feedline.jit.internals import CACHE, trusted
from feedline.jit.kernel_files import shared_folder
from feedline.jit.processors import FAMILIES, Processor, this_processor

_MOST_PROCESSES = 8  # Each takes some hundred megabytes.


def run(options: Namespace) -> int:
    if CACHE not in trusted:
        raise Error(
            f"Kernels cannot be stored with Numba {numba.__version__}. Unset NUMBA_DISABLE_JIT and "
            "FEEDLINE_PUBLIC_NUMBA if they are set, or else upgrade feedline."
        )
    signatures = listed()
    if options.check:
        return _check(options, signatures)
    processors, folder = _processors(options.processor), _writable(shared_folder())
    processes = min(usable_cores(), _MOST_PROCESSES)
    shares = _shares(signatures, -(-processes // len(processors)))
    jobs = [(processor, share) for processor in processors.values() for share in shares]
    thread_map(_run_worker, jobs, processes)
    lines = [
        f"Compiled {len(signatures)} kernels into {folder}. Processors: {', '.join(processors)}."
    ]
    if numba.config.CACHE_DIR:
        lines.append(f"Set NUMBA_CACHE_DIR={folder.parent} where the program runs too.")
    if closed := _open_to_all(folder):
        lines.append(f"Other users cannot read them until you run: chmod a+x {shlex.join(closed)}")
    facts = {"kernels": len(signatures), "processors": list(processors), "folder": str(folder)}
    report(options, facts, *lines)
    return 0


def _check(options: Namespace, signatures: list[Signature]) -> int:
    missing = [signature.kernel for signature in signatures if not signature.is_stored()]
    text = f"All {len(signatures)} kernels are compiled for this processor and user."
    if missing:
        text = (
            f"{len(missing)} of {len(signatures)} kernels are not in {shared_folder()} for this "
            f"processor ({this_processor().name}), or this user cannot read them. Run feedline "
            "compile after the last package is installed, with the same NUMBA_CACHE_DIR as here. "
            "If you did, run it with --processor this on a machine like this one."
        )
    report(options, {"kernels": len(signatures), "missing": missing}, text)
    return int(bool(missing))


def _processors(names: list[str] | None) -> dict[str, Processor]:
    known = FAMILIES | {"this": this_processor()}
    if unknown := set(names or ()) - set(known):
        raise ArgumentError(f"--processor takes {', '.join(known)} here, not {min(unknown)}.")
    # With NUMBA_CPU_NAME set, a program takes kernels for that processor alone.
    usual = list(FAMILIES) if FAMILIES and not numba.config.CPU_NAME else ["this"]
    return {name: known[name] for name in names or usual}


def _writable(folder: Path) -> Path:
    with contextlib.suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
        if os.access(folder, os.W_OK | os.X_OK):
            return folder.absolute()
    raise ArgumentError(
        f"{folder} cannot be written. Run this as the user who installed feedline, or set "
        "NUMBA_CACHE_DIR to a writable folder, both here and where the program runs."
    )


def _shares(signatures: list[Signature], count: int) -> list[list[Signature]]:
    """Deal the packages out whole, since the kernels of one share their helpers."""
    packages: dict[str, list[Signature]] = {}
    for signature in signatures:
        packages.setdefault(signature.kernel.rsplit(".", 2)[0], []).append(signature)
    shares: list[list[Signature]] = [[] for _ in range(min(count, len(packages)))]
    for package in sorted(packages.values(), key=len, reverse=True):
        min(shares, key=len).extend(package)
    return shares


def _run_worker(job: tuple[Processor, list[Signature]], _: Tick) -> None:
    """Compile in a process of its own, since Numba keeps to the processor that it starts with."""
    processor, signatures = job
    target = {"NUMBA_CPU_NAME": processor.name}
    if processor is not this_processor():  # For which Numba also says what it lacks.
        target["NUMBA_CPU_FEATURES"] = ",".join(f"+{name}" for name in processor.features)
    done = subprocess.run(
        [sys.executable, "-P", "-m", __name__],
        input="\n".join(map(" ".join, signatures)),
        env=os.environ | target,
        capture_output=True,
        text=True,
    )
    if done.returncode:
        raise Error(
            f"Compiling for {processor.name} ended with status {done.returncode}. "
            + done.stderr[-2000:].strip()
        )


def _work() -> None:
    """Compile the lines of the input. No kernel runs, so this processor may lack their features."""
    logging.getLogger("feedline").setLevel(logging.ERROR)
    for signature in map(parsed, sys.stdin):
        if not signature.is_stored():
            signature.dispatcher().compile(signature.types())
            if not signature.is_stored():
                sys.exit(f"{signature.kernel} could not be stored. Is the disk full?")


def _open_to_all(folder: Path) -> list[str]:
    """Let every user read the kernels, whatever the umask. Returns the folders that bar them."""
    for path in (folder, *folder.glob("*.kernel")):
        with contextlib.suppress(OSError):
            path.chmod(path.stat().st_mode | (0o555 if path == folder else 0o444))
    return [str(above) for above in folder.parents if not above.stat().st_mode & stat.S_IXOTH]


if __name__ == "__main__":
    _work()
