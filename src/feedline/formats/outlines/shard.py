"""Making and storing a file's outlines, which are a TFRecord file themselves."""

import contextlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from feedline.arrays.spans import Spans
from feedline.core.errors import DataError, RowError
from feedline.core.files import atomic_write
from feedline.core.options import KIB
from feedline.core.threads import Tick
from feedline.core.types import Array, Bytes, Ints
from feedline.formats.arrayrecord import faults
from feedline.formats.protos.outline import (
    CHECKSUM,
    SIZE,
    SMALLEST_FINE_LIST,
    SMALLEST_LIST,
    pieces_in,
    place_of,
    put_outline,
    word_of,
)
from feedline.formats.tfrecord import framing, index
from feedline.formats.tfrecord.files import RecordFiles
from feedline.formats.tfrecord.framing import FOOTER, FRAME, HEADER, frame
from feedline.formats.tfrecord.shard import Shard
from feedline.jit import memory
from feedline.jit.kernel import kernel
from feedline.jit.native import SLACK, array_at, store32, store64
from feedline.storage.cache import cache_folder
from feedline.storage.chunks import CHUNK_SIZE, TABLE_ENTRY, Chunk
from feedline.storage.crc import checksum
from feedline.storage.freshness import Freshness
from feedline.storage.layout import Layout
from feedline.storage.remote import RemotePath


class OutlineShard(Shard):
    """A file's outlines, which are made again like an inflated copy if they are lost."""

    _kind = "outline2"  # The number is the version of the format.
    smallest, is_derived = SMALLEST_LIST, True

    def __init__(self, data: RecordFiles, number: int) -> None:
        vars(self).update(vars(data.shards[number]), compression=None, skips=False)
        self._data, self._number = data, number

    @property
    def is_copied(self) -> bool:
        return True

    def plain_path(self) -> Path:
        folders = [folder for folder in self._data.index_folders if isinstance(folder, Path)]
        paths = [folder / self.entry_name(self._kind) for folder in folders]
        return next((path for path in paths if path.exists()), paths[-1])

    @property
    def index_name(self) -> str:
        return self.entry_name(f"{self._kind}-index{index.VERSION}")

    def _make_copy(self, tick: Tick) -> list[Array]:
        shared, name = self._data.shared_index, self.entry_name(self._kind)
        path = cache_folder("indexes") / name
        if isinstance(shared, Path):
            with contextlib.suppress(OSError):
                shared.mkdir(parents=True, exist_ok=True)
            path = shared / name if os.access(shared, os.W_OK) else path
        elif not self._repaired and self._download(path):
            return []
        with atomic_write(path) as file:
            file.writelines(piece.data for piece in self._pieces(tick))
        if isinstance(shared, RemotePath):
            with contextlib.suppress(OSError):
                (shared / name).upload(path)
        return []

    def _download(self, path: Path) -> bool:
        """Copy the outlines from a remote index folder, and return whether it had them."""
        if isinstance(shared := self._data.shared_index, RemotePath):
            with (
                contextlib.suppress(OSError),
                (shared / path.name).open() as theirs,
                atomic_write(path) as file,
            ):
                shutil.copyfileobj(theirs, file)
                return True
        return False

    def _blocks(self) -> Ints:
        """Return the blocks of the data whose records get outlines."""
        return np.arange(*self._data.layout.shards[self._number : self._number + 2])

    def _pieces(self, tick: Tick) -> Iterator[Bytes]:
        chunks = self._data.chunks(self._blocks())[::-1]
        recycler, freshness = memory.Recycler(8 * CHUNK_SIZE), Freshness()
        total = max(1, sum(chunk.size for chunk in chunks))
        while chunks:
            with recycler.serving(), freshness.serving():
                piece = outlined(self._data, chunk := chunks.pop(), self.smallest)
            yield piece
            tick(chunk.size * self.size // total)


class FineOutlineShard(OutlineShard):
    """Outlines that leave out shorter lists too, for records that consist of very many."""

    _kind, smallest = f"fine-{OutlineShard._kind}", SMALLEST_FINE_LIST


class LargeOutlineShard(OutlineShard):
    """The outlines of just those records of a file that `large_blocks` finds."""

    def __init__(self, data: RecordFiles, number: int, least: int) -> None:
        super().__init__(data, number)
        self._least, self._kind = least, f"over{least // KIB}k-{self._kind}"

    def _blocks(self) -> Ints:
        part = slice(*self._data.layout.shards[self._number : self._number + 2].tolist())
        return large_blocks(self._data.layout, part, self._least)


def large_blocks(layout: Layout, part: slice, least: int) -> Ints:
    """Return those of some blocks that are one record of over `least` bytes, from 32 KiB up."""
    blocks: Ints = part.start + np.flatnonzero(layout.sizes[part] > least + TABLE_ENTRY)
    return blocks.compress(layout.counts_of(blocks) == 1)


class OldOutlineShard(OutlineShard):
    """Outlines of version 1, which are only read. If they are lost, whole records are read."""

    _kind = "outline1"

    def stored_size(self) -> int | None:
        """Return the bytes of the outlines, if they and their index are stored."""
        if (blocks := self.stored_index(self._data.index_folders)) is None:
            return None
        size, path = int(blocks["size"].sum()), self.plain_path()
        with contextlib.suppress(OSError):
            if (path.exists() or self._download(path)) and path.stat().st_size == size:
                return size
        return None

    def _make_copy(self, tick: Tick) -> list[Array]:
        if not (path := self.plain_path()).exists() and not self._download(path):
            path.touch()
        return []


def outlined(files: RecordFiles, chunk: Chunk, smallest: int) -> Bytes:
    """Return the framed outlines of a chunk's records, once those are verified.

    The outline of a damaged record that is skipped is empty, which sends a reader to the record.
    """
    records = chunk.records()
    offsets = chunk.offsets(np.arange(len(records)))
    skipped = [framing.BAD_HEADER, framing.BAD_PAYLOAD, *faults.PROBLEMS]
    damaged = np.isin(records.sizes, skipped) & files.skips
    records = Spans(np.where(damaged[:, None], records.table * [1, 0], records.table), records)
    try:
        files.check_faults(records)
    except RowError as error:
        row = np.repeat(
            files.layout.starts[chunk.blocks] - chunk.starts[:-1], np.diff(chunk.starts)
        )
        shard, record = files.shard_of(row[error.row] + error.row)
        raise DataError(
            f"{framing.place(shard.path, record, offsets[error.row])}: {error.problem}"
        ) from None
    out = memory.empty(records.total * 9 // 8 + FRAME * len(records) + SLACK)
    tables = np.empty((records.sizes.max() // smallest + 1, 3), np.int64)
    return out[: _outline(records.table, offsets, smallest, tables, out)]


@kernel
def _outline(records: Ints, offsets: Ints, smallest: int, tables: Ints, out: Bytes) -> int:
    used = 0
    for i in range(len(records)):
        data = array_at(records[i, 0], records[i, 1] + SLACK, np.uint8)
        end, count = put_outline(data, records[i, 1], smallest, out, used + HEADER, tables)
        for k in range(count):
            table, start = out[tables[k, 0] :], tables[k, 2]
            store64(table, 0, offsets[i] + HEADER + start)
            for piece in range(pieces_in(tables[k, 1] - tables[k, 0])):
                first, stop = word_of(table, piece, SIZE), word_of(table, piece + 1, SIZE)
                word = checksum(data, start + first, stop - first)
                store32(table, place_of(piece + 1, CHECKSUM), word)
        frame(out, used, end - used - HEADER)
        used = end + FOOTER
    return used
