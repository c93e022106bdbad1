"""The order of the rows in one shuffle pool."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from feedline.core.types import Array, Ints
from feedline.jit import memory
from feedline.jit.hashing import mix_all, scatter, skipped
from feedline.jit.kernel import brief_kernel, lock_again, unlock_for
from feedline.storage.numbers import Numbers

_CANDIDATES = 64


class Picks(NamedTuple):
    """The rows at some consecutive positions of an order."""

    rows: Ints
    keys: Ints
    """The key of each row's epoch."""
    depths: Array
    """How far into its pool each lies, from 0 to 1, plus its source's number in a mixture."""

    @classmethod
    def joined(cls, parts: list["Picks"]) -> "Picks":
        """Return the rows of several parts, end to end."""
        empty = np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0)
        return cls(*map(np.concatenate, zip(empty, *parts, strict=True)))

    def at(self, which: Ints | slice) -> "Picks":
        """Return some of the rows."""
        return Picks(self.rows[which], self.keys[which], self.depths[which])

    def arranged(self, size: int) -> Ints:
        """Return `[steps, size]`: the order of each global batch, of which ranks take slices.

        Rows are sorted by depth, so that a rank keeps to its own part of each pool. The sources of
        a mixture keep taking turns, from a random start, so that no rank's turns favour one.
        """
        depths = self.depths.reshape(-1, size)
        order = np.argsort(depths, axis=1, kind="stable")
        if depths.max() >= 1:
            starts = mix_all(skipped(self.keys[::size], self.rows[::size]), -1) % size
            turns = (starts[:, None] + np.arange(size)) % size
            sources = depths.astype(np.min_scalar_type(int(depths.max())))
            places = np.argsort(np.take_along_axis(sources, turns, 1), axis=1, kind="stable")
            np.put_along_axis(order, places, order.copy(), 1)
        return order + np.arange(0, depths.size, size)[:, None]


@dataclass(eq=False)
class Pool:
    """Position `i` of the pool takes `rows[(stride * i + shift) % len(rows)]`.

    A step's rows are sorted by that index, so each rank keeps to its own part of the pool.
    """

    start: int
    """The position of the pool's first row in its epoch."""
    rows: range | Array
    key: int = 0
    """The key of that epoch."""
    stride: int = 1
    shift: int = 0
    strided: bool = False
    order: Numbers | None = None
    """That of the layout, if `rows` are places in it."""
    _spread: Ints | None = None

    @property
    def stop(self) -> int:
        return self.start + len(self.rows)

    def take(self, position: int, count: int) -> Picks:
        """Return the rows at `count` positions of the epoch, from `position` on."""
        indices = (self._index(position) + self.stride * np.arange(count)) % len(self.rows)
        depths = indices / len(self.rows) * self.strided
        return Picks(self._rows_at(indices), np.full(count, self.key), depths)

    def steps(self, position: int, count: int, size: int, share: range) -> tuple[Ints, Ints]:
        """Return the rows and keys of one rank's `share` of `count` steps of `size` rows."""
        if self._spread is None or len(self._spread) != size:
            self._spread = np.sort(self.stride * np.arange(size) % len(self.rows))
        indices = memory.empty((count, len(share)), np.int64)
        first, jump = self._index(position), self.stride * size % len(self.rows)
        _rotate(self._spread, first, jump, len(self.rows), share.start, indices)
        return self._rows_at(indices.reshape(-1)), np.full(indices.size, self.key)

    def _rows_at(self, indices: Ints) -> Ints:
        places = self._places_at(indices)
        return places if self.order is None else self.order[places]

    def _places_at(self, indices: Ints) -> Ints:
        if isinstance(self.rows, range):
            return indices
        return self.rows.take(indices).astype(np.int64, copy=False)

    def _index(self, position: int) -> int:
        return (self.stride * (position - self.start) + self.shift) % len(self.rows)


@dataclass(eq=False, kw_only=True)
class ScatteredPool(Pool):
    """The rows of some blocks in a uniformly random order, which is computed and never listed."""

    blocks: Array
    starts: Ints
    """Those of the layout."""
    offsets: Ints
    """Where each of `blocks` starts when their rows lie end to end, and then where those end."""
    order_key: int

    def _places_at(self, indices: Ints) -> Ints:
        _scatter(self.blocks, self.starts, self.offsets, self.order_key, places := indices.copy())
        return places


@dataclass(eq=False)
class ListedPool(Pool):
    """Rows that were taken from other pools."""

    picks: Picks = field(kw_only=True)

    @classmethod
    def of(cls, start: int, picks: Picks) -> "ListedPool":
        """Return the pool that has these rows from the position `start` on."""
        return cls(start, picks.rows, picks=picks)

    def take(self, position: int, count: int) -> Picks:
        return self.picks.at(slice(position - self.start, position - self.start + count))

    def steps(self, position: int, count: int, size: int, share: range) -> tuple[Ints, Ints]:
        picks = self.take(position, count * size)
        mine = picks.arranged(size)[:, share.start : share.stop].reshape(-1)
        return picks.rows[mine], picks.keys[mine]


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
    state = unlock_for(indices.size)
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
    lock_again(state)


@brief_kernel
def _scatter(blocks: Array, starts: Ints, offsets: Ints, key: int, rows: Ints) -> None:
    """Replace each index into the pool by the row that the random order has there."""
    for i in range(len(rows)):
        index = offsets[0] + scatter(rows[i], offsets[-1] - offsets[0], key)
        low, high = 0, len(blocks)
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (middle, high) if offsets[middle] <= index else (low, middle)
        rows[i] = starts[blocks[low]] + index - offsets[low]
