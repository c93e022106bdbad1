"""Fields that read one key as an array: `Fixed`, `Ragged` and `Raw`."""

import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from feedline.arrays.ragged import RaggedArray
from feedline.arrays.runs import offsets_of
from feedline.arrays.specs import Spec
from feedline.core.calls import call_text
from feedline.core.errors import ArgumentError, RowError
from feedline.core.types import Array, Flags, Ints
from feedline.fields.base import Columns, KeySpec
from feedline.fields.cache_keys import keyed_by_repr
from feedline.fields.dtypes import constant, declared_dtype, dtype_name, stored_type, values_as
from feedline.fields.encoded import Encoded
from feedline.fields.other_kinds import naming_other_kinds
from feedline.fields.record import Payload
from feedline.fields.shapes import Shape, ShapeLike
from feedline.jit import memory


@keyed_by_repr
class Fixed:
    """A field for a key that has the same number of values in every record.

    Examples:
        >>> with fl.Writer("points") as writer:
        ...     writer.write({"xy": [0.5, 2.0]})
        >>> fields = {"xy": fl.Fixed("float32", (2,)), "n": fl.Fixed("int64", default=-1)}
        >>> fl.open("points", fields)[0]
        {'xy': array([0.5, 2. ], dtype=float32), 'n': np.int64(-1)}

    A batch is `[B, *shape]`. A record with another number of values is a `DataError`.

    Args:
        dtype: `"int64"`, `"float32"`, `"bytes"`, or another NumPy type to convert to. Floats are
            read from float lists, and integers and booleans from int64 lists.
        shape: The shape of one row, which by default is a single value. It may hold one -1 for
            whatever fits, and names of int64 keys that hold sizes.
        default: Stands in where the key is absent, though not where its list is empty. It has as
            many values as the shape, or one, which fills it. Without it, an absent key is an error.
        key: The stored key to read. By default it is the name that the field is given.
    """

    def __init__(
        self,
        dtype: DTypeLike,
        shape: ShapeLike = (),
        *,
        default: object = None,
        key: str | None = None,
    ) -> None:
        self.dtype, self.shape, self.key = declared_dtype(dtype, any_number=True), Shape(shape), key
        self.default = None if default is None else constant("default", default, self.dtype)
        if self.default is not None and self.default.ndim and self.default.size != self.shape.count:
            raise ArgumentError(
                f"default has {self.default.size} values, which do not fill the shape {self.shape}."
                " Give exactly that many, or one scalar."
            )
        self._spec = KeySpec(
            key, stored_type(self.dtype), self.shape.count, optional=default is not None
        )

    def __repr__(self) -> str:
        default = None if self.default is None else self.default.tolist()
        shape = [self.shape] if self.shape.sizes else []
        return call_text(self, dtype_name(self.dtype), *shape, default=default, key=self.key)

    def specs(self) -> Spec:
        return self.shape.spec(self.dtype)

    def needs(self) -> tuple[KeySpec, ...]:
        return (self._spec, *self.shape.needs())

    def build(self, parsed: Columns) -> Array:
        stored = parsed.lists(self._spec)
        values = values_as(self.dtype, stored, parsed, self._spec)
        shape = self.shape.static
        if shape is None:
            counts = np.where(stored.counts < 0, stored.most, stored.counts)
            shape = self.shape.in_batch(parsed, counts, self._spec)
        count = math.prod(shape)
        if stored.all_have(count):
            return values.reshape(parsed.rows, *shape)
        present = stored.counts >= 0
        wrong = (stored.counts != count) & (present | (self.default is None))
        if self.default is None or wrong.any():
            row = int(wrong.argmax())
            raise RowError(row, self._problem(parsed.key(self._spec), stored.counts[row], shape))
        filled = memory.empty((parsed.rows, count), self.dtype)
        filled[~present] = self.default.reshape(-1)
        filled[present] = values.reshape(np.count_nonzero(present), count)
        return filled.reshape(parsed.rows, *shape)

    def has_values(self, parsed: Columns) -> Flags:
        return (parsed.lists(self._spec).counts > 0) | (self.default is not None)

    def _problem(self, key: str, count: int, shape: tuple[int, ...]) -> str:
        ragged = f'Ragged("{dtype_name(self.dtype)}")'
        if count < 0:
            return (
                f"key {key!r} is absent. Check its spelling; if only some records have it, give "
                f"a default= or declare it as {ragged}."
            )
        return (
            f"key {key!r} has {count} values, but its shape {shape} needs {math.prod(shape)}. If "
            f"the count varies between records, declare it as {ragged}."
        )


