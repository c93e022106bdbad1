"""Where compiled kernels lie on disk, what they are called, and whose turn it is to write one."""

import contextlib
import errno
import fcntl
import functools
import hashlib
import logging
import os
import re
import stat
import sys
import tempfile
import time
import zlib
from collections.abc import Iterator
from pathlib import Path

import llvmlite
import numba
import platformdirs

from feedline.core.files import atomic_write
from feedline.jit.internals import trusted
from feedline.jit.processors import TRIPLE, Processor, families_here, this_processor

_PACKAGE = Path(__file__).parent.parent
OWN_FOLDER = _PACKAGE / "__pycache__"
_IMPORT = re.compile(r"\nfrom (feedline\.[\w.]+) import (\([^)]*|.*)")
_NAME = re.compile(r"(\w+)(?:\s+as\s+\w+)?")
_CHECKSUM_SIZE = hashlib.sha256().digest_size
_PATIENCE = 60  # Seconds. A process that compiles for longer may have been stopped.


@functools.cache
def _module(name: str) -> tuple[bytes, list[str]]:
    """Return a digest of a module, if it has kernels, and the modules of ours that it imports."""
    source = _PACKAGE.joinpath(*name.split(".")[1:]).with_suffix(".py").read_text("utf-8")
    imports = []
    for parent, names in _IMPORT.findall(source):
        is_folder = _PACKAGE.joinpath(*parent.split(".")[1:]).is_dir()
        modules = _NAME.findall(re.sub("#.*", "", names))
        imports += [f"{parent}.{module}" for module in modules] if is_folder else [parent]
    compiled = ".kernel import" in source or "numba" in source
    return hashlib.sha256(source.encode()).digest() * compiled, imports


@functools.cache
def _sources_digest(module: str) -> str:
    """Return a digest of a module and of all that it imports, which its kernels may call."""
    found, waiting = set[str](), [module]
    while waiting:
        if (name := waiting.pop()) not in found:
            found.add(name)
            waiting += _module(name)[1]
    return hashlib.sha256(b"".join(_module(name)[0] for name in sorted(found))).hexdigest()[:16]


def shared_folder() -> Path:
    """Return the first place for kernels, which is the same whoever runs the program."""
    return Path(numba.config.CACHE_DIR) / "feedline" if numba.config.CACHE_DIR else OWN_FOLDER


@functools.cache
def _writable_folder() -> Path | None:
    """Return where new kernels go. A container's user may own neither the package nor a home."""
    folders = [shared_folder()]
    with contextlib.suppress(RuntimeError):  # Without a home, this raises or starts with "~".
        folders += filter(Path.is_absolute, [platformdirs.user_cache_path("feedline") / "kernels"])
    for folder in folders:
        with contextlib.suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            if os.access(folder, os.W_OK | os.X_OK):
                return folder
    with contextlib.suppress(OSError):
        folder = Path(tempfile.gettempdir()) / f"feedline-kernels-{os.getuid()}"
        folder.mkdir(0o700, exist_ok=True)
        # Kernels are code, and anybody could have made a folder of this name.
        found = folder.lstat()
        if found.st_uid == os.getuid() and stat.S_ISDIR(found.st_mode) and not found.st_mode & 0o22:
            return folder
    return None


@functools.cache
def _announce_compilation() -> None:
    logging.getLogger("feedline").warning(
        "feedline is compiling kernels for this machine. That takes some seconds, %s",
        "once. In an image's build, `feedline compile` does it beforehand."
        if _writable_folder()
        else "and every process does it again, since no folder can keep them. Set NUMBA_CACHE_DIR "
        "to a writable folder, or run `feedline compile` in the image's build.",
    )


@functools.cache
def _lock_file(folder: Path) -> int:
    """Return a descriptor that stays open: closing any would free all of this process's locks."""
    return os.open(folder / "compiling.lock", os.O_WRONLY | os.O_CREAT, 0o666)


def _lock(descriptor: int, byte: int) -> None:
    end = time.monotonic() + _PATIENCE
    while time.monotonic() < end:
        try:
            fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, byte)
            return
        except OSError as error:
            if error.errno not in (errno.EACCES, errno.EAGAIN):
                raise
        time.sleep(0.02)
    return


class Files:
    """The files of one kernel: one for each signature and processor. "" is for any processor."""

    def __init__(self, module: str, name: str) -> None:
        self._module, self._name = module, f"{module}.{name}"

    def read(self, signature: str = "") -> bytes | None:
        """Return what was written for this processor, or else for a family that it belongs to."""
        for path in self._paths(signature):
            with contextlib.suppress(OSError):
                stored = path.read_bytes()
                checksum, code = stored[:_CHECKSUM_SIZE], stored[_CHECKSUM_SIZE:]
                if hashlib.sha256(code).digest() == checksum:
                    return code
        return None

    def write(self, code: bytes, signature: str = "") -> None:
        """Store a compiled kernel, if there is a place for it."""
        if folder := _writable_folder():
            path = folder / self.file_name(signature, this_processor())
            with contextlib.suppress(OSError):
                folder.mkdir(parents=True, exist_ok=True)
                with atomic_write(path) as file:
                    file.write(hashlib.sha256(code).digest() + code)
        for old in OWN_FOLDER.glob(f"{self._name}-*.kernel"):
            if _sources_digest(self._module) not in old.name:
                with contextlib.suppress(OSError):
                    old.unlink()

    @contextlib.contextmanager
    def turn(self, signature: str) -> Iterator[None]:
        """Wait while another process compiles this. The system frees a killed process's lock."""
        byte = zlib.crc32(self.file_name(signature, this_processor()).encode()) >> 1
        with contextlib.ExitStack() as stack:
            with contextlib.suppress(OSError):
                if folder := _writable_folder():
                    _lock(descriptor := _lock_file(folder), byte)
                    stack.callback(fcntl.lockf, descriptor, fcntl.LOCK_UN, 1, byte)
            if self.read(signature) is None:
                _announce_compilation()
            yield

    def file_name(self, signature: str, processor: Processor) -> str:
        """Return a name that changes with all that the machine code depends on."""
        versions = numba.__version__, llvmlite.__version__, sys.version, TRIPLE, sorted(trusted)
        variant = signature and (signature, tuple(processor), numba.config.BOUNDSCHECK or 0)
        digest = hashlib.sha256(repr((versions, variant)).encode()).hexdigest()[:16]
        return f"{self._name}-{_sources_digest(self._module)}-{digest}.kernel"

    def _paths(self, signature: str) -> Iterator[Path]:
        yield shared_folder() / (name := self.file_name(signature, this_processor()))
        if (folder := _writable_folder()) and folder != shared_folder():
            yield folder / name
        # What an image's build has put into the package counts whatever NUMBA_CACHE_DIR says.
        for family in families_here():
            for folder in (shared_folder(), OWN_FOLDER):
                yield folder / self.file_name(signature, family)
