"""How a loader shares out its memory, and how many batches it asks for at once."""

import logging

from feedline.core.errors import ArgumentError
from feedline.core.options import GIB, MIB, format_size
from feedline.jit.quota import Quota
from feedline.planning.plan import Plan
from feedline.planning.segments import SegmentPlan
from feedline.workers.pool import PART_SIZE

_LEAST_DEFAULT, _DEFAULT_A_THREAD = GIB, 192 * MIB
_DEFAULT_FOR_REQUESTS = 256 * MIB  # The default grows if the pool would leave less.
_SLACK = 8 * MIB  # For buffers that are mostly untouched, such as the scratch of a small picture.

# A request aims at this much data, unless it would take this long on a core, or by the clock.
# Each one holds the GIL for most of a millisecond, since the one before has emptied the caches.
_REQUEST_SIZE = 48 * MIB
_REQUEST_WORK = 0.025
_PART_WORK = 0.002  # More for each part that is read by itself, whose overhead must be shared.
_REQUEST_TIME = 1.0
_MOST_BATCHES = 512
# So many requests ahead, or bytes of them, hide the reading of a new pool from a training loop.
_DEEP, _DEEP_SIZE = 10, 256 * MIB
_LEAST_AHEAD = 64 * MIB
_ROW_PLAN = 64  # Bytes that a row's number, key, slot and span take.
_FINER = 4  # Each attempt at a batch takes so many times more pieces,
_PIECES_A_ROW = 16  # up to so many a row, which may hold many pictures.
_MOST_PIECES = 4096
_MOST_CAUTION = 128


def default_memory(threads: int) -> int:
    """Return the default of `memory`. Many threads need room, or their requests would be small."""
    return max(_LEAST_DEFAULT, _DEFAULT_A_THREAD * threads)


