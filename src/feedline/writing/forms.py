"""How a field stores one value: as a list, as an array's memory, or as a serialized tensor."""

import functools
import itertools
import math
import struct
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from feedline.arrays.ragged import RaggedArray, as_bytes
from feedline.core.errors import ArgumentError
from feedline.core.types import Array, Ints
from feedline.fields.arrays import Fixed, Ragged, Raw
from feedline.fields.dtypes import dtype_name, stored_type
from feedline.fields.tensor import Tensor
from feedline.formats.protos.tensor import string_values, tensor_head
from feedline.formats.protos.wire import BYTES, FLOATS, KINDS
from feedline.writing.kinds import DTYPES, as_array

Values: TypeAlias = Array | list[bytes]
"""Numbers of a stored type in any shape, or bytes."""

Counts: TypeAlias = list[int] | Ints
"""The values of each item, or -1 for one that is None."""

_BYTES, _NUMBERS = {bytes}, {int, float, bool}
_PLAIN = {*_NUMBERS, bytes, str}


class Form:
    """Checks values against a field, and gives what is stored of them."""

    kind = BYTES
    optional = False
    """Whether the field reads a step that has no list."""

    def __init__(self, name: str, field: Fixed | Ragged | Raw | Tensor) -> None:
        self.name, self._field, self._dtype = name, field, field.dtype
        # A key may stand for any number of sizes, so such a shape is not checked.
        self._sizes: Any = None if field.shape.needs() else field.shape.sizes
        self._known: set[tuple[int, ...]] = set()

    def one(self, value: Any) -> Values:
        """Return what is stored of one value."""
        raise NotImplementedError

    def many(self, items: Any) -> tuple[Values, Counts]:
        """Return what is stored of the rows of a column, or of the steps of a row."""
        if isinstance(items, RaggedArray):
            if not isinstance(items.values, RaggedArray | list):
                values = self._array(items.values)
                return self._runs(values, np.diff(items.checked_offsets()))
        elif not isinstance(items, list | tuple):
            if not hasattr(items, "__array__") or not np.ndim(items):
                raise ArgumentError(
                    f"{self.name!r} is {items!r:.80}, where an array, a list or a RaggedArray with "
                    "an entry for each row or step is needed."
                )
            if getattr(items, "dtype", None) != np.dtype(object) or np.ndim(items) > 1:
                return self._dense(self._array(items))
        return self._listed(list(items))

    def steps(self, steps: Any) -> tuple[bytes | list[bytes], Counts]:
        """Do what `many` does, with numbers as a copy of their memory."""
        values, counts = self.many(steps)
        return values if isinstance(values, list) else values.tobytes(), counts

    def _dense(self, items: Array) -> tuple[Values, Counts]:
        return self._listed(list(items))

    def _runs(self, values: Array, lengths: Ints) -> tuple[Values, Counts]:
        return self._listed(list(RaggedArray.from_lengths(values, lengths)))

    def _listed(self, items: list[Any]) -> tuple[Values, Counts]:
        parts: list[Any] = [self.one(item) for item in items if item is not None]
        sizes = iter(map(len, parts) if self.kind == BYTES else (part.size for part in parts))
        counts = [-1 if item is None else next(sizes) for item in items]
        if self.kind == BYTES:
            return list(itertools.chain.from_iterable(parts)), counts
        return np.concatenate([np.empty(0, DTYPES[self.kind]), *parts], axis=None), counts

    def _array(self, value: Any) -> Array:
        return as_array(self.name, value, self._dtype)

    def _check(self, shape: tuple[int, ...]) -> None:
        if shape in self._known or self._sizes is None:
            return
        if not self._fits(shape):
            raise ArgumentError(
                f"{self.name!r} has a value of shape {shape}, which does not fit {self._field!r}. "
                "Reshape it, or declare the shape that it has."
            )
        if len(self._known) < 4096:
            self._known.add(shape)

    def _fits(self, shape: tuple[int, ...]) -> bool:
        """Return whether a value has the field's shape, or is a flat list that fills it."""
        sizes = self._sizes
        if len(shape) == len(sizes) and all(
            a in (-1, b) for a, b in zip(sizes, shape, strict=True)
        ):
            return True
        count, known = math.prod(shape), abs(math.prod(sizes))
        return len(shape) <= 1 and (count % max(known, 1) == 0 if -1 in sizes else count == known)


