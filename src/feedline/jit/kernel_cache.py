"""Giving a kernel a cache of ours.

This stands in for Numba's own, which misses an edit to a callee in another file, raises on a torn
file, and raises when no folder is writable. Here each of those only costs a compilation.

Nearly every name of Numba's here is private, so none is looked up before `self_test.py` asks.
"""

import contextlib
import gc
import pickle
from typing import Any, Protocol

import numba


class Store(Protocol):
    """Keeps the code of one kernel, as `kernel_files.Files` does."""

    def read(self, signature: str) -> bytes | None: ...
    def write(self, code: bytes, signature: str) -> None: ...
    def turn(self, signature: str) -> contextlib.AbstractContextManager[None]: ...


def serve(dispatcher: Any, store: Store) -> None:
    """Become a dispatcher's cache. Processes that start together then compile it once."""
    load_or_compile = dispatcher.compile

    def in_turn(signature: Any) -> Any:
        if store.read(str(signature)) is not None:  # Loading need not wait for other processes.
            return load_or_compile(signature)
        with numba.core.compiler_lock.global_compiler_lock, store.turn(str(signature)):
            collecting = gc.isenabled()
            gc.disable()  # Its passes over Numba's objects take a seventh of the time to compile.
            try:
                return load_or_compile(signature)
            finally:
                if collecting:
                    gc.enable()

    dispatcher._cache, dispatcher.compile = _Cache(store), in_turn


class _Cache:
    """The methods that Numba's dispatcher calls. If one fails, the kernel is just compiled."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def load_overload(self, signature: Any, context: Any) -> Any:
        if code := self._store.read(str(signature)):
            with contextlib.suppress(Exception):
                context.refresh()
                return numba.core.compiler.CompileResult._rebuild(context, *pickle.loads(code))
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        with contextlib.suppress(Exception):
            if not result.library.has_dynamic_globals:  # Those are addresses of this process.
                self._store.write(numba.core.serialize.dumps(result._reduce()), str(signature))
