"""Reading all the rows of a table on several cores, a few pieces at a time."""

import contextlib
import itertools
from collections.abc import Callable, Generator, Iterator

import numpy as np

from feedline.arrays.runs import offsets_of
from feedline.arrays.types import Batch, Column
from feedline.core import damage
from feedline.core.errors import ArgumentError, DataError
from feedline.core.progress import progress
from feedline.core.threads import Tick, usable_cores
from feedline.core.types import Ints
from feedline.datasets.decoding import as_one
from feedline.datasets.passes.column_format import StoredColumn, write_column
from feedline.datasets.table import Table
from feedline.datasets.views.mapped import Mapped
from feedline.jit.memory import Recycler
from feedline.planning.request import Request
from feedline.storage.blocks import BlockCache
from feedline.storage.chunks import CHUNK_SIZE
from feedline.storage.freshness import Freshness
from feedline.storage.layout import Layout
from feedline.storage.shared_arrays import Writer, stretches
from feedline.storage.view_layouts import places_of
from feedline.storage.waiting import map_stoppably
from feedline.workers.pool import pool_for_pass

_MOST_ROWS = 1 << 16
_MAPPED_ROWS = 256  # What a transform or function makes of a row may be large.
_MOST_THREADS = 16  # Each holds a chunk, and what is parsed from it.
_PIECES_A_THREAD = 8  # Threads wait for each other after so many, and the results are handed on.


class Reading:
    """One pass, which yields what `reduce` makes of each piece of the rows.

    Close its generators, or run them to their end: they hold worker processes.
    """

    def __init__(
        self, table: Table, name: str, reduce: Callable[[Batch], Column], lost: int | None = None
    ) -> None:
        """A damaged row gets `lost`, or with None is an error. Errors call the column `name`."""
        if not len(table):
            raise ArgumentError("The dataset has no rows, so there is nothing to compute from.")
        self._table, self._name, self._reduce, self._lost = table, name, reduce, lost
        self._layout = table.layout()
        self.sound = True
        """Whether no row has been damaged so far."""

    def as_stored(self) -> Generator[Column, None, None]:
        """Yield the pieces in the order in which their rows are stored."""
        layout, threads = self._layout, min(usable_cores(), _MOST_THREADS)
        recycler, freshness = Recycler(4 * threads * CHUNK_SIZE), Freshness()

        def work(piece: tuple[int, int, int], tick: Tick) -> Column:
            start, stop, size = piece
            rows = np.arange(start, stop) if layout.order is None else layout.order[start:stop]
            tick(size)
            with recycler.serving(), pool.serving(), freshness.serving():
                try:
                    return self._read(rows, BlockCache())
                except DataError:
                    if self._lost is None:
                        raise
                    self.sound = False
                    return self._read_good(rows)

        pieces = _pieces(layout, _rows_at_once(self._table))
        with (
            pool_for_pass() as pool,
            progress("Reading a column", layout.size) as report,
        ):
            while some := list(itertools.islice(pieces, _PIECES_A_THREAD * threads)):
                yield from map_stoppably(work, some, threads, report)

    def in_order(self) -> Generator[Column, None, None]:
        """Yield the pieces in the order of the table's rows."""
        if self._layout.order is None:
            yield from self.as_stored()
            return
        with contextlib.closing(Writer(None)) as out, contextlib.closing(self.as_stored()) as read:
            rest = write_column(out, read)
            column = StoredColumn(out.finish(None), rest, self._name)
        places = places_of(self._layout)
        for part in stretches(len(places)):
            yield column[places[part].astype(np.int64)]

    def _read(self, rows: Ints, cache: BlockCache) -> Column:
        with self._table.locating_errors(rows):
            return self._reduce(as_one(self._table.prepare(Request.of(rows), cache)()))

    def _read_good(self, rows: Ints) -> Column:
        cache, most = BlockCache(4 * CHUNK_SIZE), damage.allowance(len(self._table))
        errors = damage.failing(lambda at: self._read(rows[at], cache), np.arange(len(rows)), most)
        if len(errors) > most:
            raise damage.too_much(len(errors), len(self._table), next(iter(errors.values())))
        good = np.delete(np.arange(len(rows)), list(errors))
        values = np.asarray(self._read(rows[good], cache)) if len(good) else good
        column = np.full(len(rows), self._lost, values.dtype)
        column[good] = values
        return column


def _rows_at_once(table: Table) -> int:
    """Return how many rows a pass asks for together, so that no op gets too many of its own."""
    most = min(map(_rows_at_once, table.inputs), default=_MOST_ROWS)
    if isinstance(table, Mapped) and table.op.takes_stream:
        return min(most, _MAPPED_ROWS)
    beneath = sum(map(len, table.inputs))
    return min(_MOST_ROWS, most * max(1, len(table) // beneath)) if beneath else most


def _pieces(layout: Layout, most: int) -> Iterator[tuple[int, int, int]]:
    """Yield the start, stop and bytes of each piece. Chunks and multiples of `most` end one."""
    start, before, done = 0, 0, 0
    for part in stretches(len(layout.sizes)):
        starts = layout.starts[part.start : part.stop + 1]
        ends = before + offsets_of(layout.sizes[part])
        before, crossing = int(ends[-1]), np.diff(ends // CHUNK_SIZE) > 0
        crossing[-1] |= part.stop == len(layout.sizes)
        for block in (np.flatnonzero(crossing) + 1).tolist():
            first, cut, size = start, int(starts[block]), int(ends[block]) - done
            done += size
            while start < cut:
                stop = min(cut, (start // most + 1) * most)
                yield start, stop, size * (stop - start) // (cut - first)
                start = stop
