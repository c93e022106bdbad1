"""The cache folder: indexes, inflated files, stored results, shared arrays and remote data."""

import contextlib
import fcntl
import functools
import hashlib
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import platformdirs

from feedline.core.errors import StorageError, printable
from feedline.core.files import PARTIAL_SUFFIX, atomic_write, partial_path
from feedline.core.options import byte_size, format_size
from feedline.storage.remote import AnyPath, RemotePath
from feedline.storage.retries import OutageError

REMOTE = "remote"
"""The part that holds what has been downloaded of remote objects."""

_CHECKSUM_SIZE = hashlib.sha256().digest_size
_ABANDONED_AFTER = 3600  # Seconds without a write, after which a partial file's writer is dead.
_SHUNNED_FOR = 300  # Seconds. A shared folder that is down would cost a long wait for each entry.
_IN_USE = ".in-use"  # Whatever uses a stored result holds a shared lock on this file in it.
_LIMITED = "inflated", "stored", "arrays", REMOTE  # The parts that count toward the limit.
_down_until: dict[AnyPath, float] = {}
_reserved: dict[tuple[Path, int], int] = {}


class Entry(NamedTuple):
    """A file or folder that counts toward the limit."""

    path: Path
    used: float
    size: int
    written: int
    """Its bytes without the holes."""

    @property
    def is_remote(self) -> bool:
        return self.path.parent.name == REMOTE


def cache_folder(part: str) -> Path:
    """Return a part of the user's cache folder, or a temporary one if that cannot be written."""
    root = os.environ.get("FEEDLINE_CACHE_DIR") or platformdirs.user_cache_dir("feedline")
    folder = Path(root).expanduser().absolute() / part
    with contextlib.suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    if not os.access(folder, os.W_OK):
        folder = Path(_temporary_folder().name) / part
        folder.mkdir(parents=True, exist_ok=True)
    return folder


def cache_limit() -> int:
    """Return the bytes that all but the indexes may take together."""
    return byte_size("FEEDLINE_CACHE_SIZE", os.environ.get("FEEDLINE_CACHE_SIZE") or "64GiB")


def load_entry(
    folders: Sequence[AnyPath], name: str, read: Callable[[AnyPath], Any] | None = None
) -> bytes | None:
    """Return what `save_entry` stored in the first folder that has it whole.

    `read` may give a file's content as another buffer than bytes.
    """
    for folder in filter(is_up, folders):
        with trying(folder):
            stored: bytes = read(folder / name) if read else (folder / name).read_bytes()
            content = stored[:-_CHECKSUM_SIZE]
            if hashlib.sha256(content).digest() == stored[-_CHECKSUM_SIZE:]:
                if folder != folders[0]:
                    save_entry(folders[:1], name, content)
                return content
    return None


def save_entry(folders: Sequence[AnyPath], name: str, content: bytes | memoryview) -> None:
    """Store `content` in the first folder that takes it. If none does, it is computed again."""
    stored = content, hashlib.sha256(content).digest()
    for folder in filter(is_up, folders):
        with trying(folder):
            if isinstance(folder, RemotePath):
                (folder / name).upload(b"".join(stored))
                return
            folder.mkdir(parents=True, exist_ok=True)
            with atomic_write(folder / name) as file:
                file.writelines(stored)
            return


@contextlib.contextmanager
def one_at_a_time(key: str, kind: str = "file") -> Iterator[None]:
    """Keep other threads and processes from repeating the work that `key`, a hex digest, names.

    Keys share locks, so work of one `kind` must not wait for other work of that kind.
    Every write is atomic, so a lock only saves time, and the work goes ahead if none can be had.
    """
    import filelock

    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError, NotImplementedError):
            path = cache_folder("locks") / f"{kind}-{key[:2]}"
            stack.enter_context(filelock.FileLock(path).acquire(poll_interval=0.005))
        yield


def store_inflated(path: Path, pieces: Iterable[bytes], origin: AnyPath) -> BinaryIO:
    """Write the inflated copy of `origin`, and remove the oldest others to stay in the limit.

    The copy is returned open, so it can be read even if it has been removed already.
    """
    limit, partial = cache_limit(), partial_path(path)
    try:
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(partial.unlink, missing_ok=True)
            file = on_failure.enter_context(_create(partial))
            for piece in pieces:
                if file.tell() + len(piece) > limit:
                    raise StorageError(
                        f"{printable(origin)} inflates to more than the cache may hold "
                        f"({format_size(limit)}). Raise FEEDLINE_CACHE_SIZE, or decompress it."
                    )
                file.write(piece)
            file.flush()
            with contextlib.suppress(FileNotFoundError):  # The cache was deleted meanwhile.
                make_room(file.tell())
                partial.replace(path)
            on_failure.pop_all()
            return file
    except StorageError:
        raise
    except OSError as error:
        raise StorageError(
            f"Cannot inflate {printable(origin)} into {path.parent}: {error.strerror}. Free some "
            "space, lower FEEDLINE_CACHE_SIZE, or set FEEDLINE_CACHE_DIR to a larger disk."
        ) from error


