"""What a worker runs around a function of `flat_map` or `map_sequences`.

Nothing here imports Numba, which would make a worker's start four times as long.
"""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from feedline.arrays.ragged import RaggedArray
from feedline.arrays.sparse import SparseArray
from feedline.core.errors import ArgumentError
from feedline.core.types import Flags
from feedline.transforms.gathering import snapshot
from feedline.transforms.row_calls import origins_in

KEEP = "_keep"
"""The function's flags. What is stored under this name is the start and stop of each run of kept
steps, and then the sequence's length as a run of none."""
LENGTH = "\0length"


@dataclass(frozen=True, eq=False)
class PerSequence:
    """Marks an array that a function of `map_sequences` returns as one for the whole sequence.

    Examples:
        >>> walks = fl.from_arrays({"at": fl.RaggedArray.from_lengths(np.ones((5, 2)), [2, 3])})
        >>> walks.map_sequences(lambda walk: {"goal": fl.PerSequence(walk["at"][-1])}).columns
        {'goal': float64 [2]}

    Args:
        array: The array. Without the mark, its first axis would be taken for time.
    """

    array: Any


class Wrapper:
    """The part of the work that goes to worker processes with the user's function.

    Its results are copies, which the function's next call cannot change.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self.__name__ = getattr(function, "__name__", type(function).__name__)


class Listing(Wrapper):
    """Collects the rows that a function yields."""

    def __call__(self, row: Any) -> tuple[list[dict[str, Any]], dict[str, str]]:
        """Return the new rows, and the old names of what all of them have as it was given."""
        given = dict(row) if isinstance(row, dict) else {}
        results = self.function(row)
        if isinstance(results, Mapping | str | bytes) or not isinstance(results, Iterable):
            raise ArgumentError(
                f"The function of flat_map must yield rows, or return a list of them, not "
                f"{results!r:.80}. For no rows, return an empty list."
            )
        rows, origins = [], []
        for result in results:
            rows.append(snapshot(result) | _source_in(given))
            origins.append(origins_in(result, given))
        return rows, shared_origins(origins or [{}])


class Reply(NamedTuple):
    """The result of one sequence."""

    values: dict[str, Any]
    timed: set[str]
    origins: dict[str, str]
    length: int
    keep: Flags | None
    """None if every step is kept."""


class Sorting(Wrapper):
    """Tells the results that run over time from those that belong to the sequence."""

    def __init__(self, function: Callable[..., Any], timed: Collection[str]) -> None:
        super().__init__(function)
        self._timed = timed

    def __call__(self, row: dict[str, Any]) -> Reply:
        length, given = int(row.pop(LENGTH)), dict(row)
        if not isinstance(result := self.function(row), Mapping):
            raise ArgumentError(f"{self.__name__} must return a dict, not {result!r:.80}.")
        origins = origins_in(result, given)
        whole = {name: v.array for name, v in result.items() if isinstance(v, PerSequence)}
        values, timed = snapshot({**result, **whole, **_source_in(given)}), set[str]()
        keep = _flags(values.pop(KEEP), length) if KEEP in values else None
        origins.pop(KEEP, None)
        for name, value in values.items():
            if isinstance(value, Mapping | tuple):
                raise ArgumentError(f"{name!r} is a {type(value).__name__}. Return a flat dict.")
            if origins.get(name) in self._timed:
                timed.add(name)
            elif name not in whole and name not in origins and isinstance(value, _ARRAYS):
                if len(value) != length:
                    raise ArgumentError(
                        f"{self.__name__} gave {name!r} {len(value)} entries for a sequence of "
                        f"{length} steps. To drop steps, return _keep. If the array belongs to the "
                        "whole sequence, wrap it in fl.PerSequence."
                    )
                timed.add(name)
        return Reply(values, timed, origins, length, keep)


def _flags(given: Any, length: int) -> Flags:
    keep = np.asarray(given)
    if keep.shape != (length,) or (length and keep.dtype != bool):
        raise ArgumentError(
            f"_keep must be a boolean for each of the {length} steps, not {keep.dtype} of "
            f"shape {keep.shape}."
        )
    return keep.astype(bool)


_ARRAYS = np.ndarray, list, RaggedArray, SparseArray


def shared_origins(each: list[dict[str, str]]) -> dict[str, str]:
    """Return the origins that hold in all of some results."""
    return {name: old for name, old in each[0].items() if all(o.get(name) == old for o in each)}


def _source_in(given: Mapping[str, Any]) -> dict[str, Any]:
    """Return which source of a mixture a row is from, which its results keep."""
    return {"_source": given["_source"]} if "_source" in given else {}
