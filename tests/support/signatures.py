"""Writing the list of `feedline compile` from the calls that the tests make."""

import fcntl
import sys

import numba
import numpy as np
from numba import types

from feedline.cli.signatures import PATH, Signature, listed
from feedline.jit.kernel import KERNELS

CURE = f"Run a test that calls the kernel with --record-signatures, and commit {PATH.name}."


def kernels():
    """Return the kernels that are imported, by their names in the list."""
    ours = (name for name in KERNELS if name.startswith("feedline."))
    return {name.removeprefix("feedline."): KERNELS[name] for name in ours}


def met():
    """Return each kernel's name with each tuple of types that this process has called it with."""
    return {(name, called) for name, kernel in kernels().items() for called in kernel.signatures}


def is_current(signature):
    """Return whether the names of a line still exist, and its kernel takes so many arguments."""
    try:
        return len(signature.types()) == signature.dispatcher().py_func.__code__.co_argcount
    except (ImportError, AttributeError):
        return False


def unlisted(calls):
    names = {name for name, _ in calls}
    lines = [line for line in listed() if line.kernel in names and is_current(line)]
    new = calls - {(line.kernel, line.types()) for line in lines}
    return sorted(Signature(name, spelled(called, name)) for name, called in new)


def record(calls):
    with PATH.open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # Each of pytest's workers records its own.
        lines = sorted({*filter(is_current, listed()), *unlisted(calls)})
        PATH.write_text("".join(" ".join(line).rstrip() + "\n" for line in lines))


def spelled(kinds, kernel):
    return ", ".join(_spelled(kind, kernel) for kind in kinds)


def _spelled(kind, kernel):
    if isinstance(kind, types.BaseTuple):
        return f"({spelled(kind, kernel)}{',' * (len(kind) == 1)})"
    if isinstance(kind, types.Array):
        marks = {"strided": kind.layout == "A", "fortran": kind.layout == "F"}
        marks |= {"readonly": not kind.mutable, "unaligned": not kind.aligned}
        words = ", ".join([str(kind.ndim), *filter(marks.get, marks)])
        return f"{_spelled(kind.dtype, kernel)}[{words}]"
    return _constant_for(kind, kernel) if isinstance(kind, types.Record) else str(kind)


def _constant_for(record, kernel):
    """Name a structured type by a constant, so that the list outlasts a change of its members."""
    found = [
        f"{module.removeprefix('feedline.')}.{name}"
        for module in list(sys.modules)
        if module.startswith("feedline.")
        for name, value in vars(sys.modules[module]).items()
        if isinstance(value, np.dtype | np.ndarray)
        and (dtype := getattr(value, "dtype", value)).names == tuple(record.fields)
        and numba.from_dtype(dtype) == record
    ]
    members = ", ".join(f"{name}: {member}" for name, member in record.members)
    own = kernel.rpartition(".")[0] + "."
    return min(
        found,
        key=lambda name: (not name.startswith(own), len(name), name),
        default=f"{{{members}}}",
    )
