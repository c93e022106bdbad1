"""The values of one key in many records, as the parser leaves them."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from feedline.core.kernel import brief_kernel
from feedline.core.runs import runs
from feedline.core.types import Array, Ints
from feedline.protos.example import ABSENT


@dataclass(eq=False, slots=True)
class Stored:
    """Lists of values, end to end."""

    values: Any
    """A flat array of numbers, `Spans` of bytes, or for a feature list a `Stored` of its steps."""
    counts: Array
    """int32: each list's length, or a negative number if the key is absent or has no kind."""
    least: int
    most: int
    """The extremes of `counts`, which settle most checks without a pass over it."""

    @classmethod
    def of(cls, values: Any, counts: Array) -> Self:
        """Return lists of these lengths."""
        counts = np.ascontiguousarray(counts, np.int32)
        return cls(values, counts, *_extremes(counts))

    def __len__(self) -> int:
        return len(self.counts)

    def __getitem__(self, rows: Ints) -> "Stored":
        counts = self.counts[rows]
        if self.values is None:
            return Stored.of(None, counts)
        if self.all_have(1):
            return Stored(self.values[rows], counts, 1, 1)
        return Stored.of(self.values[runs(self.offsets()[rows], counts.clip(0))], counts)

    def offsets(self) -> Ints:
        """Return where each list starts in `values`, and then their total."""
        offsets = np.empty(len(self.counts) + 1, np.int64)
        _accumulate(self.counts, offsets)
        return offsets

    def all_have(self, count: int) -> bool:
        """Return whether every list has exactly `count` values."""
        return self.least == self.most == count or len(self.counts) == 0

    def copy(self) -> "Stored":
        """Return the same lists, with numbers in memory of their own."""
        shared = isinstance(self.values, np.ndarray | Stored)
        return replace(self, values=self.values.copy()) if shared else self


@brief_kernel
def _extremes(counts: Array) -> tuple[int, int]:
    least, most = (1 << 31) - 1, ABSENT
    for i in range(len(counts)):
        least, most = min(least, counts[i]), max(most, counts[i])
    return least, most


@brief_kernel
def _accumulate(counts: Array, offsets: Ints) -> None:
    offsets[0] = total = 0
    for i in range(len(counts)):
        total += max(0, counts[i])
        offsets[i + 1] = total
