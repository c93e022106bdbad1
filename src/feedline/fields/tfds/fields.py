"""Fields for the ways of storing that only TFDS has."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from isal import isal_zlib

from feedline.arrays.ragged import RaggedArray
from feedline.arrays.runs import offsets_of
from feedline.arrays.specs import Spec
from feedline.arrays.types import Nest
from feedline.core.calls import call_text
from feedline.core.errors import RowError
from feedline.core.options import GIB
from feedline.core.types import Array
from feedline.fields.arrays import Fixed
from feedline.fields.base import Columns, Field, KeySpec
from feedline.fields.cache_keys import keyed_by_repr
from feedline.fields.coordinates import OtherBoxes
from feedline.fields.declarations import parts_of
from feedline.fields.encoded import one_value
from feedline.fields.objects import Boxes
from feedline.fields.pictures import Image
from feedline.media.images.pixels import FLOAT32, Pixels

_LARGEST_TENSOR = 2 * GIB


@keyed_by_repr
class ClassLabel(Fixed):
    """A class number, with the number of classes and their names where the folder has them."""

    def __init__(self, key: str, num_classes: int | None, names: tuple[str, ...] | None) -> None:
        super().__init__("int64", key=key)
        self.num_classes, self.names = num_classes, names

    def __repr__(self) -> str:
        return call_text(self, key=self.key, num_classes=self.num_classes)

    def specs(self) -> Spec:
        return replace(super().specs(), class_names=self.names)


@keyed_by_repr
class Box(Fixed):
    """One box, as it is stored in a format of TFDS's, such as `REL_YXYX` or `XYWH`."""

    def __init__(self, key: str, bbox_format: str) -> None:
        super().__init__("float32", (4,), key=key)
        self.bbox_format = bbox_format

    def __repr__(self) -> str:
        return call_text(self, key=self.key, bbox_format=self.bbox_format)

    def specs(self) -> Spec:
        if self.bbox_format == "REL_YXYX":
            return Spec("boxes", np.float32, ("coordinate",), (4,))
        relative, _, order = self.bbox_format.lower().rpartition("_")
        return OtherBoxes(
            dtype=np.float32, shape=(4,), key=str(self.key), order=order, in_pixels=not relative
        )


@keyed_by_repr
class Objects(Boxes):
    """Boxes under any name, with fields of any names."""

    def __init__(self, part: str, key: str, per_object: Mapping[str, Field]) -> None:
        super().__init__(key=key)
        self.part = part
        self.add_fields(per_object)


@dataclass(frozen=True)
class _Wrapper:
    field: Field

    def specs(self) -> Spec:
        inner = parts_of(self.field)[""]  # The first row shows what the wrapper makes of it.
        return replace(inner, dtype=None, axes=inner.axes[: inner.time_axes], shape=(), ragged=())

    def needs(self) -> tuple[KeySpec, ...]:
        return self.field.needs()


@keyed_by_repr
class Unsigned(_Wrapper):
    """uint64 values, which are stored as the int64 with the same bits."""

    def build(self, parsed: Columns) -> Nest:
        if isinstance(column := self.field.build(parsed), RaggedArray):
            return column.with_values(column.values.view(np.uint64))
        return column.view(np.uint64)


@keyed_by_repr
class FloatImage(_Wrapper):
    """One channel of float32, which is stored as the four bytes of an RGBA picture."""

    field: Image

    def build(self, parsed: Columns) -> Nest:
        return self.field.build(parsed).then(_as_floats, channels=1, dtype=np.dtype(np.float32))


def _as_floats(pixels: Pixels, _: Array) -> Pixels:
    pixels.table["channels"], pixels.table["type"] = 1, FLOAT32
    return pixels


@keyed_by_repr
@dataclass(frozen=True)
class Nested(_Wrapper):
    """Sequences in sequences: `field` gives all the items, and each key some rows' lengths."""

    length_keys: tuple[str, ...]

    def needs(self) -> tuple[KeySpec, ...]:
        return (*self.field.needs(), *(KeySpec(key, "int64") for key in self.length_keys))

    def build(self, parsed: Columns) -> RaggedArray:
        column: RaggedArray = self.field.build(parsed)
        for key in reversed(self.length_keys):
            lengths = parsed[KeySpec(key, "int64")]
            offsets = offsets_of(lengths.values.clip(-1, 1 << 31))
            wrong = offsets[lengths.offsets[1:]] != column.offsets[1:]
            wrong |= np.diff(offsets_of(lengths.values < 0)[lengths.offsets]) > 0
            if wrong.any():
                raise RowError(
                    wrong.argmax(),
                    f"the lengths in key {key!r} do not add up to its items. Write it again.",
                )
            column = RaggedArray(RaggedArray(column.values, offsets), lengths.offsets)
        return column


@keyed_by_repr
@dataclass(frozen=True)
class TensorFeature:
    """An array that is compressed, or whose size varies. Only along the first axis is it ragged.

    With `stored` as `"bytes"` or `"zlib"` it is one value, and otherwise a list of that type.
    """

    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    stored: str
    key: str
    shape_key: str | None = None

    def needs(self) -> tuple[KeySpec, ...]:
        sizes = [KeySpec(self.shape_key, "int64", len(self.shape))] if self.shape_key else []
        if self.stored in ("bytes", "zlib"):
            return KeySpec(self.key, "bytes", 1), *sizes
        return KeySpec(self.key, self.stored.removeprefix("list of ")), *sizes

    def build(self, parsed: Columns) -> Nest:
        spec = self.needs()[0]
        values = one_value(parsed, spec).to_objects() if spec.count else parsed[spec]
        shapes: Sequence[Any] = [self.shape] * parsed.rows
        if self.shape_key:
            shapes = Fixed("int64", len(self.shape), key=self.shape_key).build(parsed).tolist()
        arrays = [
            self._array(row, *pair) for row, pair in enumerate(zip(values, shapes, strict=True))
        ]
        if -1 in self.shape[1:]:
            return arrays
        if self.shape[:1] == (-1,):
            items = np.concatenate([np.empty((0, *self.shape[1:]), self.dtype), *arrays])
            return RaggedArray.from_lengths(items, list(map(len, arrays)))
        return np.array(arrays, self.dtype).reshape(parsed.rows, *self.shape)

    def _array(self, row: int, value: Any, shape: Sequence[int]) -> Array:
        try:
            if self.stored == "zlib":
                most, stream = _LARGEST_TENSOR, isal_zlib.decompressobj()
                if min(shape, default=0) >= 0:
                    most = min(most, math.prod(shape) * self.dtype.itemsize)
                value = stream.decompress(value, most + 1)
                if not stream.eof:
                    raise ValueError("it is cut short, or too large")
            array = np.frombuffer(value, self.dtype) if isinstance(value, bytes) else value
            return np.array(array, self.dtype).reshape(shape)
        except (ValueError, isal_zlib.error) as error:  # type: ignore[misc]
            raise RowError(
                row,
                f"key {self.key!r} is no {self.dtype} array of shape {tuple(shape)} ({error}). "
                "Check that features.json belongs to these shards.",
            ) from None
