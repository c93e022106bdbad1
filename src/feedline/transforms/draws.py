"""Random numbers that belong to rows, not to threads or batches."""

import math

import numpy as np
from numpy.typing import ArrayLike

from feedline.core.errors import ArgumentError
from feedline.core.hashing import mix, mix_all
from feedline.core.kernel import inline
from feedline.core.native import shift_right
from feedline.core.types import Array, Ints

Shape = int | tuple[int, ...]


class Draws:
    """The `rng` of a mapped function. Each call returns `[B, *shape]`, with new draws.

    A row's numbers depend only on the seed, the epoch, the row, the function's place among the
    transforms and the order of the calls. A bound that differs by row needs all the result's axes,
    as `[B, 1]` does for `shape=(4,)`.
    """

    def __init__(self, keys: Ints, salt: int) -> None:
        self._keys, self._salt = keys, salt
        self._calls = 0

    def __len__(self) -> int:
        return len(self._keys)

    def __getitem__(self, rows: Ints) -> "Draws":
        return Draws(self._keys[rows], self._salt)

    def uniform(self, low: ArrayLike = 0.0, high: ArrayLike = 1.0, shape: Shape = ()) -> Array:
        """Return floats from `low` up to, but not including, `high`."""
        unit = (self._words(shape, low, high) >> 11) * 2.0**-53
        return np.asarray(np.add(low, np.subtract(high, low) * unit))

    def integers(self, low: ArrayLike, high: ArrayLike, shape: Shape = ()) -> Ints:
        """Return integers from `low` up to, but not including, `high`."""
        words, span = self._words(shape, low, high), np.subtract(high, low, dtype=np.int64)
        if np.any(span < 1):
            raise ArgumentError(f"rng.integers needs low below high, not {low!r} and {high!r}.")
        return np.asarray(np.add(low, (words % span.astype(np.uint64)).astype(np.int64)))

    def normal(self, mean: ArrayLike = 0.0, std: ArrayLike = 1.0, shape: Shape = ()) -> Array:
        """Return floats from a normal distribution."""
        radius = np.sqrt(
            -2 * np.log1p(-(self._words(shape, mean, std) >> 11).astype(float) * 2.0**-53)
        )
        unit = radius * np.cos(self.uniform(0, 2 * math.pi, shape))
        return np.asarray(np.add(mean, np.multiply(std, unit)))

    def streams(self) -> Ints:
        """Return a key for each row, from which a kernel takes draws with `unit_draw`."""
        return mix_all(self._keys, self._salt)

    def _words(self, shape: Shape, *bounds: ArrayLike) -> Array:
        shape = (shape,) if isinstance(shape, int | np.integer) else tuple(shape)
        for found in map(np.shape, bounds):
            if found and len(found) != 1 + len(shape):
                raise ArgumentError(
                    f"A bound of shape {found} could run along the rows or along {shape}. Give it "
                    f"all {1 + len(shape)} axes, with 1 where it does not vary."
                )
        self._calls += 1
        words = mix_all(self.streams(), self._calls << 40, math.prod(shape))
        return words.view(np.uint64).reshape(len(self), *shape)


@inline
def unit_draw(stream: int, number: int) -> float:
    """Return a stream's draw of this number, from 0 up to 1."""
    return float(shift_right(mix(stream, number), 11)) * 2.0**-53
