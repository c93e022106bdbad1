"""From the values that users write to the three kinds of list that an Example has."""

import itertools
import struct
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline.core.errors import ArgumentError
from feedline.core.ragged import RaggedArray, offsets_of
from feedline.core.spans import Spans
from feedline.core.types import Array, Ints
from feedline.fields.dtypes import convert
from feedline.protos.wire import BYTES, FLOATS, INTEGERS, KIND_NAMES

_DTYPES: dict[int, np.dtype[Any]] = {INTEGERS: np.dtype(np.int64), FLOATS: np.dtype(np.float32)}
_KINDS = {dtype: kind for kind, dtype in _DTYPES.items()}
_PACK_INTEGER, _PACK_FLOAT = struct.Struct("<q").pack, struct.Struct("<f").pack
_SCALARS: dict[Any, tuple[int, Any]] = {
    **dict.fromkeys([int, bool, np.int32, np.int64], (INTEGERS, _PACK_INTEGER)),
    **dict.fromkeys([float, np.float32, np.float64], (FLOATS, _PACK_FLOAT)),
    bytes: (BYTES, lambda value: [value]),
}
_TEXT = {str}
_LEAVES = {*_SCALARS, str, list, np.ndarray}


@dataclass(eq=False, slots=True)
class Lists:
    """One key's lists in some rows."""

    name: str
    kind: int
    values: Array | Spans
    count: int = 0
    """The values in each row, unless there are `ranges`."""
    ranges: Ints | None = None
    """`[rows, 2]`: each row's first value and its count, or -1 if it lacks the key."""


class Rows:
    """Rows that gather one by one, to be encoded together. They are copied at once."""

    def __init__(self, kinds: dict[str, int]) -> None:
        """`kinds` has the kind of each key that was written before, and is added to."""
        self.count = self.size = 0
        self._kinds = kinds
        self._cells: dict[tuple[str, int], dict[int, Any]] = {}

    def add(self, row: Mapping[str, Any]) -> None:
        """Add a row, whole or not at all."""
        cells: list[tuple[str, int, Any]] = []
        for name, value in flat_items(row):
            if type(value) is np.ndarray and (kind := _KINDS.get(value.dtype)):
                cells.append((name, kind, value.tobytes()))
                continue
            try:
                kind, pack = _SCALARS[type(value)]
                cells.append((name, kind, pack(value)))
            except (KeyError, OverflowError, struct.error):
                if value is not None:
                    kind, values = _as_list(name, value)
                    cells.append((name, kind, values if kind == BYTES else values.tobytes()))
        fix_kinds(self._kinds, cells)
        for name, kind, data in cells:
            if (column := self._cells.get((name, kind))) is None:
                column = self._cells[name, kind] = {}
            column[self.count] = data
            self.size += sum(map(len, data)) if kind == BYTES else len(data)
        self.count += 1

    def lists(self) -> list[Lists]:
        """Return the rows by key."""
        columns = []
        for (name, kind), cells in self._cells.items():
            counts = np.fromiter(map(len, cells.values()), np.int64, len(cells))
            values: Array | Spans
            if kind == BYTES:
                values = Spans.of(list(itertools.chain.from_iterable(cells.values())))
            else:
                values = np.frombuffer(b"".join(cells.values()), _DTYPES.get(kind, np.int64))
                counts //= values.itemsize
            ranges = np.full((self.count, 2), -1)
            ranges[list(cells)] = _ranges(offsets_of(counts))
            columns.append(Lists(name, kind, values, ranges=ranges))
        return columns


def fix_kinds(kinds: dict[str, int], cells: Sequence[tuple[str, int, Any]]) -> None:
    """Note the kinds of new keys, unless a key would have two, which no field could read."""
    new = [(name, kind) for name, kind, _ in cells if kind and kinds.get(name) != kind]
    for name, kind in new:
        if name in kinds:
            raise ArgumentError(
                f"{name!r} holds {KIND_NAMES[kind]} values here, but {KIND_NAMES[kinds[name]]} "
                "values in earlier rows. Give it one type throughout, such as 0.0 for 0."
            )
        _as_bytes(name, [name])
    kinds.update(new)


