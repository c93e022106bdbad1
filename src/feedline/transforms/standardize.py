"""The transform that normalises each row by its own mean and variance."""

import math
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Literal

import numpy as np

from feedline.arrays.deferred import resolved
from feedline.arrays.specs import Spec, Specs
from feedline.arrays.types import Column, UserBatch
from feedline.core.errors import ArgumentError
from feedline.core.options import one_of
from feedline.core.types import Array, Flags, Ints
from feedline.jit import memory
from feedline.jit.kernel import helper, kernel
from feedline.transforms.base import BuiltIn, On
from feedline.transforms.draws import Draws
from feedline.transforms.items import Items, as_floats, flags_of
from feedline.transforms.options import number
from feedline.transforms.spectrogram import spectrograms_in


class Standardize(BuiltIn):
    """Normalises each row by its own figures, as float32 `(x - mean) / sqrt(var + epsilon)`.

    Examples:
        >>> rows = fl.from_arrays({"x": [[1.0, 3.0], [10.0, 10.0, 30.0, 30.0]]})
        >>> rows.map(fl.Standardize(on="x"))[1]["x"].tolist()
        [-1.0, -1.0, 1.0, 1.0]

    Speech models do this for each utterance, whereas `Normalize` takes fixed figures.
    Steps that are false in the column's mask do not count, and become 0.

    Args:
        per: `"row"` takes one mean and variance over all of a row's values. `"feature"` takes them
            for each place on the last axis, such as each frequency or channel.
        epsilon: What is added to the variance. Values that are all equal become 0 in any case.
        on: The name of the column to change, or a list of them. By default it is all results of
            `Spectrogram`.
    """

    scope = "row"

    def __init__(
        self, per: Literal["row", "feature"] = "row", *, epsilon: float = 1e-9, on: On = None
    ) -> None:
        super().__init__(on)
        self._apart = one_of("per", per, ["row", "feature"]) == "feature"
        self._epsilon = number("epsilon", epsilon, 0)

    def targets(self, given: Specs) -> dict[str, Spec]:
        return super().targets(given) if self.on else spectrograms_in(given, "Standardize")

    def spec_after(self, name: str, spec: Spec) -> Spec:
        if not spec.axes or spec.sparse or spec.dtype_name == "bytes":
            raise ArgumentError(
                f"Standardize needs several numbers in each row, but {name!r} is {spec}. To "
                "normalise across rows, give Normalize the figures from statistics()."
            )
        if self._apart and (len(spec.axes) < 2 or len(spec.axes) - 1 in spec.ragged):
            raise ArgumentError(
                f'per="feature" needs an axis of features, but {name!r} is {spec}. Leave it out.'
            )
        return replace(spec, dtype=np.float32, class_names=None)

    def inputs(self, given: Specs) -> Mapping[str, Collection[str]]:
        return {n: (n, *_flags(n, spec, given)) for n, spec in self.targets(given).items()}

    def changes(self, batch: UserBatch, targets: Specs, draws: Draws) -> UserBatch:
        return {
            name: self._of(resolved(batch[name]), [batch[f] for f in _flags(name, spec, batch)])
            for name, spec in targets.items()
        }

    def _of(self, column: Column, flags: list[Column]) -> Column:
        if isinstance(column, list):  # Pictures of several sizes.
            rows = (self._of(a[None], [f[i : i + 1] for f in flags]) for i, a in enumerate(column))
            return [np.asarray(row)[0] for row in rows]
        items = Items.of(column)
        if isinstance(items.values, list):
            raise ArgumentError("Standardize needs frames of one size. Put Resize before it.")
        # Large values that differ little, such as times, would all be equal in float32.
        values = np.asarray(items.values)
        values = as_floats(values, np.float32 if np.can_cast(values.dtype, "f4") else np.float64)
        result = memory.empty(values.shape, np.float32)
        if values.size:
            width = values.shape[-1] if values.ndim > 2 or (items.levels and values.ndim > 1) else 1
            lines, real = values.reshape(-1, width), np.ones(values.size // width, bool)
            for flag in flags:
                own = np.asarray(Items.of(flag).values).reshape(-1)
                real &= np.repeat(own, len(real) // len(own))
            offsets = items.row_offsets(len(column)) * (len(lines) // len(values))
            figures, out = np.empty((2, width)), result.reshape(lines.shape)
            _standardize(lines, offsets, real, self._apart, self._epsilon, figures, out)
        return items.rebuilt(result)


def _flags(name: str, spec: Spec, columns: Collection[str]) -> list[str]:
    """Return a column's own flags, and the one mask that `pack` gives all of a row's tokens."""
    packed = spec.axes[:1] == ("token",) and "_mask" in columns
    return flags_of(name, spec, columns) + ["_mask"] * packed


@kernel
def _standardize(
    lines: Array,
    offsets: Ints,
    real: Flags,
    apart: bool,
    epsilon: float,
    figures: Array,
    out: Array,
) -> None:
    means, scales, width = figures[0], figures[1], lines.shape[1]
    for row in range(len(offsets) - 1):
        count = 0
        for k in range(width):
            means[k] = scales[k] = 0
        for i in range(offsets[row], offsets[row + 1]):
            count += real[i]
            for k in range(width * real[i]):
                means[k] += lines[i, k]
        _average(means, count, apart)
        for i in range(offsets[row], offsets[row + 1]):
            for k in range(width * real[i]):
                scales[k] += (lines[i, k] - means[k]) ** 2
        _average(scales, count, apart)
        for k in range(width):
            scales[k] = 1 / math.sqrt(scales[k] + epsilon) if scales[k] else 0
        for i in range(offsets[row], offsets[row + 1]):
            for k in range(width):
                out[i, k] = (lines[i, k] - means[k]) * scales[k] if real[i] else 0


@helper
def _average(sums: Array, count: int, apart: bool) -> None:
    total = 0.0
    for k in range(len(sums)):
        total += sums[k]
    for k in range(len(sums)):
        sums[k] = (sums[k] if apart else total / len(sums)) / max(count, 1)
