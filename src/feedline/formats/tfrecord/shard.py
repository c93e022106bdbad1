"""One TFRecord or ArrayRecord file: its entries, its index and inflated copy in the cache."""

import contextlib
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

import numpy as np

from feedline.core.errors import DataError, Error, printable
from feedline.core.metering import byte_counter
from feedline.core.options import GIB, MIB
from feedline.core.threads import Tick, no_tick
from feedline.core.types import Array
from feedline.formats.arrayrecord import group_index
from feedline.formats.arrayrecord.framing import is_riegeli
from feedline.formats.tfrecord import framing, index
from feedline.formats.tfrecord.identity import identify, short_digest
from feedline.storage import cache
from feedline.storage.cached_objects import CachedObject, may_be_cached
from feedline.storage.compression import inflate
from feedline.storage.mapping import bytes_of
from feedline.storage.paths import map_waiting, storage_error
from feedline.storage.remote import AnyPath, RemotePath
from feedline.storage.shared_arrays import spooled

_WORTH_A_LOCK = 4 * MIB
_HUGE = 16 * GIB  # The index of a larger file is not read into memory.
_INDEX, _WITH_GAPS = f"index{index.VERSION}", f"gaps{index.VERSION}"
_OF_GROUPS, _GROUPS_WITH_GAPS = f"groups{group_index.VERSION}", f"groupgaps{group_index.VERSION}"
_KINDS_BY_LIKENESS = "keys1", "outline1", "outline1-index1"  # As the first release named them.
_CAREFUL_PIECE = 256  # The piece in which a stream fails is lost.


