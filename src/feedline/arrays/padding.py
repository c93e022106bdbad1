"""Runs of any kind of column, each cut or filled to one length."""

from typing import Any

import numpy as np

from feedline.arrays.deferred import Deferred, resolved
from feedline.arrays.ragged import RaggedArray, filler, pad_runs
from feedline.arrays.runs import as_steps_of_rows, offsets_of
from feedline.arrays.sparse import SparseArray
from feedline.arrays.types import Column
from feedline.core.errors import renumbering
from feedline.core.types import Flags, Ints
from feedline.jit import memory
from feedline.jit.kernel import brief_kernel, lock_again, unlock_for


def padded(values: Column, starts: Ints, stops: Ints, length: int, fill: Any = 0) -> Column:
    """Return a row of `length` items for each run: dense if `values` is, or once it is resolved."""
    if isinstance(values, np.ndarray):
        return pad_runs(values, starts, stops, length, fill)
    if isinstance(values, Deferred) and values.by_runs:
        kept = RaggedArray.from_lengths(values, counts := np.minimum(stops - starts, length))
        numbers: Any = resolved(kept.with_values(values.runs(starts, counts)))
        return pad_runs(numbers.values, kept.offsets[:-1], kept.offsets[1:], length, fill)
    real = real_items(starts, stops, length).reshape(-1)
    rows = np.minimum(starts[:, None] + np.arange(length), np.maximum(stops - 1, 0)[:, None])
    offsets = np.arange(len(starts) + 1) * length
    with as_steps_of_rows(offsets):
        items = gathered(values, rows.reshape(-1), real, fill)
    if isinstance(items, SparseArray):
        indices = np.column_stack([*np.divmod(items.indices[:, 0], length), items.indices[:, 1:]])
        return SparseArray(indices, items.values, (len(starts), length, *items.dense_shape[1:]))
    return RaggedArray(items, offsets, length).with_values(items)


def real_items(starts: Ints, stops: Ints, length: int) -> Flags:
    """Return which items of the padded runs are not padding."""
    real = memory.empty((len(starts), length), bool)
    _mark(starts, stops, real)
    return real


def gathered(values: Column, rows: Ints, real: Flags, fill: Any) -> Column:
    """Return `values[rows]`, with padding where `real` is false."""
    if isinstance(values, Deferred):
        if len(values) and (result := values.padded(rows, real, fill)) is not None:
            return result
        used = np.flatnonzero(real) if real.any() else np.arange(min(len(values), len(rows), 1))
        with renumbering(used):
            values, rows = values[rows[used]].loaded(), (np.cumsum(real) - 1).clip(0)
            if isinstance(values, Deferred):  # Pictures can be padded before they are decoded.
                if len(values) and (result := values.padded(rows, real, fill)) is not None:
                    return result
                values = resolved(values)
    if isinstance(values, np.ndarray):
        return pad_runs(values, rows * real, (rows + 1) * real, 1, fill)[:, 0]
    if isinstance(values, list):
        like = [values[row] for row in rows] if values else [np.empty((0, 0, 3), "u1")] * len(rows)
        pairs = zip(like, real, strict=True)
        return [
            item if true else np.full_like(item, filler(fill, item.dtype)) for item, true in pairs
        ]
    if isinstance(values, RaggedArray) and values.width is not None:
        return padded(
            values.values,
            rows * real * values.width,
            (rows + 1) * real * values.width,
            values.width,
            fill,
        )
    kept: Any = values[rows[real]]
    if isinstance(kept, SparseArray):
        kept.indices[:, 0] = np.flatnonzero(real)[kept.indices[:, 0]]
        return SparseArray(kept.indices, kept.values, (len(rows), *kept.dense_shape[1:]))
    lengths = np.zeros(len(rows), np.int64)
    lengths[real] = kept.lengths
    return RaggedArray(kept.values, offsets_of(lengths))


@brief_kernel
def _mark(starts: Ints, stops: Ints, real: Flags) -> None:
    state = unlock_for(real.size >> 6)
    for row in range(len(starts)):
        count, own = stops[row] - starts[row], real[row]
        for i in range(len(own)):
            own[i] = i < count
    lock_again(state)
