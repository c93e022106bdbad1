"""How the rows of a mixture's epoch are shared among its sources, and spread through the epoch."""

from dataclasses import dataclass

import numpy as np

from feedline.core.runs import owner_of, runs
from feedline.core.types import Ints

_STRETCH = 1 << 15


@dataclass(frozen=True, eq=False)
class Blend:
    """Each source gives `counts[s]` of an epoch's rows, at even intervals."""

    counts: Ints

    def __len__(self) -> int:
        return int(self.counts.sum())

    def stretch_at(self, position: int) -> tuple[int, Ints, Ints]:
        """Return the start of the stretch of an epoch that holds `position`.

        For each of its positions, also return the source, and which of that source's turns it is.
        """
        parts = -(-len(self) // _STRETCH)
        turns = self.counts[:, None] * np.arange(parts + 1) // parts
        number = owner_of(position, starts := turns.sum(axis=0))
        firsts, counts = turns[:, number], turns[:, number + 1] - turns[:, number]
        sources, taken = np.repeat(np.arange(len(counts)), counts), runs(firsts, counts)
        order = np.argsort((taken + 0.5) / self.counts[sources], kind="stable")
        return int(starts[number]), sources[order], taken[order]


def shares(weights: list[float], size: int) -> Ints:
    """Return whole numbers that add up to `size`, as near to the proportions as can be."""
    scaled = np.array(weights) / max(weights)
    exact = scaled / scaled.sum() * size
    counts: Ints = np.floor(exact).astype(np.int64)
    counts[np.argsort(counts - exact, kind="stable")[: size - counts.sum()]] += 1
    return counts
