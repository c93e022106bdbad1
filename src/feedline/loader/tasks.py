"""One request on its way, and what a worker does with it."""

import functools
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any

from feedline.arrays.batches import size_in_memory
from feedline.arrays.types import Batch
from feedline.core.metering import Meter, Timesheet
from feedline.datasets.decoding import batches_of, decode_until_error, emptying
from feedline.datasets.table import Job, Table
from feedline.jit.memory import Recycler, release_now_and_then
from feedline.jit.quota import Account, NoRoom, charging
from feedline.loader.keeping import Keeping, Shared
from feedline.loader.skipping import with_stand_ins
from feedline.planning.request import Request
from feedline.storage.blocks import BlockCache
from feedline.storage.chunks import Chunk
from feedline.storage.waiting import wanted_until
from feedline.workers.pool import ProcessPool, work_clock


@dataclass
class Result:
    """What has become of a request."""

    batches: Iterator[Batch] | None = None
    """None if memory ran out. They are cut on the caller's thread, whose processor cache then has
    them for freeing."""
    error: Exception | None = None
    sound: int = 0
    """How many batches come before the error."""
    size: int = 0
    shared: Shared = field(default_factory=list)
    damage: dict[int, dict[int, str]] = field(default_factory=dict)
    """For each batch that has replaced rows, their errors."""
    work: float = 0.0
    time: float = 0.0
    spent: Timesheet = field(default_factory=Timesheet)


@dataclass
class Task:
    """A request whose bytes are claimed."""

    step: int
    request: Request
    table: Table
    job: Job | None
    stored: int
    held: list[list[Chunk]]
    account: Account
    cost: int
    """The memory that it is expected to take, or 0 once it is done."""
    evicted: int
    """The bytes that its claims took out of the cache, and that earlier requests may still hold."""
    quick: bool
    """Whether it should end so soon that its time on a core need not be known."""
    alone: bool = False
    """Whether it is a single batch that has all the room to itself."""
    future: Future[Result] | None = None


@dataclass(frozen=True)
class Workshop:
    """What the workers of a loader use, from pass to pass."""

    pool: ProcessPool
    recycler: Recycler
    keeping: Keeping
    meter: Meter

    def run(
        self, task: Task, finish: Callable[[Batch], Any] | None, closed: threading.Event
    ) -> Result:
        """Decode a request, and `finish` its batches."""
        release_now_and_then()
        # Asking for a thread's time has Linux switch threads, while this one holds the GIL.
        clock = time.perf_counter if task.quick else work_clock
        work, began, result = clock(), time.perf_counter(), Result()
        with self.meter.serving() as result.spent, charging(task.account):
            try:
                with self.recycler.serving(), self.pool.serving(), wanted_until(closed):
                    pieces = _decode(task, result)
                batches = self._batches(task, pieces, result, finish)
            except NoRoom:
                batches = None
        # Work that ends after an overrun may lack a part that it shared with the one cut short.
        result.batches = None if task.account.quota.exceeded else batches
        task.cost = 0
        result.work, result.time = clock() - work, time.perf_counter() - began
        return result

    def _batches(
        self, task: Task, pieces: list[Batch], result: Result, finish: Callable[[Batch], Any] | None
    ) -> Iterator[Batch]:
        sample, result.sound = pieces[:: max(1, len(pieces) // 2)], len(pieces)
        result.size = size_in_memory(sample) * len(pieces) // max(1, len(sample))
        # This adds the small arrays and the objects, which were not counted one by one.
        task.account.charge(max(0, result.size - task.account.held))
        if pieces and len(task.request.bounds) > 2:
            result.shared = self.keeping.shared_in(pieces[0])
        batches = emptying(pieces) if result.error else batches_of(pieces, task.request)
        if not finish:
            return batches
        finished = []
        try:
            for batch in self.keeping.separated(batches):
                finished.append(finish(batch))
        except Exception as failure:
            result.error = failure
        return emptying(finished)


def _decode(task: Task, result: Result) -> list[Batch]:
    """Return the pieces of a request, and put any error and damage into `result`."""
    table, job, held = task.table, task.job, task.held
    task.job, task.held = None, []
    cache = functools.cache(lambda: BlockCache.holding(held))

    def repair(number: int, single: Request) -> Batch:
        batch, result.damage[number] = with_stand_ins(table, single, cache())
        return batch

    pieces, result.error = decode_until_error(
        table, task.request, job, repair if table.skips else None
    )
    return pieces
