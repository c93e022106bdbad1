"""Cutting, joining and measuring batches, whatever their columns are."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar, overload

import numpy as np

from feedline.arrays import frameworks
from feedline.arrays.deferred import Deferred, innermost, is_deferred, loaded, resolved
from feedline.arrays.ragged import RaggedArray, take
from feedline.arrays.runs import offsets_of
from feedline.arrays.sparse import SparseArray
from feedline.arrays.specs import Spec, spec_of
from feedline.arrays.types import Batch, Column, Nest
from feedline.core.errors import ArgumentError, DataError, UnlikeError, renumbering
from feedline.core.types import Array, Ints
from feedline.jit import memory

T = TypeVar("T")


def map_columns(function: Callable[..., Any], batch: Nest, *others: Nest) -> Nest:
    """Return `batch` with `function` applied to each column, and to its like in `others`."""
    if isinstance(batch, Mapping):
        for other in others:
            if not isinstance(other, Mapping) or other.keys() != batch.keys():
                raise DataError(
                    f"One batch mixes rows that have the fields {list(batch)} with rows that have "
                    "others. Give every dataset the same fields."
                )
        mapped = {}
        for name, column in batch.items():
            try:
                mapped[name] = map_columns(function, column, *(other[name] for other in others))
            except UnlikeError as error:
                raise DataError(f"The field {name!r} is {error}") from None
        return mapped
    if isinstance(batch, tuple):
        items = [map_columns(function, *columns) for columns in zip(batch, *others, strict=True)]
        return _same_tuple(batch, items)
    return function(batch, *others)


def columns_of(batch: Nest) -> Iterator[Column]:
    """Yield the columns of `batch`."""
    if not isinstance(batch, (dict, tuple, Mapping)):
        yield batch
        return
    for item in batch if isinstance(batch, tuple) else batch.values():
        yield from (item,) if type(item) is np.ndarray else columns_of(item)


def misfit_in(batch: Nest, rows: int) -> str | None:
    """Describe the first thing in what a user's code gave that is no column of so many rows."""
    for column in batch.values() if type(batch) is dict else columns_of(batch):
        if type(column) is np.ndarray and column.ndim and len(column) == rows:
            continue  # This runs for each column of each batch of a function.
        if isinstance(column, (dict, tuple, Mapping)):
            if found := misfit_in(column, rows):
                return found
            continue
        scalar = isinstance(column, str | bytes) or getattr(column, "ndim", 1) == 0
        if scalar or not hasattr(column, "__len__"):
            return f"{column!r:.80}"
        if len(column) != rows:
            return f"a column of {len(column)} rows"
        if type(column) is RaggedArray and (items := column.offsets[-1]) > len(column.values):
            return f"a RaggedArray of {items} items with {len(column.values)} values"
    return None


def need_dict(batch: Nest, purpose: str) -> None:
    """Raise unless `batch` is a dict."""
    if not isinstance(batch, dict):
        raise ArgumentError(
            f"A batch must be a dict to {purpose}, but it is a {type(batch).__name__}. Put a dict "
            "at the top."
        )


def cut(batch: Nest, bounds: Sequence[int]) -> Iterator[Nest]:
    """Yield views of the rows of `batch` between each bound and the next."""
    if len(bounds) == 2:
        return iter([batch])
    size = bounds[1]
    even = size and list(bounds) == list(range(0, bounds[-1] + 1, size))
    return _pieces(batch, bounds, size if even else 0)


