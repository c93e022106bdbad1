"""How many threads to use, and a map over them that keeps its order."""

import contextlib
import functools
import math
import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

Tick = Callable[[int], None]
"""Reports that so many more bytes are done. It raises once the work is no longer wanted."""


def usable_cores() -> int:
    """Return the cores that this process may use, within its affinity and its container."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    with contextlib.suppress(OSError, ValueError):  # No such file, or the quota is "max".
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        return min(cores or 1, math.ceil(quota / period))
    return cores or 1


def submit(executor: ThreadPoolExecutor, work: Callable[[], R]) -> Future[R]:
    """Start `work`. Once the main thread has ended, executors refuse it, and it is done here."""
    try:
        return executor.submit(work)
    except RuntimeError:
        executor.shutdown()  # Earlier work ends first.
        done: Future[R] = Future()
        done.set_result(work())
        return done


def no_tick(_: int) -> None:
    """Stand in for a `Tick` where nobody watches."""


def thread_map(
    work: Callable[[T, Tick], R], items: Sequence[T], threads: int, report: Tick = no_tick
) -> list[R]:
    """Return `work(item, tick)` for each item. After an error or Ctrl-C, the rest stop soon."""
    if threads == 1 or len(items) < 2:
        return [work(item, report) for item in items]
    stopped = threading.Event()

    def tick(size: int) -> None:
        if stopped.is_set():
            raise CancelledError
        report(size)

    with ThreadPoolExecutor(threads, "feedline") as executor:
        try:
            futures = [submit(executor, functools.partial(work, item, tick)) for item in items]
            return [future.result() for future in futures]
        finally:
            stopped.set()
            executor.shutdown(wait=False, cancel_futures=True)
