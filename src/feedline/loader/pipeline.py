"""One pass at work: the caller's thread plans and claims, and workers read and decode."""

import functools
import itertools
import operator
import threading
import time
from collections import deque
from collections.abc import Callable, Generator
from concurrent.futures import Future
from typing import Any

import numpy as np

from feedline.arrays.types import Batch
from feedline.core.errors import ArgumentError, is_users
from feedline.core.few_threads import executor_of_few
from feedline.core.threads import done_here, submit
from feedline.datasets.table import Job, Table
from feedline.datasets.views.piecewise import in_pieces
from feedline.datasets.views.segments import Segmented, SegmentPass
from feedline.jit.quota import Account, Quota, follows_no_room
from feedline.loader.ahead import Ahead
from feedline.loader.budget import Budget
from feedline.loader.measuring import memory_for
from feedline.loader.stats import Stats
from feedline.loader.tasks import Result, Task, Workshop
from feedline.planning.plan import Plan
from feedline.planning.request import Request
from feedline.storage.advice import Advisor
from feedline.storage.blocks import BlockCache, Claimed
from feedline.storage.chunks import Chunk
from feedline.storage.freshness import Freshness

_GRACE = 0.3  # Seconds. Stalled work is left to end by itself.


class Pipeline:
    """Keeps workers supplied with requests, within the budget, and delivers in order.

    If requests outgrow the budget, all that are unfinished are dropped, and the first batch of them
    is made again by itself. If that does not fit either, it is made in pieces, or else refused.
    """

    _waiting: Task | None  # Claimed, but there is no memory for it yet.
    _measuring: Task | None  # Until it is done, there is no telling what fits.
    _delivered: Account  # Of the request whose last batch the caller's loop still holds.
    _step: int
    _count: int
    _alone: bool
    _quota: Quota
    _prepare: Callable[[Request, BlockCache], Job]

    def __init__(
        self,
        table: Table,
        plan: Plan,
        budget: Budget,
        threads: int,
        workshop: Workshop,
        stats: Stats,
        finish: Callable[[Batch], Any] | None,
        ahead: Ahead | None,
    ) -> None:
        self._finish, self._ahead, self._workshop = finish, ahead, workshop
        # A function that seeds the global generators must not run beside the caller's own draws.
        self._in_caller = not workshop.pool.count and table.uses_processes()
        self._table, self._plan, self._budget = table, plan, budget
        self._threads, self._stats = threads, stats
        # Remote data that the disk cache holds is read as local data is, until some is missing.
        self._downloads = table.remote and not all(s.is_on_disk() for s in table.sources)
        # Some workers will be waiting for the network.
        self._workers = executor_of_few(threads * (3 if self._downloads else 1), "feedline")
        self._advisor, self._closed = Advisor(), threading.Event()
        self._cache = BlockCache(budget.cache if self._downloads else budget.cache_of_local)
        self._freshness = Freshness(deferred=True) if table.remote else None
        self._running: deque[Task] = deque()
        self._end = plan.steps
        self._dropped_error: Exception | None = None  # A function's, at the step `_end`.
        self._start_at(0, alone=budget.decoded is None)

    def batches(self) -> Generator[tuple[Batch, int, dict[int, str] | None], None, None]:
        """Yield each batch, its number of rows, and the errors of any that were replaced."""
        keeping, grace = self._workshop.keeping, 0.0
        try:
            self._top_up()
            while self._running:
                result = self._wait_for(task := self._running[0])
                if (batches := result.batches) is None:
                    self._start_again(task)
                    continue
                self._delivered.close()
                self._delivered = self._running.popleft().account
                self._top_up(delivering=True)
                keeping.delivering(len(bounds := task.request.bounds) - 1, result.shared)
                yield from zip(
                    batches if self._finish else keeping.separated(batches),
                    map(operator.sub, bounds[1:], bounds),
                    map(result.damage.get, itertools.count()),
                    strict=False,
                )
                if result.error:
                    raise result.error
                del task, result, batches
                self._top_up()
            if self._dropped_error:
                raise self._dropped_error
        except GeneratorExit:
            grace = _GRACE
            raise
        finally:
            self._close(grace)

    def _close(self, grace: float) -> None:
        """After a `break`, the caller may delete the cache, so running work gets time to end."""
        self._closed.set()
        self._workers.shutdown(wait=False, cancel_futures=True)
        self._advisor.close()
        futures = [task.future for task in self._running if task.future]
        self._running.clear()
        self._waiting, self._measuring, self._cache = None, None, BlockCache()
        self._prepare = self._table.prepare  # This lets go of any sequences in progress.
        end = time.monotonic() + grace
        while any(future.running() for future in futures) and time.monotonic() < end:
            time.sleep(0.001)

    def _start_at(self, step: int, *, alone: bool) -> None:
        self._step, self._count, self._alone = step, 0, alone
        self._waiting = self._measuring = None
        self._quota = self._workshop.recycler.quota = self._budget.quota()
        self._delivered, self._shared_memory = Account(self._quota), Account(self._quota)
        self._cut_up(self._budget.pieces)

    def _cut_up(self, pieces: int) -> None:
        self._quota.pieces = pieces
        self._pieced = table = in_pieces(self._table, pieces)
        self._prepare = (SegmentPass(table) if isinstance(table, Segmented) else table).prepare

    def _start_again(self, task: Task) -> None:
        """Drop the work from `task` on, which has run out of memory."""
        tasks, self._running = self._running, deque()
        started = [each for each in tasks if each.future and not each.future.cancel()]
        for each in reversed(started):
            result = each.future.result()  # type: ignore[union-attr]
            # A function's error might not be raised a second time.
            if (error := result.error) and is_users(error) and not follows_no_room(error):
                self._end, self._dropped_error = each.step + result.sound, error
            each.future = None
        if not task.alone:
            self._budget.overrun(max(each.account.peak / len(each.request) for each in tasks))
        elif not self._budget.cut_finer():
            raise self._refusal(task)
        del tasks, started, each, result
        self._start_at(task.step, alone=True)
        self._workshop.pool.free_shared_memory()
        self._workshop.recycler.clear()
        self._top_up()

    def _refusal(self, task: Task) -> ArgumentError:
        self._running.clear()
        self._cache, self._prepare = BlockCache(), self._table.prepare
        self._workshop.recycler.clear()
        with self._workshop.pool.serving():
            size = memory_for(self._table, task.request, self._budget.largest_batch)
        return self._budget.refusal(max(size, task.account.peak))

    def _wait_for(self, task: Task) -> Result:
        began = time.perf_counter()
        task.future = task.future or self._submit(task)
        result = task.future.result()
        if self._freshness:
            self._freshness.wait()
        idle = self._waiting is not None and len(self._running) < self._threads
        idle |= result.batches is None
        self._stats.waited(time.perf_counter() - began, result.spent, short_of_memory=idle)
        if task is self._measuring:
            self._measuring = None
        if result.batches is None:
            return result
        if (mask := task.request.extras.get("_mask")) is not None:
            self._stats.padded(mask.size, int(np.count_nonzero(mask)))
        if not result.error:
            self._learn(task, result)
        return result

    def _learn(self, task: Task, result: Result) -> None:
        budget, peak = self._budget, task.account.peak - task.evicted
        if budget.decoded is None and result.size > budget.for_requests:
            raise self._refusal(task)
        if task.alone and budget.pieces > 1:
            budget.report_pieces()
        budget.learn(len(task.request), task.stored, result.size, peak, result.work, result.time)
        if budget.pieces != self._quota.pieces:
            self._cut_up(budget.pieces)

    def _top_up(self, *, delivering: bool = False) -> None:
        began, quota, budget = time.perf_counter(), self._quota, self._budget
        if budget.for_workers:  # Large rows leave more of it in use than was set aside.
            beyond = max(0, self._workshop.pool.shared_memory - budget.for_workers // 3)
            self._shared_memory.add(beyond * (not self._alone) - self._shared_memory.held)
        depth = 1 if self._in_caller else budget.depth()
        # Several requests in a row are planned in little more time than one, whose code is cold.
        depth *= 3 * len(self._running) <= 2 * depth
        expected = depth and sum(max(0, task.cost - task.account.held) for task in self._running)
        while len(self._running) < depth and not self._measuring:
            idle = not self._running and not delivering
            if quota.exceeded and not idle:
                break
            with self._workshop.recycler.serving():
                task = self._waiting = self._waiting or self._next_task()
            if not task:
                break
            if quota.used + expected + task.cost > budget.for_requests:
                if not idle:
                    break
                self._delivered.close()
            self._waiting, task.evicted = None, task.evicted * bool(self._running)
            task.account.add(task.evicted)
            expected += task.cost - task.evicted
            self._running.append(task)
            task.future = None if self._in_caller else self._submit(task)
            if task.alone or not budget.knows(len(task.request), task.stored):
                self._measuring = task
        self._workshop.recycler.trim()
        self._stats.planned(time.perf_counter() - began)

    def _submit(self, task: Task) -> Future[Result]:
        work = functools.partial(self._workshop.run, task, self._finish, self._closed)
        if self._freshness:
            work = functools.partial(self._freshness.run, work)
        return done_here(work) if self._in_caller else submit(self._workers, work)

    def _next_task(self) -> Task | None:
        if self._step == self._end:
            return None
        # Requests grow at the start of a pass and shrink at its end, so that all threads have work.
        most = 1 if self._alone else self._budget.batches_per_request()
        count = self._count = min(most, max(3 * self._count + 1, most // 8))
        if self._end is not None:
            left = self._end - self._step
            count = min(count, left, max(1, count // 3, left // self._threads))
        task = self._claim(count)
        if count > 1 and not self._budget.knows(len(task.request), task.stored):
            task, self._count = self._claim(1, task.evicted), 1
        task.alone, self._alone = self._alone, False
        self._step += len(task.request.bounds) - 1
        return task

    def _claim(self, count: int, evicted: int = 0) -> Task:
        if self._ahead and self._downloads:
            self._ahead.keep_up(self._step, self._cache)
            evicted += min(self._start_reading().overflow, self._budget.for_requests // 2)
        request = self._plan.request(self._step, count)
        job = self._prepare(request, self._cache)
        claimed = self._start_reading()
        uncached = min(claimed.overflow, sum(c.size for c in claimed.chunks if not c.cached))
        evicted += claimed.overflow - uncached
        cost, account = self._budget.cost(len(request), uncached) + evicted, Account(self._quota)
        return Task(
            self._step,
            request,
            self._pieced,
            job,
            claimed.stored,
            claimed.held,
            account,
            cost,
            evicted,
            self._budget.is_quick(len(request)),
        )

    def _start_reading(self) -> Claimed:
        claimed = self._cache.take_claimed()
        size = sum(chunk.size for chunk in claimed.chunks)
        for chunk in claimed.chunks:
            self._advisor.expect(chunk)
            if self._freshness and chunk.files.remote and size <= self._budget.cache:
                with self._stats.meter.serving(), self._freshness.serving():
                    chunk.start()
                if chunk.downloaded:
                    self._downloads, self._cache.capacity = True, self._budget.cache
        if self._budget.decoded is None and not self._downloads and size <= self._cache.capacity:
            for chunk in claimed.chunks[1:]:  # The first request runs alone, so others read for it.
                submit(self._workers, functools.partial(self._read, chunk))
        return claimed

    def _read(self, chunk: Chunk) -> None:
        with self._workshop.recycler.serving(), self._stats.meter.serving():
            chunk.read_unless_begun()
