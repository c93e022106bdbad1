"""Blocks in memory: read, split into records and checked."""

from typing import TYPE_CHECKING

import numpy as np

from feedline.arrays.runs import offsets_of, owner_of
from feedline.arrays.spans import Spans
from feedline.core.types import Array, Bytes, Ints, Struct
from feedline.formats.tfrecord import framing
from feedline.formats.tfrecord.framing import (
    BAD_HEADER,
    CHANGED,
    FRAME,
    UNREADABLE,
    check_records,
    corrected_length_at,
)
from feedline.jit.kernel import helper, kernel
from feedline.storage import posix
from feedline.storage.advice import advise
from feedline.storage.chunks import TABLE_ENTRY, Chunk
from feedline.storage.posix import read_at, read_cached, switch_file

if TYPE_CHECKING:
    from feedline.formats.tfrecord.files import RecordFiles


class FileChunk(Chunk):
    """Some blocks of `RecordFiles`, of which the disk can be told beforehand."""

    files: "RecordFiles"

    def __init__(self, files: "RecordFiles", blocks: Ints) -> None:
        super().__init__(files, blocks)
        self._advised = not posix.CAN_ADVISE

    def advise(self) -> None:
        if not self._advised and self._records is None:
            self._advised = True
            paths = self.files.paths_on_disk  # Held here, since another thread may replace them.
            advise(self._ranges(), paths.table)


class RecordChunk(FileChunk):
    """Some blocks of TFRecord files."""

    def _ranges(self) -> Ints:
        offsets = self.files.blocks["offset"][self.blocks]
        sizes = self.files.layout.sizes[self.blocks] - TABLE_ENTRY * np.diff(self.starts)
        places = TABLE_ENTRY * int(self.starts[-1]) + offsets_of(sizes)[:-1]
        shards = np.searchsorted(self.files.layout.shards, self.blocks, "right") - 1
        return np.stack([shards, offsets, sizes, places], axis=1)

    def offsets(self, places: Ints) -> Ints:
        blocks = np.searchsorted(self.starts, places, "right") - 1
        addresses = self.records().table[:, 0]
        inner = addresses[places] - addresses[self.starts[blocks]]
        return self.files.blocks["offset"][self.blocks[blocks]] + inner  # type: ignore[no-any-return]

    def read(self) -> Spans:
        files, count = self.files, int(self.starts[-1])
        buffer, download = self._take_buffer()
        fetched = download.wait() if download else None
        table = buffer[: TABLE_ENTRY * count].view(np.int64).reshape(count, 2)
        data = buffer[TABLE_ENTRY * count :]
        done, probe, shards = 0, posix.new_probe(), files.layout.shards
        index = files.blocks, files.layout.starts, files.layout.sizes, shards

        def read_on(paths: Ints) -> int:
            return _read(*index, paths, self.blocks, done, probe[:0], data, table)[0]

        while done < len(self.blocks):
            paths = files.plain_paths if fetched is None else fetched
            done, missed = _read(*index, paths.table, self.blocks, done, probe, data, table)
            if missed:
                self.on_miss()
                self.advise()
                probe = probe[:0]
            elif done < len(self.blocks) and download and download.again():
                done, fetched = 0, download.wait()
            elif done < len(self.blocks):
                number = owner_of(self.blocks[done], shards)
                reached = files.read_again(number, done, read_on)
                if reached == done and table[self.starts[done], 1] == CHANGED:
                    files.forget(number)
                done, fetched = max(reached, done + 1), None
        return Spans(table, buffer)


@helper
def _shard_of(block: int, shards: Ints, shard: int) -> int:
    """Return the shard that holds `block`, which is `shard` or a later one."""
    high = len(shards) - 1
    while high - shard > 1:
        middle = (shard + high) // 2
        shard, high = (middle, high) if shards[middle] <= block else (shard, middle)
    return shard


@kernel
def _read(
    places: Array,
    starts: Ints,
    sizes: Ints,
    shards: Ints,
    paths: Ints,
    blocks: Ints,
    first: int,
    probe: Ints,
    data: Bytes,
    table: Ints,
) -> tuple[int, bool]:
    """Read `blocks[first:]`, and return where it stopped and whether that was for a miss.

    It stops at a block with a fault and, unless `probe` is empty, at one that needs the disk.
    """
    file, shard, position, row = -1, -1, 0, 0
    stopped, missed = len(blocks), False
    for i in range(len(blocks)):
        block, count = places[blocks[i]], starts[blocks[i] + 1] - starts[blocks[i]]
        size = sizes[blocks[i]] - TABLE_ENTRY * count
        if i >= first:
            if blocks[i] >= shards[shard + 1]:
                shard = _shard_of(blocks[i], shards, shard + 1)
                file = switch_file(file, paths[shard, 0])
            got = size  # A downloaded block is there already.
            if paths[shard, 1] > 1 and len(probe):
                missed = not read_cached(probe, file, data, position, got, block["offset"])
            elif paths[shard, 1] > 1:
                got = read_at(file, data, position, got, block["offset"])
            records = table[row : row + count]
            if missed or not _check_block(block, size, data, position, got, records):
                stopped = i
                break
        position += size
        row += count
    switch_file(file, 0)
    return stopped, missed


@helper
def _check_block(
    block: Struct, size: int, data: Bytes, position: int, got: int, table: Ints
) -> bool:
    """Fill `table` from the `got` bytes that were read of a block. Returns whether all are good."""
    count, end, digest = check_records(data, position, position + got, table)
    while count < len(table):  # A flipped bit in a header costs only that record.
        length = corrected_length_at(data, end, position + got)
        if length < 0 or length > position + got - end - FRAME:
            break
        table[count, 0], table[count, 1] = data.ctypes.data + end + framing.HEADER, BAD_HEADER
        more, end, _ = check_records(data, end + FRAME + length, position + got, table[count + 1 :])
        count += 1 + more
    damaged = False
    for i in range(count):
        damaged |= table[i, 1] < 0
    if count == len(table) and end == position + size and (damaged or digest == block["digest"]):
        return not damaged
    # These are not the records that were indexed, so none of them is trusted.
    for i in range(len(table)):
        if i >= count:
            table[i, 0] = data.ctypes.data + min(end, position + size - FRAME) + framing.HEADER
        table[i, 1] = CHANGED if got == size else UNREADABLE
    return False
