"""The view that a loader reads under `Segments`: a requested row is a stretch of one sequence."""

import threading
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from feedline.arrays.batches import interleave
from feedline.arrays.padding import gathered, padded
from feedline.arrays.ragged import RaggedArray, pad_runs
from feedline.arrays.types import Batch, Column
from feedline.core.types import Array, Flags, Ints
from feedline.datasets.decoding import as_one
from feedline.datasets.table import Job, Table, View
from feedline.datasets.views.timing import timed_columns
from feedline.jit import memory
from feedline.jit.hashing import skipped
from feedline.jit.kernel import brief_kernel, lock_again, unlock_for
from feedline.jit.quota import outliving_the_request
from feedline.planning.request import Request, Times
from feedline.storage.blocks import BlockCache
from feedline.storage.numbers import Numbers

_LEAST_LIFE = 4  # Segments. Telling shorter lives apart would only make more groups.


class _Group:
    """Sequences that are decoded together, by whichever worker needs them first."""

    def __init__(self, table: Table, request: Request, cache: BlockCache) -> None:
        self._table, self._rows = table, request.rows
        self._job: Job | None = table.prepare(request, cache)
        self._result: Batch | Exception = {}
        self._lock = threading.Lock()

    def batch(self) -> Batch:
        with self._lock:
            if job := self._job:
                self._job = None
                try:
                    with self._table.locating_errors(self._rows), outliving_the_request():
                        self._result = as_one(job())
                except Exception as error:
                    self._result = error
        if isinstance(self._result, Exception):
            raise self._result
        return self._result


@dataclass
class _Share:
    """The requested rows that one group serves."""

    group: _Group
    places: Ints
    members: Ints
    starts: Ints
    """The first wanted step among those that the group has of the member."""
    counts: Ints
    real: Flags


@dataclass
class _Held:
    """Where the sequence that each lane is in the middle of lies, after a request."""

    keys: Ints
    numbers: Ints
    """The number of each sequence's group, or -1 if the lane has no sequence."""
    members: Ints
    """The row of each sequence in its group."""
    groups: dict[int, _Group]

    @classmethod
    def nothing(cls, lanes: int) -> Self:
        return cls(np.zeros(lanes, np.int64), np.full(lanes, -1), np.zeros(lanes, np.int64), {})

    def find(self, lanes: Ints, keys: Ints) -> tuple[Ints, Ints, list[_Group]]:
        """Return for some sequences a number in a list of groups, or -1, and their rows there."""
        numbers, members = np.full(len(keys), -1), self.members[lanes]
        old = np.flatnonzero((self.keys[lanes] == keys) & (self.numbers[lanes] >= 0))
        used, numbers[old] = np.unique(self.numbers[lanes[old]], return_inverse=True)
        return numbers, members, [self.groups[number] for number in used]