def batch_lists(batch: Mapping[str, Any]) -> tuple[list[Lists], int]:
    """Return a batch by key, and its number of rows."""
    columns, lengths = [], {}
    for name, column in flat_items(batch):
        if type(column) is np.ndarray and column.ndim and (kind := _KINDS.get(column.dtype)):
            count = column.size // max(1, len(column))
            columns.append(Lists(name, kind, np.ascontiguousarray(column), count))
        elif isinstance(column, RaggedArray):
            columns.append(_ragged_lists(name, column))
        elif isinstance(column, list | tuple) or getattr(column, "dtype", None) == np.dtype("O"):
            columns += _listed(name, column)
        elif hasattr(column, "__array__") and np.ndim(column):
            kind, values = _as_values(name, column)
            columns.append(Lists(name, kind, values, len(values) // max(1, len(column))))
        else:
            raise ArgumentError(
                f"{name!r} is {column!r:.80}, but a column must be an array, a RaggedArray or a "
                "list with a value for each row. For a single row, use write."
            )
        lengths[name] = len(column)
    if len(set(lengths.values())) != 1:
        raise ArgumentError(f"A batch needs columns of one length, not {lengths!r:.400}.")
    return columns, max(lengths.values())


def _listed(name: str, column: Sequence[Any]) -> list[Lists]:
    """Return a column that has a value, a list or None for each row."""
    types = set(map(type, column))
    if types and types <= {int, float}:
        return [Lists(name, *_as_values(name, column), 1)]
    if types == {bytes}:
        return [Lists(name, BYTES, Spans.of(column), 1)]
    cells = [None if value is None else _as_list(name, value) for value in column]
    floats, rows = any(cell and cell[0] == FLOATS for cell in cells), Rows({})
    for cell in cells:  # One float makes floats of all the numbers, as it does in an array.
        values = cell and (
            cell[1].astype(np.float32) if floats and cell[0] == INTEGERS else cell[1]
        )
        if cell and cell[0] == BYTES:
            values = np.array(values, object)
        rows.add({name: [] if cell and not cell[0] else values})
    return rows.lists()


def flat_items(nest: Mapping[str, Any]) -> Iterable[tuple[str, Any]]:
    """Return the entries of a dict, with nested names joined by `/`."""
    if (
        type(nest) is dict
        and _TEXT.issuperset(map(type, nest))
        and _LEAVES.issuperset(map(type, nest.values()))
    ):
        return nest.items()
    if not isinstance(nest, Mapping):
        raise ArgumentError(f"Expected a dict of keys and values, not {nest!r:.80}.")
    flat: dict[str, Any] = {}
    for name, value in nest.items():
        if not isinstance(name, str):
            raise ArgumentError(f"A key must be a string, not {name!r}.")
        entries = {name: value}
        if isinstance(value, dict):
            entries = {f"{name}/{inner}": item for inner, item in flat_items(value)}
        if clash := entries.keys() & flat.keys():
            raise ArgumentError(f"Two entries give the key {min(clash)!r}. Rename one.")
        flat |= entries
    return flat.items()


def _ragged_lists(name: str, column: RaggedArray) -> Lists:
    if isinstance(column.values, RaggedArray):
        raise ArgumentError(
            f"{name!r} is ragged twice, and a key holds one list. Write its values and its inner "
            "lengths as two keys."
        )
    kind, values = _as_values(name, column.values)
    offsets = column.checked_offsets() * (len(values) // max(1, len(column.values)))
    return Lists(name, kind, values, ranges=_ranges(offsets))


def _ranges(offsets: Ints) -> Ints:
    return np.stack([offsets[:-1], np.diff(offsets)], axis=1)


def _as_values(name: str, value: Any) -> tuple[int, Array | Spans]:
    kind, values = _as_list(name, value)
    return kind, Spans.of(values) if kind == BYTES else values


def _as_list(name: str, value: Any) -> tuple[int, Any]:
    """Return the kind of `value` and its values in row-major order: an array, or bytes."""
    if isinstance(value, str | bytes | bytearray | memoryview):
        return BYTES, _as_bytes(name, [value])
    try:
        array = np.asarray(value, object if _holds_text(value) else None)
    except ValueError:
        raise ArgumentError(f"{name!r} holds lists of unequal length. Flatten them.") from None
    if array.dtype.kind in "OSUT":
        return BYTES, _as_bytes(name, array.reshape(-1).tolist())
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
    if array.dtype != _DTYPES[kind]:
        converted, misfits = convert(array, _DTYPES[kind])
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


def _as_bytes(name: str, items: Sequence[Any]) -> list[bytes]:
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
