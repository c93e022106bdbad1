"""How the dicts that a function returns for some rows become columns, as in a worker."""

import contextlib
import copy
import itertools
import struct
import sys
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from feedline.arrays.batches import join, map_columns
from feedline.arrays.deferred import innermost
from feedline.arrays.ragged import RaggedArray
from feedline.arrays.runs import offsets_of, owner_of
from feedline.arrays.sparse import SparseArray
from feedline.arrays.specs import Spec, unsized
from feedline.arrays.types import Nest
from feedline.core.errors import ArgumentError, RowError
from feedline.core.types import Array
from feedline.workers.channel import LARGE

_NUMBERS = frozenset({bool, int, float, complex})
_PLAIN = _NUMBERS | {str, bytes}
UNKNOWN = np.dtype([])
"""The dtype of the values of lists that are all empty."""


class _Integers:
    """A list of Python's integers, packed while they are still in the processor's cache."""

    def __init__(self, values: list[int]) -> None:
        self.packed = struct.Struct(f"{len(values)}q").pack(*values)

    def __len__(self) -> int:
        return len(self.packed) // 8

    def __iter__(self) -> Iterator[int]:
        return iter(memoryview(self.packed).cast("q"))


def snapshot(result: Any, lend: Callable[[Array], Array] = np.ndarray.copy) -> dict[str, Any]:
    """Return a row in NumPy's and Python's types, which the function's next call cannot change."""
    if type(result) is not dict and not isinstance(result, Mapping):
        raise ArgumentError(
            f"A function of a row must return a dict of columns, not {result!r:.80}."
        )
    return {n: v if type(v) in _PLAIN else _copied(v, lend) for n, v in result.items()}


def packed(result: Any) -> Any:
    """Return a row whose long lists of integers are in the form that `gathered` takes quickest."""
    for name, value in result.items() if type(result) is dict else ():
        if type(value) is list and len(value) > 16 and type(value[0]) is int:
            with contextlib.suppress(struct.error):  # It holds other things too.
                result = {**result, name: _Integers(value)}
    return result


