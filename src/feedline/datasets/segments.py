"""The view that a loader reads under `Segments`: a requested row is a stretch of one sequence."""

import threading
from dataclasses import dataclass

import numpy as np

from feedline.core import memory
from feedline.core.batches import interleave
from feedline.core.padding import gathered, padded
from feedline.core.ragged import pad_runs
from feedline.core.request import Request, Times
from feedline.core.types import Array, Batch, Column, Flags, Ints
from feedline.datasets.table import Job, Table, View
from feedline.datasets.timing import timed_columns
from feedline.tfrecord.reader import Reader


class _Group:
    """Sequences that are decoded together, by whichever worker needs them first."""

    def __init__(self, table: Table, request: Request, reader: Reader) -> None:
        self._table, self._rows = table, request.rows
        self._job: Job | None = table.prepare(request, reader)
        self._result: Batch | Exception = None
        self._lock = threading.Lock()

    def batch(self) -> Batch:
        with self._lock:
            if job := self._job:
                self._job = None
                try:
                    with self._table.locating_errors(self._rows):
                        (self._result,) = job()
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


class Segmented(View):
    """Row -1 is idle, and the extra `_offset` says where in its sequence any other starts.

    Unless the table can give a few steps cheaply, a sequence is parsed once and held until its last
    segment. Its pictures stay encoded.
    """

    def __init__(self, table: Table, lengths: Ints, width: int, stored: float) -> None:
        super().__init__(table)
        self._lengths, self._width, self._stored = lengths, width, stored

    def prepare(self, request: Request, reader: Reader) -> Job:
        real = request.rows >= 0
        if not real.any():  # Some sequence must show what the columns are.
            one = np.zeros(1, np.int64)
            group = self._new_group(one, one, one, one + 1, reader)
            zeros = np.zeros(len(real), np.int64)
            shares = [_Share(group, np.arange(len(real)), zeros, zeros, zeros, real)]
        else:
            shares = self._shares(request, real, reader)
        reader.expect(int(self._stored * len(request)))
        return lambda: [self._assemble(shares, len(request))]

    def _shares(self, request: Request, real: Flags, reader: Reader) -> list[_Share]:
        rows, offsets = request.rows, request.extras["_offset"]
        counts = np.minimum(self._lengths[rows] - offsets, self._width) * real
        places = np.flatnonzero(real)
        keys, firsts, found = np.unique(
            request.keys[places], return_index=True, return_inverse=True
        )
        sequences, begins = rows[places[firsts]], offsets[places[firsts]]
        ends = np.zeros_like(begins)
        np.maximum.at(ends, found, (offsets + counts)[places])

        held: dict[int, tuple[_Group, int]] = reader.notes.get(self, {})
        groups: dict[_Group, int] = {}
        numbers, members = np.full((2, len(keys)), -1)
        for key, (group, member) in held.items():
            if (i := np.searchsorted(keys, key)) < len(keys) and keys[i] == key:
                numbers[i], members[i] = groups.setdefault(group, len(groups)), member
        # A group lives as long as its longest member, so they are sorted by how far they run on.
        left = (self._lengths[sequences] - ends) * (not self.cuts_steps)
        lives = np.where(
            numbers < 0,
            np.frexp(left // (self._width * (len(request.bounds) - 1)))[1] + (left > 0),
            -1,
        )
        for life in np.unique(lives[lives >= 0]):
            new = np.flatnonzero(lives == life)
            group = self._new_group(sequences[new], keys[new], begins[new], ends[new], reader)
            numbers[new], members[new] = groups.setdefault(group, len(groups)), np.arange(len(new))
        listed = list(groups)
        reader.notes[self] = {
            keys[i]: (listed[numbers[i]], members[i]) for i in np.flatnonzero(left)
        }

        sequence = np.zeros(len(rows), np.int64)  # An idle row goes with any.
        sequence[places] = found
        starts = (offsets - begins[sequence] * self.cuts_steps) * real
        owners = numbers[sequence]
        return [
            _Share(group, own, members[sequence[own]], starts[own], counts[own], real[own])
            for number, group in enumerate(listed)
            for own in [np.flatnonzero(owners == number)]
        ]

    def _new_group(
        self, rows: Ints, keys: Ints, begins: Ints, ends: Ints, reader: Reader
    ) -> _Group:
        times = Times(
            self._lengths[rows], {"": np.stack([begins, ends])} if self.cuts_steps else {}
        )
        return _Group(self.table, Request(rows, keys, [0, len(rows)], times=times), reader)

    def _assemble(self, shares: list[_Share], rows: int) -> Batch:
        batches = [share.group.batch() for share in shares]
        timed, result = timed_columns(batches[0], self.roles), {}
        for name in batches[0]:
            columns = [batch[name] for batch in batches]
            if name in timed and (dense := self._dense(columns, shares, rows)) is not None:
                result[name] = dense
                continue
            parts = [
                (
                    {
                        name: self._cut(column, share)
                        if name in timed
                        else gathered(column, share.members, share.real, 0)
                    },
                    share.places,
                )
                for column, share in zip(columns, shares, strict=True)
            ]
            result |= interleave(parts)
        return result

    def _cut(self, column: Column, share: _Share) -> Column:
        starts = column.offsets[share.members] + share.starts
        return padded(column.values, starts, starts + share.counts, self._width)

    def _dense(self, columns: list[Column], shares: list[_Share], rows: int) -> Array | None:
        """Return a column of plain numbers, with each step copied just once."""
        arrays = [column.values for column in columns]
        if not all(isinstance(array, np.ndarray) and not array.dtype.hasobject for array in arrays):
            return None
        if len({(array.dtype, array.shape[1:]) for array in arrays}) > 1:
            return None
        dense = memory.empty((rows, self._width, *arrays[0].shape[1:]), arrays[0].dtype)
        for column, share in zip(columns, shares, strict=True):
            starts = column.offsets[share.members] + share.starts
            pad_runs(
                column.values, starts, starts + share.counts, self._width, 0, (dense, share.places)
            )
        return dense
