"""Blocks of ArrayRecord files in memory: read, verified and decoded."""

from typing import TYPE_CHECKING

import numpy as np

from feedline.arrays.runs import offsets_of
from feedline.arrays.spans import Spans
from feedline.core.types import Bytes, Ints
from feedline.formats.arrayrecord.decoding import BLOCK, decode
from feedline.formats.tfrecord.chunk import FileChunk
from feedline.formats.tfrecord.framing import CHANGED
from feedline.jit import memory
from feedline.jit.kernel import kernel
from feedline.jit.native import SLACK
from feedline.jit.quota import Account, charging, current_account, holding
from feedline.storage import posix
from feedline.storage.chunks import TABLE_ENTRY
from feedline.storage.posix import read_at, read_cached, switch_file

if TYPE_CHECKING:
    from feedline.formats.tfrecord.files import RecordFiles


class GroupChunk(FileChunk):
    """Some blocks of ArrayRecord files."""

    def __init__(self, files: "RecordFiles", blocks: Ints) -> None:
        super().__init__(files, blocks)
        self._positions = np.empty(0, np.int64)

    @property
    def stored_size(self) -> int:
        return int(self.files.blocks["stored"][self.blocks].sum())

    @property
    def _buffer_size(self) -> int:
        return self.stored_size

    def offsets(self, places: Ints) -> Ints:
        self.records()
        return self._positions[places]

    def read(self) -> Spans:
        return self.read_for(current_account())

    def read_for(self, reader: Account | None) -> Spans:
        buffer = memory.empty(self.size + SLACK)
        # The stored bytes are held beside the records, though a cache counts only those.
        with charging(reader), holding(0 if self._buffer is None else len(self._buffer)):
            return self._read_into(buffer)

    def _read_into(self, buffer: Bytes) -> Spans:
        (raw, download), ranges = self._take_buffer(), self._ranges()
        paths = download.wait() if download else self.files.plain_paths
        records = self._decoded(ranges, paths, raw, buffer)
        if download and (records.sizes < 0).any() and download.again():
            records = self._decoded(ranges, download.wait(), raw, buffer)
        for number in set(ranges[records.sizes[self.starts[:-1]] == CHANGED, 0].tolist()):
            self.files.forget(number)
        return records

    def _decoded(self, ranges: Ints, paths: Spans, raw: Bytes, buffer: Bytes) -> Spans:
        places, probe = ranges[:, 3].copy(), posix.new_probe()
        if (done := _read(ranges, paths.table, probe, raw, places)) < len(ranges):
            self.on_miss()
            self.advise()
            _read(ranges[done:], paths.table, probe[:0], raw, places[done:])
        blocks, own = np.empty(len(ranges), BLOCK), self.files.blocks[self.blocks]
        for name in "offset", "digest", "stored":
            blocks[name] = own[name]
        blocks["count"] = counts = np.diff(self.starts)
        blocks["size"] = self.files.layout.sizes[self.blocks] - TABLE_ENTRY * counts
        records, self._positions = decode(blocks, raw, places, buffer)
        return records

    def _ranges(self) -> Ints:
        own = self.files.blocks[self.blocks]
        shards = np.searchsorted(self.files.layout.shards, self.blocks, "right") - 1
        return np.stack([shards, own["offset"], own["stored"], offsets_of(own["stored"])[:-1]], 1)


@kernel
def _read(ranges: Ints, paths: Ints, probe: Ints, raw: Bytes, places: Ints) -> int:
    """Read the local ranges, and set the place of any that cannot be read to -1.

    Returns where it stopped: unless `probe` is empty, at the first range that needs the disk.
    """
    file, done = -1, 0
    while done < len(ranges):
        shard, offset, size, place = ranges[done]
        if paths[shard, 1] > 1:  # A downloaded range is there already.
            if done == 0 or shard != ranges[done - 1, 0]:
                file = switch_file(file, paths[shard, 0])
            if not len(probe):
                places[done] = place if read_at(file, raw, place, size, offset) == size else -1
            elif not read_cached(probe, file, raw, place, size, offset):
                break
        done += 1
    switch_file(file, 0)
    return done
