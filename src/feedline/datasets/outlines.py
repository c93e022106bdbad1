"""The index inside large records, by which a step costs only its own bytes.

For each file it is a TFRecord file of outlines. Those are read like any records, and a large value
is fetched from the data, and checked against its own checksum, only when a row needs it.
"""

import contextlib
import copy
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from feedline.core import memory
from feedline.core.errors import DataError, RowError
from feedline.core.files import atomic_write
from feedline.core.kernel import brief_kernel, kernel
from feedline.core.native import SLACK, array_at, load64, store64
from feedline.core.options import GIB, KIB
from feedline.core.spans import Spans
from feedline.core.threads import Tick
from feedline.core.types import Array, Bytes, Flags, Ints
from feedline.protos.outline import DEPTH, LARGE, STUB_MARK, STUB_SIZE, put_outline
from feedline.storage import posix
from feedline.storage.cache import cache_folder
from feedline.storage.posix import read_at, switch_file, will_need
from feedline.storage.remote import RemotePath
from feedline.tfrecord import framing, index
from feedline.tfrecord.chunk import CHUNK_SIZE, Chunk, check_faults, cut_into_chunks
from feedline.tfrecord.crc import checksum
from feedline.tfrecord.files import RecordFiles
from feedline.tfrecord.framing import FOOTER, FRAME, HEADER, frame
from feedline.tfrecord.shard import Shard

_ENTRY = "outline1"  # The number is the version of the format.
_LARGE_RECORD = 128 * KIB
_MOST_INFLATED = 16 * GIB  # Values are read from anywhere, so the disk cache must hold them all.


class Outlines:
    """The outlines of some files."""

    def __init__(self, data: RecordFiles) -> None:
        self._data = data
        shards = [_OutlineShard(data, number) for number in range(len(data.shards))]
        self.files = RecordFiles(shards, data.shared_index, "Indexing steps")
        self.files.skips = data.skips
        numbers = np.array([_number_of(shard) for shard in data.shards])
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
    if "outlines" not in vars(files):
        first = Chunk(files, np.zeros(1, np.int64))
        worth_it = 2 * len(_outlined(first, 0)) < first.size
        vars(files)["outlines"] = Outlines(files) if worth_it else None
    return vars(files)["outlines"]  # type: ignore[no-any-return]


class _OutlineShard(Shard):
    """A file's outlines, which are made again like an inflated copy if they are lost."""

    def __init__(self, data: RecordFiles, number: int) -> None:
        vars(self).update(vars(copy.copy(data.shards[number])), compression=None, skips=False)
        self._data, self._number = data, number

    @property
    def is_copied(self) -> bool:
        return True

    def plain_path(self) -> Path:
        folders = [folder for folder in self._data.index_folders if isinstance(folder, Path)]
        paths = [folder / self.entry_name(_ENTRY) for folder in folders]
        return next((path for path in paths if path.exists()), paths[-1])

    @property
    def _index_name(self) -> str:
        return self.entry_name(f"{_ENTRY}-index{index.VERSION}")

    def _make_copy(self, tick: Tick) -> list[Array]:
        shared, name = self._data.shared_index, self.entry_name(_ENTRY)
        path = cache_folder("indexes") / name
        if isinstance(shared, Path):
            with contextlib.suppress(OSError):
                shared.mkdir(parents=True, exist_ok=True)
            path = shared / name if os.access(shared, os.W_OK) else path
        elif shared and not self._repaired:
            with (
                contextlib.suppress(OSError),
                (shared / name).open() as theirs,
                atomic_write(path) as file,
            ):
                shutil.copyfileobj(theirs, file)
                return []
        with atomic_write(path) as file:
            file.writelines(piece.data for piece in self._pieces(tick))
        if isinstance(shared, RemotePath):
            with contextlib.suppress(OSError):
                (shared / name).upload(path)
        return []

    def _pieces(self, tick: Tick) -> Iterator[Bytes]:
        blocks = np.arange(*self._data.layout.shards[self._number : self._number + 2])
        chunks, recycler = (
            cut_into_chunks(self._data, blocks)[::-1],
            memory.Recycler(8 * CHUNK_SIZE),
        )
        total = max(1, sum(chunk.size for chunk in chunks))
        while chunks:
            with recycler.serving():
                piece = _outlined(chunk := chunks.pop(), _number_of(self))
            yield piece
            tick(chunk.size * self.size // total)


def _number_of(shard: Shard) -> int:
    return int(shard.key[:15], 16)


def _outlined(chunk: Chunk, number: int) -> Bytes:
    """Return the framed outlines of a chunk's records, once those are verified."""
    records, files = chunk.records(), chunk.files
    offsets = chunk.offsets(np.arange(len(records)))
    damaged = np.isin(records.sizes, [framing.BAD_HEADER, framing.BAD_PAYLOAD]) & files.skips
    records = Spans(np.where(damaged[:, None], records.table * [1, 0], records.table), records)
    try:
        check_faults(records)
    except RowError as error:
        row = np.repeat(
            files.layout.starts[chunk.blocks] - chunk.starts[:-1], np.diff(chunk.starts)
        )
        shard, record = files.shard_of(row[error.row] + error.row)
        raise DataError(
            f"{framing.place(shard.path, record, offsets[error.row])}: {error.problem}"
        ) from None
    out = memory.empty(records.total * 9 // 8 + FRAME * len(records) + SLACK)
    stubs = np.empty((records.sizes.max() // LARGE + 1, 3), np.int64)
    stack = np.empty((DEPTH, 3), np.int64)
    return out[: _outline(records.table, offsets, damaged, number, stack, stubs, out)]


@kernel
def _outline(
    records: Ints, offsets: Ints, damaged: Flags, number: int, stack: Ints, stubs: Ints, out: Bytes
) -> int:
    used = 0
    for i in range(len(records)):
        data = array_at(records[i, 0], records[i, 1] + SLACK, np.uint8)
        end, count = put_outline(data, records[i, 1], out, used + HEADER, stack, stubs)
        for k in range(count):
            to, start, size = stubs[k]
            store64(out, to, number)
            store64(out, to + 8, offsets[i] + HEADER + start)
            store64(out, to + 16, checksum(data, start, size) << 32 | size)
        frame(out, used, end - used - HEADER)
        out[end] ^= damaged[i]  # The outline of a damaged record fails its checksum too.
        used = end + FOOTER
    return used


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
