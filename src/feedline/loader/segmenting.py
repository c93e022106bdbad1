"""A loader's part under `Segments`: the lengths, the schedule of each pass, and its state."""

import copy
import functools
from dataclasses import replace
from typing import Any, Self

import numpy as np

from feedline.core.errors import ArgumentError, DataError
from feedline.datasets.passes.scanning import steps_of
from feedline.datasets.table import Table, View
from feedline.datasets.views.mapped import Mapped
from feedline.datasets.views.mixture import mixture_in
from feedline.datasets.views.segments import Segmented
from feedline.loader.orders import Orders
from feedline.loader.state import State, batching_text
from feedline.loader.state_format import damaged
from feedline.planning.mixed_schedule import Checkpoint, MixedSchedule
from feedline.planning.plan import Batching
from feedline.planning.ring_schedule import RingSchedule, Shares
from feedline.planning.schedules import Schedule, Workload
from feedline.planning.scheduling import Histogram, segment_counts
from feedline.planning.segments import Segments
from feedline.storage.shared_arrays import stretches
from feedline.transforms.pad import Pad

_MOST_LANES = 1 << 24


class Segmenter:
    """Makes the schedules of passes, and keeps the latest."""

    def __init__(self, table: Table, segments: Segments, orders: Orders) -> None:
        self._segments, self.orders = segments, orders
        self._mixture = mixture = mixture_in(table)
        self._rows = mixture.all_rows(table) if mixture else table
        members = mixture.members if mixture else [table]
        for top in table, *members:
            _refuse_open_padding(top)
        self.lengths = steps_of(self._rows)
        self._histograms, self._mean_segments, first = list[Histogram](), 0, 0
        given = mixture.blend.counts.tolist() if mixture else [len(table)]
        for member, count in zip(members, given, strict=True):
            rows, first = range(first, first + len(member)), first + len(member)
            self._histograms.append(own := Histogram.of(self.lengths, rows))
            if count and not own.lengths.all():
                self._refuse_empty(rows)
            counts = segment_counts(own.lengths, segments.steps, segments.overlap)
            self._mean_segments += int(counts @ own.totals) * count // max(1, len(member))
        steps = sum(int(own.lengths @ own.totals) for own in self._histograms)
        stored = segments.steps * orders.size / max(1, steps)
        self.table = Segmented(table.by_steps(), self.lengths, segments.steps, stored)
        self._shares: Shares | None = None
        self._latest: dict[tuple[int, int | None, int], Schedule] = {}
        self._resumed: tuple[int, int] | None = None  # The lanes and the first epoch of that pass.
        self._alone = 0
        self._checkpoint: Checkpoint | None = None

    def schedule(self, batching: Batching, first_epoch: int) -> Schedule:
        """Return the schedule of the pass that begins with `first_epoch`."""
        key = batching.size, batching.epochs, first_epoch
        if not (schedule := self._latest.get(key)):
            schedule = self._new_schedule(batching, first_epoch)
            self._latest = dict([*self._latest.items()][-1:]) | {key: schedule}
        return schedule

    def describe(self, batching: Batching) -> str:
        """Return the `batching` of a state."""
        steps = "" if self._mixture else f"{self._shares_of(batching).period} "
        return f"{batching_text(self._segments)} in {steps}global batches of {batching.size}"

    def state(self, batching: Batching, first_epoch: int, step: int) -> dict[str, Any]:
        """Return the fields of a state that decide the rest of its pass."""
        schedule = self.schedule(batching, first_epoch)
        if isinstance(schedule, RingSchedule):
            return {"epochs": batching.epochs, "epochs_alone": schedule.alone}
        assert isinstance(schedule, MixedSchedule)
        known = schedule.checkpoint(step) if step else None
        listed = [known.rounds, *known.free.tolist()] if known and known.rounds else None
        return {"epochs": batching.epochs, "checkpoint": listed}

    def resumed(self, state: State, batching: Batching) -> tuple[Self, int, int]:
        """Return the segmenter that goes on from a state, its pass's first epoch, and the step."""
        first, done, alone = state.first_epoch, state.epoch - state.first_epoch, state.epochs_alone
        waits = (done or state.position) and (done < alone or state.epochs == alone + 1)
        if not self._mixture and (waits or state.version_1_epoch is not None):
            # Its epoch shares no step with another, and so can go on in a pass of any length.
            if state.position >= max(1, self._shares_of(batching).period):
                raise damaged("position")
            first = state.first_epoch_with(batching.epochs)
            done = state.epoch - first
            alone = max(done + 1, alone if first == state.first_epoch else 0)
            new = self._taking_on(state, batching, first, alone)
            return new, first, new.schedule(batching, first).start_of(done) + state.position
        new = self._taking_on(state, batching, first, alone)
        saved = new.schedule(replace(batching, epochs=state.epochs), first)
        step = saved.start_of(done) + state.position
        if new._checkpoint and new._checkpoint.end > step:
            raise damaged("checkpoint")
        if step and (saved.epochs_at(step) != done or step >= (saved.steps or step + 1)):
            raise damaged("position")
        if step and state.epochs != batching.epochs:
            fewer = min(epochs for epochs in (state.epochs, batching.epochs) if epochs)
            ends = new.schedule(replace(batching, epochs=fewer), first).ends()
            if step > ends.min() or step == ends.max():
                raise ArgumentError(
                    f"The state is of a pass with epochs={state.epochs}, in which some rows are "
                    f"already past the end of {fewer} epochs, so this loader's rows would differ. "
                    f"Resume with epochs={state.epochs}, or start afresh with set_epoch."
                )
        return new, first, step

    def _taking_on(self, state: State, batching: Batching, first: int, alone: int) -> Self:
        new = copy.copy(self)
        new.orders, new._latest = self.orders.resumed(state, first), {}
        new._resumed, new._alone = (batching.size, first), alone
        new._checkpoint = _checkpoint_of(state, batching.size)
        return new

    def _new_schedule(self, batching: Batching, first: int) -> Schedule:
        resumed = self._resumed == (batching.size, first)
        order = self.orders.of_pass(first), functools.partial(self.orders.key, first)
        if self._mixture:
            known = self._checkpoint if resumed else None
            return MixedSchedule(self._workload(batching), *order, first, batching.epochs, known)
        shares = self._shares_of(batching)
        return RingSchedule(shares, *order, first, batching.epochs, self._alone * resumed)

    def _shares_of(self, batching: Batching) -> Shares:
        if not self._shares or self._shares.work.lanes != batching.size:
            self._shares = Shares(
                self._workload(batching), self._histograms[0], self.orders.shuffle
            )
        return self._shares

    def _workload(self, batching: Batching) -> Workload:
        if batching.size > _MOST_LANES:
            raise ArgumentError(
                f"Segments takes a global batch of up to {_MOST_LANES:,}. Lower it."
            )
        cut, repeats = self._segments, batching.repeats
        segments = self._mean_segments * repeats
        return Workload(self.lengths, cut.steps, cut.overlap, repeats, batching.size, segments)

    def _refuse_empty(self, rows: range) -> None:
        for part in stretches(len(rows)):
            lengths = self.lengths[rows.start + part.start : rows.start + part.stop]
            for row in rows.start + part.start + np.flatnonzero(lengths == 0)[:1]:
                raise DataError(
                    f"{self._rows.describe(row)}: the sequence is empty, so it has no segment. "
                    "Check the keys of its Steps fields, or filter such rows out."
                )


def _refuse_open_padding(table: Table) -> None:
    while isinstance(table, View):
        if isinstance(table, Mapped) and isinstance(table.op, Pad) and table.op.length is None:
            raise ArgumentError("Segments gives one shape throughout. Give Pad a length.")
        table = table.table


def _checkpoint_of(state: State, lanes: int) -> Checkpoint | None:
    if (listed := state.checkpoint) is None:
        return None
    whole = all(isinstance(n, int | np.integer) and 0 <= n < 1 << 62 for n in listed)
    if not whole or len(listed) != 1 + lanes:
        raise damaged("checkpoint")
    return Checkpoint.of(int(listed[0]), np.array(listed[1:], np.int64))
