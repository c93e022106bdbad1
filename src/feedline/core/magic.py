"""Knowing a format by the bytes that it starts with."""

import re
from collections.abc import Mapping
from typing import TypeVar

T = TypeVar("T")


def by_signature(table: Mapping[bytes, T], head: bytes) -> T | None:
    """Return the value of the first pattern that `head` starts with. A dot matches any byte."""
    return next((value for start, value in table.items() if re.match(start, head, re.DOTALL)), None)
