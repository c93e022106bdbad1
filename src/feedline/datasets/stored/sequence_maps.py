"""`map_sequences`: a function of each whole sequence, which may also drop steps."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from feedline.arrays.batches import as_ragged
from feedline.arrays.ragged import RaggedArray, take
from feedline.arrays.runs import offsets_of
from feedline.arrays.sparse import SparseArray
from feedline.arrays.specs import PICTURES, Spec, Specs, owner_of_companion, spec_of
from feedline.arrays.types import Batch
from feedline.core.errors import ArgumentError
from feedline.core.types import Flags, Ints
from feedline.datasets.passes.scanning import column_of, steps_of
from feedline.datasets.stored.columns import StoredColumns, flattened
from feedline.datasets.stored.functions import (
    FunctionWork,
    Wrapper,
    shared_origins,
    source_in,
)
from feedline.datasets.stored.overlay import KeptSteps, Overlay
from feedline.datasets.stored.storing import stored_results
from feedline.datasets.stored.work import Made
from feedline.datasets.table import Table
from feedline.datasets.views.timing import cut_steps, timed_columns
from feedline.planning.request import Times
from feedline.storage.blocks import BlockCache
from feedline.transforms.gathering import snapshot
from feedline.transforms.row_calls import origins_in
from feedline.transforms.stacking import stack_rows

_KEEP = "_keep"
"""The function's flags. What is stored under this name is the start and stop of each run of kept
steps, and then the sequence's length as a run of none."""
_LENGTH = "\0length"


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


def sequences_mapped(
    table: Table, function: Callable[..., Any], reads: Collection[str] | None, needed: object
) -> Table:
    """Return the sequences after a function. What it does not replace stays where it lies."""
    specs, timed = table.specs, timed_columns(table.specs)
    others = list(specs)
    if reads is None:
        media = [name for name, spec in specs.items() if spec.kind in (*PICTURES, "audio")]
        fields = {*media, *(specs[name].field for name in media)}
        others = [name for name in specs if name in media or owner_of_companion(name) in fields]
        reads = [name for name in specs if name not in media]
    # Only a list that is never absent shows how long its sequence is.
    shown = any(name in timed and 1 not in specs[name].ragged for name in reads)
    work = _Sequences(table, function, reads, None if shown else steps_of(table)[:])
    stored, offsets = stored_results(work, None, needed)
    own = [name for name in stored.specs if name != _KEEP]
    kept = [name for name in others if name not in own]
    if not own + kept:
        raise ArgumentError("The function of map_sequences returns no column. Return at least one.")
    return Overlay(table, kept, stored, own, offsets, KeptSteps(column_of(stored, _KEEP)))


class _Reply(NamedTuple):
    values: dict[str, Any]
    timed: set[str]
    origins: dict[str, str]
    keep: Flags


class _Sorting(Wrapper):
    """Tells the results that run over time from those that belong to the sequence."""

    def __init__(self, function: Callable[..., Any], timed: Collection[str]) -> None:
        super().__init__(function)
        self._timed = timed

    def __call__(self, row: dict[str, Any]) -> _Reply:
        length, given = int(row.pop(_LENGTH)), dict(row)
        if not isinstance(result := self.function(row), Mapping):
            raise ArgumentError(f"{self.__name__} must return a dict, not {result!r:.80}.")
        origins = origins_in(result, given)
        whole = {name: v.array for name, v in result.items() if isinstance(v, PerSequence)}
        values, timed = snapshot({**result, **whole, **source_in(given)}), set[str]()
        keep = np.asarray(values.pop(_KEEP, np.ones(length, bool)))
        if keep.shape != (length,) or (length and keep.dtype != bool):
            raise ArgumentError(
                f"_keep must be a boolean for each of the {length} steps, not {keep.dtype} of "
                f"shape {keep.shape}."
            )
        origins.pop(_KEEP, None)
        for name, value in values.items():
            if isinstance(value, Mapping | tuple):
                raise ArgumentError(f"{name!r} is a {type(value).__name__}. Return a flat dict.")
            if origins.get(name) in self._timed:
                timed.add(name)
            elif name not in whole | origins and isinstance(value, _ARRAYS):
                if len(value) != length:
                    raise ArgumentError(
                        f"{self.__name__} gave {name!r} {len(value)} entries for a sequence of "
                        f"{length} steps. To drop steps, return _keep. If the array belongs to the "
                        "whole sequence, wrap it in fl.PerSequence."
                    )
                timed.add(name)
        return _Reply(values, timed, origins, keep.astype(bool))


