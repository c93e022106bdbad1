"""From the values that users write to the three kinds of list that an Example has."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from feedline.core.errors import ArgumentError
from feedline.core.spans import Spans
from feedline.core.types import Array
from feedline.fields.dtypes import convert
from feedline.protos.wire import BYTES, FLOATS, INTEGERS

DTYPES: dict[int, np.dtype[Any]] = {INTEGERS: np.dtype(np.int64), FLOATS: np.dtype(np.float32)}


def as_values(name: str, value: Any) -> tuple[int, Array | Spans]:
    """Return what `as_list` does, with bytes by address."""
    kind, values = as_list(name, value)
    return kind, Spans.of(values) if kind == BYTES else values


def as_list(name: str, value: Any) -> tuple[int, Any]:
    """Return the kind of `value` and its values in row-major order: an array, or bytes."""
    if isinstance(value, str | bytes | bytearray | memoryview):
        return BYTES, as_texts(name, [value])
    try:
        array = np.asarray(value, object if _holds_text(value) else None)
    except ValueError:
        raise ArgumentError(f"{name!r} holds lists of unequal length. Flatten them.") from None
    if array.dtype.kind in "OSUT":
        return BYTES, as_texts(name, array.reshape(-1).tolist())
    if array.size == 0 and isinstance(value, list | tuple):
        return 0, array.reshape(-1)  # Nothing says what kind an empty list has.
    if getattr(value, "mask", None) is not None and np.ma.is_masked(value):
        raise ArgumentError(f"{name!r} has masked values. Fill them, or write None for a row.")
    if (
        array.dtype.kind == "f"
        and isinstance(value, list | tuple)
        and set(map(type, value)) == {int}
    ):
        raise _unwritable(name, max(value))
    if array.dtype.kind not in "biuf":
        raise _unwritable(name, array.dtype)
    kind = FLOATS if array.dtype.kind == "f" else INTEGERS
    if array.dtype != DTYPES[kind]:
        converted, misfits = convert(array, DTYPES[kind])
        if len(misfits):
            raise _unwritable(name, array.flat[misfits[0]])
        array = converted
    return kind, np.ascontiguousarray(array).reshape(-1)


def _holds_text(value: Any) -> bool:
    """Return whether NumPy would make strings of a list, which drops their trailing zeros."""
    if not isinstance(value, list | tuple):
        return False
    types = set(map(type, value))
    nested = not types.isdisjoint((list, tuple)) and any(map(_holds_text, value))
    return nested or any(issubclass(type_, str | bytes | bytearray) for type_ in types)


def as_texts(name: str, items: Sequence[Any]) -> list[bytes]:
    """Return text and buffers as bytes."""
    for item in items:
        if not isinstance(item, str | bytes | bytearray | memoryview):
            raise _unwritable(name, item)
    try:
        return [item.encode() if isinstance(item, str) else bytes(item) for item in items]
    except UnicodeEncodeError as error:
        raise _unwritable(name, error.object) from None


def _unwritable(name: str, value: object) -> ArgumentError:
    return ArgumentError(
        f"{name!r} holds {value!r:.80}, but a key stores int64 values, float32 values or bytes, "
        "one kind at a time. Convert it, or write its bytes."
    )
