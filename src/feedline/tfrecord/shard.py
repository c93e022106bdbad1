"""One TFRecord file: how it is known, and its index and inflated copy in the cache."""

import contextlib
import hashlib
import os
import shutil
import stat
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from feedline.core.errors import DataError, printable
from feedline.core.options import KIB, MIB
from feedline.core.threads import Tick, no_tick
from feedline.core.types import Array
from feedline.storage import cache
from feedline.storage.compression import inflate
from feedline.storage.remote import AnyPath, RemotePath
from feedline.storage.sources import map_waiting, storage_error
from feedline.tfrecord import framing, index

_SAMPLE = 4 * KIB
_WORTH_A_LOCK = 4 * MIB
_WITH_GAPS = f"gaps{index.VERSION}"
_CAREFUL_PIECE = 256  # The piece in which a stream fails is lost.


class Shard:
    """A file as it was when it was opened."""

    def __init__(self, path: AnyPath, skips: bool = False) -> None:
        """`skips` says that damage leaves gaps in the index, and is no error."""
        self.path, self.skips = path, skips
        if isinstance(path, RemotePath):
            self.size, head, tail = path.status.size, path.status.head, path.ends()
            name, version = str(path), path.status.version
        else:  # The folder is left out, so that machines which mount it differently share an index.
            name = path.name
            self.size, version, head, tail = _look_at(path)
        self.compression = framing.sniff(head)
        identity = repr((name, self.size, version)).encode()
        self.key = hashlib.sha256(identity + head + tail).hexdigest()[:32]
        self._repaired = False

    @staticmethod
    def of_all(paths: Sequence[AnyPath], skips: bool = False) -> list["Shard"]:
        """Return the shard of each path."""
        return map_waiting(lambda path: Shard(path, skips), paths, paths)

    @property
    def is_remote(self) -> bool:
        """Whether records are read over the network."""
        return isinstance(self.path, RemotePath) and not self.is_copied

    @property
    def is_copied(self) -> bool:
        """Whether records are read from a copy in the cache, which can be made again."""
        return self.compression is not None

    def entry_name(self, kind: str) -> str:
        """Return the name under which something learnt from this file is stored."""
        return f"{self.key}.feedline-{kind}"

    def plain_path(self) -> AnyPath:
        """Return where the uncompressed records lie."""
        return self._copy_path if self.compression else self.path

    def stored_index(self, folders: Sequence[AnyPath]) -> Array | None:
        """Return the blocks of the file, if one of `folders` has them."""
        stored = cache.load_entry(folders, self._index_name)
        if stored is None and self.skips:
            stored = cache.load_entry(folders, self.entry_name(_WITH_GAPS))
        size = None if self.is_copied else self.size
        return None if stored is None else index.load_index(stored, size, self.skips)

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
            name = self._index_name if blocks["count"].all() else self.entry_name(_WITH_GAPS)
            cache.save_entry(folders, name, blocks.tobytes())
            return blocks

    def forget(self, folders: Sequence[AnyPath]) -> None:
        """Remove what is stored about the file, because it has proved wrong."""
        for folder in folders:
            with contextlib.suppress(OSError):
                for entry in folder.glob(self.entry_name("*")):
                    entry.unlink()

    def restore_copy(self) -> None:
        """Inflate the file again after a failed read: the copy may be evicted, or damaged."""
        with self._lock():
            if self.plain_path().exists():
                if self._repaired:  # Then the damage is in the file itself.
                    return
                self._repaired = True
            self._make_copy(no_tick)

    @property
    def _index_name(self) -> str:
        return self.entry_name(f"index{index.VERSION}")

    @property
    def _copy_path(self) -> Path:
        return cache.cache_folder("inflated") / self.key

    def _index_file(self, tick: Tick) -> Array:
        blocks = index.build_index(self.path, self.path, tick, skip=self.skips)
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
        while True:
            gaps = self._make_copy(tick)
            with contextlib.suppress(FileNotFoundError):  # A small cache evicted it at once.
                blocks = index.build_index(self.plain_path(), self.path, no_tick, skip=self.skips)
                cut = blocks[-1:][["count", "digest"]].tolist() == [(0, -framing.CUT)]
                if gaps and cut:  # The record that the stream ends in is part of the same loss.
                    gaps[0]["offset"], blocks = blocks["offset"][-1], blocks[:-1]
                return np.concatenate([blocks, *gaps])

    def _lock(self) -> contextlib.AbstractContextManager[None]:
        return cache.one_at_a_time(self.key, type(self).__name__)

    def _make_copy(self, tick: Tick) -> list[Array]:
        """Inflate the file. If damage that is skipped ends its stream, return that gap."""
        gaps: list[Array] = []
        try:
            cache.store_inflated(self._copy_path, self._inflated(tick), self.path)
        except DataError:
            if not self.skips:
                raise
            cache.store_inflated(self._copy_path, self._salvaged(gaps), self.path)
        return gaps

    def _inflated(self, tick: Tick) -> Iterator[bytes]:
        assert self.compression
        self._check_unchanged()
        with self.path.open("rb") as file:
            done = 0
            for piece in inflate(file, self.compression):
                if done == 0 and framing.first_length(piece) == framing.BAD_HEADER:
                    raise framing.framing_error(self.path, 0, 0, framing.BAD_HEADER)
                tick(file.tell() - done)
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
        if Shard(self.path).key != self.key:
            raise DataError(
                f"{printable(self.path)} changed after it was opened. Wait until it is written, "
                "and open it again."
            )


def _look_at(path: Path) -> tuple[int, Any, bytes, bytes]:
    """Return a file's size, its time, and its first and last bytes."""
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise OSError("it is not a regular file, and only read_records can read a pipe")
        with path.open("rb", buffering=0) as file:
            tail = os.pread(file.fileno(), _SAMPLE, max(0, status.st_size - _SAMPLE))
            return status.st_size, status.st_mtime_ns, file.read(_SAMPLE), tail
    except OSError as error:
        raise storage_error("read", path, error) from error