@keyed_by_repr
class Ragged:
    """A field for a key whose number of values varies between records.

    Examples:
        >>> with fl.Writer("texts") as writer:
        ...     writer.write_batch({"ids": [[5, 6, 7], [8]]})
        >>> fl.open("texts", {"ids": fl.Ragged("int32")}).column("ids").lengths
        array([3, 1])

    A batch is a `RaggedArray`. A record that lacks the key has an empty row.

    Args:
        dtype: `"int64"`, `"float32"`, `"bytes"`, or another NumPy type to convert to.
        shape: The shape of one item, without the axis that varies. By default an item is a single
            value.
        key: The stored key to read. By default it is the name that the field is given.
    """

    def __init__(self, dtype: DTypeLike, shape: ShapeLike = (), *, key: str | None = None) -> None:
        self.dtype, self.shape, self.key = declared_dtype(dtype, any_number=True), Shape(shape), key
        if -1 in self.shape.sizes or 0 in self.shape.sizes:
            raise ArgumentError(
                f"The shape of a Ragged field is that of one item, so {self.shape} cannot hold 0 "
                "or -1. Leave out the axis that varies."
            )
        self._spec = KeySpec(key, stored_type(self.dtype))

    def __repr__(self) -> str:
        shape = [self.shape] if self.shape.sizes else []
        return call_text(self, dtype_name(self.dtype), *shape, key=self.key)

    def specs(self) -> Spec:
        return self.shape.spec(self.dtype).inside(None)

    def needs(self) -> tuple[KeySpec, ...]:
        return (self._spec, *self.shape.needs())

    def build(self, parsed: Columns) -> RaggedArray:
        stored = parsed.lists(self._spec)
        values, offsets = values_as(self.dtype, stored, parsed, self._spec), stored.offsets()
        if not self.shape.sizes:
            return RaggedArray(values, offsets)
        shape = self.shape.in_batch(parsed, stored.counts, self._spec)
        count = min(math.prod(shape), 1 << 62)
        if len(wrong := np.flatnonzero(offsets[1:] % count if count else offsets[1:])):
            raise RowError(
                wrong[0],
                f"key {parsed.key(self._spec)!r} has {stored.counts[wrong[0]]} values, which is "
                f"no multiple of the {count} in its shape {shape}. Check the shape.",
            )
        offsets //= max(count, 1)
        return RaggedArray(values.reshape(offsets[-1], *shape), offsets)