def part_size(memory: int, workers: int) -> int:
    """Return the bytes of rows that go to a worker process at a time."""
    return min(PART_SIZE, memory // (32 * workers))


class Budget:
    """Memory goes first to the shuffle pool, and the rest to requests, whose cost is learnt.

    The estimates only keep requests from colliding. What holds them to the limit is their `Quota`.
    """

    def __init__(
        self, plan: Plan, memory: int | None, threads: int, parts: int, remote: bool, workers: int
    ) -> None:
        """`parts` is what `Table.parts` gives, and `workers` the processes that are in use."""
        batching = plan.batching
        self._threads, self._batch_size = threads, batching.batch_size
        self._remote, self._workers, self._data_size = remote, workers, plan.order.size
        self.largest_batch = min(
            batching.batch_size, len(plan.order) * (batching.epochs or 1 << 40)
        )
        # Requests of segments wait for one another. At full size, a pass took half as long again.
        self._request_size = _REQUEST_SIZE * (2 if isinstance(plan, SegmentPlan) else 3) // 3
        self._pool, self._listed = plan.pool_needs()
        self.memory = memory or self._enough(_DEFAULT_FOR_REQUESTS, default_memory(threads))
        self.cache = self._cache(self.memory)
        """The bytes of blocks to keep."""
        self.cache_of_local = min(self.cache, self._pool)
        """Those that suffice while nothing is downloaded."""
        self.for_workers = self._for_workers(self.memory)
        self.for_requests = self._for_requests(self.memory)
        self.decoded: float | None = None
        """The bytes in a decoded row, once that is known."""
        self.pieces = 1
        """How many pieces a batch is made in."""
        self._scratch = 0.0  # The bytes that a row takes on the way, beside its result.
        self._work = self._time = float("inf")
        self._stored_lately = plan.stored_per_row
        self._work_limit = _REQUEST_WORK + _PART_WORK * parts
        self._caution = self._cautious_for = 0  # Requests after an overrun that lower no estimate.
        self._warned = False

    def quota(self) -> Quota:
        """Return a new quota for requests."""
        quota = Quota(self.for_requests + _SLACK, self.pieces)
        quota.margin = _SLACK
        return quota

    def knows(self, rows: int, stored: int) -> bool:
        """Return whether rows of so many stored bytes are like those that were measured."""
        return self.decoded is not None and stored <= 2 * rows * self._stored_lately

    def is_quick(self, rows: int) -> bool:
        """Return whether so many rows take too little time by the clock for any limit on work."""
        return rows * self._time < self._work_limit / 2

    def cost(self, rows: int, uncached: int) -> int:
        """Return the memory of a request that reads so many bytes past the cache.

        That is its result, and at least as much again on the way.
        """
        result = rows * (self.decoded or 0)
        return int(result + max(result + uncached, rows * self._scratch)) + rows * _ROW_PLAN

    def batches_per_request(self) -> int:
        """Return how many batches to ask for together."""
        if self.decoded is None or self.pieces > 1:
            return 1
        share = self.for_requests / (6 * self._threads)
        rows = min(
            min(self._request_size, share) / max(self._stored_lately, self.decoded, _ROW_PLAN),
            3 * share / max(1, self._scratch),
            self._work_limit / self._work,
            _REQUEST_TIME / self._time,
        )
        return max(1, min(int(rows / self._batch_size), _MOST_BATCHES))

    def depth(self) -> int:
        """Return how many requests to keep under way, where memory allows."""
        size = self.batches_per_request() * self._batch_size * (self.decoded or 0)
        return max(3 * self._threads, min(_DEEP, int(_DEEP_SIZE / max(1, size))))

    def learn(self, rows: int, stored: int, size: int, peak: int, work: float, time: float) -> None:
        """Take note of a request's result, its peak, and its seconds on a core and by the clock."""
        self._cautious_for = max(0, self._cautious_for - 1)
        decay = 1 if self._cautious_for else 0.95
        self.decoded = max(size / rows, decay * (self.decoded or 0))
        self._scratch = max((peak - size) / rows, decay * self._scratch)
        self._stored_lately = max(stored / rows, 0.95 * self._stored_lately)
        # These rise slowly, because the request that reads a new pool says little about the next.
        self._work = min(max(work, 1e-6) / rows, 1.5 * self._work)
        self._time = min(max(time, 1e-6) / rows, 1.5 * self._time)
        if self.pieces > 1 and not self._cautious_for and _FINER * peak < self.for_requests:
            self.pieces //= _FINER

    def overrun(self, per_row: float) -> None:
        """Take note that requests have outgrown their room together, at so many bytes a row."""
        self._scratch = max(self._scratch, per_row)
        self._cautious_for = self._caution = min(max(4, 2 * self._caution), _MOST_CAUTION)

    def cut_finer(self) -> bool:
        """Have batches made in more pieces, since one did not fit. Return whether they are."""
        if self.pieces >= min(_PIECES_A_ROW * self.largest_batch, _MOST_PIECES):
            self.pieces = 1
            return False
        self.pieces *= _FINER
        self._scratch, self._cautious_for = 0, max(4, self._caution)
        return True

    def report_pieces(self) -> None:
        """Log, once, that a batch has been made in pieces."""
        if not self._warned:
            self._warned = True
            logging.getLogger("feedline").warning(
                "feedline makes some batches piece by piece, to stay within memory=%r. With more "
                "memory it would be quicker.",
                format_size(self.memory),
            )

    def may_fit(self) -> bool:
        """Return whether the pool leaves room to try a batch."""
        return self.largest_batch * _ROW_PLAN <= self.for_requests

    def refusal(self, batch: int) -> ArgumentError:
        """Return the error for too little memory for a batch, with a figure that will do."""
        batch += self.largest_batch * _ROW_PLAN
        return ArgumentError(
            f"memory={format_size(self.memory)!r} cannot hold the shuffle pool "
            f"({format_size(self.cache + self._listed)}) and the work on one batch (up to "
            f"{format_size(batch)}). Pass memory="
            f"{format_size(self._enough(2 * batch, self.memory))!r} or more, or lower "
            "shuffle_pool or batch_size."
        )

    def _enough(self, for_requests: int, memory: int) -> int:
        """Return the least memory from `memory` on that leaves so much for requests."""
        while (lacking := for_requests - self._for_requests(memory)) > 0:
            memory += max(lacking, memory // 64)
        return memory

    def _cache(self, memory: int) -> int:
        cache = self._pool
        if self._remote:  # One stretch is downloaded while the one before is used.
            ahead = min(2 * max(cache, _LEAST_AHEAD * (not self._listed)), 2 * self._data_size)
            cache = max(cache, min(ahead, memory * 5 // 8))
        # Without a shuffle pool, the cache only saves time.
        return cache if self._listed else min(cache, memory // 4)

    def _for_workers(self, memory: int) -> int:
        """Rows on their way lie in this process, in shared memory and in the worker."""
        return self._workers and 3 * self._workers * part_size(memory, self._workers)

    def _for_requests(self, memory: int) -> int:
        return memory - self._cache(memory) - self._listed - self._for_workers(memory)
