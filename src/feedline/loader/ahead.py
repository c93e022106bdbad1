"""Claiming a remote pool whole, a pool ahead, so that its blocks come in few, large requests."""

import numpy as np

from feedline.datasets.table import Table
from feedline.planning.plan import Plan
from feedline.planning.request import Request
from feedline.storage.blocks import BlockCache


class Ahead:
    """Walks through a plan of its own, before the pipeline does."""

    def __init__(self, table: Table, plan: Plan, size: int) -> None:
        """`size` is the bytes of blocks to claim at a time, unless a pool ends sooner."""
        self._table, self._plan = table, plan
        self._window = max(1, int(size / max(1, plan.stored_per_row * plan.batching.batch_size)))
        self._due = self._claimed = 0

    def keep_up(self, step: int, cache: BlockCache) -> None:
        """Claim the next stretch once `step` is inside the latest one."""
        self._claimed = max(self._claimed, step)  # It may be called on in the middle of a pass.
        while step >= self._due and self._claimed != self._plan.steps:
            first, parts = self._claimed, []
            while self._claimed != self._plan.steps and self._claimed - first < self._window:
                request = self._plan.request(self._claimed, self._window)
                parts.append(request.rows)
                self._claimed += (steps := len(request.bounds) - 1)
                if steps > 1 and 2 * (self._claimed - first) >= self._window:
                    break
            rows = np.concatenate(parts)
            self._table.prepare(Request.of(rows), cache)
            self._due = first + 1  # The first step may still need the pool before.
