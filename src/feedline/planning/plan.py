"""One rank's steps through one pass."""

from dataclasses import dataclass

import numpy as np

from feedline.core.errors import ArgumentError
from feedline.core.hashing import keys_of
from feedline.core.request import Request
from feedline.core.types import Array, Ints
from feedline.planning.order import Order


@dataclass(frozen=True)
class Batching:
    """How the rows of a pass are shared among steps and ranks."""

    batch_size: int
    rank: int
    world_size: int
    last: str
    epochs: int | None


class Plan:
    """Positions run on through the epochs of a pass, and each step takes the next global batch."""

    def __init__(self, order: Order, batching: Batching, first_epoch: int, start: int = 0) -> None:
        self.order, self.batching = order, batching
        self._first_epoch, self._start = first_epoch, start
        self._size = batching.batch_size * batching.world_size
        self._whole: int | None = None
        self._tail = 0
        self.steps: int | None = None
        """The steps from `start` on. None if they never end."""
        if batching.epochs is not None:
            self._whole, tail = divmod(batching.epochs * len(order) - start, self._size)
            self._tail = 0 if batching.last == "drop" else tail
            self.steps = self._whole + bool(self._tail)
        elif not len(order):
            raise ArgumentError("The dataset has no rows, so epochs=None would never give a batch.")
        if batching.last == "short" and 0 < self._tail < batching.world_size:
            raise ArgumentError(
                f"The last step has {self._tail} rows for {batching.world_size} ranks, so some "
                'would get none. Use last="pad" or last="drop", or another batch_size.'
            )

    def position(self, steps: int) -> int:
        """Return the position in the pass after so many steps, short of the last."""
        return self._start + steps * self._size

    def request(self, step: int, count: int) -> Request:
        """Return this rank's rows of up to `count` steps from `step` on: at least one."""
        batch_size, rank = self.batching.batch_size, self.batching.rank
        if step == self._whole:
            return self._last(self.position(step))
        epoch, position = divmod(self.position(step), len(self.order))
        pool = self.order.pool_at(self._first_epoch + epoch, position)
        share = range(rank * batch_size, (rank + 1) * batch_size)
        if count := min(count, (pool.stop - position) // self._size):
            rows = pool.steps(position, count, self._size, share)
            keys = keys_of(self.order.draws_key(self._first_epoch + epoch), rows)
        else:
            rows, keys = self._across_pools(self.position(step), self._size)
            rows, keys = rows[share.start : share.stop], keys[share.start : share.stop]
        return self._request(rows, keys, np.ones(len(rows), bool))

    def _last(self, position: int) -> Request:
        rows, keys = self._across_pools(position, self._tail)
        padded = self.batching.last == "pad"
        size, rank = self._size if padded else self._tail, self.batching.rank
        mine = np.arange(*(size * r // self.batching.world_size for r in (rank, rank + 1)))
        return self._request(rows[mine % len(rows)], keys[mine % len(rows)], mine < len(rows))

    def _across_pools(self, position: int, count: int) -> tuple[Ints, Ints]:
        """Return the rows and keys of a whole global batch, which may span pools and epochs."""
        parts = []
        while count:
            epoch, inner = divmod(position, len(self.order))
            pool = self.order.pool_at(self._first_epoch + epoch, inner)
            indices = pool.indices(inner, min(count, pool.stop - inner))
            rows = pool.rows_at(indices)
            keys = keys_of(self.order.draws_key(self._first_epoch + epoch), rows)
            parts.append((rows, keys, indices / len(pool.rows)))
            position, count = position + len(rows), count - len(rows)
        rows, keys, fractions = map(np.concatenate, zip(*parts, strict=True))
        order = slice(None) if self.order.exact else np.argsort(fractions, kind="stable")
        return rows[order], keys[order]

    def _request(self, rows: Ints, keys: Ints, valid: Array) -> Request:
        bounds = [*range(0, len(rows), self.batching.batch_size), len(rows)]
        return Request(rows, keys, bounds, {"_valid": valid} if self.batching.last == "pad" else {})
