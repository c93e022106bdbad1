"""Arrays whose rows differ in length."""

import functools
import importlib
import itertools
import numbers
import operator
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from feedline.arrays import frameworks
from feedline.arrays.runs import offsets_of, runs
from feedline.core.errors import ArgumentError, OutOfRangeError, RowError
from feedline.core.options import whole_number
from feedline.core.types import Array, Bytes, Ints
from feedline.jit import memory

_IN_TURN = np.empty(0, np.int64)


@dataclass(eq=False, slots=True)
class RaggedArray:
    """Rows of different lengths, end to end: row `i` is `values[offsets[i]:offsets[i + 1]]`.

    Examples:
        >>> tokens = fl.RaggedArray.from_lengths(np.array([5, 6, 7]), [2, 0, 1])
        >>> tokens[0]
        array([5, 6])
        >>> tokens.to_dense(fill=-1)
        array([[ 5,  6],
               [-1, -1],
               [ 7, -1]])

    An integer index gives one row. A slice, a list of numbers or a mask gives a `RaggedArray`.

    Args:
        values: The items of all the rows. They may have further axes, or be ragged themselves.
        offsets: Where each row starts, and then where the last one ends. They run from 0 to
            `len(values)`.
        width: The length that every row was padded to, if `values` cannot be one dense array. It is
            None for rows that were not padded.
    """

    values: Any
    offsets: Ints
    width: int | None = None
    """The length that every row was padded to, when `values` cannot be one dense array."""

    @classmethod
    def from_lengths(cls, values: Any, lengths: Any) -> Self:
        """Cut an array into rows of the given lengths.

        Examples:
            >>> fl.RaggedArray.from_lengths(np.array([5, 6, 7]), [2, 0, 1]).offsets
            array([0, 2, 2, 3])

        Args:
            values: The items of all the rows, end to end. They are not copied.
            lengths: The number of items in each row. They must add up to `len(values)`.
        """
        return cls(values, offsets_of(lengths))

    @property
    def lengths(self) -> Ints:
        """The length of each row."""
        return self.offsets[1:] - self.offsets[:-1]

    def checked_offsets(self) -> Ints:
        """Return `offsets`, once it is sure that a kernel may follow them."""
        return self.measured()[0]

    def measured(self) -> tuple[Ints, int]:
        """Return the checked offsets, and the length of the longest row."""
        offsets = (
            self.offsets if type(self.offsets) is np.ndarray else frameworks.on_host(self.offsets)
        )
        offsets = np.ascontiguousarray(offsets, np.int64)
        if offsets.ndim != 1 or (longest := _kernels().longest_row(offsets, len(self.values))) < 0:
            raise ArgumentError("A RaggedArray's offsets must rise from 0 to its number of values.")
        return offsets, longest

    def with_values(self, values: Any) -> "RaggedArray | Any":
        """Return the same rows with other values. Rows that were padded become a plain array.

        Examples:
            >>> tokens = fl.RaggedArray.from_lengths(np.array([5, 6, 7]), [2, 1])
            >>> tokens.with_values(tokens.values * 10)[0]
            array([50, 60])

        Args:
            values: An item in place of each one in `self.values`.
        """
        if self.width is not None and isinstance(values, np.ndarray):
            return values.reshape(len(self), self.width, *values.shape[1:])
        return RaggedArray(values, self.offsets, self.width)

    def to(self, *arguments: Any, **options: Any) -> "RaggedArray":
        """Return rows of PyTorch tensors on another device, as trainers move a batch.

        Examples:
            >>> import torch
            >>> fl.RaggedArray(torch.arange(3), torch.tensor([0, 2, 3])).to("cpu").offsets
            tensor([0, 2, 3])

        Args:
            *arguments: What `torch.Tensor.to` takes, such as a device. A dtype applies only to the
                values.
            **options: Its keyword arguments, such as `non_blocking`.
        """
        values = frameworks.moved(self.values, *arguments, **options)
        return RaggedArray(values, frameworks.moved_like(self.offsets, values), self.width)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __eq__(self, other: object) -> Any:
        if isinstance(other, numbers.Number | np.generic | bytes | str):
            raise ArgumentError(
                f"A RaggedArray has many values in a row, so it cannot be compared with "
                f"{other!r:.40}. Compare its .values, its .lengths or a column of .to_dense()."
            )
        return NotImplemented

    __hash__ = object.__hash__

    def __iter__(self) -> Iterator[Any]:
        return (self[i] for i in range(len(self)))

    def __getitem__(self, which: Any) -> Any:
        """Return one row, or a `RaggedArray` of the rows in a slice, a list or a mask."""
        if isinstance(which, tuple) and len(which) == 1:  # As np.nonzero gives it.
            (which,) = which
        if isinstance(which, tuple):
            raise ArgumentError("A RaggedArray takes only rows as an index. Use .to_dense() first.")
        if isinstance(which, slice) and which.step in (None, 1):
            start, stop, _ = which.indices(len(self))
            offsets = self.offsets[start : max(start, stop) + 1]
            return RaggedArray(
                self.values[offsets[0] : offsets[-1]], offsets - offsets[0], self.width
            )
        if isinstance(which, slice) or np.ndim(which):
            lengths = self.lengths[which]
            values = take_runs(self.values, self.offsets[:-1][which], lengths)
            return RaggedArray(values, offsets_of(lengths), self.width)
        row = row_number(which, len(self))
        return _stacked(self.values[self.offsets[row] : self.offsets[row + 1]])

    def to_dense(self, fill: Any = 0, length: int | None = None) -> Array:
        """Return the rows padded to one length, as an array of `[rows, length, ...]`.

        Examples:
            >>> fl.RaggedArray.from_lengths(np.array([5, 6, 7]), [2, 1]).to_dense(length=3)
            array([[5, 6, 0],
                   [7, 0, 0]])

        Args:
            fill: The value after the end of each row. For bytes, the default stands for `b""`.
            length: The length of every row in the result. By default it is that of the longest.
                Inner ragged axes are always padded to their longest.

        Raises:
            RowError: A row is longer than `length`.
        """
        offsets, longest = self.measured()
        length = longest if length is None else whole_number("length", length)
        if longest > length:
            raise RowError(
                int(self.lengths.argmax()),
                f"it has {longest} values, more than length={length}. Raise the length, or leave "
                "it out to pad to the longest row.",
            )
        values = self.values
        nested = hasattr(values, "offsets") or hasattr(values, "dense_shape")
        values = values.to_dense(fill) if nested else _stacked(values)
        if isinstance(values, list):
            raise ArgumentError("These items differ in shape. Resize them before padding.")
        if isinstance(values, np.ndarray):
            return pad_runs(values, offsets[:-1], offsets[1:], length, fill)
        items = pad_runs(np.arange(len(values)), offsets[:-1], offsets[1:], length, -1)
        return frameworks.take_with_fill(values, items, fill)  # type: ignore[no-any-return]


