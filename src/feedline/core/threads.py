"""How many threads to use, and a map over them that keeps its order."""

import contextlib
import functools
import os
import resource
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

from feedline.core.cgroups import quota_in_cores

T = TypeVar("T")
R = TypeVar("R")

Tick = Callable[[int], None]
"""A callback that reports more bytes as done, and raises once the work is cancelled."""

# A thread's stack and heap take up to 136 MiB of addresses, and the work needs some too.
_ROOM_FOR_THREAD = 512 << 20
_LOCAL_SIZES = ("LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS")
_MOST_THREADS = 16


def usable_cores() -> int:
    """Return the cores that this process may use, within its affinity and its container."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(filter(None, (cores or 1, quota_in_cores())))


def default_threads() -> int:
    """Return this rank's share of the machine's cores."""
    ranks = next(filter(None, map(environment_number, _LOCAL_SIZES)), 1)
    cores = usable_cores()
    return min(max(cores // ranks, min(cores, 2)), _MOST_THREADS)


def environment_number(variable: str) -> int | None:
    """Return the whole number in a variable of the environment, if there is one."""
    text = os.environ.get(variable, "").strip()
    return int(text) if text.isdecimal() else None


def submit(executor: ThreadPoolExecutor, work: Callable[[], R]) -> Future[R]:
    """Have `work` done exactly once, by the threads that there are if no other can start.

    If there are none, or the main thread has ended so that executors refuse it, it is done here.
    """
    threads = executor._threads
    full = len(threads) >= executor._max_workers
    if (full or has_room_for_thread()) and (future := _queued(executor, work)):
        return future
    if threads:
        executor._max_workers = len(threads)
        if future := _queued(executor, work):
            return future
        executor.shutdown()  # Earlier work ends first.
    return done_here(work)


def done_here(work: Callable[[], R]) -> Future[R]:
    """Do `work` on this thread, and return its future."""
    done: Future[R] = Future()
    try:
        done.set_result(work())
    except Exception as error:
        done.set_exception(error)
    return done


def _queued(executor: ThreadPoolExecutor, work: Callable[[], R]) -> Future[R] | None:
    """Return the future of `work`, or None if the executor will never do it."""
    # An executor queues work before it starts a thread, and leaves it there when that fails.
    accepted, deciding = [work], threading.Lock()

    def run() -> Any:
        with deciding:
            if not accepted:
                return None
        return accepted.pop()()

    with deciding:
        try:
            return executor.submit(run)
        except RuntimeError:
            accepted.clear()
            return None


def has_room_for_thread() -> bool:
    """Return whether a new thread would get a heap under `ulimit -v`. If not, glibc aborts."""
    if (limit := resource.getrlimit(resource.RLIMIT_AS)[0]) != resource.RLIM_INFINITY:
        with contextlib.suppress(OSError):  # Only Linux has the file, and enforces the limit.
            used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
            return limit - used >= _ROOM_FOR_THREAD
    return True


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
            futures = []
            for item in items:
                futures.append(submit(executor, functools.partial(work, item, tick)))
                if futures[-1].done() and futures[-1].exception():
                    break
            return [future.result() for future in futures]
        finally:
            stopped.set()
            executor.shutdown(wait=False, cancel_futures=True)
