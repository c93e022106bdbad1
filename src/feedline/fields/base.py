"""The protocol of fields, and what a field is given to build its column from."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Protocol, TypeAlias, runtime_checkable

import numpy as np

from feedline.arrays.lists import ValueLists
from feedline.arrays.ragged import RaggedArray
from feedline.arrays.spans import Spans
from feedline.arrays.types import Nest
from feedline.core.errors import ArgumentError
from feedline.core.types import Flags, Ints
from feedline.formats.keys import KeySpec as KeySpec
from feedline.formats.source import Records


@dataclass(eq=False, slots=True)
class Columns:
    """The parsed keys of a batch, which a field of your own is given in `build`.

    Examples:
        >>> class Count:
        ...     def needs(self):
        ...         return (fl.KeySpec("ids", "int64"),)
        ...     def build(self, parsed):
        ...         return parsed[fl.KeySpec("ids", "int64")].lengths
        >>> fl.parse([b""], {"count": Count()})
        {'count': array([0])}

    Indexing it with a `KeySpec` gives that key's values as a `RaggedArray`, in which an absent key
    has an empty row. `len` gives the number of rows, and `name` is the field's name.
    """

    name: str
    """The field's name."""
    records: Records
    rows: int
    lists: Callable[[KeySpec], ValueLists]
    """Returns a key's values as the parser left them, with bytes not yet copied."""
    lazy: bool = False
    """Whether few steps will be kept, so that values may be `Unread` and the column deferred."""

    def __len__(self) -> int:
        return self.rows

    def __getitem__(self, spec: KeySpec) -> RaggedArray:
        """Return a key's values in each row. An absent key has none."""
        return _as_ragged(self.lists(spec))

    def present(self, spec: KeySpec) -> Flags:
        """Return a boolean for each row that says whether it has a key, even with an empty list.

        Examples:
            >>> class HasIds:
            ...     def needs(self):
            ...         return (fl.KeySpec("ids", "int64"),)
            ...     def build(self, parsed):
            ...         return parsed.present(fl.KeySpec("ids", "int64"))
            >>> fl.parse([b""], {"has_ids": HasIds()})
            {'has_ids': array([False])}

        Args:
            spec: One of the keys that the field's `needs` returned.
        """
        return self.lists(spec).counts >= 0

    def select(self, rows: Ints) -> "Columns":
        """Return the same keys in some of the rows."""
        # Steps have no records of their own.
        records = self.records[rows] if len(self.records.ids) == self.rows else self.records
        return Columns(
            self.name, records, len(rows), lambda spec: self.lists(spec)[rows], self.lazy
        )

    def key(self, spec: KeySpec) -> str:
        """Return the stored key that `spec` stands for."""
        return self.name if spec.key is None else spec.key


@runtime_checkable
class Field(Protocol):
    """The protocol of fields, which turn stored keys into columns. No base class is needed.

    Examples:
        >>> class Doubled:
        ...     def needs(self):
        ...         return (fl.KeySpec("n", "int64"),)
        ...     def build(self, parsed):
        ...         return 2 * parsed[self.needs()[0]].values
        >>> with fl.Writer("numbers") as writer:
        ...     writer.write({"n": 21})
        >>> fl.open("numbers", {"twice": Doubled()})[0]
        {'twice': np.int64(42)}

    Any object with the methods `needs` and `build` is a field. Two more methods are optional:

    - `specs()` returns the `Spec` of its column, or a dict of them by part. Transforms then know
      what the column is. Where a spec has no dtype, the first row completes it.
    - `cache_key()` returns a string that changes whenever the field would give other values. What
      is computed from its columns over all the rows is then kept on disk.
    """

    def needs(self) -> tuple[KeySpec, ...]:
        """Return the keys that must be parsed for this field.

        Examples:
            >>> [(spec.key, spec.dtype) for spec in fl.Fixed("uint8", key="label").needs()]
            [('label', 'int64')]
        """

    def build(self, parsed: Columns) -> Nest:
        """Return the column of a batch, or a dict of columns to be named `<name>/<its key>`.

        Examples:
            >>> class Span:
            ...     def needs(self):
            ...         return (fl.KeySpec("ids", "int64"),)
            ...     def build(self, parsed):
            ...         lengths = parsed[self.needs()[0]].lengths
            ...         return {"length": lengths, "empty": lengths == 0}
            >>> list(fl.parse([b""], {"ids": Span()}))
            ['ids/length', 'ids/empty']

        Several threads call this at once.

        Args:
            parsed: The values of the keys that `needs` returned. It may hold several batches, so a
                row's value must depend on that row alone.

        Raises:
            RowError: Raise this for a bad row, and the message will name its file and record.
        """


Fields: TypeAlias = Mapping[str, Field]


def column_name(name: str, part: str) -> str:
    """Return the name of a part of a field."""
    if part == "_present":
        return f"{part}/{name}"
    return f"{name}/{part}" if part else name


def columns_of_bytes(name: str, values: list[bytes]) -> Columns:
    """Return what a field that reads one bytes key is given, for values that are in memory."""
    spans, counts = Spans.of(values), np.ones(len(values))
    records = Records(np.arange(len(values)), spans.__getitem__)
    return Columns(name, records, len(values), lambda _: ValueLists.of(spans, counts))


def check_field(owner: str, field: object) -> Field:
    """Return something that a user passed to `owner` as a field."""
    if not isinstance(field, Field) or isinstance(field, type):
        raise ArgumentError(f'{owner} needs a field, such as Fixed("int64"), not {field!r:.200}.')
    return field


def _as_ragged(stored: ValueLists) -> RaggedArray:
    values = stored.values
    if isinstance(values, Spans):
        values = values.to_objects()
    return RaggedArray(
        _as_ragged(values) if isinstance(values, ValueLists) else values, stored.offsets()
    )
