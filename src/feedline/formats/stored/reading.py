"""Reading the pieces of a stored result, whose format `writing.py` describes."""

import contextlib
import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from feedline.arrays.runs import offsets_of, owners_of, runs
from feedline.arrays.spans import Spans
from feedline.core.errors import DataError, MissingFileError, RowError, printable, renumbering
from feedline.core.types import Array, Ints
from feedline.formats.stored.manifest import MANIFEST, Manifest
from feedline.formats.stored.writing import OUTSIDE
from feedline.formats.tfrecord.files import RecordFiles
from feedline.formats.tfrecord.identity import identify
from feedline.formats.tfrecord.joining import join_indexes
from feedline.formats.tfrecord.pieces import PIECE, read_pieces
from feedline.formats.tfrecord.shard import Shard
from feedline.jit import memory
from feedline.jit.kernel import brief_kernel
from feedline.jit.native import SLACK, address_of, array_at, load32, load64
from feedline.storage import posix
from feedline.storage.advice import advise
from feedline.storage.download import Objects
from feedline.storage.pages import PAGE, PAGED, damage_in
from feedline.storage.paths import map_waiting
from feedline.storage.remote import AnyPath
from feedline.storage.shared_arrays import is_few, key_of, shared_arrays, spooled

_PLACE = 16  # The bytes of an outside buffer's offset and size.


class _Piece(Shard):
    """A file that never changes, and of which nothing has to be learnt."""

    def __init__(self, path: AnyPath) -> None:
        self.path, self.skips, self.compression = path, False, None

    def forget(self, folders: Sequence[AnyPath]) -> None:
        pass

    def look(self) -> None:
        """Find which version of a remote piece there is. A missing one fails when it is read."""
        if self.cached is None:
            with contextlib.suppress(MissingFileError):
                self.use_cache(identify(self.path).stamp)


class PieceFiles(RecordFiles):
    """The files of a stored result, with the indexes that its manifest holds."""

    def __init__(self, folder: AnyPath, names: Sequence[str], indexes: list[Array]) -> None:
        self._folder, self._given = folder, indexes
        self._pieces = [_Piece(folder / name) for name in names]
        super().__init__(self._pieces)

    @functools.cached_property
    def objects(self) -> Objects:
        map_waiting(_Piece.look, self._pieces, [self._folder])
        return super().objects

    def check_faults(self, records: Spans) -> None:
        if len(bad := np.flatnonzero(records.sizes < 0)):
            raise self.damaged(bad[0])

    def damaged(self, row: int) -> RowError:
        """Return the error for a row that is not as it was written."""
        return RowError(row, damage_in(self._folder))

    def _joined(self, label: str) -> dict[str, Array]:
        indexes = vars(self).pop("_given", None) or self._indexes_again()
        self._key = _key_of(indexes)
        return shared_arrays(self._key, functools.partial(join_indexes, indexes))

    def _indexes_again(self) -> list[Array]:
        """Return the indexes that stayed behind when this was pickled."""
        with contextlib.suppress(FileNotFoundError):
            if manifest := Manifest.load(spooled(self._folder / MANIFEST)):
                blocks = [piece.blocks for piece in manifest.pieces]
                outlined = [piece.outlined for piece in manifest.pieces]
                return blocks if _key_of(blocks) == self._key else outlined
        raise DataError(
            f"The stored result {printable(self._folder)} is missing or damaged here. For other "
            "machines to read it, store it in a place that they reach, as in cache(place)."
        )


def _key_of(indexes: list[Array]) -> str | None:
    return None if is_few(sum(map(len, indexes))) else key_of("stored index 1", *indexes)


