"""Which sequences each lane runs, one after another, in an epoch or a part of one."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from feedline.core.types import Array, Ints
from feedline.jit.kernel import brief_kernel, lock_again, unlock_for


@dataclass(frozen=True, eq=False)
class Timetable:
    """The sequences of each lane. A lane's clock starts with its first, and it has no gaps."""

    firsts: Ints
    """Where each lane starts in `entries`, and then their number."""
    entries: Array
    """`[sequences, 2]`: `row * len(keys)` plus the number of its key, and the clock at its end."""
    keys: Ints

    def read(self, lanes: Ints, clocks: Ints, cells: Ints) -> None:
        """Write what some lanes do from these times on, and leave alone the steps outside it.

        `cells` is `[3, steps, lanes]`: the rows, the numbers of their segments, and their keys.
        """
        _read(self.firsts, self.entries, self.keys, lanes, clocks, cells)


def enter(firsts: Ints, placed: Iterable[tuple[Ints, Ints, Ints]], entries: Array) -> None:
    """Fill in the entries of a timetable from stretches of items, their segments and lanes."""
    places, clocks = firsts[:-1].copy(), np.zeros(len(firsts) - 1, np.int64)
    for items, counts, lanes in placed:
        _enter(items, counts, lanes, places, clocks, entries)


@brief_kernel
def _enter(
    items: Ints, counts: Ints, lanes: Ints, places: Ints, clocks: Ints, entries: Array
) -> None:
    state = unlock_for(len(items))
    for i in range(len(items)):
        lane = lanes[i]
        clocks[lane] += counts[i]
        entries[places[lane], 0], entries[places[lane], 1] = items[i], clocks[lane]
        places[lane] += 1
    lock_again(state)


@brief_kernel
def _read(firsts: Ints, entries: Array, keys: Ints, lanes: Ints, clocks: Ints, cells: Ints) -> None:
    steps, state = cells.shape[1], unlock_for(cells.size >> 2)
    for i in range(len(lanes)):
        first, stop, clock = firsts[lanes[i]], firsts[lanes[i] + 1], clocks[i]
        at, high = first, stop
        while at < high:
            middle = (at + high) // 2
            at, high = (middle + 1, high) if entries[middle, 1] <= clock else (at, middle)
        begin = (entries[at - 1, 1] if at > first else 0) - clock
        while at < stop and begin < steps:
            row, number = divmod(entries[at, 0], len(keys))
            end = entries[at, 1] - clock
            for step in range(max(0, begin), min(steps, end)):
                cells[0, step, i], cells[1, step, i] = row, step - begin
                cells[2, step, i] = keys[number]
            at, begin = at + 1, end
    lock_again(state)
