"""Large buffers that are reused once nothing refers to them.

A fresh page costs a fault, which takes longer than filling it. So inside a loader, large arrays
come from a `Recycler`. A buffer returns to it only when the last view of it is gone: a batch that
the caller still holds is never overwritten.

Allocate whatever grows with the data through `empty`, which a loader's `memory` counts.
"""

import contextlib
import contextvars
import ctypes
import functools
import math
import mmap
import time
import weakref
from collections import defaultdict, deque
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from feedline.core.options import KIB, MIB
from feedline.core.types import Array
from feedline.jit.quota import Account, Quota, current_account

SMALLEST = 32 * KIB
"""Smaller arrays are neither recycled nor counted one by one. malloc reuses them well."""
OBJECT_SIZE = 48
"""The bytes of a Python object, beside its content."""

_HUGE_PAGE = 2 * MIB
_RELEASE_SECONDS = 10

_malloc_trim = getattr(ctypes.CDLL(None), "malloc_trim", None)
_next_release = time.monotonic() + _RELEASE_SECONDS


class _Watcher(weakref.ref[Array]):
    """Calls back when an array and all its views are gone, and holds the buffer until then."""

    __slots__ = ("account", "buffer")
    buffer: mmap.mmap
    account: Account | None


class Recycler:
    """Hands out buffers, and keeps up to `spare` bytes of returned ones.

    It holds at most 1.5 times what was ever in use at once. Buffers return from finalizers, on any
    thread and at any point, so there is no lock: each step is one atomic operation.
    """

    def __init__(self, spare: int) -> None:
        self._spare = spare
        self.quota: Quota | None = None
        """If there is one, returned buffers may take what it has to spare instead."""
        self._free = defaultdict[int, deque[tuple[float, mmap.mmap]]](deque)  # With when it came.
        self._in_use = defaultdict[int, dict[int, _Watcher]](dict)  # By size, and by identity.
        self._peak = 0
        self._idle = 0  # The bytes of the free buffers, or more after Ctrl-C.
        self._on_release = functools.partial(_give_back, weakref.ref(self))

    def __reduce__(self) -> tuple[Any, ...]:
        return Recycler, (self._spare,)

    @property
    def in_use(self) -> int:
        """The bytes of the buffers that are handed out."""
        return sum(size * len(used) for size, used in self._in_use.copy().items())

    def take(self, size: int) -> Array:
        """Return so many uninitialised bytes."""
        return self._take(size, np.dtype(np.uint8), size, None)

    def _take(
        self, shape: int | tuple[int, ...], dtype: np.dtype[Any], size: int, account: Account | None
    ) -> Array:
        """Return an array of `size` bytes, which is charged to `account` while it lives."""
        buffer = self._reuse(size := _rounded(size))
        if account:
            account.charge(len(buffer) if buffer else size)
        buffer = buffer or self._new(size)
        array: Array = np.ndarray(shape, dtype, buffer)
        watcher = _Watcher(array, self._on_release)
        watcher.buffer, watcher.account = buffer, account
        self._in_use[len(buffer)][id(watcher)] = watcher
        return array

    @contextlib.contextmanager
    def serving(self) -> Iterator[None]:
        """Make `empty` draw on this recycler, in this thread."""
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)

    def trim(self) -> None:
        """Unmap the free buffers for which there is no room."""
        if self._idle > (spare := self.quota.spare if self.quota else self._spare):
            self._trim(spare)

    def clear(self) -> None:
        """Unmap all free buffers, and have glibc return its own."""
        self._trim(0)
        if _malloc_trim:
            _malloc_trim(ctypes.c_size_t(0))

    def _reuse(self, size: int) -> mmap.mmap | None:
        largest = size * 3 // 2
        while size <= largest:
            if free := self._free.get(size):
                try:
                    buffer = free.pop()[1]  # The newest may still be in a processor cache.
                except IndexError:  # Another thread was quicker.
                    continue
                self._idle -= size
                return buffer
            size = _rounded(size + 1)
        return None

    def _new(self, size: int) -> mmap.mmap:
        in_use = size + self.in_use
        self._peak = max(self._peak, in_use)
        room = self._peak * 3 // 2 - in_use
        self._trim(min(room, self.quota.spare) if self.quota else room)
        return _map(size)

    def _keep(self, watcher: _Watcher) -> None:
        size = len(watcher.buffer)
        del self._in_use[size][id(watcher)]
        self._idle += size
        self._free[size].append((time.monotonic(), watcher.buffer))
        if watcher.account:
            watcher.account.release(size)
        # Most loaders are far from their limit, and this runs for each column of each request.
        quota = self.quota
        if not quota or self._idle + quota.used + quota.margin + quota.idle_heap > quota.limit:
            self.trim()

    def _trim(self, room: int) -> None:
        """Unmap the oldest free buffers until the rest fit."""
        lists = self._free.copy()
        kept = sum(size * len(free) for size, free in lists.items())
        with contextlib.suppress(IndexError, ValueError):  # Another thread has emptied a list.
            while kept > room:
                oldest = min(filter(None, lists.values()), key=lambda free: free[0][0])
                kept -= (size := len(oldest.popleft()[1]))
                self._idle -= size


_current: contextvars.ContextVar[Recycler | None] = contextvars.ContextVar("recycler", default=None)


def empty(shape: int | tuple[int, ...], dtype: DTypeLike = np.uint8) -> Array:
    """Return `np.empty(shape, dtype)`, in reused memory if it is large and a loader is asking."""
    dtype, recycler = np.dtype(dtype), _current.get()
    if recycler is None or (size := _bytes_in(shape, dtype)) < SMALLEST or dtype.hasobject:
        return np.empty(shape, dtype)
    return recycler._take(shape, dtype, size, current_account())


def is_recycled(size: int) -> bool:
    """Return whether `empty` would recycle and count so many bytes, in this thread."""
    return size >= SMALLEST and _current.get() is not None


def copied(array: Array, dtype: DTypeLike | None = None) -> Array:
    """Return a copy in memory from `empty`, cast to `dtype` if there is one."""
    result = empty(array.shape, array.dtype if dtype is None else dtype)
    np.copyto(result, array, casting="unsafe")
    return result


def release_now_and_then() -> None:
    """Have glibc return freed pages. Its heaps, one for each thread, would creep up for hours."""
    global _next_release
    if _malloc_trim and (now := time.monotonic()) > _next_release:
        _next_release = now + _RELEASE_SECONDS
        _malloc_trim(ctypes.c_size_t(0))


def _give_back(owner: weakref.ref[Recycler], watcher: _Watcher) -> None:
    if recycler := owner():
        recycler._keep(watcher)


def _bytes_in(shape: int | tuple[int, ...], dtype: np.dtype[Any]) -> int:
    return int(math.prod(shape) if isinstance(shape, tuple) else shape) * dtype.itemsize


def _rounded(size: int) -> int:
    """Return the next of eight sizes to a doubling, so that similar needs match."""
    step = 1 << (size.bit_length() - 4)
    return -(-size // step) * step


def _map(size: int) -> mmap.mmap:
    try:
        buffer = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
    except OSError as error:
        raise MemoryError(f"Unable to allocate {size} bytes.") from error
    if size >= _HUGE_PAGE and hasattr(mmap, "MADV_HUGEPAGE"):
        with contextlib.suppress(OSError):  # The system has no huge pages.
            buffer.madvise(mmap.MADV_HUGEPAGE)
    return buffer
