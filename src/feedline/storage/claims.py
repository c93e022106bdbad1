"""Dividing work among the processes, on any machines, that share a folder or a bucket."""

import contextlib
import fcntl
import secrets
import threading
import time
from collections.abc import Iterator

from feedline.core.errors import MissingFileError, StorageError
from feedline.storage import cache
from feedline.storage.remote import AnyPath, RemotePath
from feedline.storage.retries import network_timeout


class Claims:
    """Says who does what. Every write is atomic, so a claim only saves time."""

    def __init__(self, folder: AnyPath) -> None:
        self._folder = folder
        self._leases: dict[str, tuple[str, float]] = {}  # Each one's version, and since when.

    @contextlib.contextmanager
    def claim(self, name: str) -> Iterator[bool]:
        """Yield whether this thread is to do some work. A claim ends when its process dies."""
        if isinstance(self._folder, RemotePath):
            with self._lease(self._folder, name) as claimed:
                yield claimed
            return
        self._folder.mkdir(parents=True, exist_ok=True)
        with (self._folder / f"{name}.claim").open("ab") as file:
            yield cache.try_lock(file, fcntl.LOCK_EX)

    def remove(self, name: str) -> None:
        """Remove what is left of the claim on some work that is done."""
        if not isinstance(self._folder, RemotePath):
            with contextlib.suppress(OSError):
                (self._folder / f"{name}.claim").unlink()

    @contextlib.contextmanager
    def _lease(self, folder: RemotePath, name: str) -> Iterator[bool]:
        """A lease is an object that its owner keeps changing. One that stands still has lapsed."""
        patience, number = network_timeout(), 0
        while not (lease := folder / f"{name}.claim{number}").create(secrets.token_bytes(8)):
            if not self._has_lapsed(lease, patience):
                yield False
                return
            number += 1
        ended = threading.Event()

        def renew() -> None:
            while not ended.wait(patience / 6):
                with contextlib.suppress(StorageError):
                    lease.upload(secrets.token_bytes(8))

        (renewing := threading.Thread(target=renew, name="feedline-lease", daemon=True)).start()
        try:
            yield True
        finally:
            ended.set()
            renewing.join(patience / 6)
            with contextlib.suppress(StorageError):
                lease.unlink()

    def _has_lapsed(self, lease: RemotePath, patience: float) -> bool:
        try:
            version = lease.status.version
        except MissingFileError:
            return False
        if self._leases.get(lease.name, ("", 0))[0] != version:
            self._leases[lease.name] = version, time.monotonic()
        return time.monotonic() > self._leases[lease.name][1] + patience
