"""The table whose rows are the records of TFRecord files."""

import contextlib
import itertools
import os

import numpy as np

from feedline.core.errors import Error, RowError, renumbering
from feedline.core.layout import Layout
from feedline.core.request import Request
from feedline.core.types import Array, Batch, Ints
from feedline.datasets.table import Job, Table
from feedline.fields.base import Fields, Records
from feedline.fields.schema import Schema
from feedline.tfrecord import framing
from feedline.tfrecord.files import RecordFiles
from feedline.tfrecord.reader import Reader


class RecordTable(Table):
    """Records, read through a schema."""

    def __init__(self, files: RecordFiles, fields: Fields) -> None:
        self.files, self.fields = files, fields
        self._schema = Schema(fields)
        self.known_columns = all(
            type(f).__module__.startswith("feedline.") for f in fields.values()
        )
        self._by_batch = False  # Learnt when rows that agree in shape within batches differ across.
        self._wants_offsets = False  # Learnt when a field first asks, since they cost extra.

    def __len__(self) -> int:
        return len(self.files)

    def layout(self) -> Layout:
        return self.files.layout

    def fingerprint(self) -> str:
        return self.files.fingerprint

    def prepare(self, request: Request, reader: Reader) -> Job:
        rows = request.rows
        claim = reader.claim(self.files, rows)

        def job() -> list[Batch]:
            offsets = np.empty(len(rows), np.int64) if self._wants_offsets else None
            records = Records(claim.records(offsets), rows, lambda: self._locations(rows, offsets))
            if not self._by_batch:
                try:
                    return [self._schema.decode(records)]
                except RowError:
                    if len(request.bounds) == 2:
                        raise
            pieces = []
            for start, stop in itertools.pairwise(request.bounds):
                with renumbering(range(start, stop)):
                    pieces.append(self._schema.decode(records[np.arange(start, stop)]))
            self._by_batch = True
            return pieces

        return job

    def describe(self, row: int) -> str:
        return describe_record(self.files, row)

    def _locations(self, rows: Ints, offsets: Ints | None) -> Array:
        self._wants_offsets = True
        if offsets is None:
            Reader().claim(self.files, rows).records(offsets := np.empty(len(rows), np.int64))
        shards = (np.searchsorted(self.files.shard_starts, rows, "right") - 1).tolist()
        paths = {shard: os.fsencode(self.files.shards[shard].path) for shard in set(shards)}
        pairs = zip(shards, offsets.tolist(), strict=True)
        return np.array([b"%b:%d" % (paths[shard], offset) for shard, offset in pairs], object)


def describe_record(files: RecordFiles, row: int) -> str:
    """Return the file, number and offset of a record, which may be unreadable."""
    shard, record = files.shard_of(row)
    block = np.searchsorted(files.layout.starts, row, "right") - 1
    offsets = np.array([files.blocks[block]["offset"]])
    with contextlib.suppress(Error):
        Reader().claim(files, np.array([row])).records(offsets)
    return framing.place(shard.path, record, offsets[0])