@keyed_by_repr
class Raw:
    """A field for a key whose one bytes value is the memory of an array, as `tobytes` gives it.

    Examples:
        >>> field = fl.Raw("uint8", (-1,), fl.Payload(), ragged=True)
        >>> fl.parse([b"abc", b"d"], {"x": field})["x"].lengths
        array([3, 1])

    Args:
        dtype: The type of the stored numbers. They are little-endian unless it says otherwise, as
            `">f4"` does.
        shape: The shape of one row, so that a batch is `[B, *shape]`. It may hold one -1 for
            whatever fits, and names of int64 keys that hold sizes.
        source: `Payload()` says that each record is itself the array. By default a key is read.
        key: The stored key to read. By default it is the name that the field is given.
        ragged: Whether the first size, which must then be -1 or a key, may differ between rows. A
            batch is then always a `RaggedArray`.
    """

    def __init__(
        self,
        dtype: DTypeLike,
        shape: ShapeLike,
        source: Payload | None = None,
        *,
        key: str | None = None,
        ragged: bool = False,
    ) -> None:
        self.dtype, self.shape = declared_dtype(dtype, any_number=True), Shape(shape)
        self.source, self.key, self.ragged = source, key, bool(ragged)
        self._data = Encoded(source, key)
        if self.dtype.hasobject:
            raise ArgumentError('Raw reads numbers. For the bytes themselves, use Fixed("bytes").')
        if source and self.shape.needs():
            raise ArgumentError(f"A bare record has no keys, so write {self.shape} as numbers.")
        if ragged and not self._may_be_ragged:
            raise ArgumentError(
                f"With ragged=True, the shape starts with -1 or a key, and has no other -1 and no "
                f"0, such as (-1, 2). It cannot be {self.shape}."
            )

    def __repr__(self) -> str:
        given = dtype_name(self.dtype), self.shape, *filter(None, [self.source])
        return call_text(self, *given, key=self.key, ragged=self.ragged or None)

    def specs(self) -> Spec:
        spec = self.shape.spec(self.dtype)
        return spec.item().inside(None) if self.ragged else spec

    def needs(self) -> tuple[KeySpec, ...]:
        return (*self._data.needs(), *self.shape.needs())

    def build(self, parsed: Columns) -> Array | RaggedArray:
        spans = self._data.spans(parsed)
        with naming_other_kinds(self._data, parsed, "raw"):
            lengths, item = self._layout(parsed, spans.sizes // self.dtype.itemsize)
            size = min(math.prod(item) * self.dtype.itemsize, 1 << 31)
            for row in np.flatnonzero(spans.sizes != lengths * size)[:1]:
                raise RowError(row, self._problem(parsed, spans.sizes[row], row, lengths, item))
        values = spans.join().view(np.uint8 if self.dtype == bool else self.dtype)
        if self.dtype == bool or not self.dtype.isnative:
            values = memory.copied(values, self.dtype.newbyteorder("="))
        if not self.ragged:
            return values.reshape(parsed.rows, *item)
        offsets = offsets_of(lengths)
        return RaggedArray(values.reshape(offsets[-1], *item), offsets)

    @property
    def _may_be_ragged(self) -> bool:
        first, *rest = self.shape.sizes or (0,)
        return (first == -1 or isinstance(first, str)) and not {0, -1} & {*rest}

    def _layout(self, parsed: Columns, counts: Ints) -> tuple[Any, tuple[int, ...]]:
        """Return the items in each row, and the shape that all items share."""
        cure = "ragged=True if only the first size does, or else Image(Raw(...))"
        if not self.ragged:
            cure = cure if self._may_be_ragged else "Image(Raw(...)), or -1 first and ragged=True"
            return 1, self.shape.in_batch(parsed, counts, self._data.spec, cure)
        if not self.shape.needs() or not parsed.rows:
            item = tuple(size if isinstance(size, int) else 1 for size in self.shape.sizes[1:])
            return counts // math.prod(item), item
        shapes = self.shape.per_row(parsed, counts)
        for row in np.flatnonzero((shapes[:, 1:] != shapes[0, 1:]).any(axis=1))[:1]:
            raise RowError(
                row,
                f"{self._data.subject(parsed)} has the shape {tuple(shapes[row].tolist())}, but "
                f"{tuple(shapes[0].tolist())} in the first row of its batch. Only the first size "
                "may differ, except in Image(Raw(...)).",
            )
        return shapes[:, 0], tuple(shapes[0, 1:].tolist())

    def _problem(
        self, parsed: Columns, size: int, row: int, lengths: Any, item: tuple[int, ...]
    ) -> str:
        shape = (int(lengths[row]), *item) if self.ragged else item
        takes = f"of shape {shape} takes {math.prod(shape) * self.dtype.itemsize}"
        if self.ragged and self.shape.sizes[0] == -1:
            takes = f"in items of shape {item} takes a multiple of "
            takes += str(math.prod(item) * self.dtype.itemsize)
        return (
            f"{self._data.subject(parsed)} holds {size} bytes, but {self.dtype} {takes}. Check the "
            "dtype and the shape."
        )