def make_room(size: int) -> int:
    """Evict what keeps so many more bytes from fitting. Returns the bytes left, or 0 if unknown.

    Listing the folder for each of many files would take quadratic time, so room is reserved.
    """
    root, limit, held = cache_folder("stored").parent, cache_limit(), 0
    if (room := _reserved.get((root, limit), 0)) < size or not size:
        with changing_sizes():  # A result that is being evicted would seem in use.
            held = _trim(root, limit - (room := size and max(size, limit // 64)))
        room = min(room, limit - held)
    _reserved[root, limit] = room - size
    return held


def changing_sizes() -> contextlib.AbstractContextManager[None]:
    """Keep other processes from evicting entries or taking room within the block."""
    return one_at_a_time("00", "trim")


def entries_in(root: Path) -> list[Entry]:
    """Return the entries in the order in which they are evicted, and remove abandoned ones.

    Remote data goes first, since it can be read without the cache, and then the oldest.
    """
    entries = []
    for path in [path for part in _LIMITED for path in root.glob(f"{part}/*")]:
        with contextlib.suppress(FileNotFoundError):  # Another process removed it.
            status = path.stat()
            if not path.name.endswith(PARTIAL_SUFFIX):
                size = folder_size(path) if path.is_dir() else status.st_size
                written = size if path.is_dir() else min(size, 512 * status.st_blocks)
                entries.append(Entry(path, status.st_mtime, size, written))
            elif not is_being_written(path):
                evict(path)
    return sorted(entries, key=lambda entry: (not entry.is_remote, entry.used, entry.path))


def hold(folder: Path, create: bool) -> BinaryIO:
    """Keep a stored result from being evicted, until the returned file is closed."""
    while True:
        if create:
            folder.mkdir(parents=True, exist_ok=True)
        with contextlib.suppress(*[FileNotFoundError] * create), contextlib.ExitStack() as stack:
            file = stack.enter_context((folder / _IN_USE).open("a+b"))
            # It may have been evicted since the file was opened.
            if try_lock(file, fcntl.LOCK_SH) and os.path.samestat(
                os.fstat(file.fileno()), (folder / _IN_USE).stat()
            ):
                with contextlib.suppress(PermissionError):
                    os.utime(folder)
                stack.pop_all()
                return file
        time.sleep(0.005)


def evict(path: Path) -> bool:
    """Remove a file, or a stored result unless it is in use. Returns whether it is gone."""
    with contextlib.suppress(FileNotFoundError):  # Another process removed it.
        if not path.is_dir():
            path.unlink()
            return True
        with (path / _IN_USE).open("a+b") as file:
            if not try_lock(file, fcntl.LOCK_EX):
                return False
            path = path.rename(partial_path(path))  # Nobody sees part of it.
        shutil.rmtree(path, ignore_errors=True)
    return True


def try_lock(file: BinaryIO, mode: int) -> bool:
    """Lock a file until it is closed, unless another has. Without locks, this always succeeds."""
    try:
        fcntl.flock(file, mode | fcntl.LOCK_NB)
    except OSError as error:
        return not isinstance(error, BlockingIOError)
    return True


def folder_size(folder: Path) -> int:
    """Return the bytes of the files in a folder."""
    sizes = {}  # By inode, since a file that is being renamed may be listed twice.
    for entry in os.scandir(folder):
        with contextlib.suppress(FileNotFoundError):
            sizes[entry.inode()] = entry.stat().st_size
    return sum(sizes.values())


def held_path(file: BinaryIO) -> Path:
    """Return a path that leads to an open file, whatever becomes of its name."""
    return Path(f"/dev/fd/{file.fileno()}")


def is_being_written(path: Path) -> bool:
    """Return whether a file or folder is partial, and its writer may still be alive."""
    times = (each.stat().st_mtime for each in (path, *path.glob("*")))
    return path.name.endswith(PARTIAL_SUFFIX) and max(times) >= time.time() - _ABANDONED_AFTER


def is_up(folder: AnyPath) -> bool:
    """Return whether a folder is worth `trying`."""
    return folder not in _down_until or _down_until[folder] < time.monotonic()


@contextlib.contextmanager
def trying(folder: AnyPath) -> Iterator[None]:
    """Pass over any failure of a folder, and take note if its server is down."""
    try:
        yield
    except OSError as error:
        if isinstance(error, OutageError):
            _down_until[folder] = time.monotonic() + _SHUNNED_FOR


def _create(path: Path) -> BinaryIO:
    """Open a new file, which has no name if its folder is being deleted."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        return path.open("x+b")
    except (FileNotFoundError, FileExistsError):
        return tempfile.TemporaryFile()


def _trim(root: Path, room: int) -> int:
    """Evict entries until the rest fit or are in use, and return the bytes of those."""
    entries = entries_in(root)
    held = sum(entry.size for entry in entries)
    for entry in entries:
        if held > room and evict(entry.path):
            held -= entry.size
    return held


@functools.cache
def _temporary_folder() -> "tempfile.TemporaryDirectory[str]":
    return tempfile.TemporaryDirectory(prefix="feedline-", ignore_cleanup_errors=True)
