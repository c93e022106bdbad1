"""The field that pairs lists of indices with a list of values."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from feedline.arrays.sparse import SparseArray
from feedline.arrays.specs import Spec
from feedline.core.calls import call_text
from feedline.core.errors import ArgumentError, RowError
from feedline.core.types import Ints
from feedline.fields.base import Columns, KeySpec
from feedline.fields.cache_keys import keyed_by_repr
from feedline.fields.dtypes import declared_dtype, dtype_name, stored_type, values_as
from feedline.fields.shapes import Shape, ShapeLike
from feedline.jit import memory
from feedline.jit.kernel import kernel


@keyed_by_repr
class Sparse:
    """A field for values at stored indices. A batch is a `SparseArray` of `[B, *size]`.

    Examples:
        >>> with fl.Writer("clicks") as writer:
        ...     writer.write({"item": [3, 0], "count": [7, 9]})
        >>> clicks = fl.Sparse("int64", 4, index_key="item", value_key="count")
        >>> fl.open("clicks", {"clicks": clicks})[0]["clicks"].to_dense()
        array([9, 0, 0, 7])

    Args:
        dtype: The type of the values.
        size: The size of a row, or one size for each index key.
        index_key: The int64 key that holds the indices, or a list of keys with one for each axis.
            Repeated indices are kept.
        value_key: The key that holds a value for each index.
        sort: Whether to sort each row's entries by index. Otherwise they keep the stored order.
    """

    def __init__(
        self,
        dtype: DTypeLike,
        size: ShapeLike,
        *,
        index_key: str | Sequence[str],
        value_key: str,
        sort: bool = True,
    ) -> None:
        self.dtype, self.size = declared_dtype(dtype), Shape(size)
        self.index_key, self.value_key, self.sort = index_key, value_key, sort
        keys: Any = index_key if isinstance(index_key, list | tuple) else [index_key]
        self._indices = [KeySpec(key, "int64") for key in keys]
        self._values = KeySpec(value_key, stored_type(self.dtype))
        if -1 in self.size.sizes or not keys:
            raise ArgumentError("Sparse needs at least one index key, and a size for each.")
        if self.size.static is not None:
            self._check_axes(self.size.static)

    def __repr__(self) -> str:
        keys = {"index_key": self.index_key, "value_key": self.value_key}
        return call_text(
            self, dtype_name(self.dtype), self.size, **keys, sort=None if self.sort else False
        )

    def specs(self) -> Spec:
        return replace(self.size.spec(self.dtype), sparse=True)

    def needs(self) -> tuple[KeySpec, ...]:
        return (*self._indices, self._values, *self.size.needs())

    def build(self, parsed: Columns) -> SparseArray:
        stored = parsed.lists(self._values)
        values, offsets = values_as(self.dtype, stored, parsed, self._values), stored.offsets()
        shape = self.size.in_batch(parsed, stored.counts, self._values)
        if parsed.rows:
            self._check_axes(shape)
        indices = memory.empty((len(values), 1 + len(self._indices)), np.int64)
        for axis, spec in enumerate(self._indices, 1):
            lists = parsed[spec]
            if len(wrong := np.flatnonzero(lists.offsets != offsets) - 1):
                raise RowError(
                    wrong[0],
                    f"key {spec.key!r} has {lists.lengths[wrong[0]]} indices, but key "
                    f"{self.value_key!r} has {max(0, stored.counts[wrong[0]])} values. Each value "
                    "needs one index: check the keys.",
                )
            indices[:, axis] = lists.values
        outside, in_order = _number_rows(indices, offsets, np.array(shape, np.int64))
        if outside >= 0:
            raise RowError(
                indices[outside, 0],
                f"the index {indices[outside, 1:].tolist()} of key {self.index_key!r} lies outside "
                f"the size {list(shape)}. Declare a larger size.",
            )
        if self.sort and not in_order:
            order = _sorting(indices, (parsed.rows, *shape))
            indices, values = indices.take(order, axis=0), values.take(order)
        return SparseArray(indices, values, (parsed.rows, *shape))

    def _check_axes(self, shape: tuple[int, ...]) -> None:
        if len(shape) != len(self._indices):
            raise ArgumentError(
                f"Sparse has {len(self._indices)} index keys but the {len(shape)} sizes {shape}. "
                "Give one size for each."
            )


def _sorting(indices: Ints, shape: tuple[int, ...]) -> Ints:
    """Return the order that sorts entries by their indices, and keeps ties as they are."""
    bits = len(indices).bit_length()
    if math.prod(shape) << bits >= 1 << 63:
        return np.lexsort(indices.T[::-1])
    # Sorting single numbers is ten times as quick.
    keys = np.ravel_multi_index(tuple(indices.T), shape) << bits | np.arange(len(indices))
    keys.sort()
    return np.asarray(keys & (1 << bits) - 1)


@kernel
def _number_rows(indices: Ints, offsets: Ints, shape: Ints) -> tuple[int, bool]:
    """Fill in each entry's row. Returns an entry outside `shape` or -1, and whether all rise."""
    in_order = True
    for row in range(len(offsets) - 1):
        for i in range(offsets[row], offsets[row + 1]):
            indices[i, 0] = row
            tied = i > offsets[row]
            for axis in range(1, len(shape) + 1):
                if not 0 <= indices[i, axis] < shape[axis - 1]:
                    return i, in_order
                if tied:
                    in_order &= indices[i, axis] >= indices[i - 1, axis]
                    tied = indices[i, axis] == indices[i - 1, axis]
    return -1, in_order
