"""The loop over rows, as a worker process runs it. Nothing here imports Numba."""

import copy
import inspect
import itertools
import sys
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np

from feedline.arrays.batches import map_columns
from feedline.arrays.ragged import RaggedArray
from feedline.arrays.types import Nest
from feedline.core.errors import RowError, mark_as_users, renumbering
from feedline.core.types import Ints
from feedline.transforms import seeding
from feedline.transforms.gathering import gathered, packed, snapshot
from feedline.workers.channel import Channel


class TorchImportedError(Exception):
    """The function has imported PyTorch and may have drawn unseeded, so its rows must run again."""


class RowCalls:
    """The part of a runner that goes to the workers."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        try:
            self.takes_rng = "rng" in inspect.signature(function).parameters
        except ValueError:  # A built-in function with no signature.
            self.takes_rng = False

    def __str__(self) -> str:
        return str(getattr(self._function, "__name__", type(self._function).__name__))

    def __call__(
        self,
        batch: Nest,
        seeds: Ints,
        start: int,
        watch: int | None,
        ragged: set[str] | None,
        channel: Channel | None,
    ) -> tuple[Any, bool]:
        """Return the results, stacked if `ragged` is given, and whether a watched row drew.

        `watch` is a number of rows. With None no row may draw: all are watched, and none is seeded.
        """
        function, takes_rng, drew = self._function, self.takes_rng, False
        progress: Any = channel.progress if channel else [0]
        lend = channel.lend if channel else np.ndarray.copy
        torch, modules = seeding.torch_generator(), sys.modules
        columns = map_columns(_rows_of, batch)
        rows, each = _rows_in(columns, len(seeds)), seeds.tolist()
        results: list[Any] = []
        origins: dict[str, str] = {}
        before = watch is None and seeding.states()
        while (number := len(results)) < len(each):
            own, *others = each[number]
            progress[0] = start + number
            if watch is not None:
                seeding.seed(torch, *others)
                before = number < watch and seeding.states()
            try:
                row = rows[number]
                result = (
                    function(row, rng=np.random.default_rng(own)) if takes_rng else function(row)
                )
            except RowError as error:
                raise RowError(start + number, error.problem) from error
            except Exception as error:
                mark_as_users(error, start + number)
                raise
            if not torch and "torch" in modules and (torch := seeding.torch_generator()):
                raise TorchImportedError
            if before and (watch or number == len(each) - 1):
                drew = drew or before != seeding.states()
            if ragged is not None:
                returned, result = result, snapshot(packed(result), lend)
                if not number:
                    origins = _origins(returned, columns)
                for name, old in origins.items():
                    if returned.get(name) is not columns[old][number]:
                        origins = {new: was for new, was in origins.items() if new != name}
            results.append(result)
        if ragged is None:
            return results, drew
        with renumbering(range(start, start + len(each))):
            return (gathered(results, with_heirs(ragged, origins)), origins), drew


def _rows_of(column: Nest) -> list[Any]:
    if type(column) is RaggedArray and type(values := column.values) is np.ndarray:
        values, offsets = np.require(values, requirements="W"), column.offsets.tolist()
        return [values[start:stop] for start, stop in itertools.pairwise(offsets)]
    if isinstance(column, np.ndarray):
        return list(np.require(column, requirements="W"))
    if isinstance(column, list):  # One array may stand for several rows.
        return column if len(set(map(id, column))) == len(column) else list(map(copy.copy, column))
    return [column[row] for row in range(len(column))]


def _rows_in(columns: Nest, count: int) -> list[Any]:
    if type(columns) is dict and columns and all(type(c) is list for c in columns.values()):
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    return [map_columns(lambda column: column[row], columns) for row in range(count)]  # noqa: B023


def origins_in(result: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, str]:
    """Return the old name of each value that is the very object that the function was given."""
    names = {id(value): name for name, value in given.items()}
    return {
        name: name if given.get(name) is value else names[id(value)]
        for name, value in result.items()
        if id(value) in names
    }


def _origins(result: Mapping[str, Any], columns: Nest) -> dict[str, str]:
    """Return `origins_in` for the result of the first row."""
    if not isinstance(columns, dict):
        return {}
    first = {name: column[0] for name, column in columns.items() if isinstance(column, list)}
    return origins_in(result, first)


def with_heirs(names: Collection[str], origins: Mapping[str, str]) -> set[str]:
    """Return the names that columns have after those that were handed on have taken new ones."""
    return {*names} - origins.keys() | {new for new, old in origins.items() if old in names}