def _pieces(item: Nest, bounds: Sequence[int], size: int) -> Iterator[Nest]:
    """`size` is that of each piece, or 0 if they differ."""
    if size and type(item) is np.ndarray:  # Twice as quick as slicing.
        return iter(item.reshape(len(bounds) - 1, size, *item.shape[1:]))
    if size and type(item) is RaggedArray and type(item.offsets) is np.ndarray:
        edges = item.offsets[::size].tolist()
        offsets = np.empty((len(bounds) - 1, size + 1), item.offsets.dtype)
        offsets[:, 0], ends = 0, item.offsets[1:].reshape(-1, size)
        np.subtract(ends, item.offsets[:-1:size, None], out=offsets[:, 1:])
        values, own = _pieces(item.values, edges, 0), map(np.ndarray.copy, offsets)
        return map(RaggedArray, values, own, itertools.repeat(item.width))
    if not isinstance(item, (dict, tuple)):
        return map(item.__getitem__, map(slice, bounds, bounds[1:]))
    if not item:
        return (type(item)() for _ in bounds[1:])
    columns = item if isinstance(item, tuple) else item.values()
    rows = zip(*[_pieces(column, bounds, size) for column in columns], strict=True)
    if isinstance(item, tuple):
        return (_same_tuple(item, row) for row in rows)
    return map(dict, map(zip, itertools.repeat(list(item)), rows))


def join(*columns: Any) -> Column:
    """Return the rows of several columns of one kind, end to end."""
    first = columns[0]
    if isinstance(first, Deferred) and (joined := first.followed_by(columns[1:])) is not None:
        return joined
    deferred = any(map(is_deferred, columns))  # What such a column holds is not known yet.
    if deferred and not all(isinstance(column, RaggedArray) for column in columns):
        return _Joined(columns, np.arange(sum(map(len, columns))))
    if any(isinstance(column, list) for column in columns):
        return [row for column in columns for row in column]
    if not deferred and len(kinds := {describe(column) for column in columns}) > 1:
        raise UnlikeError(f"both {' and '.join(sorted(kinds))}. Declare it alike throughout.")
    if isinstance(first, RaggedArray):
        lengths = np.concatenate([column.lengths for column in columns])
        width = first.width if all(column.width == first.width for column in columns) else None
        return RaggedArray(join(*(column.values for column in columns)), offsets_of(lengths), width)
    if isinstance(first, SparseArray):
        starts = offsets_of([len(column) for column in columns])
        indices = np.concatenate([column.indices for column in columns])
        indices[:, 0] += np.repeat(starts[:-1], [len(column.values) for column in columns])
        values: Any = join(*(column.values for column in columns))
        return SparseArray(indices, values, (int(starts[-1]), *first.dense_shape[1:]))
    if all(type(column) is np.ndarray and column.dtype == first.dtype for column in columns):
        shape = sum(map(len, columns)), *first.shape[1:]
        return np.concatenate(columns, out=memory.empty(shape, first.dtype))
    dense: Array = frameworks.library_of(first).concatenate(columns)
    return dense


@dataclass(frozen=True, eq=False)
class _Joined(Deferred):
    """Some rows of deferred columns that cannot be one column until they are resolved."""

    parts: Sequence[Column]
    rows: Ints

    @property
    def waits(self) -> bool:  # type: ignore[override]
        return all(innermost(part).waits for part in self.parts if is_deferred(part))

    @property
    def ragged(self) -> bool:  # type: ignore[override]
        return any(map(is_ragged, self.parts))

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, rows: Any) -> "_Joined":
        return _Joined(self.parts, self.rows[rows])

    def size_in_memory(self) -> int:
        return sum(map(size_in_memory, self.parts))

    def spec(self) -> Spec:
        return spec_of(loaded_shares(self)[0][0])

    def resolve(self) -> Column:
        return resolved(self.loaded())

    def loaded(self) -> Column:
        # Once they are loaded, pictures may join, and then decode straight into their places.
        column = interleave(self.shares(loaded))
        return interleave(column.shares(resolved)) if isinstance(column, _Joined) else column

    def shares(self, work: Callable[[Column], T]) -> list[tuple[T, Ints]]:
        """Return what `work` makes of each part's rows, with their positions."""
        starts = offsets_of([len(part) for part in self.parts])
        owners, shares = np.searchsorted(starts, self.rows, "right") - 1, []
        for number in np.unique(owners).tolist() or [0]:
            mine = np.flatnonzero(owners == number)
            with renumbering(mine):
                part = take(self.parts[number], self.rows[mine] - starts[number])
                shares.append((work(part), mine))
        return shares


