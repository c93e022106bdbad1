"""Numba's options for kernels and helpers, with those of its private parts that are trusted."""

from collections.abc import Callable
from typing import Any

import numba

from feedline.jit.internals import CONSTANTS, HELPERS, UNCOUNTED, trusted


def new_kernel(function: Callable[..., Any], **options: Any) -> Any:
    """Return the dispatcher that compiles a function at its first call."""
    if UNCOUNTED in trusted:
        options["_nrt"] = False
    if HELPERS in trusted:
        options["no_cfunc_wrapper"] = True
    dispatcher = numba.njit(function, error_model="numpy", **options)
    if CONSTANTS in trusted:
        # Numba would compile a helper again for each constant that it is called with.
        resolve = dispatcher.get_call_template
        dispatcher.get_call_template = lambda types, named: resolve(
            tuple(map(numba.types.unliteral, types)), named
        )
    return dispatcher


def new_helper(function: Callable[..., Any], **options: Any) -> Any:
    """Return the dispatcher of a function that only kernels call."""
    if HELPERS in trusted:
        from feedline.jit.helper_compiler import HelperCompiler

        options |= {"no_cpython_wrapper": True, "pipeline_class": HelperCompiler}
    return new_kernel(function, **options)
