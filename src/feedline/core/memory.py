"""Large buffers that are reused once nothing refers to them.

A fresh page costs a fault, which takes longer than filling it. So inside a loader, large arrays
come from a `Recycler`. A buffer returns to it only when the last view of it is gone: a batch that
the caller still holds is never overwritten.
"""

import contextlib
import contextvars
import ctypes
import math
import mmap
import time
import weakref
from collections import deque
from collections.abc import Iterator

import numpy as np
from numpy.typing import DTypeLike

from feedline.core.options import KIB, MIB
from feedline.core.types import Array, Bytes

_SMALLEST = 128 * KIB  # malloc reuses smaller blocks well by itself.
_HUGE_PAGE = 2 * MIB
_RELEASE_SECONDS = 10

_malloc_trim = getattr(ctypes.CDLL(None), "malloc_trim", None)
_next_release = time.monotonic() + _RELEASE_SECONDS


class Recycler:
    """Hands out buffers, and keeps up to `spare` bytes of returned ones.

    It never holds much more than was ever in use at once. Buffers return from finalizers, on any
    thread and at any point, so there is no lock: each step is one atomic operation.
    """

    def __init__(self, spare: int) -> None:
        self.spare = spare
        self._free: deque[mmap.mmap] = deque()
        self._in_use: dict[int, int] = {}
        self._peak = 0

    def take(self, size: int) -> Bytes:
        """Return `size` bytes that hold anything."""
        if (buffer := self._reuse(size)) is None:
            in_use = sum(self._in_use.copy().values()) + size
            self._peak = max(self._peak, in_use)
            self._trim(self._peak * 5 // 4 - in_use)
            buffer = _map(size)
        self._in_use[id(buffer)] = len(buffer)
        array = np.frombuffer(buffer, np.uint8, size)
        weakref.finalize(array, _give_back, weakref.ref(self), buffer).atexit = False
        return array

    @contextlib.contextmanager
    def serving(self) -> Iterator[None]:
        """Make `empty` draw on this recycler, in this thread."""
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)

    def _reuse(self, size: int) -> mmap.mmap | None:
        for buffer in reversed(self._free.copy()):  # The newest may still be in a processor cache.
            if size <= len(buffer) <= size * 3 // 2:
                with contextlib.suppress(ValueError):  # Another thread was quicker.
                    self._free.remove(buffer)
                    return buffer
        return None

    def _keep(self, buffer: mmap.mmap) -> None:
        del self._in_use[id(buffer)]
        self._free.append(buffer)
        self._trim(self.spare)

    def _trim(self, room: int) -> None:
        excess = sum(map(len, self._free.copy())) - room
        with contextlib.suppress(IndexError):
            while excess > 0:
                excess -= len(self._free.popleft())


_current: contextvars.ContextVar[Recycler | None] = contextvars.ContextVar("recycler", default=None)


def empty(shape: int | tuple[int, ...], dtype: DTypeLike = np.uint8) -> Array:
    """Return `np.empty(shape, dtype)`, in reused memory if it is large and a loader is asking."""
    dtype = np.dtype(dtype)
    size = (math.prod(shape) if isinstance(shape, tuple) else shape) * dtype.itemsize
    if size < _SMALLEST or dtype.hasobject or (recycler := _current.get()) is None:
        return np.empty(shape, dtype)
    return np.ndarray(shape, dtype, recycler.take(int(size)))


def release_now_and_then() -> None:
    """Have glibc return freed pages. Its heaps, one for each thread, would creep up for hours."""
    global _next_release
    if _malloc_trim and (now := time.monotonic()) > _next_release:
        _next_release = now + _RELEASE_SECONDS
        _malloc_trim(ctypes.c_size_t(0))


def _give_back(owner: weakref.ref[Recycler], buffer: mmap.mmap) -> None:
    if recycler := owner():
        recycler._keep(buffer)


def _map(size: int) -> mmap.mmap:
    step = 1 << (size.bit_length() - 4)  # Eight sizes to a doubling, so that similar needs match.
    try:
        buffer = mmap.mmap(-1, -(-size // step) * step, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
    except OSError as error:
        raise MemoryError(f"Unable to allocate {size} bytes.") from error
    if size >= _HUGE_PAGE and hasattr(mmap, "MADV_HUGEPAGE"):
        with contextlib.suppress(OSError):  # The system has no huge pages.
            buffer.madvise(mmap.MADV_HUGEPAGE)
    return buffer