def _copied(value: Any, lend: Callable[[Array], Array] = np.ndarray.copy) -> Any:
    if type(value) is not np.ndarray:
        if isinstance(value, list | range):
            return list(value if not value or type(value[0]) in _PLAIN else map(_copied, value))
        if isinstance(value, np.generic):
            return value
        if isinstance(value, Mapping):
            return snapshot(value)
        if isinstance(value, tuple):
            return tuple(map(_copied, value))
        if isinstance(value, RaggedArray | SparseArray):
            return copy.deepcopy(value)
        if (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
            value = value.numpy(force=True)
        elif hasattr(type(value), "__array__") or hasattr(type(value), "__array_interface__"):
            value = np.asarray(value)
        else:
            return value
    if not value.ndim:
        return value[()]
    return lend(value) if value.nbytes >= LARGE else value.copy()


def gathered(rows: list[Any], ragged: Collection[str], prefix: str = "") -> Nest:
    """Return the columns of snapshots. Arrays that are large or unlike stay in a list."""
    first = rows[0]
    names = first.keys() if isinstance(first, dict) else range(len(first))
    for number, row in enumerate(rows):
        if (row.keys() if isinstance(row, dict) else range(len(row))) != names:
            raise other_columns_error(number, row, first)
    columns = {}
    for name in names:
        values, path = [row[name] for row in rows], f"{prefix}{name}"
        if {dict, tuple}.issuperset(map(type, values)):
            columns[name] = gathered(values, ragged, f"{path}/")
        else:
            columns[name] = _column(values, path, path in ragged)
    return columns if isinstance(first, dict) else tuple(columns.values())


def other_columns_error(number: int, row: Any, first: Any) -> RowError:
    """Return the error for a row whose columns are not those of the first."""
    now, was = (list(each) if isinstance(each, dict) else len(each) for each in (row, first))
    return RowError(
        number,
        f"the function returned the columns {now} for it, but {was} for another row. Give every "
        "row the same columns.",
    )


def _column(values: list[Any], name: str, ragged: bool = False) -> Nest:
    kinds = set(map(type, values))
    if not values:
        return np.empty(0, UNKNOWN)
    if kinds <= {str} or kinds <= {bytes}:
        return np.fromiter(values, object, len(values))
    if kinds == {int}:
        try:
            return np.fromiter(values, np.int64, len(values))
        except OverflowError:
            place = next(i for i, value in enumerate(values) if not -(1 << 63) <= value < 1 << 63)
            problem = f"the function's {name!r} does not fit int64. Return it as np.uint64."
            raise RowError(place, problem) from None
    if all(issubclass(kind, int | float | complex | np.number | np.bool_) for kind in kinds):
        return np.array(values)
    if len(kinds) == 1 and isinstance(values[0], np.generic):
        return np.array(values)
    if kinds == {np.ndarray} and not ragged:
        small = values[0].nbytes < LARGE
        return np.array(values) if small and len(set(map(form_of, values))) == 1 else values
    if kinds <= {list, _Integers, np.ndarray, RaggedArray}:
        return _ragged(values, name, kinds)
    if kinds == {SparseArray}:
        return join(*map(_as_one_row, values))
    if len(kinds) == 1:
        raise ArgumentError(
            f"A function of a row gave {name!r} as {values[0]!r:.80}, which cannot be stacked. "
            "Return arrays, tensors, pictures, numbers, strings or lists of those."
        )
    place = next(i for i, value in enumerate(values) if type(value) is not type(values[0]))
    now, was = (type(values[i]) for i in (place, 0))
    raise unlike_error(place, name, *("list" if k is _Integers else k.__name__ for k in (now, was)))


def _ragged(values: list[Any], name: str, kinds: set[type]) -> RaggedArray:
    offsets = offsets_of(np.fromiter(map(len, values), np.int64, len(values)))
    if kinds == {RaggedArray}:
        return RaggedArray(join(*values), offsets)
    if _Integers in kinds and kinds <= {list, _Integers}:
        short = (value for value in values if type(value) is list)
        if {int}.issuperset(map(type, itertools.chain.from_iterable(short))):
            with contextlib.suppress(struct.error):
                each = [(v if type(v) is _Integers else _Integers(v)).packed for v in values]
                return RaggedArray(np.frombuffer(bytearray().join(each), np.int64), offsets)
    filled = [value for value in values if len(value)] or values[:1]
    arrays = all(type(value) is np.ndarray for value in filled)
    if arrays and len({(unsized(value.dtype), value.shape[1:]) for value in filled}) == 1:
        return RaggedArray(np.concatenate(filled), offsets)
    items = list(itertools.chain.from_iterable(values))
    if items and type(items[0]) is tuple:  # Such as the offsets of tokens.
        items = list(map(np.array, items))
    try:
        column = _column(items, name)
    except RowError as error:
        raise RowError(owner_of(error.row, offsets), error.problem) from None
    if isinstance(column, list):
        alike = len(set(map(form_of, column))) == 1
        column = np.array(column) if alike else [array.copy() for array in column]
    return RaggedArray(column, offsets)


def _as_one_row(value: SparseArray) -> SparseArray:
    indices = np.pad(value.indices, [(0, 0), (1, 0)])
    return SparseArray(indices, value.values, (1, *value.dense_shape))


def form_of(array: Array) -> tuple[Any, ...]:
    """Return what arrays must share to be stacked."""
    return array.dtype.kind if array.dtype.kind in "SU" else array.dtype, array.shape


def unlike_error(row: int, name: str, now: str, was: str) -> RowError:
    """Return the error for a value that does not stack with an earlier one."""
    return RowError(
        row,
        f"the function gave {name!r} as {now} for it, but as {was} for another row, and those do "
        "not stack. Give every row one dtype and shape, or return a list, which becomes ragged.",
    )


def typed(column: Nest, like: Spec | None) -> Nest:
    """Return a column in which lists that are all empty are as `like` says, or else of int64."""
    if isinstance(column, dict | tuple):
        return map_columns(lambda inner: typed(inner, None), column)
    if isinstance(column, RaggedArray) and is_untyped(column):
        inner = like.item() if like and like.axes else None
        return replace(column, values=typed(column.values, inner))
    if not is_untyped(column):
        return column
    if like and 0 in like.ragged:
        return RaggedArray(typed(column, like.item()), np.zeros(1, np.int64))
    return np.empty((0, *(size or 0 for size in like.shape)), like.dtype) if like else np.arange(0)


def is_untyped(column: Nest) -> bool:
    """Return whether a column came from lists that are all empty."""
    return getattr(innermost(column), "dtype", None) == UNKNOWN
