"""Datasets that are made of arrays, or of other datasets."""

from collections.abc import Iterable
from typing import Any

from feedline.core.errors import ArgumentError
from feedline.datasets.dataset import Dataset, table_of
from feedline.datasets.source_table import SourceTable
from feedline.datasets.table import Table
from feedline.datasets.views.concatenation import Concatenation
from feedline.datasets.views.joining import Join
from feedline.datasets.views.mixture import first_epoch_of, mixture_of
from feedline.formats.arrays import ArraySource


def from_arrays(nest: Any) -> Dataset:
    """Return a dataset of arrays that are in memory.

    Examples:
        >>> rows = fl.from_arrays({"x": np.eye(2), "tokens": [[5, 6], [7]]})
        >>> len(rows), rows[1]
        (2, {'x': array([0., 1.]), 'tokens': array([7])})

    Args:
        nest: An array, or dicts and tuples of arrays, whose first axis runs over the rows. Batches
            keep the nesting and the dtypes. The arrays are not copied, so leave them unchanged.

    Raises:
        ArgumentError: The arrays differ in their number of rows.
    """
    return Dataset(SourceTable(ArraySource(nest)))


def concat(datasets: Iterable[Dataset], *, fill: bool = False) -> Dataset:
    """Return one dataset that has the rows of several, end to end.

    Examples:
        >>> fl.concat([fl.from_arrays({"n": [1, 2]}), fl.from_arrays({"n": [3]})]).column("n")
        array([1, 2, 3])

    Args:
        datasets: One or more datasets that have the same columns.
        fill: Whether a dataset may lack a column. That column is then zeros in its rows, and false
            in the added column `_present/<name>`.

    Raises:
        ArgumentError: The datasets' columns do not agree.
    """
    tables = list(map(first_epoch_of, _tables("concat", datasets)))
    return Dataset(Concatenation(list(map(Join(tables, fill).conforming, tables))))


def mix(
    datasets: Iterable[Dataset],
    weights: Iterable[float],
    *,
    size: int | None = None,
    fill: bool = False,
) -> Dataset:
    """Return a dataset whose every epoch takes rows from several datasets, in exact proportion.

    Examples:
        >>> few, many = fl.from_arrays({"n": np.arange(2)}), fl.from_arrays({"n": np.arange(50)})
        >>> np.bincount(fl.mix([few, many], [3, 1], size=8).column("_source"))
        array([6, 2])

    Each dataset runs through epochs of its own. The added column `_source` says which one a row is
    from, counted from 0.

    Args:
        datasets: One or more datasets that have the same columns.
        weights: The share of the rows that each dataset gives. They need not add up to 1.
        size: The number of rows in an epoch. By default it is that of all the datasets together.
        fill: Whether a dataset may lack a column, as for `concat`.

    Raises:
        ArgumentError: The datasets' columns do not agree, or there is not one weight for each.
    """
    listed = list(weights) if isinstance(weights, Iterable) else [weights]
    return Dataset(mixture_of(_tables("mix", datasets), listed, size, fill))


def _tables(caller: str, datasets: Iterable[Dataset]) -> list[Table]:
    several = isinstance(datasets, Iterable) and not isinstance(datasets, Dataset)
    if not (tables := list(map(table_of, datasets)) if several else []):
        raise ArgumentError(f"{caller} needs a list of at least one dataset.")
    return tables
