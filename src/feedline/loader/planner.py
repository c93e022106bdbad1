"""From a table and a loader's options to the plan of a pass, and the table that it reads."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from feedline.arrays.ragged import RaggedArray
from feedline.arrays.types import Column
from feedline.core.errors import ArgumentError
from feedline.core.types import Array
from feedline.datasets.passes.repeating import check_repeatable
from feedline.datasets.passes.scanning import lengths_of
from feedline.datasets.table import Table, digest
from feedline.datasets.views.mixture import mixture_in
from feedline.loader.orders import Orders
from feedline.loader.segmenting import Segmenter
from feedline.loader.state import State, batching_text
from feedline.loader.state_format import damaged
from feedline.planning.buckets import BucketOrder, Buckets
from feedline.planning.plan import Batching, Plan, RowPlan
from feedline.planning.repeats import RepeatedPlan
from feedline.planning.segments import SegmentPlan, Segments
from feedline.storage.numbers import Numbers
from feedline.storage.shared_arrays import key_of


class Planner:
    """Which rows make each step of each pass, and the states that say so."""

    def __init__(
        self,
        table: Table,
        shuffle: bool,
        seed: int,
        pool: int | str,
        group: int | str | None,
        batching: Segments | Buckets | None,
    ) -> None:
        if not isinstance(batching, Segments | Buckets | None):
            raise ArgumentError(
                f"batching must be Segments(steps) or Buckets(by), not {batching!r}."
            )
        self.batching, self.segments = batching, isinstance(batching, Segments)
        self._orders = Orders(table, shuffle, seed, pool, group, self.segments)
        self.table, self.shuffle, self._rows = table, self._orders.shuffle, len(table)
        self._unit: int | None = None
        self._digests: dict[int | None, str] = {}
        self._segmenter: Segmenter | None = None
        self._lengths: Array | Numbers = Numbers(np.empty(0, np.int64))
        if isinstance(batching, Segments):
            self._segmenter = Segmenter(table, batching, self._orders)
            self.table, self._lengths = self._segmenter.table, self._segmenter.lengths
        elif batching:
            rows = mixture.all_rows(table) if (mixture := mixture_in(table)) else table
            if len(rows):
                self._lengths = lengths_of(rows, batching.by, to_sort=True)
            first = np.arange(min(len(rows), 256))
            check_repeatable(rows, [batching.by], first, "ranks would disagree on Buckets", _length)

    def plan(self, batching: Batching, first_epoch: int, start: int) -> Plan:
        """Return the plan of the pass that begins with `first_epoch`, from a position on."""
        if self._segmenter:
            return SegmentPlan(self._segmenter.schedule(batching, first_epoch), batching, start)
        order = self._orders.of_pass(first_epoch)
        if self.batching:
            size = self._unit or batching.size
            unit = size // math.gcd(size, batching.repeats)
            order = BucketOrder(order, self._lengths, unit, first_epoch)
        kind = RepeatedPlan if batching.repeats > 1 else RowPlan
        return kind(order, batching, first_epoch, start)

    def locate(self, batching: Batching, first_epoch: int, position: int) -> tuple[int, int]:
        """Return the epoch at a position of a pass, and the position in that epoch."""
        if not position:
            return first_epoch, 0
        if self._segmenter:
            schedule = self._segmenter.schedule(batching, first_epoch)
            done = schedule.epochs_at(position)
            return first_epoch + done, position - schedule.start_of(done)
        done, position = divmod(position, self._rows * batching.repeats)
        return first_epoch + done, position

    def state(self, batching: Batching, first_epoch: int, position: int, ended: bool) -> State:
        """Return the state at a position of a pass."""
        state = self._orders.state(first_epoch, *self.locate(batching, first_epoch, position))
        return replace(
            state,
            batching=self.describe(batching),
            unit=(self._unit or batching.size) if isinstance(self.batching, Buckets) else None,
            order=self._digest(state.shuffle_group),
            ended=ended,
            repeats=batching.repeats,
            **self._segmenter.state(batching, first_epoch, position) if self._segmenter else {},
        )

    def describe(self, batching: Batching) -> str | None:
        """Return the `batching` of a state."""
        if self._segmenter:
            return self._segmenter.describe(batching)
        return batching_text(self.batching) if self.batching else None

    def resume(self, state: State, batching: Batching, reweight: bool) -> tuple[State, int, int]:
        """Take on what a state overrides, or raise and change nothing.

        Returns the state under today's weights, the first epoch of its pass, and the position.
        """
        state = self._orders.reweighted(state) if reweight else state
        state.check_fits(self.state(batching, 0, 0, False))
        if state.order not in (None, self._digest(state.shuffle_group)):
            raise ArgumentError(
                "The state was saved from the same records, but its rows had other lengths under "
                "Buckets or Segments, or lay in other files. Use the same fields, functions and "
                "files, or start afresh with set_epoch."
            )
        if self._segmenter:
            self._segmenter, first, position = self._segmenter.resumed(state, batching)
            self._orders = self._segmenter.orders
            return state, first, position
        first, period = state.first_epoch_with(batching.epochs), self._rows * batching.repeats
        if state.position >= max(1, period):
            raise damaged("position")
        if state.unit and first != state.first_epoch:
            raise ArgumentError(
                "The state is of a longer pass, whose buckets were cut elsewhere. Resume with the "
                "same epochs."
            )
        self._orders, self._unit = self._orders.resumed(state, first), state.unit
        return state, first, (state.epoch - first) * period + state.position

    def check_cache(self, plan: Plan) -> None:
        """Raise if a shuffle of compressed files would need more than the disk cache holds."""
        self._orders.check_cache(plan.order)

    def _digest(self, group: int | None) -> str:
        """Return a digest of what decides the order, besides the records and the options."""
        if group not in self._digests:
            lengths = self._lengths if isinstance(self._lengths, Numbers) else key_of(self._lengths)
            self._digests[group] = digest(*self._orders.shards(group), lengths)[:32]
        return self._digests[group]


def _length(column: Any) -> Column | None:
    """Return what `Buckets` goes by in a column that a function made."""
    if isinstance(column, RaggedArray):
        return column.lengths
    return column if np.ndim(column) == 1 else None
