"""Many TFRecord files, or many ArrayRecord files, as one table of records."""

import contextlib
import functools
import hashlib
import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from feedline.arrays.runs import owner_of
from feedline.arrays.spans import Spans
from feedline.core.damage import Loss
from feedline.core.errors import ArgumentError, DataError, Error, RowError, printable
from feedline.core.options import MIB
from feedline.core.types import Array, Ints
from feedline.formats.arrayrecord import decoding
from feedline.formats.arrayrecord.chunk import GroupChunk
from feedline.formats.tfrecord.chunk import RecordChunk
from feedline.formats.tfrecord.framing import BAD_STREAM, CUT, PROBLEMS, framing_error, place
from feedline.formats.tfrecord.index import BLOCK
from feedline.formats.tfrecord.joining import indexes_of, join_indexes, key_of_joined
from feedline.formats.tfrecord.shard import Shard
from feedline.storage.blocks import BlockCache
from feedline.storage.cache import cache_folder
from feedline.storage.chunks import TABLE_ENTRY, BlockFiles, Chunk
from feedline.storage.download import Objects
from feedline.storage.layout import QUICKLY_MADE, Layout
from feedline.storage.paths import map_waiting
from feedline.storage.remote import AnyPath
from feedline.storage.shared_arrays import (
    Writer,
    forget,
    is_few,
    kept_arrays,
    key_of,
    remembered,
    shared_arrays,
    stretches,
)

_DERIVED = "plain_paths", "objects", "guide", "blocks", "layout", "shard_starts"
# The bytes of an index that a pickle may hold. With no shared folder, they spare a whole pass.
_MOST_SENT, _SENT_BESIDE_SHARED = 64 * MIB, MIB


