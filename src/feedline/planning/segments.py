"""Batches of equal stretches of sequences, each of which goes on in the same row of the next."""

from dataclasses import dataclass

import numpy as np

from feedline.arrays.padding import real_items
from feedline.core.calls import call_text
from feedline.core.options import whole_number
from feedline.planning.plan import Batching, Plan
from feedline.planning.request import Request
from feedline.planning.schedules import Schedule

_EPOCHS_AT_ONCE = 16  # Each epoch of a request is scheduled before its first batch can begin.


@dataclass(frozen=True)
class Segments:
    """A loader's `batching` that cuts sequences into pieces, for models that carry a state.

    Examples:
        >>> series = fl.from_arrays({"x": fl.RaggedArray.from_lengths(np.arange(1, 5), [4])})
        >>> for batch in fl.Loader(series, 1, batching=fl.Segments(3, overlap=1)):
        ...     print(batch["x"], batch["_mask"], batch["_new"])
        [[1 2 3]] [[ True  True  True]] [[ True  True  True]]
        [[3 4 0]] [[ True  True False]] [[False  True False]]

    A sequence goes on in the same row of the next batch. `Steps` fields become `[B, steps, ...]`,
    and other fields repeat in each segment. A batch also has these columns:

    - `_mask` is true for real steps, and `_new` for real steps that no earlier segment had.
    - `_first` and `_last` say whether the segment begins or ends its sequence.
    - `_sequence` is the sequence's row number, and `_offset` the step at which the segment starts.
    - `_lane` is the row's place in the global batch.

    Args:
        steps: The number of time steps in a segment.
        overlap: The number of steps that a segment shares with the one before it.
    """

    steps: int
    overlap: int = 0

    def __post_init__(self) -> None:
        whole_number("steps", self.steps, least=1, most=1 << 31)
        whole_number("overlap", self.overlap, most=self.steps - 1)

    def __repr__(self) -> str:
        return call_text(self, self.steps, overlap=self.overlap or None)


class SegmentPlan(Plan):
    """A position is a step of a schedule."""

    def __init__(self, schedule: Schedule, batching: Batching, start: int) -> None:
        super().__init__(schedule.order, batching, schedule.first_epoch, start, schedule.steps, 1)
        self._schedule = schedule
        self.stored_per_row = self.order.size / max(1, schedule.work.segments)

    def pool_needs(self) -> tuple[int, int]:
        return self.order.needs(1, 1)  # A rank's sequences lie all over a pool.

    def request(self, step: int, count: int) -> Request:
        work, size = self._schedule.work, self.batching.batch_size
        count = min(count, max(1, _EPOCHS_AT_ONCE * work.segments // work.lanes))
        count = count if self.steps is None else min(count, self.steps - step)
        steps = range(self.position(step), self.position(step + count))
        lanes = range(self.batching.rank * size, (self.batching.rank + 1) * size)
        rows, segments, keys = self._schedule.cells(steps, lanes).reshape(3, -1)
        real, offsets = rows >= 0, segments * (work.steps - work.overlap)
        lengths, later = work.lengths[rows * real] * real, segments > 0
        mask, new = (real_items(offsets, lengths, work.steps) for _ in range(2))
        if work.overlap:
            new[:, : work.overlap] &= ~later[:, None]
        extras = {
            "_mask": mask,
            "_new": new,
            "_first": real & ~later,
            "_last": real & (offsets + work.steps >= lengths),
            "_sequence": rows.copy(),
            "_offset": offsets,
            "_lane": np.tile(np.arange(lanes.start, lanes.stop), len(rows) // size),
        }
        return Request(rows, keys, list(range(0, len(rows) + 1, size)), extras)