@dataclass(frozen=True, eq=False)
class Buffers:
    """The buffers of some rows, from their records or outlines."""

    files: PieceFiles
    rows: Ints
    records: Spans
    count: int
    """The buffers in each record."""

    def spans(self, buffer: int, which: Ints, starts: Ints, stops: Ints) -> Spans:
        """Return a run of one buffer's bytes for each row at the positions `which`.

        A `RowError` has the number of the run.
        """
        table, far = self._find(buffer, which, starts, stops)
        if not len(far):
            return Spans(table, self.records)
        with renumbering(far):
            table[far, 0], data = self._read(table[far, 0], which[far], starts[far], stops[far])
        return Spans(table, (self.records, data))

    def paged(self, buffer: int, which: Ints, starts: Ints, stops: Ints) -> tuple[Spans, Ints]:
        """Do what `spans` does for local files, but leave the runs that lie outside unread.

        Also returns their numbers. The address of each is that of a `PAGED`.
        """
        table, far = self._find(buffer, which, starts, stops)
        shards = np.searchsorted(self.files.shard_starts, self.rows[which[far]], "right") - 1
        paths, paged, ranges = (
            self.files.plain_paths,
            np.empty(len(far), PAGED),
            np.empty((len(far), 3), np.int64),
        )
        _describe(far, shards, starts, paths.table, table, paged, ranges)
        if posix.CAN_ADVISE:
            advise(ranges, paths.table)
        return Spans(table, (self.records, paths, paged)), far

    def _find(self, buffer: int, which: Ints, starts: Ints, stops: Ints) -> tuple[Ints, Ints]:
        table, outside = np.empty((len(which), 2), np.int64), np.empty(len(which), np.int64)
        found = _find(self.records.table, self.count, buffer, which, starts, stops, table, outside)
        if found < 0:
            raise self.files.damaged(-1 - found)
        return table, outside[:found]

    def _read(self, places: Ints, which: Ints, starts: Ints, stops: Ints) -> tuple[Ints, Array]:
        """Read the pages of some runs, and return the runs' addresses and the array of them."""
        offsets, totals = self._copied(places, _PLACE).view("<i8").reshape(-1, 2).T
        firsts = starts // PAGE
        counts = -(-stops // PAGE) - firsts
        sizes = np.minimum((firsts + counts) * PAGE, totals) - firsts * PAGE
        ends, owners = offsets_of(sizes), owners_of(offsets_of(counts))
        inner = runs(np.zeros_like(counts), counts) * PAGE
        pages = np.empty(len(owners), PIECE)
        pages["range"] = pages["row"] = owners
        pages["place"], pages["size"] = (
            ends[owners] + inner,
            np.minimum(sizes[owners] - inner, PAGE),
        )
        pages["checksum"] = self._copied(places + _PLACE + 4 * firsts, 4 * counts).view("<u4")
        shards = np.searchsorted(self.files.shard_starts, self.rows[which], "right") - 1
        ranges = np.stack([shards, offsets + firsts * PAGE, sizes, ends[:-1]], axis=1)
        try:
            read_pieces(self.files, ranges, pages, data := memory.empty(int(ends[-1]) + SLACK))
        except RowError as error:
            raise self.files.damaged(error.row) from None
        return address_of(data) + ends[:-1] + starts - firsts * PAGE, data

    def _copied(self, addresses: Ints, sizes: Ints | int) -> Array:
        return Spans(np.stack(np.broadcast_arrays(addresses, sizes), axis=1), self.records).join()


@brief_kernel
def _find(
    records: Ints,
    count: int,
    buffer: int,
    which: Ints,
    starts: Ints,
    stops: Ints,
    table: Ints,
    outside: Ints,
) -> int:
    """Fill `table`, and list the runs that lie outside, whose address is then their buffer's.

    Returns how many those are, or `-1 - i` if run `i` does not lie within its buffer.
    """
    found = 0
    for i in range(len(which)):
        address, length = records[which[i], 0], records[which[i], 1]
        if length < 4 * count:
            return -1 - i
        record = array_at(address, length, np.uint8)
        marked = load32(record, 4 * buffer)
        start = 4 * count + (load32(record, 4 * buffer - 4) & (OUTSIDE - 1) if buffer else 0)
        size = held = 4 * count + (marked & (OUTSIDE - 1)) - start
        if start + held > length or held < (_PLACE if marked & OUTSIDE else 0):
            return -1 - i
        if marked & OUTSIDE:
            size = min(load64(record, start + 8), (held - _PLACE) // 4 * PAGE)
        if not 0 <= starts[i] <= stops[i] <= size:
            return -1 - i
        table[i, 0], table[i, 1] = address + start, stops[i] - starts[i]
        if not marked & OUTSIDE:
            table[i, 0] += starts[i]
        elif stops[i] > starts[i]:
            outside[found] = i
            found += 1
    return found


@brief_kernel
def _describe(
    far: Ints, shards: Ints, starts: Ints, paths: Ints, table: Ints, paged: Array, ranges: Ints
) -> None:
    """Point the runs that `_find` left outside to `paged`, and fill `ranges` for `advise`."""
    for k, i in enumerate(far):
        run, place = paged[k], array_at(table[i, 0], _PLACE, np.uint8)
        run["path"], run["offset"], run["size"] = (
            paths[shards[k], 0],
            load64(place, 0),
            load64(place, 8),
        )
        run["checksums"], run["start"] = table[i, 0] + _PLACE, starts[i]
        table[i, 0] = paged.ctypes.data + k * paged.itemsize
        ranges[k, 0], ranges[k, 1], ranges[k, 2] = shards[k], run["offset"] + starts[i], table[i, 1]
