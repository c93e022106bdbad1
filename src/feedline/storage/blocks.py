"""From row numbers to checked records, through a cache of blocks.

Reading has two halves. `BlockCache.claim` runs on the planning thread: it finds the blocks that are
not in memory and assigns them to new chunks, but reads nothing. `Claim.records` runs on a worker,
and reads whichever of its chunks no other worker has begun.
"""

import itertools
import operator
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np

from feedline.arrays.spans import Spans
from feedline.core.types import Ints
from feedline.jit import memory
from feedline.jit.kernel import brief_kernel, lock_again, unlock_for
from feedline.jit.native import array_at
from feedline.storage.chunks import CHUNK_SIZE, BlockFiles, Chunk
from feedline.storage.slots import PLACE_BITS, PLACE_MASK, SlotTable

_address, _records = operator.attrgetter("address"), operator.attrgetter("_records")


@dataclass
class _CachedChunks:
    """The cached chunks of one set of files, which have consecutive serial numbers."""

    slots: SlotTable
    chunks: deque[Chunk] = field(default_factory=deque)
    oldest: int = 1


@dataclass
class Claimed:
    """The chunks that the latest claims need read, and the memory that those claims take."""

    chunks: list[Chunk] = field(default_factory=list)
    overflow: int = 0
    """The bytes that these or earlier claims hold outside the cache until they are done."""
    stored: int = 0
    """About how many bytes the claimed records have."""
    held: list[list[Chunk]] = field(default_factory=list)
    """For each claim on files that skip damage, the chunks that it keeps in memory."""


class BlockCache:
    """Keeps the newest `capacity` bytes of blocks. One thread at a time may claim."""

    def __init__(self, capacity: int = 0) -> None:
        self.capacity = capacity
        self._claimed = Claimed()
        self._by_files: dict[BlockFiles, _CachedChunks] = {}
        self._arrivals: deque[_CachedChunks] = deque()  # Each chunk's owner, oldest first.
        self._size = 0

    @classmethod
    def holding(cls, held: list[list[Chunk]]) -> "BlockCache":
        """Return a cache that starts with some chunks, to go over the same rows again."""
        chunks = dict.fromkeys(chunk for kept in held for chunk in kept)
        cache = cls(sum(chunk.size for chunk in chunks) + 4 * CHUNK_SIZE)
        for chunk in chunks:
            cache._keep(cache._chunks_of(chunk.files), [chunk], chunk.size)
        for cached in cache._by_files.values():
            cached.slots.fill(cached.chunks, cached.oldest)
        return cache

    def claim(self, files: BlockFiles, rows: Ints) -> "Claim":
        """Reserve the blocks that hold `rows`."""
        claim = self._claim(files, rows)
        if files.skips:
            self._claimed.held.append(claim.chunks[claim.passing :])
        return claim

    def _chunks_of(self, files: BlockFiles) -> _CachedChunks:
        if (cached := self._by_files.get(files)) is None:
            cached = self._by_files[files] = _CachedChunks(SlotTable(files))
        return cached

    def _claim(self, files: BlockFiles, rows: Ints) -> "Claim":
        cached = self._chunks_of(files)
        oldest, chunks = cached.oldest, list(cached.chunks)
        slots, missing = memory.empty((2, len(rows)), np.int64)
        count, stored, newest = cached.slots.find(rows, chunks, oldest, slots, missing)
        if not count:
            self._claimed.stored += stored
            return Claim(files, slots, oldest, chunks[: max(0, newest + 1 - oldest)], 0)

        new = files.chunks(np.sort(missing[:count]))
        cached.slots.enter(new, oldest + len(chunks))
        self._claimed.stored += cached.slots.find(rows, chunks, oldest, slots, missing)[1]
        self._claimed.chunks += new

        size = sum(chunk.size for chunk in new)
        if size <= self.capacity:
            self._keep(cached, new, size)
            return Claim(files, slots, oldest, chunks + new, cached.oldest - oldest)
        cached.slots.void(new)
        records = sum(int(chunk.starts[-1]) for chunk in new)
        if size > CHUNK_SIZE and records > 2 * len(rows):  # Most of these records are not wanted.
            self._claimed.overflow += CHUNK_SIZE + size * len(rows) // records
            return Claim(files, slots, oldest, chunks + new, len(chunks) + len(new))
        self._claimed.overflow += size
        return Claim(files, slots, oldest, chunks + new, 0)

    def expect(self, stored: int) -> None:
        """Count the latest claims as so many bytes, since they serve other requests too."""
        self._claimed.overflow += max(0, self._claimed.stored - stored)
        self._claimed.stored = stored

    def take_claimed(self) -> Claimed:
        """Return what has been claimed since the last call."""
        claimed, self._claimed = self._claimed, Claimed()
        return claimed

    def _keep(self, cached: _CachedChunks, new: list[Chunk], size: int) -> None:
        cached.chunks += new
        for chunk in new:
            chunk.cached = True
        self._arrivals += [cached] * len(new)
        self._size += size
        while self._size > self.capacity:
            loser = self._arrivals.popleft()
            loser.oldest += 1
            evicted = loser.chunks.popleft()
            evicted.cached = False
            self._size -= evicted.size
            self._claimed.overflow += evicted.size