_ARRAYS = np.ndarray, list, RaggedArray, SparseArray


class _Sequences(FunctionWork):
    name = "map_sequences"
    _specs: Specs | None = None

    def __init__(
        self, table: Table, function: Callable[..., Any], reads: Collection[str], steps: Ints | None
    ) -> None:
        self._timed, self._steps = [name for name in reads if table.specs[name].timed], steps
        super().__init__(table, _Sorting(function, self._timed), reads)

    def identity(self) -> object:
        return super().identity(), self._steps

    def learn(self, rows: Ints) -> StoredColumns:
        with self.table.locating_errors(rows):
            batch, result, replies = self._stacked(rows, BlockCache())
            origins, specs = shared_origins([reply.origins for reply in replies]), {}
            for name, spec in self.learned(result, origins, batch).items():
                if name not in origins:
                    spec = replace(spec, doubts=spec.doubts - {"time", "steps"})
                if name in replies[0].timed:
                    spec = spec.item().inside("time")
                elif spec.timed:
                    spec = replace(spec, axes=(None, *spec.axes[1:]))
                specs[name] = spec
            result = _kept(result, replies)
        self._specs = specs
        return StoredColumns.of(specs | {_KEEP: spec_of(result[_KEEP])}, result)

    def results(self, rows: Ints, cache: BlockCache) -> Made:
        _, result, replies = self._stacked(rows, cache)
        return Made(rows, np.ones_like(rows), flattened(_kept(result, replies)))

    def _stacked(self, rows: Ints, cache: BlockCache) -> tuple[Batch, Batch, list[_Reply]]:
        batch = self.taken(rows, cache)
        if self._steps is None:
            lengths = np.max([as_ragged(batch[name]).lengths for name in self._timed], axis=0)
        else:
            lengths = self._steps[rows]
        replies: list[_Reply] = self.run({**batch, _LENGTH: lengths}, rows)
        first = replies[0]
        timed = {n for n, spec in self._specs.items() if spec.timed} if self._specs else first.timed
        for row, reply in zip(rows.tolist(), replies, strict=True):
            for name in (reply.timed ^ timed) & reply.values.keys() & {*(self._specs or first[0])}:
                raise ArgumentError(
                    f"{name!r} has an entry for each step in some sequences, and is one value in "
                    f"others, such as {self.table.describe(row)}. Treat every sequence alike."
                )
        like = {name: self.read[old] for name, old in first.origins.items()}
        for name in first.values.keys() - like.keys():
            old = self.read.get(name, Spec())
            if name in timed:
                like[name] = (old.item() if old.timed else Spec()).inside("time")
            elif not old.timed:
                like[name] = old
        like = {name: spec for name, spec in like.items() if spec.dtype is not None or spec.timed}
        return batch, stack_rows([reply.values for reply in replies], self._specs or like), replies


def _kept(result: Batch, replies: list[_Reply]) -> Batch:
    """Return the results without the steps that are dropped, and with the runs of the others."""
    flags = [reply.keep for reply in replies]
    edges = [np.flatnonzero(np.diff(keep, prepend=False, append=False)) for keep in flags]
    runs = [np.append(own, [len(keep)] * 2) for own, keep in zip(edges, flags, strict=True)]
    counts = [len(own) // 2 for own in runs]
    result = {
        **result,
        _KEEP: RaggedArray.from_lengths(np.concatenate(runs).reshape(-1, 2), counts),
    }
    if (joined := np.concatenate(flags)).all():
        return result
    timed = {name: spec_of(result[name]).item().inside("time") for name in replies[0].timed}
    whole = cut_steps(result, timed, Times(np.array([len(keep) for keep in flags])))
    items, offsets = np.flatnonzero(joined), offsets_of([keep.sum() for keep in flags])
    return result | {
        n: RaggedArray(take(as_ragged(whole[n]).values, items), offsets) for n in timed
    }
