"""Random numbers that belong to rows, not to threads or batches."""

import math

import numpy as np
from numpy.typing import ArrayLike

from feedline.core.errors import ArgumentError
from feedline.core.hashing import mix_all
from feedline.core.types import Array, Ints

Shape = int | tuple[int, ...]


class Draws:
    """The `rng` of a mapped function. Each call returns `[B, *shape]`, with new draws.

    A row's numbers depend only on the seed, the epoch, the row, the function's place among the
    transforms and the order of the calls.
    """

    def __init__(self, keys: Ints, salt: int) -> None:
        self._keys = mix_all(keys, salt)
        self._calls = 0

    def uniform(self, low: ArrayLike = 0.0, high: ArrayLike = 1.0, shape: Shape = ()) -> Array:
        """Return floats from `low` up to, but not including, `high`."""
        unit = (self._words(shape) >> 11) * 2.0**-53
        return np.asarray(np.add(low, np.subtract(high, low) * unit))

    def integers(self, low: ArrayLike, high: ArrayLike, shape: Shape = ()) -> Ints:
        """Return integers from `low` up to, but not including, `high`."""
        span = np.subtract(high, low, dtype=np.int64)
        if np.any(span < 1):
            raise ArgumentError(f"rng.integers needs low below high, not {low!r} and {high!r}.")
        steps = (self._words(shape) % span.astype(np.uint64)).astype(np.int64)
        return np.asarray(np.add(low, steps))

    def normal(self, mean: ArrayLike = 0.0, std: ArrayLike = 1.0, shape: Shape = ()) -> Array:
        """Return floats from a normal distribution."""
        radius = np.sqrt(-2 * np.log1p(-self.uniform(shape=shape)))
        unit = radius * np.cos(self.uniform(0, 2 * math.pi, shape))
        return np.asarray(np.add(mean, np.multiply(std, unit)))

    def _words(self, shape: Shape) -> Array:
        shape = (shape,) if isinstance(shape, int | np.integer) else tuple(shape)
        self._calls += 1
        words = mix_all(self._keys, self._calls << 40, math.prod(shape))
        return words.view(np.uint64).reshape(len(self._keys), *shape)
