"""The decorators that compile kernels.

A kernel is a plain loop. It takes arrays and numbers, fills arrays and returns a status, and its
Python wrapper validates, allocates and raises. Kernels cannot allocate, which spares them
reference counting. They check no bounds unless `NUMBA_BOUNDSCHECK=1`, which the tests set.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

from feedline.core.errors import Error
from feedline.jit.dispatchers import new_helper, new_kernel
from feedline.jit.internals import CACHE, trusted
from feedline.jit.kernel_cache import serve
from feedline.jit.kernel_files import Files
from feedline.jit.native import c_function
from feedline.jit.self_test import choose_parts

F = TypeVar("F", bound=Callable[..., Any])

KERNELS: dict[str, Any] = {}
"""The kernels of the modules that are imported, by their full names."""

_MANY_ROWS = 4096

_save_thread = c_function("PyEval_SaveThread", "intp")
_restore_thread = c_function("PyEval_RestoreThread", "void", "intp")

if not numba.config.DISABLE_JIT:
    choose_parts()


def _refuse(*_: Any) -> None:
    raise Error(
        "NUMBA_DISABLE_JIT is set, but feedline's kernels use processor instructions and cannot "
        "run as Python. Unset it, or set NUMBA_DISABLE_JIT=0."
    )


def _compile(new: Callable[..., Any], function: F, **options: Any) -> F:
    # The setting also turns off the parts of Numba that a kernel is compiled with.
    refused = numba.config.DISABLE_JIT
    return cast(F, functools.partial(_refuse) if refused else new(function, **options))


def kernel(function: F, *, nogil: bool = True) -> F:
    """Compile a function that Python calls. It releases the GIL, and is cached on disk."""
    module, name = function.__module__, function.__qualname__
    dispatcher = KERNELS[f"{module}.{name}"] = _compile(new_kernel, function, nogil=nogil)
    if CACHE in trusted:
        serve(dispatcher, Files(module, name))
    return dispatcher


def brief_kernel(function: F) -> F:
    """Compile a kernel that keeps the GIL: it makes Python objects, or ends within microseconds.

    Taking the GIL back from a busy training loop costs 5 ms, whatever the kernel did. One that is
    long for large inputs releases it with `unlock_for`.
    """
    return kernel(function, nogil=False)


def helper(function: F) -> F:
    """Compile a function that only kernels call."""
    return _compile(new_helper, function)


def inline(function: F) -> F:
    """Compile a small helper of a hot loop into each of its callers."""
    return _compile(new_helper, function, forceinline=True)


@inline
def unlock_for(rows: int) -> int:
    """In a brief kernel, release the GIL if it has many rows. Pass the result to `lock_again`."""
    return int(_save_thread()) if rows >= _MANY_ROWS else 0


@inline
def lock_again(state: int) -> None:
    """Take the GIL back, if `unlock_for` released it."""
    if state:
        _restore_thread(state)
