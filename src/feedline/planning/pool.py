"""The order of the rows in one shuffle pool."""

import math
from dataclasses import dataclass, field

import numpy as np

from feedline.core.kernel import brief_kernel
from feedline.core.types import Array, Ints

_CANDIDATES = 64


@dataclass(eq=False)
class Pool:
    """Position `i` of the pool takes `rows[(stride * i + shift) % len(rows)]`.

    A step's rows are sorted by that index, so each rank keeps to its own part of the pool.
    """

    start: int
    """The position of the pool's first row in its epoch."""
    rows: range | Ints
    stride: int = 1
    shift: int = 0
    strided: bool = False
    _spread: Ints | None = None

    @property
    def stop(self) -> int:
        return self.start + len(self.rows)

    def indices(self, position: int, count: int) -> Ints:
        """Return the indices into `rows` of `count` positions of the epoch, from `position` on."""
        return (self._index(position) + self.stride * np.arange(count)) % len(self.rows)

    def rows_at(self, indices: Ints) -> Ints:
        """Return the rows at these indices."""
        return indices if isinstance(self.rows, range) else self.rows.take(indices)

    def depths_at(self, indices: Ints) -> Array:
        """Return what sorts the rows of a step among the ranks."""
        return indices / len(self.rows) * self.strided

    def steps(self, position: int, count: int, size: int, share: range) -> Ints:
        """Return one rank's `share` of each of `count` steps of `size` rows, all in this pool."""
        if self._spread is None or len(self._spread) != size:
            self._spread = np.sort(self.stride * np.arange(size) % len(self.rows))
        indices = np.empty((count, len(share)), np.int64)
        first, jump = self._index(position), self.stride * size % len(self.rows)
        _rotate(self._spread, first, jump, len(self.rows), share.start, indices)
        return self.rows_at(indices.reshape(-1))

    def _index(self, position: int) -> int:
        return (self.stride * (position - self.start) + self.shift) % len(self.rows)


@dataclass(eq=False)
class ListedPool(Pool):
    """Rows that were taken from other pools, with their depths in those."""

    depths: Array = field(kw_only=True)

    def depths_at(self, indices: Ints) -> Array:
        return self.depths[indices]

    def steps(self, position: int, count: int, size: int, share: range) -> Ints:
        indices = self.indices(position, count * size).reshape(count, size)
        order = np.argsort(self.depths[indices], axis=1, kind="stable")[:, share.start : share.stop]
        return self.rows_at(np.take_along_axis(indices, order, axis=1).reshape(-1))


def even_stride(count: int) -> int:
    """Return a stride whose multiples, modulo `count`, stay evenly spread however many are taken.

    The golden ratio does that best, and a fraction is as good as its continued fraction's largest
    term is small.
    """
    golden = count * 618_034 // 1_000_000
    near = range(max(1, golden - _CANDIDATES // 2), golden + _CANDIDATES // 2)
    coprime = (stride for stride in near if math.gcd(stride, count) == 1 and stride < count)
    return min(coprime, key=lambda stride: _largest_term(count, stride), default=1)


def _largest_term(numerator: int, denominator: int) -> int:
    largest = 0
    while denominator:
        largest = max(largest, numerator // denominator)
        numerator, denominator = denominator, numerator % denominator
    return largest


@brief_kernel
def _rotate(spread: Ints, first: int, jump: int, size: int, start: int, indices: Ints) -> None:
    """Fill in each step's sorted indices from `start` on. They are `spread`, turned by `first`."""
    for step in range(len(indices)):
        low, high = 0, len(spread)
        while low < high:  # Find the first that wraps around, and so becomes the least.
            middle = (low + high) // 2
            low, high = (middle + 1, high) if spread[middle] + first < size else (low, middle)
        for i in range(indices.shape[1]):
            at = low + start + i
            index = spread[at - len(spread) if at >= len(spread) else at] + first
            indices[step, i] = index - size if index >= size else index
        first = (first + jump) % size
