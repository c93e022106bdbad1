"""`flat_map`: any number of rows from each row."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from feedline.arrays.batches import map_columns
from feedline.arrays.ragged import RaggedArray, take
from feedline.arrays.runs import as_steps_of_rows, offsets_of, owners_of
from feedline.arrays.specs import Spec, Specs
from feedline.arrays.types import Batch
from feedline.core.types import Ints
from feedline.datasets.stored.columns import StoredColumns, flattened
from feedline.datasets.stored.functions import FunctionWork
from feedline.datasets.stored.overlay import Overlay
from feedline.datasets.stored.storing import stored_results
from feedline.datasets.stored.work import Made
from feedline.datasets.stored.wrappers import Listing, shared_origins
from feedline.datasets.table import Table
from feedline.storage.blocks import BlockCache
from feedline.transforms.stacking import stack_rows, varying_names


def flat_mapped(
    table: Table, function: Callable[..., Any], reads: Collection[str] | None, needed: object
) -> Table:
    """Return the rows that a function makes. With `reads`, each repeats its row's other columns."""
    stored, offsets = stored_results(_Flattening(table, Listing(function), reads), None, needed)
    kept = [] if reads is None else [name for name in table.specs if name not in stored.specs]
    return Overlay(table, kept, stored, list(stored.specs), offsets) if kept else stored


class _Flattening(FunctionWork):
    name = "flat_map"
    _specs: Specs | None = None

    def learn(self, rows: Ints) -> StoredColumns | None:
        with self.table.locating_errors(rows):
            batch = self.taken(rows, BlockCache())
            result, counts, origins = self._stacked(batch, rows)
        if not counts.any():
            return None
        owners = owners_of(offsets_of(counts))
        specs = self.learned(result, origins, map_columns(lambda c: take(c, owners), batch))
        for name in varying_names(like := self._like(flattened(result), 1)) - origins.keys():
            specs[name] = replace(specs[name], shape=like[name].shape)
        self._specs = specs
        return StoredColumns.of(specs, result)

    def results(self, rows: Ints, cache: BlockCache) -> Made:
        result, counts, _ = self._stacked(self.taken(rows, cache), rows)
        return Made(rows, counts, flattened(result))

    def _stacked(self, batch: Batch, rows: Ints) -> tuple[Batch, Ints, dict[str, str]]:
        replies = self.run(batch, rows)
        counts = np.array([len(made) for made, _ in replies], np.int64)
        if not (results := [result for made, _ in replies for result in made]):
            return {}, counts, {}
        origins = shared_origins([found for made, found in replies if made])
        like = self._specs or self._like(results[0], 0) | {
            name: self.read[old] for name, old in origins.items() if old in self.read
        }
        with as_steps_of_rows(offsets_of(counts), "result"):
            return stack_rows(results, like), counts, origins

    def _like(self, result: Mapping[str, Any], outer: int) -> dict[str, Spec]:
        """Return what each value may still be: the column of its name, or one step of that."""
        like = {}
        for name in result.keys() & self.read.keys():
            spec, axes = self.read[name], _axes_in(result[name]) - outer
            while len(spec.axes) > axes:
                spec = spec.item()
            if len(spec.axes) == axes:
                like[name] = spec
        return like


def _axes_in(value: Any) -> int:
    if isinstance(value, RaggedArray):
        return 1 + _axes_in(value.values)
    if isinstance(value, list):
        return 1 + (_axes_in(value[0]) if value else 0)
    return len(getattr(value, "dense_shape", getattr(value, "shape", ())))