class Shard:
    """A file as it was when it was opened."""

    reuses_index = True
    """Whether an index of it that was stored will do."""
    grouped = False
    """Whether it is an ArrayRecord file, whose records lie in groups that are read whole."""
    is_derived = False
    """Whether it is made from the records of a file that has been indexed."""
    cached: CachedObject | None = None
    """What the cache keeps of it, if it is remote."""

    def __init__(self, path: AnyPath, skips: bool = False) -> None:
        """`skips` says that damage leaves gaps in the index, and is no error."""
        self.path, self.skips = path, skips
        self.identity = identify(path)
        self.size, self.compression = self.identity.size, framing.sniff(self.identity.head)
        self.grouped = is_riegeli(self.identity.head)
        self.key = self._prefix = self.identity.stamp
        self._older_names: dict[str, str] = {}
        self._named = self._repaired = False
        if self.reuses_index:
            self.use_cache(self.identity.stamp)

    @staticmethod
    def of_all(paths: Sequence[AnyPath], skips: bool = False) -> list["Shard"]:
        """Return the shard of each path."""
        return Shard.among(map_waiting(lambda path: Shard(path, skips), paths, paths))

    @staticmethod
    def among(shards: list["Shard"]) -> list["Shard"]:
        """Return some shards. Beside ArrayRecord files, one of neither format is a damaged one."""
        if any(shard.grouped for shard in shards):
            for shard in shards:
                plain = framing.first_length(shard.identity.head) >= 0
                shard.grouped = not plain and not shard.compression
        return shards

    @property
    def is_remote(self) -> bool:
        """Whether records are read over the network."""
        return isinstance(self.path, RemotePath) and not self.is_copied

    @property
    def is_copied(self) -> bool:
        """Whether records are read from a copy in the cache, which can be made again."""
        return self.compression is not None

    @property
    def is_inflated(self) -> bool:
        """Whether that copy is among the inflated files, which the cache has limited room for."""
        return self.compression is not None

    def use_cache(self, stamp: str) -> None:
        """Have the cache keep what is downloaded of this version of the file."""
        if isinstance(self.path, RemotePath) and not self.compression and may_be_cached(self.path):
            self.cached = CachedObject(self.path, stamp)

    def entry_name(self, kind: str) -> str:
        """Return the name under which something learnt from this file is stored."""
        return self._older_names.get(kind) or _name(self._prefix, kind)

    def own_name(self, kind: str) -> str:
        """Return the name of an entry that serves this very file, and none of its copies."""
        return _name(self.identity.stamp, kind)

    def key_of_copies(self, blocks: Array) -> str:
        """Return a digest of the file's likeness and index, which only true copies share."""
        return short_digest(self.identity.likeness.encode(), bytes_of(blocks).data)

    def share_entries(self, shared: AnyPath, key: str) -> None:
        """Name entries by `key_of_copies`, so that the file's copies find them in `shared` too.

        What is learnt while damage is skipped depends on that damage, so it is never shared.
        """
        named, self._named = self._named, True
        likeness = self.identity.likeness
        if named or self.skips or likeness == self.identity.stamp:
            return
        self.key = self._prefix = key
        theirs = self._load([shared], _name(likeness, _INDEX))
        if theirs is not None and self.key_of_copies(theirs) == key:
            names = {kind: _name(likeness, kind) for kind in _KINDS_BY_LIKENESS}
            with contextlib.suppress(OSError):
                self._older_names = {k: n for k, n in names.items() if (shared / n).is_file()}
            if self._older_names:  # Their outlines refer to the file by its likeness.
                self.key, self._prefix = likeness, short_digest(self.key.encode())

    def plain_path(self) -> AnyPath:
        """Return where the uncompressed records lie."""
        return self._copy_path if self.compression else self.path

    def stored_index(self, folders: Sequence[AnyPath]) -> Array | None:
        """Return the blocks of the file, if one of `folders` has them."""
        if not self.reuses_index:
            return None
        blocks = self._load(folders, self.index_name)
        if blocks is None and self.skips:
            blocks = self._load(folders, self._gaps_name)
        if blocks is None and self.compression == "gzip":
            kind = _WITH_GAPS if self.skips else _INDEX
            blocks = self._load(folders, _name(self.identity.likeness, kind))
            return blocks if blocks is not None and self._ends_cover(blocks) else None
        return blocks

    def build_index(self, folders: Sequence[AnyPath], tick: Tick) -> Array:
        """Index the file and store the result, unless another process just did."""
        slow = self.is_copied or self.size >= _WORTH_A_LOCK
        with self._lock() if slow else contextlib.nullcontext():
            if slow and (stored := self.stored_index(folders)) is not None:
                tick(self.size)
                return stored
            try:
                blocks = self._index_copy(tick) if self.is_copied else self._index_file(tick)
            except OSError as error:
                raise storage_error("read", self.path, error) from None
            whole = blocks["count"].all()
            name = self.index_name if whole else self._gaps_name
            cache.save_entry(folders, name, bytes_of(blocks).data)
            if whole and self._ends_cover(blocks) and isinstance(self.path, Path):
                name = _name(self.identity.likeness, _INDEX)  # For copies, in any shared folder.
                cache.save_entry(folders[:-1], name, bytes_of(blocks).data)
            return blocks

    def forget(self, folders: Sequence[AnyPath]) -> None:
        """Remove what is stored about the file, because it has proved wrong."""
        for folder in folders:
            for prefix in {self._prefix, self.identity.stamp, self.identity.likeness}:
                with contextlib.suppress(OSError):
                    for entry in folder.glob(_name(prefix, "*")):
                        entry.unlink()

    def read_copy(self, attempt: Callable[[Path], bool]) -> None:
        """Try a failed read again, since the copy may have been evicted or damaged.

        `attempt` gets a path that no eviction can take away, and returns whether it succeeded. If
        it never does, the damage is in the file itself.
        """
        for suspect in False, True:
            with self._lock():
                file = None
                if suspect and not self._repaired:
                    self._repaired = True
                else:
                    with contextlib.suppress(FileNotFoundError):
                        file = self.plain_path().open("rb")
                copy = file or self._new_copy(no_tick)[0]
            with copy:
                if attempt(cache.held_path(copy)):
                    return

    @property
    def index_name(self) -> str:
        """The name under which its index is stored."""
        return self.own_name(_OF_GROUPS if self.grouped else _INDEX)

    @property
    def _gaps_name(self) -> str:
        return self.own_name(_GROUPS_WITH_GAPS if self.grouped else _WITH_GAPS)

    @property
    def _copy_path(self) -> Path:
        return cache.cache_folder("inflated") / self.identity.stamp

    def _load(self, folders: Sequence[AnyPath], name: str) -> Array | None:
        stored = cache.load_entry(folders, name, spooled if self.size > _HUGE else None)
        if stored is not None and self.grouped:
            return group_index.load_index(stored, self.size, self.skips)
        size = None if self.is_copied else self.size
        return None if stored is None else index.load_index(stored, size, self.skips)

    def _ends_cover(self, blocks: Array) -> bool:
        """Return whether the file is one GZIP stream, whose last bytes are a checksum of it all."""
        if self.compression != "gzip":
            return False
        broken = (blocks["count"] == 0) & (blocks["digest"] == -framing.BAD_STREAM)
        size = (int(blocks["size"].sum()) % (1 << 32)).to_bytes(4, "little")
        return self.identity.tail[4:] == size and not broken.any()

    def _index_file(self, tick: Tick) -> Array:
        if self.grouped:
            blocks = group_index.build_index(self.path, tick, skip=self.skips, cached=self.cached)
            self._check_unchanged()
            return blocks
        blocks = index.build_index(self.path, self.path, tick, skip=self.skips, cached=self.cached)
        if self.is_remote and not blocks["count"].all():  # Finding the next record takes a file.
            with (
                self.path.open("rb") as file,
                tempfile.NamedTemporaryFile(dir=cache.cache_folder("uploads")) as copy,
            ):
                shutil.copyfileobj(file, copy)
                copy.flush()
                return index.build_index(Path(copy.name), self.path, no_tick, skip=True)
        self._check_unchanged()
        return blocks

    def _index_copy(self, tick: Tick) -> Array:
        copy, gaps = self._new_copy(tick)
        with copy:
            blocks = index.build_index(cache.held_path(copy), self.path, no_tick, skip=self.skips)
        cut = blocks[-1:][["count", "digest"]].tolist() == [(0, -framing.CUT)]
        if gaps and cut:  # The record that the stream ends in is part of the same loss.
            gaps[0]["offset"], blocks = blocks["offset"][-1], blocks[:-1]
        return np.concatenate([blocks, *gaps]) if gaps else blocks

    def _lock(self) -> contextlib.AbstractContextManager[None]:
        return cache.one_at_a_time(self.key, type(self).__name__)

    def _new_copy(self, tick: Tick) -> tuple[BinaryIO, list[Array]]:
        """Return a new copy, open, and the gap if damage that is skipped ends its stream."""
        gaps: list[Array] = []
        while not self.compression:
            try:
                gaps = self._make_copy(tick)
                return self.plain_path().open("rb"), gaps
            except FileNotFoundError as error:
                if isinstance(error, Error):  # The data is missing, and not just the cache.
                    raise
        try:
            return cache.store_inflated(self._copy_path, self._inflated(tick), self.path), gaps
        except DataError:
            if not self.skips:
                raise
            return cache.store_inflated(self._copy_path, self._salvaged(gaps), self.path), gaps

    def _make_copy(self, tick: Tick) -> list[Array]:
        """Write the copy at `plain_path`, in a subclass whose copies are not inflated files."""
        raise NotImplementedError

    def _inflated(self, tick: Tick) -> Iterator[bytes]:
        assert self.compression
        self._check_unchanged()
        with self.path.open("rb") as file:
            done = 0
            for piece in inflate(file, self.compression):
                if done == 0 and framing.first_length(piece) == framing.BAD_HEADER:
                    raise framing.framing_error(self.path, 0, 0, framing.BAD_HEADER)
                tick(file.tell() - done)
                byte_counter()(file.tell() - done)
                done = file.tell()
                yield piece

    def _salvaged(self, gaps: list[Array]) -> Iterator[bytes]:
        assert self.compression
        self._check_unchanged()
        with self.path.open("rb") as file:
            size = 0
            try:
                for piece in inflate(file, self.compression, _CAREFUL_PIECE):
                    size += len(piece)
                    yield piece
            except DataError:
                lost = (self.size - file.tell()) * max(size, file.tell()) // file.tell()
                gaps.append(index.gap(size, lost, framing.BAD_STREAM))

    def _check_unchanged(self) -> None:
        if identify(self.path).likeness != self.identity.likeness:
            raise DataError(
                f"{printable(self.path)} changed after it was opened. Wait until it is written, "
                "and open it again."
            )


def _name(prefix: str, kind: str) -> str:
    return f"{prefix}.feedline-{kind}"
