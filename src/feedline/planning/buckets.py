"""Batches of rows of like length, which need little padding."""

from dataclasses import dataclass

import numpy as np

from feedline.core.calls import call_text
from feedline.core.errors import ArgumentError
from feedline.core.types import Array
from feedline.jit.hashing import derive, permutation
from feedline.planning.order import Order
from feedline.planning.pool import ListedPool, Pool
from feedline.storage.numbers import Numbers

_WINDOW = 32  # Global batches that are sorted together.


@dataclass(frozen=True)
class Buckets:
    """A loader's `batching` that puts rows of similar length together, so they need little padding.

    Examples:
        >>> rows = fl.from_arrays({"ids": [[1], [2, 2, 2], [3], [4, 4, 4]]})
        >>> loader = fl.Loader(rows, 2, shuffle=True, batching=fl.Buckets("ids"))
        >>> sorted(batch["ids"].lengths.tolist() for batch in loader)
        [[1, 1], [3, 3]]

    The rows of 32 global batches at a time are sorted and cut into batches, which then come in a
    random order.

    Args:
        by: The name of a ragged column, whose lengths are compared, or of a column of single
            numbers.
    """

    by: str

    def __post_init__(self) -> None:
        if not isinstance(self.by, str):
            raise ArgumentError(f"by must be the name of a column, not {self.by!r}.")

    def __repr__(self) -> str:
        return call_text(self, self.by)


class BucketOrder(Order):
    """Sorts a window of another order by length, cuts it into units, and shuffles those.

    A unit is a global batch, or with repeats the fewest rows that fill whole ones. The units follow
    the batches of a pass from one epoch into the next.
    """

    def __init__(self, order: Order, lengths: Array | Numbers, unit: int, first_epoch: int) -> None:
        super().__init__(len(order), order.key)
        self._order, self._lengths, self.size = order, lengths, order.size
        self._unit, self._first_epoch, self.jumps = unit, first_epoch, order.jumps

    def needs(self, batch_size: float, world_size: int) -> tuple[int, int]:
        cache, listed = self._order.needs(batch_size, world_size)
        return min(2 * cache, self.size), listed  # A window may span two pools.

    def _new_pool(self, epoch: int, position: int) -> Pool:
        unit, window = self._unit, _WINDOW * self._unit
        ahead = (epoch - self._first_epoch) * len(self) % unit
        number = (position + ahead) // window
        start, stop = max(0, number * window - ahead), min(len(self), (number + 1) * window - ahead)
        rows = (picks := self._order.take(epoch, start, stop)).rows
        # Rows that share a batch with another epoch's, or make a short one, stay as they came.
        head = min(-(start + ahead) % unit, len(rows))
        units = (len(rows) - head) // unit
        order, middle = np.arange(len(rows)), slice(head, head + units * unit)
        by_length = head + np.argsort(self._lengths[rows[middle]], kind="stable")
        shuffled = permutation(units, derive(self.key, epoch, -1, number))
        order[middle] = by_length.reshape(units, unit)[shuffled].reshape(-1)
        return ListedPool.of(start, picks.at(order))
