"""The Python side of parsing: it allocates for the kernel, and turns its faults into errors."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from feedline.arrays.lists import ValueLists
from feedline.arrays.spans import Spans
from feedline.core.errors import RowError
from feedline.core.types import Array, Ints
from feedline.formats.keys import OTHER_MESSAGES, UNDECODED, Key, KeySpec, SharedName
from feedline.formats.protos.example import COLUMN, TILE, parse_records
from feedline.formats.protos.keys import key_table
from feedline.formats.protos.review import FOREIGN, NESTED, NESTING_KEYS, OTHER_FORM
from feedline.formats.protos.tensor import tensor_problem
from feedline.formats.protos.wire import (
    ABSENT,
    BYTES,
    FLOATS,
    INTEGERS,
    KIND_NAMES,
    KINDS,
    WRONG_KIND,
)
from feedline.jit import memory
from feedline.jit.native import address_of

_VALUE_TYPES: dict[int, np.dtype[Any]] = {
    BYTES: np.dtype((np.int64, 2)),
    FLOATS: np.dtype(np.float32),
    INTEGERS: np.dtype(np.int64),
}
_WORD = {name: field[1] // 8 for name, field in (COLUMN.fields or {}).items()}
_TOTALS = slice(_WORD["total"], _WORD["step_total"] + 1, _WORD["step_total"] - _WORD["total"])
_EXTREMES = slice(_WORD["least"], _WORD["step_most"] + 1)
_NO_OTHERS = np.zeros((1, 3), np.int64)
_HEADROOM = 1.125
_AS_RAW = ", or as Raw if those are the memory of an array"


class WrongKindError(RowError):
    """A key holds another type of list than was asked for."""

    key: Key
    found: int
    wanted: int


class Parser:
    """Parses some keys out of records. Threads may share one."""

    def __init__(
        self, keys: Sequence[Key], kinds: Sequence[int], counts: Sequence[int | None] = ()
    ) -> None:
        """`counts` gives the values that a key should have in each record, where that is known."""
        self.keys, self.kinds, self._counts = list(keys), list(kinds), list(counts)
        self._names = Spans.of([key.name.encode() for key in keys])
        self._table = key_table(self._names, [key.listed for key in keys])
        blank = np.zeros(len(keys), COLUMN)
        blank["kind"], blank["listed"] = kinds, [key.listed for key in keys]
        blank["least"] = blank["step_least"] = np.iinfo(np.int32).max
        blank["most"] = blank["step_most"] = ABSENT
        wanted = set(keys)
        blank["one_form"] = [
            not isinstance(name, SharedName) and (name, not listed) not in wanted
            for name, listed in keys
        ]
        blank["unnested"] = not any(key.name in NESTING_KEYS for key in keys)
        self._blank = blank.tobytes()
        # Values and steps per record, lately. A guess that is too low costs a second parse.
        self._rates = [(0.0, 0.0)] * len(keys)

    def __reduce__(self) -> tuple[Any, ...]:
        return Parser, (self.keys, self.kinds, self._counts)  # The table holds addresses.

    def parse(self, records: Spans) -> list[ValueLists]:
        """Return the values of each key. Bytes values point into `records`."""
        rows, size = len(records), records.total
        scale = rows * _HEADROOM
        rooms = [  # Each value takes a byte at least, which bounds what a wrong guess allocates.
            (min(size, int(values * scale) + 8), min(size, int(steps * scale) + 8))
            if count is None
            else (min(size, count * rows), 0)
            for count, (values, steps) in zip(self._counts, self._rates, strict=True)
        ]
        while True:
            columns, values, steps = self._allocate(rooms)
            counts = self.run(records, columns)
            words = _words_of(columns)
            totals = words[:, _TOTALS].tolist()
            if all(t[0] <= r[0] and t[1] <= r[1] for t, r in zip(totals, rooms, strict=True)):
                break
            rooms = totals
        if rows and None in self._counts:
            self._rates = [
                (max(total / rows, 0.99 * rate[0]), max(step_total / rows, 0.99 * rate[1]))
                for (total, step_total), rate in zip(totals, self._rates, strict=True)
            ]
        stored = []
        for k, (least, most, *of_steps) in enumerate(words[:, _EXTREMES].tolist()):
            found: Any = trimmed(values[k], totals[k][0])
            if self.kinds[k] == BYTES:
                found = Spans(found, records.owner)
            if k in steps:
                found = ValueLists(found, steps[k][: totals[k][1]], *of_steps)
            stored.append(ValueLists(found, counts[k], least, most))
        return stored

    def new_columns(self) -> Array:
        """Return the kernel's columns with no room for values, which it then only counts."""
        return np.ndarray(len(self.keys), COLUMN, bytearray(self._blank))

    def run(self, records: Spans, columns: Array, others: Ints = _NO_OTHERS) -> Array:
        """Run the kernel, and return the count of each key in each record."""
        counts = memory.empty((len(columns), len(records)), np.int32)
        places = np.zeros((len(columns) + 3, TILE), np.int64)
        fault, row, k = parse_records(records.table, self._table, columns, counts, places, others)
        if fault == WRONG_KIND:
            key = self.keys[k]
            found = int(columns[k]["found_kind"])
            wanted = int(columns[k]["kind"])
            problem = (found == BYTES and _as_tensor(key, records[row : row + 1])) or (
                f"holds {KIND_NAMES[found]} values, but its field reads {KIND_NAMES[wanted]}. "
                f'Declare it with the dtype "{KIND_NAMES[found]}"{_AS_RAW * (found == BYTES)}.'
            )
            error = WrongKindError(row, f"key {key.name!r} {problem}")
            error.key, error.found, error.wanted = key, found, wanted
            raise error
        if fault == OTHER_FORM:
            raise RowError(row, _other_form(self.keys[k]))
        if fault == FOREIGN:
            raise RowError(
                row,
                "the record is not an Example or a SequenceExample: it has no features, but other "
                f"content. {OTHER_MESSAGES}",
            )
        if fault == NESTED:
            raise RowError(
                row,
                "the record has none of the keys, but holds other Examples as bytes. Read "
                f'{NESTING_KEYS[0]!r} as Ragged("bytes"), and give its values to parse. '
                f"{UNDECODED}",
            )
        if fault:
            raise malformed(row, "the record" if k < 0 else f"key {self.keys[k].name!r}")
        return counts

    def _allocate(
        self, rooms: Sequence[tuple[int, int]]
    ) -> tuple[Array, list[Array], dict[int, Array]]:
        # Each key gets its own array, so that keeping one field of a batch keeps no other.
        columns = self.new_columns()
        values = [
            memory.empty(r[0], _VALUE_TYPES[k]) for r, k in zip(rooms, self.kinds, strict=True)
        ]
        words = _words_of(columns)
        words[:, _WORD["values"]] = list(map(address_of, values))
        words[:, _WORD["room"]] = list(map(len, values))
        steps = {
            k: memory.empty(rooms[k][1], np.int32) for k, key in enumerate(self.keys) if key.listed
        }
        for k, array in steps.items():
            words[k, _WORD["steps"]], words[k, _WORD["step_room"]] = address_of(array), len(array)
        return columns, values, steps


