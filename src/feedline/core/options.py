"""Checks of the numbers, sizes and choices that users pass."""

import os
import re
from collections.abc import Collection
from typing import TypeVar

import numpy as np

from feedline.core.errors import ArgumentError

T = TypeVar("T")

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30
_SIZE = re.compile(r"\s*(\d+(?:\.\d+)?)\s*(?:([kmgt])(i?))?b?\s*", re.IGNORECASE)


def whole_number(name: str, value: object, *, least: int = 0, most: int = 1 << 62) -> int:
    """Return `value` as an int, which must lie within the bounds."""
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < least:
        raise ArgumentError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    if value > most:
        raise ArgumentError(f"{name} must be at most {most:,}, not {value:,}.")
    return int(value)


def one_of(name: str, value: T, choices: Collection[T]) -> T:
    """Return `value`, which must be among `choices`."""
    if value not in tuple(choices):
        listed = ", ".join(map(repr, choices))
        raise ArgumentError(f"{name} must be one of {listed}, not {value!r}.")
    return value


def byte_size(name: str, value: int | str) -> int:
    """Return the bytes in a size such as `4096`, `"256MiB"` or `"1.5 GB"`."""
    if match := _SIZE.fullmatch(str(value)):
        number, prefix, binary = match.groups()
        power = "kmgt".index(prefix.lower()) + 1 if prefix else 0
        if 0 < (size := int(float(number) * (1024 if binary else 1000) ** power)) < 1 << 62:
            return size
    raise ArgumentError(
        f'{name} must be a positive number of bytes or a size such as "256MiB", not {value!r}.'
    )


def format_size(size: float) -> str:
    """Return a size that `byte_size` reads, rounded up."""
    unit, name = (GIB, "GiB") if size >= 10 * GIB else (MIB, "MiB") if size >= MIB else (KIB, "KiB")
    return f"{-int(-size // unit)}{name}"


def is_switched_on(variable: str) -> bool:
    """Return whether another library's environment variable says yes, in any usual spelling."""
    return os.environ.get(variable, "").lower() in ("true", "1", "on", "yes", "y")
