"""Trying Numba's private parts on a small kernel, before any real one relies on them."""

import contextlib
import logging
import os
from collections.abc import Iterator
from typing import Any

import numba
import numpy as np

from feedline.core.types import Bytes
from feedline.jit.dispatchers import new_helper, new_kernel
from feedline.jit.internals import CACHE, CALLBACKS, PARTS, trusted
from feedline.jit.kernel_cache import serve
from feedline.jit.kernel_files import Files
from feedline.jit.native import array_at, c_callback, call, load8


def choose_parts() -> None:
    """Fill `trusted`. That all parts work is noted beside the kernels, for later processes."""
    trusted.clear()
    if os.environ.get("FEEDLINE_PUBLIC_NUMBA"):
        return
    trusted.update(PARTS)
    note = Files(__name__, "passed")
    if note.read() is not None:
        return
    if _passes():
        note.write(b"")
        return
    trusted.clear()
    for part in PARTS:
        # The public form of a callback is an address in this process, which cannot be stored.
        if part != CACHE or CALLBACKS in trusted:
            trusted.add(part)
            if not _passes():
                trusted.remove(part)
    if lost := [part for part in PARTS if part not in trusted]:
        logging.getLogger("feedline").warning(
            "Numba %s has changed, so feedline does without %s. Results are the same, but it is "
            "slower to start or to run. Upgrade feedline, or install an older Numba.",
            numba.__version__,
            " and ".join(lost),
        )


class _InMemory:
    """A store of one kernel, which counts how it is used."""

    def __init__(self) -> None:
        self._code: bytes | None = None
        self.writes = self.turns = 0

    def read(self, signature: str) -> bytes | None:
        return self._code

    def write(self, code: bytes, signature: str) -> None:
        self._code, self.writes = code, self.writes + 1

    @contextlib.contextmanager
    def turn(self, signature: str) -> Iterator[None]:
        self.turns += 1
        yield


def _passes() -> bool:
    def doubled(number: int) -> int:
        return 2 * number

    def probe(data: Bytes) -> Any:
        view = array_at(data.ctypes.data + 2, 3, np.uint16)
        view[-1] = twice(view[0] + 0) + twice(10)
        return len(view), load8(data, 6), call(c_callback(twice), -7, 0, 0, 0, 0, 0)

    store = _InMemory()
    try:
        twice = new_helper(doubled, forceinline=True)
        for _ in range(2 if CACHE in trusted else 1):  # The second is loaded from the first.
            kernel, data = new_kernel(probe, nogil=True), np.array([0, 4, 0, 0, 0], np.uint16)
            if CACHE in trusted:
                serve(kernel, store)
            if kernel(data.view(np.uint8)) != (3, 28, -14) or data.tolist() != [0, 4, 0, 28, 0]:
                return False
    except Exception:  # A part that has changed may fail in any way.
        logging.getLogger("feedline").debug("Numba fails with %s.", trusted, exc_info=True)
        return False
    return CACHE not in trusted or store.writes == store.turns == 1
