"""Random numbers that belong to rows, not to threads or batches."""

import math

import numpy as np
from numpy.typing import ArrayLike

from feedline.core.copies import replaced
from feedline.core.errors import ArgumentError
from feedline.core.types import Array, Ints
from feedline.jit.hashing import mix, mix_all
from feedline.jit.kernel import helper, inline, kernel
from feedline.jit.native import shift_right
from feedline.transforms.options import number

Shape = int | tuple[int, ...]


class Draws:
    """Random numbers that belong to rows. A mapped function gets them as its parameter `rng`.

    Examples:
        >>> def add_noise(batch, rng):
        ...     return {"x": batch["x"] + rng.normal(0, 0.1, shape=4)}
        >>> noisy = fl.from_arrays({"x": np.zeros((6, 4))}).map(add_noise)
        >>> small, large = fl.Loader(noisy, 2).batch_at(0), fl.Loader(noisy, 6).batch_at(0)
        >>> np.array_equal(small["x"], large["x"][:2])
        True

    Each call returns new draws, as `[B, *shape]`. A row's numbers depend only on the seed, the
    epoch, the row, the function's place among the transforms and the order of the calls. A bound
    that differs by row needs all the result's axes, as `[B, 1]` does for `shape=(4,)`.
    """

    def __init__(self, keys: Ints, salt: int) -> None:
        self._keys, self._salt = keys, salt
        self._calls = 0

    def __len__(self) -> int:
        return len(self._keys)

    def __getitem__(self, rows: Ints) -> "Draws":
        return Draws(self._keys[rows], self._salt)

    def part(self, number: int) -> "Draws":
        """Return the same rows' draws for one of several parts, which are apart from all others."""
        keys = mix_all(self._keys, self._salt)
        return replaced(self, _keys=keys, _salt=-2 - number, _calls=0)

    def uniform(self, low: ArrayLike = 0.0, high: ArrayLike = 1.0, shape: Shape = ()) -> Array:
        """Return float64 values that are evenly distributed, as `[B, *shape]`.

        Examples:
            >>> rows = fl.from_arrays({"n": [0]}).map(lambda batch, rng: {"x": rng.uniform(2, 3)})
            >>> bool(2 <= rows[0]["x"] < 3)
            True

        Args:
            low: The least possible value.
            high: The bound that all values are below.
            shape: The shape of each row's draws. By default a row gets one number.
        """
        unit = (self._words(shape, low, high) >> 11) * 2.0**-53
        return np.asarray(np.add(low, np.subtract(high, low) * unit))

    def integers(self, low: ArrayLike, high: ArrayLike, shape: Shape = ()) -> Ints:
        """Return int64 values that are evenly distributed, as `[B, *shape]`.

        Examples:
            >>> rows = fl.from_arrays({"n": [0]}).map(lambda batch, rng: {"x": rng.integers(1, 7)})
            >>> rows[0]["x"] in range(1, 7)
            True

        Args:
            low: The least possible value.
            high: The bound that all values are below.
            shape: The shape of each row's draws. By default a row gets one number.

        Raises:
            ArgumentError: `low` is not below `high`.
        """
        words, span = self._words(shape, low, high), np.subtract(high, low, dtype=np.int64)
        if np.any(span < 1):
            raise ArgumentError(f"rng.integers needs low below high, not {low!r} and {high!r}.")
        return np.asarray(np.add(low, (words % span.astype(np.uint64)).astype(np.int64)))

    def normal(self, mean: ArrayLike = 0.0, std: ArrayLike = 1.0, shape: Shape = ()) -> Array:
        """Return float64 values from a normal distribution, as `[B, *shape]`.

        Examples:
            >>> rows = fl.from_arrays({"n": [0]}).map(lambda batch, rng: {"x": rng.normal(shape=3)})
            >>> rows[0]["x"].shape
            (3,)

        Args:
            mean: The mean of the distribution.
            std: Its standard deviation.
            shape: The shape of each row's draws. By default a row gets one number.
        """
        first = (self._words(shape, mean, std) >> 11).astype(float) * 2.0**-53
        radius = np.sqrt(-2 * np.log1p(-first))
        unit = radius * np.cos(self.uniform(0, 2 * math.pi, shape))
        return np.asarray(np.add(mean, np.multiply(std, unit)))

    def beta(self, a: float, b: float, shape: Shape = ()) -> Array:
        """Return float64 values from a beta distribution, as `[B, *shape]`.

        Examples:
            >>> rows = fl.from_arrays({"n": [0]}).map(lambda batch, rng: {"w": rng.beta(0.8, 0.8)})
            >>> bool(0 <= rows[0]["w"] <= 1)
            True

        Args:
            a: The first parameter, a single positive number. The mean is `a / (a + b)`.
            b: The second parameter, also a single positive number.
            shape: The shape of each row's draws. By default a row gets one number.
        """
        a, b = number("a", a, 1e-6, 1e6), number("b", b, 1e-6, 1e6)
        words = self._words(shape)
        values = np.empty(words.shape)
        _draw_betas(words.view(np.int64).reshape(-1), a, b, values.reshape(-1))
        return values

    def streams(self) -> Ints:
        """Return a key for each row, from which a kernel takes draws with `unit_draw`."""
        return mix_all(self._keys, self._salt)

    def _words(self, shape: Shape, *bounds: ArrayLike) -> Array:
        shape = (shape,) if isinstance(shape, int | np.integer) else tuple(shape)
        for found in (np.shape(bound) for bound in bounds if not isinstance(bound, int | float)):
            if found and len(found) != 1 + len(shape):
                raise ArgumentError(
                    f"A bound of shape {found} could run along the rows or along {shape}. Give it "
                    f"all {1 + len(shape)} axes, with 1 where it does not vary."
                )
        self._calls += 1
        words = mix_all(self.streams(), self._calls << 40, math.prod(shape))
        return words.view(np.uint64).reshape(len(self), *shape)


@inline
def unit_draw(stream: int, draw: int) -> float:
    """Return a stream's draw of this number, from 0 up to 1."""
    return float(shift_right(mix(stream, draw), 11)) * 2.0**-53


@kernel
def _draw_betas(streams: Ints, a: float, b: float, values: Array) -> None:
    for i in range(len(streams)):
        difference = _log_gamma_draw(mix(streams[i], 1), b) - _log_gamma_draw(mix(streams[i], 0), a)
        values[i] = 1 / (1 + math.exp(difference))


@helper
def _log_gamma_draw(stream: int, shape: float) -> float:
    """Return the logarithm of a gamma draw, by Marsaglia and Tsang's method for `shape + 1`."""
    scale, draw = shape + 2 / 3, 1
    while True:
        radius = math.sqrt(-2 * math.log1p(-unit_draw(stream, draw)))
        normal = radius * math.cos(2 * math.pi * unit_draw(stream, draw + 1))
        cube = (1 + normal / math.sqrt(9 * scale)) ** 3
        bound = normal**2 / 2 + scale * (1 - cube + math.log(cube)) if cube > 0 else -math.inf
        if math.log1p(-unit_draw(stream, draw + 2)) < bound:
            return math.log(scale * cube) + math.log1p(-unit_draw(stream, 0)) / shape
        draw += 3
