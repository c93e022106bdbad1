"""The types with which each kernel is called, which Numba otherwise learns at the first call.

`signatures.txt` has a line for each: the kernel, and its arguments. `uint8[2]` is an array of two
axes. A structured type goes by the name of a constant, or else is `{member: type}`. The tests write
the list, and fail if they meet a kernel or a signature that it lacks.
"""

import ast
import pkgutil
from pathlib import Path
from typing import Any, NamedTuple

import numba
import numpy as np

from feedline.jit.kernel_files import Files

PATH = Path(__file__).with_suffix(".txt")


class Signature(NamedTuple):
    """One line of the list."""

    kernel: str
    arguments: str

    def dispatcher(self) -> Any:
        return _constant(self.kernel)

    def types(self) -> tuple[Any, ...]:
        return tuple(map(_type, ast.parse(f"[{self.arguments}]", mode="eval").body.elts))  # type: ignore[attr-defined]

    def is_stored(self) -> bool:
        """Return whether this process would find it compiled."""
        module, _, name = f"feedline.{self.kernel}".rpartition(".")
        return Files(module, name).read(str(self.types())) is not None


def parsed(line: str) -> Signature:
    kernel, _, arguments = line.rstrip().partition(" ")
    return Signature(kernel, arguments)


def listed() -> list[Signature]:
    """Return every signature, with those of a module together."""
    return list(map(parsed, PATH.read_text().splitlines()))


def _constant(name: str) -> Any:
    module, _, attribute = name.rpartition(".")
    return pkgutil.resolve_name(f"feedline.{module}:{attribute}")


def _type(node: ast.expr) -> Any:
    if isinstance(node, ast.Tuple):
        return numba.types.Tuple(list(map(_type, node.elts)))
    if isinstance(node, ast.Subscript):
        axes, *marks = ast.unparse(node.slice).strip("()").split(", ")
        layout = "A" if "strided" in marks else "F" if "fortran" in marks else "C"
        flags = {"readonly": "readonly" in marks, "aligned": "unaligned" not in marks}
        return numba.types.Array(_type(node.value), int(axes), layout, **flags)
    if isinstance(node, ast.Dict):
        members = zip(node.keys, node.values, strict=True)
        return numba.from_dtype(np.dtype([tuple(map(ast.unparse, pair)) for pair in members]))  # type: ignore[arg-type]
    name = ast.unparse(node)
    found = _constant(name) if "." in name else name
    return numba.from_dtype(found.dtype if isinstance(found, np.ndarray) else np.dtype(found))