def pad_runs(
    values: Array,
    starts: Ints,
    stops: Ints,
    length: int,
    fill: Any,
    into: tuple[Array, Ints] | None = None,
) -> Array:
    """Return `[len(starts), length, ...]`: each run of `values`, cut or filled to `length`.

    For numbers, `into` may name an array to fill, and a row of it for each run.
    """
    shape = (len(starts), length, *values.shape[1:])
    dense, rows = into or (memory.empty(shape, values.dtype), _IN_TURN)
    if values.dtype.hasobject:
        lengths = np.minimum(stops - starts, length)
        dense[...] = filler(fill, values.dtype)
        dense[np.arange(length) < lengths[:, None]] = values[runs(starts, lengths)]
    elif dense.size:
        padding = np.zeros(dense.shape[1:], values.dtype)
        if fill != 0:
            padding[...] = filler(fill, values.dtype)
        _kernels().pad_bytes(
            as_bytes(values), starts, stops, length, as_bytes(padding), rows, as_bytes(dense)
        )
    return dense


def _stacked(items: Any) -> Any:
    """Return a list of arrays as one array, if they are alike."""
    if isinstance(items, list) and len({np.shape(item) for item in items}) <= 1:
        return np.array(items)
    return items


def ragged_if_lists(column: Any) -> Any:
    """Return a list of lists of numbers, as tokenizers give ids, as a `RaggedArray`.

    Flat arrays count as lists. Any other column is returned as it is.
    """
    objects = isinstance(column, np.ndarray) and column.dtype.hasobject and column.ndim == 1
    if not (objects or type(column) is list) or not len(column):
        return column
    if all(type(row) is list for row in column):
        flat = list(itertools.chain.from_iterable(column))
        if not isinstance(flat[0] if flat else 0, numbers.Real):
            return column
        values = np.array(flat, None if flat else np.int64)
    elif all(type(row) is np.ndarray and row.ndim == 1 for row in column):
        values = np.concatenate([row for row in column if len(row)] or column[:1])
    else:
        return column
    if values.dtype.kind not in "biuf":
        return column
    return RaggedArray.from_lengths(values, list(map(len, column)))