def _words_of(columns: Array) -> Ints:
    """View the columns as rows of numbers, which NumPy handles ten times as fast as fields."""
    return np.ndarray((len(columns), COLUMN.itemsize // 8), np.int64, columns)


def parser_of(keys: Sequence[KeySpec]) -> Parser:
    """Return a parser of some keys, each of which has a name."""
    names = [Key("" if spec.key is None else spec.key, spec.listed) for spec in keys]
    return Parser(names, [KINDS[spec.dtype] for spec in keys], [spec.count for spec in keys])


def malformed(row: int, subject: str) -> RowError:
    """Return the error for a record that protobuf would refuse."""
    return RowError(
        row,
        f"{subject} is malformed, or this is not an Example or a SequenceExample. {OTHER_MESSAGES}",
    )


def _as_tensor(key: Key, record: Spans) -> str | None:
    """Return how to read a key of one record, if its first value is a serialized tensor."""
    try:
        [values] = Parser([key], [BYTES], [None]).parse(record)
    except RowError:
        return None
    spans = values.values.values if key.listed else values.values
    return tensor_problem(spans[:1]) if len(spans) else None


def _other_form(key: Key) -> str:
    if key.listed:
        return (
            f"key {key.name!r} is a plain key, but its field reads only feature lists. Leave out "
            "listed=True, or read it without Steps. If other records have a feature list of this "
            f"name too, pick that with the string {key.name!r} in place of a field."
        )
    return (
        f"key {key.name!r} is a feature list, but its field reads a plain key. Wrap the field in "
        "Steps(...), without listed=False. If other records have a context key of this name too, "
        f"pick that with the string {'context/' + key.name!r} in place of a field."
    )


def trimmed(array: Array, size: int) -> Array:
    """Return the start of an array, copied if a view would keep far more alive."""
    if size == len(array):
        return array
    return memory.copied(array[:size]) if size < len(array) // 2 else array[:size]