@dataclass
class Claim:
    """Rows, and the chunks that they lie in."""

    files: BlockFiles
    slots: Ints
    first_serial: int
    chunks: list[Chunk]
    passing: int
    """So many chunks, from the first, must not stay in memory: their rows are copied out."""

    def records(self) -> Spans:
        """Return the rows' records. A claim can be read once, as it then lets go of its chunks."""
        return self.read()[0]

    def read(self, check: bool = True) -> tuple[Spans, Callable[[], Ints]]:
        """Return the records, and what gives their offsets in their files.

        Unless `check` is set, a bad record is no error, and has a fault in place of its size.
        """
        chunks, self.chunks = deque(self.chunks), []
        table = memory.empty((len(self.slots), 2), np.int64)
        copies, known, first = [], [], self.first_serial + self.passing
        for chunk, mine, places in self._pop(chunks, self.first_serial, self.passing):
            copies.append(chunk.records()[places].copy())
            table[mine] = copies[-1].table
            known.append((mine, chunk.offsets(places)))
        # A pool has dozens of chunks, which nearly every request finds read.
        unread = list(itertools.filterfalse(_address, chunks))
        for chunk in unread:
            chunk.read_unless_begun()
        for chunk in unread:
            chunk.records()
        addresses = np.fromiter(map(_address, chunks), np.int64, len(chunks))
        records = Spans(table, (list(map(_records, chunks)), copies))
        if (_gather(self.slots, first, addresses, table) or copies) and check:
            self.files.check_faults(records)

        def offsets() -> Ints:
            found = np.empty(len(self.slots), np.int64)
            for mine, values in known:
                found[mine] = values
            for chunk, mine, places in self._pop(chunks.copy(), first, len(chunks)):
                found[mine] = chunk.offsets(places)
            return found

        return records, offsets

    def _pop(
        self, chunks: deque[Chunk], first: int, count: int
    ) -> Iterator[tuple[Chunk, Ints, Ints]]:
        """Remove `count` chunks, whose serial numbers start at `first`.

        Each that holds rows is yielded with their positions in the claim and their places in it.
        """
        if count:
            order = np.argsort(self.slots)
            serials = first + np.arange(count + 1)
            edges = np.searchsorted(self.slots[order], serials << PLACE_BITS)
            for mine in np.split(order, edges)[1:-1]:
                chunk = chunks.popleft()
                if len(mine):
                    yield chunk, mine, self.slots[mine] & PLACE_MASK


@brief_kernel
def _gather(slots: Ints, first_serial: int, addresses: Ints, table: Ints) -> bool:
    """Look up the slots of chunks from `first_serial` on. Returns whether any has a fault."""
    faulty, state = False, unlock_for(len(slots))
    for i in range(len(slots)):
        chunk, place = (slots[i] >> PLACE_BITS) - first_serial, slots[i] & PLACE_MASK
        if chunk >= 0:
            entry = array_at(addresses[chunk] + 16 * place, 2, np.int64)
            table[i, 0], table[i, 1] = entry[0], entry[1]
            faulty |= entry[1] < 0
    lock_again(state)
    return faulty
