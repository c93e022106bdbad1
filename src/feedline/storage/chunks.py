"""What the block cache needs of a container: rows in blocks, and chunks that read those."""

import functools
import itertools
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np

from feedline.arrays.spans import Spans
from feedline.core.metering import Spending, byte_counter
from feedline.core.options import MIB
from feedline.core.types import Bytes, Ints
from feedline.jit import memory
from feedline.jit.kernel import brief_kernel
from feedline.jit.native import SLACK, address_of
from feedline.jit.quota import Account, charging, current_account
from feedline.storage.download import Download, Objects
from feedline.storage.layout import QUICKLY_MADE, Layout
from feedline.storage.shared_arrays import Writer, is_few, key_of, shared_arrays, stretches

CHUNK_SIZE = 8 * MIB - 128 * 1024
"""With the block that crosses this line, a chunk of small records still fits four huge pages."""

TABLE_ENTRY = 16
"""The bytes that say where a record lies, which a block needs in memory beside its own."""

_COARSE_GUIDE = 4  # Of very many blocks, one in 2**4 has an entry.


class BlockFiles(ABC):
    """Files whose records are read a block at a time."""

    layout: Layout
    """The size of a block includes a `TABLE_ENTRY` for each of its records."""
    remote = False
    skips = False

    def __len__(self) -> int:
        return len(self.layout)

    @property
    def objects(self) -> Objects:
        """What a `Download` reads the files from. Only those that may be `remote` need it."""
        raise NotImplementedError

    @abstractmethod
    def chunk(self, blocks: Ints) -> "Chunk":
        """Return a chunk of some rising block numbers, not yet read."""

    @abstractmethod
    def check_faults(self, records: Spans) -> None:
        """Raise a `RowError` for the first record that has a fault in place of its size."""

    def chunks(self, blocks: Ints) -> list["Chunk"]:
        """Share rising block numbers among chunks."""
        edges = np.empty(len(blocks) + 1, np.int64)
        edges = edges[: _divide(blocks, self.layout.sizes, CHUNK_SIZE, edges)]
        return [self.chunk(blocks[a:b]) for a, b in itertools.pairwise(edges.tolist())]

    @functools.cached_property
    def guide(self) -> tuple[Ints, int]:
        """A table and a shift: a row's block lies from `table[row >> shift]` to the next entry."""
        starts, count = self.layout.starts, len(self.layout.sizes)
        shift = max(0, (len(self) // max(1, count)).bit_length() - 1)
        shift += 0 if is_few(count // QUICKLY_MADE) else _COARSE_GUIDE

        def make(out: Writer) -> None:
            for part in stretches((len(self) >> shift) + 2):
                rows = np.arange(part.start, part.stop) << shift
                low, high = np.searchsorted(starts[:-1], rows[[0, -1]], "right")
                out.append("", np.searchsorted(starts[low:high], rows, "right") + (low - 1))

        return shared_arrays(lambda: key_of("guide 1", starts, shift), make, items=count)[""], shift


class Chunk(ABC):
    """Some blocks in one buffer. The first thread that needs them reads them."""

    def __init__(self, files: BlockFiles, blocks: Ints) -> None:
        self.files, self.blocks = files, blocks
        self.starts = np.empty(len(blocks) + 1, np.int64)
        """Where each block's records start among the chunk's, and then their number."""
        self.size = _measure(blocks, files.layout.starts, files.layout.sizes, self.starts)
        self.address = 0
        """The address of the records' table, once they are read."""
        self.on_miss: Callable[[], None] = lambda: None
        """Called when a block turns out not to be in the page cache."""
        self.downloaded = 0
        """The bytes that a `Download` fetches, and counts itself."""
        self.cached = False
        """Whether a cache counts its memory. Otherwise the request that reads it does."""
        self._download: Download | None = None
        self._buffer: Bytes | None = None
        self._records: Spans | None = None
        self._lock = threading.Lock()

    @property
    def stored_size(self) -> int:
        """The bytes of the blocks in their files."""
        return self.size - TABLE_ENTRY * int(self.starts[-1])

    @abstractmethod
    def read(self) -> Spans:
        """Read and verify the blocks. A bad record has a negative fault in place of its size."""

    @abstractmethod
    def offsets(self, places: Ints) -> Ints:
        """Return where the records at `places` in the chunk start in their files."""

    def read_for(self, reader: Account | None) -> Spans:
        """Do what `read` does. Memory that is needed only meanwhile is charged to `reader`."""
        return self.read()

    def start(self) -> None:
        """Start to download the remote blocks that the disk cache lacks."""
        self._download = Download(self.files.objects, self._ranges())
        self.downloaded = self._download.size
        if self.downloaded:  # Otherwise the buffer is taken as late as that of local blocks.
            self._buffer = memory.empty(self._buffer_size + SLACK)
            self._download.into(self._buffer)

    def advise(self) -> None:  # noqa: B027
        """Have the disk start on the blocks, all at once, unless it has or they are read."""

    def read_unless_begun(self) -> None:
        """Read the blocks, unless another thread is at it."""
        if self._records is None and not self._lock.locked():
            self.records()

    @property
    def _buffer_size(self) -> int:
        """The bytes of the buffer that the blocks are read into."""
        return self.size

    def _ranges(self) -> Ints:
        """Return for each block its shard, its offset there, its size, and its place in memory."""
        raise NotImplementedError

    def _take_buffer(self) -> tuple[Bytes, Download | None]:
        """Return the buffer to read into and, for remote files, what is on its way there."""
        if self._download is None and self.files.remote:
            self.start()
        buffer, download, self._buffer, self._download = self._buffer, self._download, None, None
        if buffer is None:
            buffer = memory.empty(self._buffer_size + SLACK)
            download = download and download.into(buffer)
        return buffer, download

    def records(self) -> Spans:
        """Return what `read` gives, which runs only once."""
        if self._records is None:
            with Spending("read"), self._lock:
                if self._records is None:
                    reader = current_account()
                    with charging(None if self.cached else reader):
                        records = self.read_for(reader)
                    self._records, self.address = records, address_of(records.table)
                    byte_counter()(self.stored_size - self.downloaded)
        return self._records


@brief_kernel
def _divide(blocks: Ints, sizes: Ints, most: int, edges: Ints) -> int:
    """List and count the blocks that start in a new stretch of `most` bytes, and then the end."""
    count = position = line = 0
    for i in range(len(blocks)):
        if position >= line:
            edges[count], count, line = i, count + 1, (position // most + 1) * most
        position += sizes[blocks[i]]
    edges[count] = len(blocks)
    return count + 1


@brief_kernel
def _measure(blocks: Ints, starts: Ints, sizes: Ints, own_starts: Ints) -> int:
    """Fill in where each block's records start among those of `blocks`, and return their bytes."""
    own_starts[0] = size = 0
    for i in range(len(blocks)):
        own_starts[i + 1] = own_starts[i] + starts[blocks[i] + 1] - starts[blocks[i]]
        size += sizes[blocks[i]]
    return size