class Segmented(View):
    """Row -1 is idle, and the extra `_offset` says where in its sequence any other starts.

    Unless the table can give a few steps cheaply, a sequence is parsed once and held until its last
    segment. Its pictures stay encoded.
    """

    def __init__(self, table: Table, lengths: Numbers, width: int, stored: float) -> None:
        super().__init__(table)
        self._cuts, self._timed = (
            table.cuts_steps(),
            timed_columns(table.specs) if len(table) else [],
        )
        self._lengths, self._width, self._stored = lengths, width, stored

    def __len__(self) -> int:
        return len(self._lengths)  # Of a mixture, these are the rows of all its sources.

    def prepare(self, request: Request, cache: BlockCache) -> Job:
        return self.go_on(request, cache, None)[0]

    def go_on(
        self, request: Request, cache: BlockCache, held: _Held | None
    ) -> tuple[Job, _Held | None]:
        """Return a request's job, and what is held after it, given what was held before."""
        real = request.rows >= 0
        if not real.any():  # Some sequence must show what the columns are.
            one = np.zeros(1, np.int64)
            group = self._new_group(one, one, one, one + 1, cache)
            zeros = np.zeros(len(real), np.int64)
            shares = [_Share(group, np.arange(len(real)), zeros, zeros, zeros, real)]
        else:
            shares, held = self._shares(request, real, cache, held)
        cache.expect(int(self._stored * len(request)))
        return lambda: [self._assemble(shares, len(request))], held

    def _shares(
        self, request: Request, real: Flags, cache: BlockCache, held: _Held | None
    ) -> tuple[list[_Share], _Held]:
        rows, offsets, lanes = request.rows, request.extras["_offset"], request.bounds[1]
        found, counts, *table = memory.empty((6, len(rows)), np.int64)
        lengths = self._lengths[rows * real]
        count = _list_sequences(rows, offsets, lengths, self._width, lanes, found, counts, *table)
        firsts, begins, ends, left = (column[:count] for column in table)
        keys, left = request.keys[firsts], left * (not self._cuts)
        names = skipped(keys, rows[firsts])  # These tell apart both sequences and epochs.

        held = held or _Held.nothing(lanes)
        numbers, members, groups = held.find(firsts % lanes, names)
        # A group lives as long as its longest member, so they are sorted by how far they run on.
        lives = np.frexp(left // (self._width * max(len(rows) // lanes, _LEAST_LIFE)))[1]
        for life in np.flatnonzero(np.bincount(lives[numbers < 0])):
            new = np.flatnonzero((lives == life) & (numbers < 0))
            numbers[new], members[new] = len(groups), np.arange(len(new))
            sequences = rows[firsts[new]]
            groups.append(self._new_group(sequences, keys[new], begins[new], ends[new], cache))

        last = found[-lanes:]
        going_on = np.where((left[last] > 0) & real[-lanes:], numbers[last], -1)
        kept = {number: groups[number] for number in set(going_on.tolist()) - {-1}}
        held = _Held(names[last], going_on, members[last], kept)
        starts = (offsets - begins[found]) * real if self._cuts else offsets
        owners = numbers.take(found)
        cells: list[Array] = [members.take(found), starts, counts, real]
        places = (np.flatnonzero(owners == number) for number in range(len(groups)))
        shares = [
            _Share(group, own, *(column.take(own) for column in cells))
            for group, own in zip(groups, places, strict=True)
        ]
        return shares, held

    def _new_group(
        self, rows: Ints, keys: Ints, begins: Ints, ends: Ints, cache: BlockCache
    ) -> _Group:
        times = Times(self._lengths[rows], {"": np.stack([begins, ends])} if self._cuts else {})
        return _Group(self.table, Request(rows, keys, [0, len(rows)], times=times), cache)

    def _assemble(self, shares: list[_Share], rows: int) -> Batch:
        # The newest groups go first, since another worker may still be at the older ones.
        batches = [share.group.batch() for share in reversed(shares)][::-1]
        timed = self._timed
        result: Batch = {}
        for name in batches[0]:
            columns = [batch[name] for batch in batches]
            if (dense := self._dense(columns, name in timed, shares, rows)) is not None:
                result[name] = dense
                continue
            result |= interleave(
                [
                    ({name: self._cut(column, name in timed, share)}, share.places)
                    for column, share in zip(columns, shares, strict=True)
                ]
            )
        return result

    def _cut(self, column: Column, timed: bool, share: _Share) -> Column:
        if not timed:
            return gathered(column, share.members, share.real, 0)
        assert isinstance(column, RaggedArray)
        starts = column.offsets[share.members] + share.starts
        return padded(column.values, starts, starts + share.counts, self._width)

    def _dense(
        self, columns: list[Any], timed: bool, shares: list[_Share], rows: int
    ) -> Array | None:
        """Return a column of plain numbers, with each value copied just once."""
        arrays = [column.values for column in columns] if timed else columns
        if not all(isinstance(array, np.ndarray) and not array.dtype.hasobject for array in arrays):
            return None
        if len({(array.dtype, array.shape[1:]) for array in arrays}) > 1:
            return None
        width = self._width if timed else 1
        dense = memory.empty((rows, width, *arrays[0].shape[1:]), arrays[0].dtype)
        for column, array, share in zip(columns, arrays, shares, strict=True):
            starts = column.offsets.take(share.members) + share.starts if timed else share.members
            stops = starts + (share.counts if timed else share.real)
            pad_runs(array, starts, stops, width, 0, (dense, share.places))
        return dense if timed else dense[:, 0]


class SegmentPass:
    """Prepares the requests of one pass in order, so that they share the sequences in progress."""

    def __init__(self, table: Segmented) -> None:
        self._table = table
        self._held: _Held | None = None

    def prepare(self, request: Request, cache: BlockCache) -> Job:
        """Return the job of the next request."""
        job, self._held = self._table.go_on(request, cache, self._held)
        return job


@brief_kernel
def _list_sequences(
    rows: Ints,
    offsets: Ints,
    lengths: Ints,
    width: int,
    lanes: int,
    found: Ints,
    counts: Ints,
    firsts: Ints,
    begins: Ints,
    ends: Ints,
    left: Ints,
) -> int:
    """Number the sequences of a request, and return how many there are.

    `found` gets each row's sequence, which is 0 if it is idle, and `counts` its steps. The rest get
    each sequence's first row, the first and the end of its wanted steps, and the steps after those.
    """
    count, state = 0, unlock_for(len(rows))
    for i in range(len(rows)):
        found[i] = counts[i] = 0
        if rows[i] < 0:
            continue
        if i >= lanes and offsets[i] > 0:
            found[i] = found[i - lanes]
        else:
            found[i], firsts[count], begins[count] = count, i, offsets[i]
            count += 1
        end = min(offsets[i] + width, lengths[i])
        counts[i], ends[found[i]], left[found[i]] = end - offsets[i], end, lengths[i] - end
    lock_again(state)
    return count
