"""One TFRecord file: how it is known, and its index and inflated copy in the cache."""

import contextlib
import hashlib
import os
import stat
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from feedline.core.errors import DataError, StorageError, printable
from feedline.core.options import KIB, MIB
from feedline.core.threads import Tick
from feedline.core.types import Array
from feedline.storage import cache
from feedline.storage.compression import inflate
from feedline.storage.sources import storage_error
from feedline.tfrecord import framing, index

_SAMPLE = 4 * KIB
_WORTH_A_LOCK = 4 * MIB


class Shard:
    """A file as it was when it was opened."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            status = path.stat()
            if not stat.S_ISREG(status.st_mode):
                raise OSError("it is not a regular file, and only read_records can read a pipe")
            with path.open("rb", buffering=0) as file:
                head = file.read(_SAMPLE)
                tail = os.pread(file.fileno(), _SAMPLE, max(0, status.st_size - _SAMPLE))
        except OSError as error:
            raise storage_error("read", path, error) from error
        self.size = status.st_size
        self.compression = framing.sniff(head)
        # The folder is left out, so that machines which mount it differently share an index.
        identity = repr((path.name, self.size, status.st_mtime_ns)).encode()
        self.key = hashlib.sha256(identity + head + tail).hexdigest()[:32]
        self._repaired = False

    @property
    def is_copied(self) -> bool:
        """Whether records are read from a copy in the cache, which can be made again."""
        return self.compression is not None

    def entry_name(self, kind: str) -> str:
        """Return the name under which something learnt from this file is stored."""
        return f"{self.key}.feedline-{kind}"

    def plain_path(self) -> Path:
        """Return where the uncompressed records lie."""
        return cache.cache_folder("inflated") / self.key if self.compression else self.path

    def stored_index(self, folders: Sequence[Path]) -> Array | None:
        """Return the blocks of the file, if one of `folders` has them."""
        stored = cache.load_entry(folders, self._index_name)
        return None if stored is None else np.frombuffer(stored, index.BLOCK)

    def build_index(self, folders: Sequence[Path], tick: Tick) -> Array:
        """Index the file and store the result, unless another process just did."""
        slow = self.is_copied or self.size >= _WORTH_A_LOCK
        with self._lock() if slow else contextlib.nullcontext():
            if slow and (stored := self.stored_index(folders)) is not None:
                tick(self.size)
                return stored
            try:
                blocks = self._index_copy(tick) if self.is_copied else self._index_file(tick)
            except StorageError:
                raise
            except OSError as error:
                raise storage_error("read", self.path, error) from error
            cache.save_entry(folders, self._index_name, blocks.tobytes())
            return blocks

    def forget(self, folders: Sequence[Path]) -> None:
        """Remove what is stored about the file, because it has proved wrong."""
        for folder in folders:
            for entry in folder.glob(self.entry_name("*")):
                with contextlib.suppress(OSError):
                    entry.unlink()

    def restore_copy(self) -> None:
        """Inflate the file again after a failed read: the copy may be evicted, or damaged."""
        with self._lock():
            if self.plain_path().exists():
                if self._repaired:  # Then the damage is in the file itself.
                    return
                self._repaired = True
            self._make_copy(lambda _: None)

    @property
    def _index_name(self) -> str:
        return self.entry_name(f"index{index.VERSION}")

    def _index_file(self, tick: Tick) -> Array:
        blocks = index.build_index(self.path, self.path, tick)
        self._check_unchanged()
        return blocks

    def _index_copy(self, tick: Tick) -> Array:
        while True:
            self._make_copy(tick)
            with contextlib.suppress(FileNotFoundError):  # A small cache evicted it at once.
                return index.build_index(self.plain_path(), self.path, lambda _: None)

    def _lock(self) -> contextlib.AbstractContextManager[None]:
        return cache.one_at_a_time(self.key, type(self).__name__)

    def _make_copy(self, tick: Tick) -> None:
        cache.store_inflated(self.plain_path(), self._inflated(tick), self.path)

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

    def _check_unchanged(self) -> None:
        if Shard(self.path).key != self.key:
            raise DataError(
                f"{printable(self.path)} changed after it was opened. Wait until it is written, "
                "and open it again."
            )