def take(column: Any, rows: Ints) -> Any:
    """Return the given rows of any column."""
    if isinstance(column, np.ndarray) and column.flags.c_contiguous:
        # This is the quicker, but it would copy any other array whole.
        if _is_large(column, len(rows)) and rows.min() >= 0 and rows.max() < len(column):
            taken = memory.empty((*rows.shape, *column.shape[1:]), column.dtype)
            return column.take(rows, axis=0, out=taken, mode="clip")  # "raise" would copy twice.
        return column.take(rows, axis=0)
    return [column[row] for row in rows] if isinstance(column, list) else column[rows]


def take_runs(column: Any, starts: Ints, lengths: Ints) -> Any:
    """Return runs of a column's rows, end to end. Large ones need no index for each row."""
    if getattr(column, "by_runs", False):  # It is `Deferred`.
        return column.runs(starts, lengths)
    plain = type(column) is np.ndarray and column.flags.c_contiguous
    if plain and _is_large(column, int(lengths.sum()), least=8):
        stops = starts + lengths
        if min(starts.min(), lengths.min()) >= 0 and stops.max() <= len(column):
            copies = importlib.import_module("feedline.arrays.run_copies")  # As in `_kernels`.
            return copies.joined_runs(
                [column], 0, starts.astype(np.int64), lengths.astype(np.int64)
            )
    return take(column, runs(starts, lengths))


def _is_large(array: Array, rows: int, least: int = 0) -> bool:
    """Return whether so many rows, each of `least` bytes or more, are worth a recycled buffer."""
    if type(array) is not np.ndarray or not array.size or array.dtype.hasobject:
        return False
    return memory.is_recycled(rows * max(least, array.nbytes // len(array)) // 4)


def row_number(index: Any, count: int) -> int:
    """Return the row that `index` names among `count`, counting from the end if negative."""
    row = operator.index(index)
    if not -count <= row < count:
        raise OutOfRangeError(f"There is no row {row} among {count} rows.")
    return row % count


def filler(fill: Any, dtype: np.dtype[Any]) -> Array:
    """Return `fill` as a scalar of `dtype`."""
    if dtype.hasobject:
        return np.array(b"" if fill == 0 else fill, object)
    try:
        scalar = np.array(fill, dtype)
    except (OverflowError, TypeError, ValueError):
        scalar = None
    if scalar is None or (dtype.kind in "biu" and np.any(scalar != fill)):
        raise ArgumentError(f"fill={fill!r} does not fit {dtype}. Choose another fill or dtype.")
    return scalar


def as_bytes(array: Array) -> Bytes:
    """Return the bytes of `array` in row-major order, without a copy if it lies that way."""
    return array.ravel().view(np.uint8)


@functools.cache
def _kernels() -> Any:
    """Import the kernels late, since Numba would take most of a worker process's start."""
    return importlib.import_module("feedline.arrays.ragged_kernels")
