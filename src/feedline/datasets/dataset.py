"""The dataset that users hold: a thin face on a table."""

import operator
import secrets
from collections.abc import Callable, Iterable, Iterator
from typing import Any, overload

import numpy as np
from numpy.typing import ArrayLike

from feedline.core.batches import map_columns, size_in_memory
from feedline.core.errors import ArgumentError, OutOfRangeError
from feedline.core.hashing import keys_of
from feedline.core.ragged import row_number
from feedline.core.request import Request
from feedline.core.types import Batch, Ints
from feedline.datasets.arrays import ArrayTable
from feedline.datasets.table import Table, decode, decode_until_error
from feedline.datasets.views import Concatenation, Mapped, Selection
from feedline.fields.base import Fields
from feedline.transforms.base import Function, Step

_AT_ONCE = 1 << 20  # Bytes of rows that iteration decodes together.


class Dataset:
    """An immutable table of rows that are decoded on demand. `open` and `from_arrays` make one.

    >>> squares = from_arrays({"n": np.arange(10)}).map(lambda batch: {"n": batch["n"] ** 2})
    >>> len(squares[2:5]), int(squares[2:5][-1]["n"])
    (3, 16)
    """

    def __init__(self, rows: "Table | Dataset") -> None:
        """A subclass that adds attributes passes the dataset whose rows it has."""
        self._table = rows if isinstance(rows, Table) else table_of(rows)

    def __repr__(self) -> str:
        return f"<Dataset of {len(self):,} rows with the fields {dict(self.fields)}>"

    def __len__(self) -> int:
        return len(self._table)

    @property
    def fields(self) -> Fields:
        """The fields that read the records, before any `map`."""
        return dict(self._table.fields)

    @overload
    def __getitem__(self, which: int | np.integer[Any]) -> Any: ...
    @overload
    def __getitem__(self, which: slice) -> "Dataset": ...
    def __getitem__(self, which: Any) -> Any:
        """Return one row, without the batch axis, or a view of a slice of the rows."""
        try:
            if isinstance(which, slice):
                return Dataset(Selection(self._table, range(len(self))[which]))
            row = operator.index(which)
        except (TypeError, ValueError):
            raise ArgumentError(
                f"A dataset takes a row number or a slice, not {which!r:.80}. For a list of rows, "
                "use take(rows)."
            ) from None
        rows = np.array([row_number(row, len(self))])
        return _only_row(decode(self._table, _single_rows(rows))[0])

    def __iter__(self) -> Iterator[Any]:
        """Yield the rows one by one. A `Loader` is far quicker."""
        start, count = 0, 1
        while start < len(self):
            rows = np.arange(start, min(start + count, len(self)))
            batches, error = decode_until_error(self._table, _single_rows(rows))
            start += count
            count = min(256, 1 + _AT_ONCE // (1 + size_in_memory(batches[:1])))
            yield from map(_only_row, batches)
            if error:
                raise error

    def take(self, rows: ArrayLike | range) -> "Dataset":
        """Return a view of the listed rows, in that order, or of those where a mask is true."""
        try:
            chosen = np.asarray(rows)
        except ValueError:
            chosen = np.array(None)
        if chosen.dtype == bool and chosen.shape == (len(self),):
            chosen = np.flatnonzero(chosen)
        if chosen.ndim != 1 or (chosen.size and chosen.dtype.kind not in "iu"):
            raise ArgumentError(
                f"take needs a list of row numbers, or a mask of {len(self)} booleans, not "
                f"{rows!r:.80}. For the first n rows, use dataset[:n]."
            )
        if len(outside := chosen[(chosen < -len(self)) | (chosen >= len(self))]):
            raise OutOfRangeError(f"There is no row {outside[0]} among {len(self)} rows.")
        return Dataset(Selection(self._table, chosen.astype(np.int64) % max(1, len(self))))

    def map(self, *transforms: Step | Callable[..., Batch]) -> "Dataset":
        """Return a view whose batches pass through these transforms and functions, in order.

        A function takes a whole batch and returns one with as many rows. It runs on several
        threads at once. If it has a parameter named `rng`, it gets `Draws` for the batch's rows.
        """
        table = self._table
        for step in transforms:
            table = Mapped(table, step if isinstance(step, Step) else Function(step))
        return Dataset(table)


def from_arrays(nest: Any) -> Dataset:
    """Return a dataset whose rows are slices along axis 0 of a nest of dicts and tuples of arrays.

    Batches keep the nesting and the dtypes. The arrays are not copied, so leave them unchanged.
    """
    return Dataset(ArrayTable(nest))


def concat(datasets: Iterable[Dataset]) -> Dataset:
    """Return the datasets end to end. They must give the same columns."""
    several = isinstance(datasets, Iterable) and not isinstance(datasets, Dataset)
    listed = list(datasets) if several else None
    if not listed:
        raise ArgumentError("concat needs a list of at least one dataset.")
    return Dataset(Concatenation([table_of(dataset) for dataset in listed]))


def table_of(dataset: Dataset) -> Table:
    """Return the table behind something that a user passed as a dataset."""
    if not isinstance(dataset, Dataset):
        raise ArgumentError(
            f"Expected a dataset, not {dataset!r:.80}. Make one with feedline.open or from_arrays."
        )
    return dataset._table


def _single_rows(rows: Ints) -> Request:
    """Return a request for a batch of each row, with fresh draws."""
    return Request(rows, keys_of(secrets.randbits(63), rows), list(range(len(rows) + 1)))


def _only_row(batch: Batch) -> Any:
    return map_columns(operator.itemgetter(0), batch)
