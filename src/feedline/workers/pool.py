"""A pool of worker processes, which start when they are first needed."""

import contextlib
import contextvars
import hashlib
import os
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from typing import Any, Self

from feedline.core.errors import ArgumentError
from feedline.core.options import MIB
from feedline.core.threads import default_threads
from feedline.storage.waiting import POLL, check_wanted
from feedline.workers.pickling import Raised, dump_function
from feedline.workers.process import Worker

PART_SIZE = 8 * MIB
"""The bytes that a call should carry, both ways together."""

_current: "contextvars.ContextVar[ProcessPool | None]" = contextvars.ContextVar(
    "pool", default=None
)
_this_thread = threading.local()


class ProcessPool:
    """Any thread may call a function in it, and waits for the reply. Workers end with the pool."""

    def __init__(self, count: int, part_size: int = PART_SIZE, together: bool = False) -> None:
        """With `together` the first call starts all the workers, and otherwise just its own."""
        self.count, self.part_size, self._together = count, part_size, together
        self._reset()

    def _reset(self) -> None:
        self._process, self._changed = os.getpid(), threading.Condition()
        self._idle: list[Worker] = []
        self._workers: weakref.WeakSet[Worker] = weakref.WeakSet()  # Busy ones too.
        self._busy = 0
        self._closed = False
        self._functions: dict[int, Any] = {}  # Holding them keeps their identities apart.
        self._pickles: dict[int, tuple[bytes, bytes]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return ProcessPool, (self.count, self.part_size, self._together)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @contextlib.contextmanager
    def serving(self) -> Iterator[None]:
        """Make this the pool of `current_pool`, in this thread."""
        if self._process != os.getpid():
            self._reset()
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)

    def refresh(self) -> None:
        """Pickle each function again at its next call, since what it captures may have changed."""
        if self._process != os.getpid():
            self._reset()
        self._pickles = {}

    @property
    def shared_memory(self) -> int:
        """The bytes that its workers share with this process, since they were last freed."""
        with self._changed:
            return sum(worker.channel.touched for worker in self._workers)

    def free_shared_memory(self) -> None:
        """Give back the memory that idle workers share with this process."""
        with self._changed:
            for worker in self._idle:
                worker.channel.free()

    def close(self) -> None:
        """End the workers: the idle ones now, and the others after their calls."""
        with self._changed:
            idle, self._idle, self._closed = self._idle, [], True
        for worker in idle:
            worker.stop()

    @contextlib.contextmanager
    def calling(self, function: Callable[..., Any], *arguments: Any) -> Iterator[Any]:
        """Give `function(*arguments, channel)`. The arrays that it lends last for the block."""
        with self._changed:
            pickled = self._pickled(function)
            while self._busy >= self.count:
                self._changed.wait(POLL)
                check_wanted()
            if not self._idle:
                wanted = self.count - self._busy if self._together else 1
                self._idle = [Worker() for _ in range(wanted)]
            # A large function waits for its worker's start, which must not hold up the others'.
            for other in self._idle[:-1]:  # They import what it needs side by side.
                if other.alive:
                    other.load(id(function), *pickled)
            worker = self._idle.pop()
            self._busy += 1
        try:
            worker = worker if worker.alive else Worker()
            worker.load(id(function), *pickled)
            reply, seconds = worker.call(id(function), arguments)
            _this_thread.seconds = getattr(_this_thread, "seconds", 0.0) + seconds
            if isinstance(reply, Raised):
                raise reply.error()
            yield reply
        finally:
            with self._changed:
                self._busy -= 1
                if self._closed:
                    worker.stop()
                elif worker.alive:
                    self._idle.append(worker)
                    self._workers.add(worker)
                self._changed.notify()

    def _pickled(self, function: Callable[..., Any]) -> tuple[bytes, bytes]:
        if (known := self._pickles.get(id(function))) is None:
            try:
                pickled = dump_function(function)
            except Exception as error:
                raise ArgumentError(
                    f"The function {function} cannot be pickled for worker processes: {error}. "
                    "Have it open files, locks and connections itself, in each call or in a module "
                    "of its own, or in a loader pass processes=0."
                ) from error
            self._functions[id(function)] = function
            known = self._pickles[id(function)] = hashlib.sha256(pickled).digest(), pickled
        return known


def work_clock() -> float:
    """Return the processor time of this thread, and of the calls that workers have done for it."""
    return time.thread_time() + getattr(_this_thread, "seconds", 0.0)


def current_pool() -> ProcessPool | None:
    """Return the pool that serves this thread. One of no processes means: work here."""
    return _current.get()


@contextlib.contextmanager
def pool_for_pass(count: int | None = None) -> Iterator[ProcessPool]:
    """Give the pool that serves this thread, or else a new one that does so for the block.

    That has at most `count` processes, and no more than this rank's share of the cores.
    """
    most = default_threads()
    if pool := current_pool():
        yield pool
    else:
        with ProcessPool(min(count or most, most)) as pool, pool.serving():
            yield pool