def loaded_shares(column: Column) -> list[tuple[Column, Ints]]:
    """Return a column as loaded pieces, with the positions of their rows.

    Pictures that were joined, but differ in the work that is left, stay apart and encoded.
    """
    if isinstance(column, Deferred) and not isinstance(column, _Joined):
        column = column.loaded()
    if not isinstance(column, _Joined):
        return [(column, np.arange(len(column)))]
    nested = column.shares(loaded_shares)
    return [(piece, mine[inner]) for pieces, mine in nested for piece, inner in pieces]


@overload
def interleave(shares: Sequence[tuple[Batch, Ints]]) -> Batch: ...
@overload
def interleave(shares: Sequence[tuple[Column, Ints]]) -> Column: ...
def interleave(shares: Sequence[tuple[Nest, Ints]]) -> Nest:
    """Return one batch or column from pieces of it, each with the positions of its rows."""
    pieces, positions = zip(*shares, strict=True)
    if len(pieces) == 1:
        return pieces[0]
    order = np.argsort(np.concatenate(positions), kind="stable")
    return map_columns(lambda *columns: take(join(*columns), order), *pieces)


def as_ragged(column: Column) -> RaggedArray:
    """Return a column as runs along its second axis. Those of a dense one have a `width`."""
    if isinstance(column := loaded(column) if isinstance(column, Deferred) else column, list):
        return RaggedArray.from_lengths(
            [item for row in column for item in row], list(map(len, column))
        )
    if isinstance(column, RaggedArray):
        return column
    dense: Any = column  # An array, or a framework's tensor.
    rows, width, *rest = dense.shape
    return RaggedArray(dense.reshape(rows * width, *rest), np.arange(rows + 1) * width, width)


def is_ragged(column: Column) -> bool:
    """Return whether a column is a `RaggedArray`, or will be one."""
    return isinstance(column, RaggedArray) or (isinstance(column, Deferred) and column.ragged)


def describe(column: Column) -> str:
    """Return what a row of `column` is, in a few words."""
    if isinstance(column, RaggedArray):
        return f"ragged {describe(column.values)}"
    if isinstance(column, list | Deferred):
        return "arrays"
    if isinstance(column, SparseArray):
        return f"sparse {list(column.dense_shape[1:])}"
    array = column if hasattr(column, "dtype") else np.asarray(column)
    kind = getattr(array.dtype, "kind", "")  # PyTorch's types have none.
    dtype = {"O": "bytes", "S": "text", "U": "text"}.get(kind, array.dtype)
    return f"{dtype} {list(array.shape[1:])}" if array.ndim > 1 else str(dtype)


def size_in_memory(item: Any) -> int:
    """Return about how many bytes a batch, a column or a value holds."""
    if isinstance(item, np.ndarray):
        if not item.dtype.hasobject:
            return item.nbytes
        sample = item.reshape(-1)[:: max(1, item.size // 64)].tolist()
        if {bytes}.issuperset(map(type, sample)):
            return (sum(map(len, sample)) // max(1, len(sample)) + memory.OBJECT_SIZE) * item.size
        return sum(map(size_in_memory, sample)) * item.size // len(sample)
    if isinstance(item, (bytes, str)):
        return memory.OBJECT_SIZE + len(item)
    if isinstance(item, (dict, tuple, list, Mapping)):
        return sum(map(size_in_memory, item if isinstance(item, (tuple, list)) else item.values()))
    if isinstance(item, RaggedArray):
        return size_in_memory((item.values, item.offsets))
    if isinstance(item, Deferred):
        return item.size_in_memory()
    if isinstance(item, SparseArray):
        return size_in_memory((item.values, item.indices))
    return memory.OBJECT_SIZE + int(getattr(item, "nbytes", 0))


def _same_tuple(like: tuple[Any, ...], items: Sequence[Any]) -> Any:
    return like._make(items) if hasattr(like, "_make") else tuple(items)
