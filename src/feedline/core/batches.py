"""Cutting, joining and measuring batches, whatever their columns are."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np

from feedline.core.errors import DataError
from feedline.core.ragged import RaggedArray, offsets_of
from feedline.core.sparse import SparseArray
from feedline.core.types import Batch, Column


class Deferred(ABC):
    """A column whose costly work waits until its values are needed."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def __getitem__(self, rows: Any) -> Self:
        """Return the rows in a slice or an array, still deferred."""

    @abstractmethod
    def followed_by(self, others: Sequence[Column]) -> Self | None:
        """Return this column and `others` end to end, or None if they must be resolved first."""

    @abstractmethod
    def resolve(self) -> Column:
        """Do the work."""


def map_columns(function: Callable[..., Column], batch: Batch, *others: Batch) -> Batch:
    """Return `batch` with `function` applied to each column, and to its like in `others`."""
    if isinstance(batch, Mapping):
        for other in others:
            if not isinstance(other, Mapping) or other.keys() != batch.keys():
                raise DataError(
                    f"One batch mixes rows that have the fields {list(batch)} with rows that have "
                    "others. Give every dataset the same fields."
                )
        return {
            name: map_columns(function, column, *(other[name] for other in others))
            for name, column in batch.items()
        }
    if isinstance(batch, tuple):
        items = [map_columns(function, *columns) for columns in zip(batch, *others, strict=True)]
        return _same_tuple(batch, items)
    return function(batch, *others)


def columns_of(batch: Batch) -> Iterator[Column]:
    """Yield the columns of `batch`."""
    if isinstance(batch, Mapping | tuple):
        for item in batch.values() if isinstance(batch, Mapping) else batch:
            yield from columns_of(item)
    else:
        yield batch


def cut(batch: Batch, bounds: Sequence[int]) -> list[Batch]:
    """Return views of the rows of `batch` between each bound and the next."""
    if len(bounds) == 2:
        return [batch]
    slices = list(itertools.starmap(slice, itertools.pairwise(bounds)))

    def pieces(item: Batch) -> list[Batch]:
        if not isinstance(item, dict | tuple):
            return list(map(item.__getitem__, slices))
        if not item:
            return [type(item)() for _ in slices]
        if isinstance(item, tuple):
            return [_same_tuple(item, row) for row in zip(*map(pieces, item), strict=True)]
        rows = zip(*map(pieces, item.values()), strict=True)
        return [dict(zip(item, row, strict=False)) for row in rows]

    return pieces(batch)


def join(*columns: Column) -> Column:
    """Return the rows of several columns of one kind, end to end."""
    first = columns[0]
    if isinstance(first, Deferred) and (joined := first.followed_by(columns[1:])) is not None:
        return joined
    if any(isinstance(column, Deferred) for column in columns):
        return join(*map(resolved, columns))
    if any(isinstance(column, list) for column in columns):
        return [row for column in columns for row in column]
    if len(kinds := {describe(column) for column in columns}) > 1:
        raise DataError(
            f"One field of a batch is both {' and '.join(sorted(kinds))}. Declare it alike in "
            "every dataset."
        )
    if isinstance(first, RaggedArray):
        lengths = np.concatenate([column.lengths for column in columns])
        return RaggedArray.from_lengths(join(*(column.values for column in columns)), lengths)
    if isinstance(first, SparseArray):
        starts = offsets_of([len(column) for column in columns])
        indices = np.concatenate([column.indices for column in columns])
        indices[:, 0] += np.repeat(starts[:-1], [len(column.values) for column in columns])
        values = join(*(column.values for column in columns))
        return SparseArray(indices, values, (int(starts[-1]), *first.dense_shape[1:]))
    return np.concatenate(columns)


def describe(column: Column) -> str:
    """Return what a row of `column` is, in a few words."""
    if isinstance(column, RaggedArray):
        return f"ragged {describe(column.values)}"
    if isinstance(column, list | Deferred):
        return "arrays"
    if isinstance(column, SparseArray):
        return f"sparse {list(column.dense_shape[1:])}"
    array = np.asarray(column)
    dtype = {"O": "bytes", "S": "text", "U": "text"}.get(array.dtype.kind, array.dtype)
    return f"{dtype} {list(array.shape[1:])}" if array.ndim > 1 else str(dtype)


def resolved(item: Batch) -> Batch:
    """Return a column, or a dict of columns, with all deferred work done."""
    if isinstance(item, dict) and any(isinstance(value, Deferred) for value in item.values()):
        return {name: resolved(column) for name, column in item.items()}
    return item.resolve() if isinstance(item, Deferred) else item


def size_in_memory(item: Any) -> int:
    """Return about how many bytes a batch, a column or a value holds."""
    if isinstance(item, np.ndarray):
        if not item.dtype.hasobject:
            return item.nbytes
        sample = item.reshape(-1)[:: max(1, item.size // 64)]
        return sum(map(size_in_memory, sample)) * item.size // max(1, len(sample))
    if isinstance(item, Mapping | tuple | list):
        return sum(map(size_in_memory, item.values() if isinstance(item, Mapping) else item))
    if isinstance(item, RaggedArray):
        return size_in_memory((item.values, item.offsets))
    if isinstance(item, SparseArray):
        return size_in_memory((item.values, item.indices))
    return 48 + (len(item) if isinstance(item, bytes | str) else int(getattr(item, "nbytes", 0)))


def _same_tuple(like: tuple[Any, ...], items: Sequence[Any]) -> Any:
    return like._make(items) if hasattr(like, "_make") else tuple(items)
