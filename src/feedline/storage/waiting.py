"""Threads that wait for the network, and stop waiting once nobody wants the answer."""

import atexit
import contextlib
import functools
import os
import queue
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, Future
from typing import Any, Generic, TypeVar

from feedline.core.threads import Tick, done_here, has_room_for_thread, no_tick, thread_map

T = TypeVar("T")
R = TypeVar("R")

IN_FLIGHT = 64
"""Requests at once. At 30 ms and 1 MiB each, that leaves room for 2 GiB a second."""

POLL = 0.1  # Seconds between two looks at whether a wait is still wanted.
_GRACE = 0.5  # Seconds that errands get to end in order, as the process exits.
_NAME = "feedline-network"
_this_thread = threading.local()


class Errand(Generic[R]):
    """Work on a thread that is kept for waiting. It must not wait for another errand."""

    def __init__(self, work: Callable[[], R]) -> None:
        cancelled = self._cancelled = threading.Event()

        def run() -> R:
            with wanted_until(cancelled):
                return work()

        self._future = _threads.submit(run)

    def result(self) -> R:
        """Return what the work gave, or raise what it raised."""
        while not self._future.done():
            with contextlib.suppress(TimeoutError):
                self._future.exception(POLL)
            check_wanted()
        return self._future.result()

    def cancel(self) -> None:
        """Keep the work from starting, or else from trying again."""
        self._cancelled.set()
        self._future.cancel()


def interruptibly(work: Callable[[], R]) -> R:
    """Return `work()`, which sees neither Ctrl-C nor that it is no longer wanted."""
    if threading.current_thread().name.startswith(_NAME):
        return work()
    errand = Errand(work)
    try:
        return errand.result()
    finally:
        errand.cancel()


def pause_until(moment: float) -> None:
    """Sleep until `time.monotonic()` gets there."""
    while (left := moment - time.monotonic()) > 0:
        time.sleep(min(left, POLL))
        check_wanted()


@contextlib.contextmanager
def wanted_until(stopped: threading.Event) -> Iterator[None]:
    """Within the block, this thread's waits raise `CancelledError` once `stopped` is set."""

    def check() -> None:
        if stopped.is_set():
            raise CancelledError

    with _checking(check):
        yield


def map_stoppably(
    work: Callable[[T, Tick], R], items: Sequence[T], threads: int, report: Tick = no_tick
) -> list[R]:
    """Do what `thread_map` does. An error or Ctrl-C ends the waits for the network too."""

    def run(item: T, tick: Tick) -> R:
        with _checking(functools.partial(tick, 0)):
            return work(item, tick)

    return thread_map(run, items, threads, report)


@contextlib.contextmanager
def _checking(check: Callable[[], None]) -> Iterator[None]:
    checks = vars(_this_thread).setdefault("checks", [])
    checks.append(check)
    try:
        yield
    finally:
        checks.pop()


def check_wanted() -> None:
    """Raise `CancelledError` if nobody wants what this thread is waiting for."""
    for check in getattr(_this_thread, "checks", ()):
        check()
    # Once the main thread has ended, only another thread of the user's may still need ours.
    if getattr(threading, "_SHUTTING_DOWN", False) and _is_ours(threading.current_thread()):
        main = threading.main_thread()
        if all(t.daemon or t is main or _is_ours(t) for t in threading.enumerate()):
            raise CancelledError


def _is_ours(thread: threading.Thread) -> bool:
    return thread.name.startswith("feedline")


class _Threads:
    """Daemon threads. Python would wait for those of an executor as it exits, through any stall."""

    def __init__(self) -> None:
        self._waiting: queue.SimpleQueue[tuple[Future[Any], Callable[[], Any]]]
        self._waiting = queue.SimpleQueue()
        self._changed = threading.Condition()
        self._started = self._unfinished = 0

    def submit(self, work: Callable[[], R]) -> Future[R]:
        """Have `work` done, on this thread if no other can start."""
        with self._changed:
            if self._unfinished >= self._started < IN_FLIGHT and has_room_for_thread():
                with contextlib.suppress(RuntimeError):
                    name = f"{_NAME}_{self._started}"
                    threading.Thread(target=self._serve, name=name, daemon=True).start()
                    self._started += 1
            if self._started:
                future: Future[R] = Future()
                self._unfinished += 1
                self._waiting.put((future, work))
                return future
        return done_here(work)

    def finish(self) -> None:
        """Wait a moment for the work that is under way."""
        with self._changed:
            self._changed.wait_for(lambda: not self._unfinished, _GRACE)

    def _serve(self) -> None:
        while True:
            _fulfil(*self._waiting.get())
            with self._changed:
                self._unfinished -= 1
                self._changed.notify_all()


def _fulfil(future: Future[R], work: Callable[[], R]) -> None:
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)
            del future, work  # The error's traceback holds this frame.


def _forget_parent() -> None:
    global _threads
    _threads = _Threads()


_threads = _Threads()
os.register_at_fork(after_in_child=_forget_parent)
atexit.register(lambda: _threads.finish())