class RecordFiles(BlockFiles):
    """Indexed files. Rows and blocks are numbered through all of them."""

    grouped = False
    """Whether they are ArrayRecord files."""

    def __init__(
        self, shards: Sequence[Shard], shared_index: AnyPath | None = None, label: str = "Indexing"
    ) -> None:
        self.shards, self.shared_index = list(shards), shared_index
        self.grouped = _are_grouped(self.shards)
        self.skips = any(shard.skips for shard in self.shards)
        self.remote = any(shard.is_remote for shard in self.shards)
        self._adopt(self._joined(label))
        self.losses = self._losses()
        """The stretches that were left out of the index."""

    def __getstate__(self) -> dict[str, Any]:
        """A long index stays behind. Another machine gets it as it would for `open`."""
        state = {name: value for name, value in vars(self).items() if name not in _DERIVED}
        size = sum(array.nbytes for array in self._index.values())
        if self._key and size > (_SENT_BESIDE_SHARED if self.shared_index else _MOST_SENT):
            state |= {"_index": None, "fingerprint": self.fingerprint}
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if (sent := state["_index"]) is None:
            self._find_again()
        elif self._key:
            self._adopt(
                shared_arrays(self._key, lambda out: [*map(out.append, sent, sent.values())])
            )
        else:
            self._adopt(sent)

    @property
    def index_folders(self) -> list[AnyPath]:
        return index_folders(self.shared_index)

    @functools.cached_property
    def fingerprint(self) -> str:
        """A digest of every record's length and checksum, wherever the files lie."""

        def compute() -> str:
            digest, starts = hashlib.sha256(), self.layout.starts
            for part in stretches(len(starts)):
                digest.update(starts[part].data)
            for part in stretches(len(self.blocks)):
                digest.update(self.blocks["digest"][part].tobytes())
            return digest.hexdigest()

        if is_few(len(self.blocks) // QUICKLY_MADE):
            return compute()
        return remembered(key_of("fingerprint 1", self.layout, self.blocks), compute)

    @functools.cached_property
    def plain_paths(self) -> Spans:
        """Where each shard's uncompressed records lie, as C strings. A remote one's is empty."""
        paths = (shard.plain_path() for shard in self.shards)
        return Spans.of([os.fsencode(p if isinstance(p, Path) else "") + b"\0" for p in paths])

    @functools.cached_property
    def objects(self) -> Objects:
        sources: list[Any] = [(s.cached or s.path) if s.is_remote else None for s in self.shards]
        return Objects(sources, self.plain_paths)

    @property
    def paths_on_disk(self) -> Spans:
        """The `plain_paths`, with its path in the cache for each remote shard."""
        return self.objects.with_cached if self.remote else self.plain_paths

    def is_on_disk(self) -> bool:
        """Return whether the files are local, or the cache has nearly all of them."""
        return not self.remote or self.objects.are_cached()

    def chunk(self, blocks: Ints) -> Chunk:
        return GroupChunk(self, blocks) if self.grouped else RecordChunk(self, blocks)

    def check_faults(self, records: Spans) -> None:
        if len(bad := np.flatnonzero(records.sizes < 0)):
            raise RowError(bad[0], PROBLEMS[int(records.sizes[bad[0]])])

    def read_again(self, number: int, done: int, read: Callable[[Ints], int]) -> int:
        """Go on with a read that failed at `done` in a shard, in case only its copy was at fault.

        `read` takes a table like that of `plain_paths`, goes on from `done`, and returns where it
        stopped. So does this. If that is still `done`, the file itself is damaged there.
        """
        reached = done

        def attempt(path: Path) -> bool:
            nonlocal reached
            held, paths = Spans.of([os.fsencode(path) + b"\0"]), self.plain_paths
            table = paths.table.copy()
            table[number] = held.table[0]
            reached = read(table)
            return reached > done

        if (shard := self.shards[number]).is_copied:
            shard.read_copy(attempt)
            for name in "plain_paths", "objects":  # The cache folder may have moved.
                vars(self).pop(name, None)
        return reached

    def shard_of(self, row: int) -> tuple[Shard, int]:
        """Return the shard that holds `row`, and the record's number in it."""
        number = owner_of(row, self.shard_starts)
        return self.shards[number], int(row - self.shard_starts[number])

    def describe(self, row: int) -> str:
        """Return the file, number and offset of a record, which may be unreadable."""
        shard, record = self.shard_of(row)
        offset = self.blocks[owner_of(row, self.layout.starts)]["offset"]
        with contextlib.suppress(Error):
            (offset,) = BlockCache().claim(self, np.array([row])).read(check=False)[1]()
        return place(shard.path, record, offset)

    def forget(self, number: int) -> None:
        """Remove what is stored about a shard, because it has proved wrong."""
        self.shards[number].forget(self.index_folders)
        if self._key:
            forget(self._key)

    def _joined(self, label: str) -> dict[str, Array]:
        """Return what `join_indexes` writes, and set the key that it is kept under."""
        shards, shared, folders = self.shards, self.shared_index, self.index_folders
        made = False

        def make(out: Writer) -> None:
            nonlocal made
            made, keys = True, []

            def indexes() -> Iterator[Array]:
                for index, shard in zip(indexes_of(shards, folders, label), shards, strict=True):
                    keys.append(shard.key_of_copies(index) if shared else "")
                    yield index

            join_indexes(indexes(), out, decoding.BLOCK if self.grouped else BLOCK)
            out.append("keys", np.array(keys, "S"))

        self._key = key_of_joined(shards, shared)
        joined = shared_arrays(self._key, make)
        if not made and shards[-1].stored_index(folders[:1]) is None:
            deque(indexes_of(shards, folders, label), 0)  # The folder was emptied: fill it again.
        if shared:
            pairs = list(zip(shards, joined["keys"].astype(str).tolist(), strict=True))
            map_waiting(lambda pair: pair[0].share_entries(shared, pair[1]), pairs, folders)
        return joined

    def _adopt(self, index: dict[str, Array]) -> None:
        self._index, self.blocks = index, index["places"]
        compressed = any(shard.is_inflated for shard in self.shards)
        self.layout = Layout(index["starts"], index["sizes"], index["shards"], None, compressed)
        self.shard_starts: Ints = self.layout.starts[self.layout.shards]
        """The first row of each shard, and then the number of rows."""

    def _find_again(self) -> None:
        """Get the index that stayed behind: from the cache, or else from the files as they are."""
        expected, key = vars(self).pop("fingerprint"), self._key
        assert key
        if (index := kept_arrays(key)) is None:
            if all(type(shard) is Shard for shard in self.shards):  # They may be copies here.
                self.shards = Shard.of_all([shard.path for shard in self.shards], self.skips)
            index = self._joined("Indexing")
        self._adopt(index)
        if self.fingerprint != expected:
            raise DataError(
                f"{printable(self.shards[0].path)} and the files beside it have other records here "
                "than where the dataset was opened. Open it again."
            )

    def _losses(self) -> list[Loss]:
        losses = []
        for number, record, offset, lost, fault in self._index["gaps"].tolist():
            path, size = self.shards[number].path, self.layout.size - TABLE_ENTRY * len(self)
            message = str(framing_error(path, record, offset, fault))
            if fault in (CUT, BAD_STREAM):
                message += " Any records that came after it are missing too."
            rows = max(1, lost * len(self) // max(1, size))
            losses.append(Loss(message, rows, str(path), record, offset))
        return losses


def _are_grouped(shards: list[Shard]) -> bool:
    """A folder that has both formats mostly has each record twice, so they are never joined."""
    paths = {shard.grouped: printable(shard.path) for shard in shards[::-1]}
    if len(paths) > 1:
        raise ArgumentError(
            f"{paths[True]} is an ArrayRecord file, but {paths[False]} is not. Use a pattern that "
            "takes the files of one format. To read both, open each and join them with "
            "feedline.concat."
        )
    return True in paths


def index_folders(shared: AnyPath | None) -> list[AnyPath]:
    """Return where indexes are looked for and stored, in order."""
    return [*filter(None, [shared]), cache_folder("indexes")]
