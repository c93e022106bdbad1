"""Going through the files that nothing is stored about yet, such as to index them.

Processes that have a shared index folder divide the large files among themselves.
"""

import contextlib
import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from feedline.core.options import GIB, MIB, format_size
from feedline.core.progress import progress
from feedline.core.threads import Tick
from feedline.formats.tfrecord.shard import Shard
from feedline.storage import cache
from feedline.storage.claims import Claims
from feedline.storage.remote import AnyPath, RemotePath
from feedline.storage.waiting import map_stoppably, pause_until

T = TypeVar("T")

_WORTH_A_CLAIM = MIB  # A claim takes three requests, in which time a smaller file is downloaded.
_WORTH_A_WARNING = GIB
_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 2.0  # Seconds between two looks at what others are doing.


@dataclass(frozen=True)
class FirstPass(Generic[T]):
    """Work that is done once for each file, and whose result is stored."""

    label: str
    name: Callable[[Shard], str]
    """Returns the name of a file's result."""
    stored: Callable[[Shard], T | None]
    make: Callable[[Shard, Tick], T]
    """Computes a result and stores it."""
    take: Callable[[Shard, T], None]
    """Gets each result, whoever has made it."""
    reads_cache: bool
    """Whether it reads remote bytes from the cache, which takes an index to verify them by."""

    def run(self, shards: Sequence[Shard], folders: Sequence[AnyPath], threads: int) -> None:
        """Go through some files. Of several `folders`, the first is shared."""
        self._warn_of_download(shards)
        claims, pause = Claims(folders[0]) if len(folders) > 1 else None, 0.0

        def attempt(shard: Shard, tick: Tick) -> bool:
            """Return False if another process is at the file."""
            with contextlib.ExitStack() as stack:
                found = self.stored(shard) if pause else None
                large = shard.reuses_index and shard.size >= _WORTH_A_CLAIM
                if found is None and claims and large and cache.is_up(folders[0]):
                    with cache.trying(folders[0]):  # Where no claim can be had, all go ahead.
                        if not stack.enter_context(claims.claim(name := f".{self.name(shard)}")):
                            return False
                        stack.callback(claims.remove, name)
                    found = self.stored(shard)  # Its maker may have just let go.
                if found is not None:
                    tick(shard.size)
                self.take(shard, self.make(shard, tick) if found is None else found)
                return True

        with progress(self.label, sum(shard.size for shard in shards)) as report:
            while shards:
                pause_until(time.monotonic() + pause)
                done = map_stoppably(attempt, shards, threads, report)
                shards = [shard for shard, ended in zip(shards, done, strict=True) if not ended]
                pause = min(max(_FIRST_PAUSE, 1.5 * pause), _LONGEST_PAUSE)

    def _warn_of_download(self, shards: Sequence[Shard]) -> None:
        remote = [shard for shard in shards if isinstance(shard.path, RemotePath)]
        size = sum(shard.size for shard in remote)
        if self.reads_cache and size >= _WORTH_A_WARNING:
            size = sum(
                s.cached.missing() if s.cached else s.size for s in remote if not s.compression
            )
        if self.label and size >= _WORTH_A_WARNING:
            logging.getLogger("feedline").warning(
                "%s: feedline downloads up to %s now. Machines that pass the same index= divide "
                "this work, and `feedline index SOURCE --to PLACE` does it ahead of time.",
                self.label,
                format_size(size),
            )