class ListForm(Form):
    """The values of `Fixed` and `Ragged`, as a list of numbers or of bytes."""

    def __init__(self, name: str, field: Fixed | Ragged) -> None:
        super().__init__(name, field)
        self.kind = KINDS[stored_type(field.dtype)]
        self._stored = DTYPES.get(self.kind, field.dtype)
        self.optional = isinstance(field, Ragged) or field.default is not None
        if isinstance(field, Ragged) and self._sizes is not None:
            self._sizes = (-1, *self._sizes)
        if self.kind == FLOATS:
            self._dtype = self._stored
        self._code = {"int64": "q", "float32": "f"}.get(self._dtype.name)  # As `struct` has it.
        self._counts: set[int] = set()  # The lengths of flat lists that are known to fit.
        self._any_count = self._sizes in (None, (-1,))

    def one(self, value: Any) -> Values:
        self._check((array := self._array(value)).shape)
        return self._values(array)

    def steps(self, steps: Any) -> tuple[bytes | list[bytes], Counts]:
        # A short sequence would spend most of its time in the calls that this saves.
        if type(steps) is np.ndarray and self._code and steps.dtype == self._dtype:
            if steps.ndim and steps.shape[1:] in self._known:
                return steps.tobytes(), [steps.size // (len(steps) or 1)] * len(steps)
        elif type(steps) is list and (plain := self._plain(steps)):
            return plain
        return super().steps(steps)

    def _plain(self, items: list[Any]) -> tuple[bytes | list[bytes], Counts] | None:
        """Convert Python's own values, or flat lists of them, if all are of the stored type."""
        counts: list[int] = []
        flat: list[Any] = []
        for item in items:  # For a few steps, a loop is quicker than `map` and `chain`.
            if type(item) is not list:
                break
            counts.append(len(item))
            flat += item
        if len(counts) == len(items):
            if not self._any_count and not self._counts.issuperset(counts):
                for count in set(counts):
                    self._check((count,))
                self._counts.update(counts)
        elif () in self._known:
            counts, flat = [1] * len(items), items[:]
        else:
            return None
        if self.kind == BYTES:
            return (flat, counts) if _BYTES.issuperset(map(type, flat)) else None
        # NumPy's arrays and complex numbers would pass for floats, but nothing for an integer.
        if self._code == "q" or (self._code and _NUMBERS.issuperset(map(type, flat))):
            try:
                return _packer(len(flat), self._code)(*flat), counts
            except (struct.error, OverflowError, TypeError):
                pass
        return None

    def _array(self, value: Any) -> Array:
        array = as_array(self.name, value, self._dtype)
        return array if self._dtype is self._stored else as_array(self.name, array, self._stored)

    def _values(self, array: Array) -> Values:
        return array.reshape(-1).tolist() if self.kind == BYTES else array

    def _dense(self, items: Array) -> tuple[Values, Counts]:
        if count := len(items):
            self._check(items.shape[1:])
        return self._values(items), [items.size // max(count, 1)] * count

    def _runs(self, values: Array, lengths: Ints) -> tuple[Values, Counts]:
        for length in set(lengths.tolist()):
            self._check((length, *values.shape[1:]))
        return self._values(values), lengths * math.prod(values.shape[1:])

    def _listed(self, items: list[Any]) -> tuple[Values, Counts]:
        """Convert plain values, and flat lists of them, all at once."""
        if plain := self._plain(items):
            data, counts = plain
            return data if isinstance(data, list) else np.frombuffer(data, self._stored), counts
        if (types := set(map(type, items))) <= _PLAIN:
            return self._dense(self._array(items))
        if types == {list}:  # `_plain` has checked their lengths.
            flat = list(itertools.chain.from_iterable(items))
            if _PLAIN.issuperset(map(type, flat)):
                return self._values(self._array(flat)), list(map(len, items))
        return super()._listed(items)


@functools.lru_cache(1024)
def _packer(count: int, code: str) -> Callable[..., bytes]:
    return struct.Struct(f"<{count}{code}").pack


class RawForm(Form):
    """An array's memory, as one bytes value."""

    def one(self, value: Any) -> Values:
        array = self._shaped(self._array(value))
        whole = array.flags.c_contiguous and array.dtype.kind != "V"  # bfloat16 gives no buffer.
        return [self._head(array.shape) + (array.data if whole else array.tobytes())]

    def _shaped(self, array: Array) -> Array:
        self._check(array.shape)
        return array

    def _head(self, shape: tuple[int, ...]) -> bytes:
        return b""

    def _dense(self, items: Array) -> tuple[Values, Counts]:
        if not items.size:
            return self._listed(list(items))
        self._check(shape := items.shape[1:])
        head, data, size = self._head(shape), as_bytes(items).data, items.nbytes // len(items)
        return [head + data[i : i + size] for i in range(0, len(data), size)], [1] * len(items)

    def _runs(self, values: Array, lengths: Ints) -> tuple[Values, Counts]:
        if not values.size:
            return super()._runs(values, lengths)
        heads, own = {}, lengths.tolist()
        for length in set(own):
            self._check(shape := (length, *values.shape[1:]))
            heads[length] = self._head(shape)
        data, size = as_bytes(values).data, values.nbytes // len(values)
        ends = zip(own, (size * np.cumsum(lengths)).tolist(), strict=True)
        return [heads[n] + data[end - n * size : end] for n, end in ends], [1] * len(own)


class TensorForm(RawForm):
    """A serialized tensor, byte for byte as TensorFlow writes it."""

    def __init__(self, name: str, field: Tensor) -> None:
        super().__init__(name, field)
        self._type, self._ragged = dtype_name(field.dtype), field.shape.ragged

    def _shaped(self, array: Array) -> Array:
        if self._ragged and array.shape == (0,):  # An empty list does not show its items' shape.
            array = array.reshape(0, *self._sizes[1:])
        return super()._shaped(array)

    def _head(self, shape: tuple[int, ...]) -> bytes:
        return tensor_head(self._type, shape)

    def _fits(self, shape: tuple[int, ...]) -> bool:
        return len(shape) == len(self._sizes) and all(
            size in (-1, own) for size, own in zip(self._sizes, shape, strict=True)
        )


class StringTensorForm(TensorForm):
    """A serialized tensor of strings, which are no run of memory."""

    _dense, _runs = Form._dense, Form._runs

    def one(self, value: Any) -> Values:
        array = self._shaped(self._array(value))
        return [self._head(array.shape) + string_values(array.flat)]
