"""`map_sequences`: a function of each whole sequence, which may also drop steps."""

from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any

import numpy as np

from feedline.arrays.batches import as_ragged
from feedline.arrays.ragged import RaggedArray, take
from feedline.arrays.runs import offsets_of
from feedline.arrays.specs import PICTURES, Spec, Specs, owner_of_companion, spec_of
from feedline.arrays.types import Batch
from feedline.core.errors import ArgumentError
from feedline.core.types import Flags, Ints
from feedline.datasets.passes.scanning import column_of, steps_of
from feedline.datasets.stored.columns import StoredColumns, flattened
from feedline.datasets.stored.functions import FunctionWork
from feedline.datasets.stored.overlay import KeptSteps, Overlay
from feedline.datasets.stored.storing import stored_results
from feedline.datasets.stored.work import Made
from feedline.datasets.stored.wrappers import KEEP, LENGTH, Reply, Sorting, shared_origins
from feedline.datasets.table import Table
from feedline.datasets.views.timing import cut_steps, timed_columns
from feedline.planning.request import Times
from feedline.storage.blocks import BlockCache
from feedline.transforms.stacking import stack_rows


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
    own = [name for name in stored.specs if name != KEEP]
    kept = [name for name in others if name not in own]
    if not own + kept:
        raise ArgumentError("The function of map_sequences returns no column. Return at least one.")
    return Overlay(table, kept, stored, own, offsets, KeptSteps(column_of(stored, KEEP)))


class _Sequences(FunctionWork):
    name = "map_sequences"
    _specs: Specs | None = None

    def __init__(
        self, table: Table, function: Callable[..., Any], reads: Collection[str], steps: Ints | None
    ) -> None:
        self._timed, self._steps = [name for name in reads if table.specs[name].timed], steps
        super().__init__(table, Sorting(function, self._timed), reads)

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
        return StoredColumns.of(specs | {KEEP: spec_of(result[KEEP])}, result)

    def results(self, rows: Ints, cache: BlockCache) -> Made:
        _, result, replies = self._stacked(rows, cache)
        return Made(rows, np.ones_like(rows), flattened(_kept(result, replies)))

    def _stacked(self, rows: Ints, cache: BlockCache) -> tuple[Batch, Batch, list[Reply]]:
        batch = self.taken(rows, cache)
        if self._steps is None:
            lengths = np.max([as_ragged(batch[name]).lengths for name in self._timed], axis=0)
        else:
            lengths = self._steps[rows]
        replies: list[Reply] = self.run({**batch, LENGTH: lengths}, rows)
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


def _kept(result: Batch, replies: list[Reply]) -> Batch:
    """Return the results without the steps that are dropped, and with the runs of the others."""
    lengths = np.array([reply.length for reply in replies])
    joined, starts = np.ones(lengths.sum(), bool), offsets_of(lengths)
    for start, reply in zip(starts[:-1].tolist(), replies, strict=True):
        if reply.keep is not None:
            joined[start : start + reply.length] = reply.keep
    result = {**result, KEEP: _runs_of(joined, starts)}
    if joined.all():
        return result
    timed = {name: spec_of(result[name]).item().inside("time") for name in replies[0].timed}
    whole = cut_steps(result, timed, Times(lengths))
    offsets = (items := np.flatnonzero(joined)).searchsorted(starts)
    return result | {
        n: RaggedArray(take(as_ragged(whole[n]).values, items), offsets) for n in timed
    }


def _runs_of(flags: Flags, offsets: Ints) -> RaggedArray:
    """Return what is stored under `KEEP`, given the flags of some sequences end to end."""
    apart = np.insert(flags, offsets[1:], False)  # So no run reaches into the next sequence.
    starts = offsets + np.arange(len(offsets))
    edges = np.flatnonzero(np.diff(apart, prepend=False)).reshape(-1, 2)
    firsts = edges[:, 0].searchsorted(starts)
    edges -= np.repeat(starts[:-1], counts := np.diff(firsts))[:, None]
    runs = np.insert(edges, firsts[1:], np.diff(offsets)[:, None], axis=0)
    return RaggedArray.from_lengths(runs, counts + 1)
