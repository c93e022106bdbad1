"""What the block cache needs of a container: rows in blocks, and chunks that read those."""

import functools
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np

from feedline.arrays.runs import offsets_of
from feedline.arrays.spans import Spans
from feedline.core.metering import Spending, byte_counter
from feedline.core.options import MIB
from feedline.core.types import Ints
from feedline.jit.native import address_of
from feedline.jit.quota import Account, charging, current_account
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

    @abstractmethod
    def chunk(self, blocks: Ints) -> "Chunk":
        """Return a chunk of some rising block numbers, not yet read."""

    @abstractmethod
    def check_faults(self, records: Spans) -> None:
        """Raise a `RowError` for the first record that has a fault in place of its size."""

    def chunks(self, blocks: Ints) -> list["Chunk"]:
        """Share rising block numbers among chunks."""
        starts = offsets_of(self.layout.sizes[blocks])[:-1]
        if len(blocks) and starts[-1] < CHUNK_SIZE:
            return [self.chunk(blocks)]
        edges = np.flatnonzero(np.diff(starts // CHUNK_SIZE)) + 1
        return [self.chunk(part) for part in np.split(blocks, edges) if len(part)]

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
        self.files, self.blocks, starts = files, blocks, files.layout.starts
        self.starts = offsets_of(starts[blocks + 1] - starts[blocks])
        """Where each block's records start among the chunk's, and then their number."""
        self.size = int(files.layout.sizes[blocks].sum())
        self.address = 0
        """The address of the records' table, once they are read."""
        self.on_miss: Callable[[], None] = lambda: None
        """Called when a block turns out not to be in the page cache."""
        self.downloaded = 0
        """The bytes that a `Download` fetches, and counts itself."""
        self.cached = False
        """Whether a cache counts its memory. Otherwise the request that reads it does."""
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

    def start(self) -> None:  # noqa: B027
        """Start to download any remote blocks."""

    def advise(self) -> None:  # noqa: B027
        """Have the disk start on the blocks, all at once, unless it has or they are read."""

    def read_unless_begun(self) -> None:
        """Read the blocks, unless another thread is at it."""
        if self._records is None and not self._lock.locked():
            self.records()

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
