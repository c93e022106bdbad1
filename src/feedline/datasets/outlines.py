"""The index inside large records, by which a step costs only its own bytes.

For each file it is a TFRecord file of outlines. Those are read like any records, and a large value
is fetched from the data, and checked against its own checksum, only when a row needs it.
"""

import numpy as np

from feedline.core import memory
from feedline.core.errors import RowError
from feedline.core.kernel import brief_kernel, kernel
from feedline.core.native import SLACK, array_at, load64
from feedline.core.options import GIB, KIB
from feedline.core.spans import Spans
from feedline.core.types import Bytes, Ints
from feedline.datasets.outline_shard import OutlineShard, number_of, outlined
from feedline.protos.outline import STUB_MARK, STUB_SIZE
from feedline.storage import posix
from feedline.storage.posix import read_at, switch_file, will_need
from feedline.tfrecord.chunk import Chunk
from feedline.tfrecord.crc import checksum
from feedline.tfrecord.files import RecordFiles

_LARGE_RECORD = 128 * KIB
_MOST_INFLATED = 16 * GIB  # Values are read from anywhere, so the disk cache must hold them all.


class Outlines:
    """The outlines of some files."""

    def __init__(self, data: RecordFiles) -> None:
        self._data = data
        shards = [OutlineShard(data, number) for number in range(len(data.shards))]
        self.files = RecordFiles(shards, data.shared_index, "Indexing steps")
        self.files.skips = data.skips
        numbers = np.array([number_of(shard) for shard in data.shards])
        self._order = np.argsort(numbers)
        self._numbers = numbers[self._order]

    def fetch(self, values: Spans) -> Spans:
        """Return `values`, with each stub's value read and verified."""
        stubs = np.empty((len(values), 5), np.int64)
        count, size = _find_stubs(values.table, self._numbers, self._order, stubs)
        if not count:
            return values
        table, buffer = values.table.copy(), memory.empty(size + SLACK)
        if self._data.remote:
            _, shards, offsets, words, places = stubs[:count].T
            ranges = np.stack([offsets, words & 0x7FFFFFFF, places], axis=1)
            self._data.download(shards, ranges, buffer).wait()
        done, repaired = 0, None
        while True:
            paths = self._data.plain_paths
            if posix.CAN_ADVISE and not done:
                _advise(stubs[:count], paths.table)
            if (done := _fetch(stubs[:count], done, paths.table, buffer, table)) == count:
                return Spans(table, (values.owner, buffer))
            row, number, offset = stubs[done, :3]
            if not (shard := self._data.shards[number]).is_copied or repaired == done:
                raise RowError(
                    row,
                    f"its value at byte offset {offset} is damaged, or the file was changed or "
                    "removed after it was indexed. Check the file, and open it again.",
                )
            shard.restore_copy()
            repaired = done


def outlines_of(files: RecordFiles) -> Outlines | None:
    """Return the outlines, if records are large and the first is mostly large bytes values."""
    size = int(files.layout.sizes.sum())
    if size <= _LARGE_RECORD * len(files) or (files.layout.compressed and size > _MOST_INFLATED):
        return None
    if "outlines" not in files.memo:
        first = Chunk(files, np.zeros(1, np.int64))
        worth_it = 2 * len(outlined(first, 0)) < first.size
        files.memo["outlines"] = Outlines(files) if worth_it else None
    return files.memo["outlines"]  # type: ignore[no-any-return]


@brief_kernel
def _find_stubs(values: Ints, numbers: Ints, shards: Ints, stubs: Ints) -> tuple[int, int]:
    """List each stub's row, shard, offset, checksum with size, and place in a buffer for all."""
    count = total = 0
    for row in range(len(values)):
        stub = array_at(values[row, 0], STUB_SIZE, np.uint8)
        if values[row, 1] != STUB_SIZE or load64(stub, 0) != STUB_MARK:
            continue
        low, high = 0, len(numbers) - 1
        while low < high:
            middle = (low + high) // 2
            low, high = (middle + 1, high) if numbers[middle] < load64(stub, 8) else (low, middle)
        if numbers[low] == load64(stub, 8):
            stubs[count, 0], stubs[count, 1], stubs[count, 4] = row, shards[low], total
            stubs[count, 2], stubs[count, 3] = load64(stub, 16), load64(stub, 24)
            count, total = count + 1, total + (load64(stub, 24) & 0x7FFFFFFF)
    return count, total


@kernel
def _advise(stubs: Ints, paths: Ints) -> None:
    file = -1
    for i in range(len(stubs)):
        if i == 0 or stubs[i, 1] != stubs[i - 1, 1]:
            file = switch_file(file, paths[stubs[i, 1], 0])
        will_need(file, stubs[i, 3] & 0x7FFFFFFF, stubs[i, 2])
    switch_file(file, 0)


@kernel
def _fetch(stubs: Ints, first: int, paths: Ints, buffer: Bytes, table: Ints) -> int:
    """Read from stub `first` on, and point `table` at the values. Returns where it stopped."""
    file, i = -1, first
    while i < len(stubs):
        row, shard, offset, word, to = stubs[i]
        if i == first or shard != stubs[i - 1, 1]:
            file = switch_file(file, paths[shard, 0])
        size = word & 0x7FFFFFFF
        got = read_at(file, buffer, to, size, offset) if paths[shard, 1] > 1 else size
        if checksum(buffer, to, size) << 32 | got != word:
            break
        table[row, 0], table[row, 1], i = buffer.ctypes.data + to, size, i + 1
    switch_file(file, 0)
    return i
