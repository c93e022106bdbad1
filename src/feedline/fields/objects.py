"""Fields for the objects in a picture: `Boxes` and `Keypoints`."""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from feedline.arrays.lists import ABSENT, ValueLists
from feedline.arrays.ragged import RaggedArray
from feedline.arrays.specs import Spec
from feedline.arrays.types import UserBatch
from feedline.core.calls import call_text
from feedline.core.errors import ArgumentError, RowError
from feedline.core.options import whole_number
from feedline.core.types import Array
from feedline.fields.base import Columns, Field, KeySpec, check_field
from feedline.fields.cache_keys import keyed_by_repr
from feedline.fields.coordinates import (
    BOX_ORDERS,
    POINT_ORDERS,
    Coordinates,
    PictureSize,
    check_counts,
)
from feedline.fields.declarations import parts_of
from feedline.fields.steps import Steps


@keyed_by_repr
class Keypoints:
    """A field for points on a picture, as `y, x` from 0 to 1. Transforms move them with it.

    Examples:
        >>> with fl.Writer("poses") as writer:
        ...     writer.write({"joint/y": [0.5], "joint/x": [0.25]})
        >>> fl.open("poses", {"joints": fl.Keypoints("joint/")})[0]["joints"].tolist()
        [[0.5, 0.25]]

    A point with NaN or at `-1, -1` is absent, and stays so through all transforms.

    Args:
        prefix: What comes before `y` and `x` in the names of the two keys.
        key: One key that holds `[N, 2]`, or the names of the two keys if they are not `y` and `x`.
        count: The number of points of each object. An item is then `[count, 2]`, and otherwise
            `[2]`.
        mirror: For each point of an object, the number of the point that it becomes in a flip, so
            that a left eye becomes the right one. By default points keep their numbers.
        visible: A key with an integer for each point. Where that is not above 0, the point is NaN.
        order: The stored order of the coordinates: `"yx"` or `"xy"`.
        in_pixels_of: For coordinates in pixels, the key of their encoded picture, or its `(height,
            width)` as numbers or keys. By default they are stored normalised.
        stored_as: The stored type, which is `"float32"` or `"int64"`.
    """

    def __init__(
        self,
        prefix: str | None = None,
        *,
        key: str | Sequence[str] | None = None,
        count: int | None = None,
        mirror: Sequence[int] | None = None,
        visible: str | None = None,
        order: str = "yx",
        in_pixels_of: PictureSize | None = None,
        stored_as: str = "float32",
    ) -> None:
        self.prefix, self.key, self.visible = prefix, key, visible
        self.mirror = None if mirror is None else tuple(mirror)
        count = len(self.mirror) if self.mirror and count is None else count
        self.count = None if count is None else whole_number("count", count, least=1)
        if self.mirror is not None and sorted(self.mirror) != list(range(self.count or 1)):
            raise ArgumentError(f"mirror must hold each of the {count} points' numbers once.")
        self.coordinates = Coordinates(POINT_ORDERS, prefix, key, order, in_pixels_of, stored_as)
        self._flags = () if visible is None else (KeySpec(visible, "int64"),)

    def __repr__(self) -> str:
        own = {"count": self.count, "mirror": self.mirror, "visible": self.visible}
        return call_text(self, **self.coordinates.options, **own)

    def specs(self) -> Spec:
        point = Spec("keypoints", np.float32, ("coordinate",), (2,), mirror=self.mirror)
        return (
            point.inside("point", self.count).inside("object")
            if self.count
            else point.inside("point")
        )

    def needs(self) -> tuple[KeySpec, ...]:
        return (*self.coordinates.needs(), *self._flags)

    def build(self, parsed: Columns) -> RaggedArray:
        points = self.coordinates.build(parsed)
        for spec in self._flags:
            check_counts(flags := parsed[spec], parsed.key(spec), points, self.coordinates.keys[0])
            if len(points.values):
                shown = flags.values[:, None] > 0
                points = points.with_values(np.where(shown, points.values, np.nan))
        if self.count is None:
            return points
        if len(wrong := np.flatnonzero(points.offsets[1:] % self.count)):
            raise RowError(
                wrong[0],
                f"key {self.coordinates.keys[0]!r} has {points.lengths[wrong[0]]} points, which is "
                f"no multiple of count={self.count}. Check the count.",
            )
        return RaggedArray(points.values.reshape(-1, self.count, 2), points.offsets // self.count)


@keyed_by_repr
class Boxes:
    """A field for bounding boxes, as `ymin, xmin, ymax, xmax` from 0 to 1, with their labels.

    Examples:
        >>> with fl.Writer("scenes") as writer:
        ...     writer.write({"box": [0.0, 25.0, 50.0, 100.0], "label": [7]})
        >>> label = fl.Ragged("int64")
        >>> boxes = fl.Boxes(key="box", order="xyxy", in_pixels_of=(100, 100), label=label)
        >>> row = fl.open("scenes", {"objects": boxes})[0]
        >>> row["objects/bbox"].tolist(), row["objects/label"].tolist()
        ([[0.25, 0.0, 1.0, 0.5]], [7])

    A batch has the ragged columns `<name>/bbox` and `<name>/<each other field>`, which transforms
    keep aligned.

    Args:
        prefix: What comes before `ymin` and the other sides in the names of the four keys.
        key: One key that holds `[N, 4]`, or the names of the four keys if they are not the usual
            ones.
        order: The stored order: `"yxyx"`, `"xyxy"`, or `"xywh"` for the left, top, width and
            height, whose four keys are `x`, `y`, `width` and `height`.
        in_pixels_of: For coordinates in pixels, the key of their encoded picture, or its `(height,
            width)` as numbers or keys. Without it, a coordinate above 2 is an error.
        stored_as: The stored type, which is `"float32"` or `"int64"`.
        **per_object: Fields with a value for each box. One that reads a single item, such as
            `Mask`, reads one for each box. Their keys default to their names, after the prefix or
            the folder of `key`. With `Fixed(dtype, default=value)`, a record that has no values
            gives each box the default.
    """

    part = "bbox"

    def __init__(
        self,
        prefix: str | None = None,
        *,
        key: str | Sequence[str] | None = None,
        order: str = "yxyx",
        in_pixels_of: PictureSize | None = None,
        stored_as: str = "float32",
        **per_object: Field,
    ) -> None:
        self.prefix, self.key = prefix, key
        self.coordinates = Coordinates(BOX_ORDERS, prefix, key, order, in_pixels_of, stored_as)
        self._folder = key[: key.rfind("/") + 1] if isinstance(key, str) else prefix or ""
        self.per_object: dict[str, Field] = {}
        self._fields: dict[str, Field] = {}
        self.add_fields(per_object)

    def add_fields(self, per_object: Mapping[str, Field]) -> None:
        """Add fields with a value for each box, before any use."""
        if self.part in per_object:
            raise ArgumentError(f"{self.part} is the name of the boxes themselves. Choose another.")
        for name, field in per_object.items():
            self.per_object[name] = check_field("Boxes", field)
            single = any(spec.count and not spec.shared for spec in field.needs())
            single &= not isinstance(field, Keypoints)  # Its one item is the picture of them all.
            self._fields[name] = Steps(field, listed=False) if single else field

    def __repr__(self) -> str:
        return call_text(self, **self.coordinates.options | self.per_object)

    def specs(self) -> dict[str, Spec]:
        box = Spec("boxes", np.float32, ("coordinate",), (4,))
        others = {name: parts_of(field).get("", Spec()) for name, field in self._fields.items()}
        items = {self.part: box} | {name: spec.item() for name, spec in others.items()}
        return {name: spec.inside("object") for name, spec in items.items()}

    def needs(self) -> tuple[KeySpec, ...]:
        own = (
            self._keyed(name, spec)
            for name, field in self._fields.items()
            for spec in field.needs()
        )
        return (*self.coordinates.needs(), *own)

    def build(self, parsed: Columns) -> UserBatch:
        columns = {self.part: self.coordinates.build(parsed)}
        for name, field in self._fields.items():
            column = columns[name] = field.build(self._seen_by(name, parsed))
            if not isinstance(column, RaggedArray):
                raise ArgumentError(f"{name}={field!r} does not give a value for each box.")
            if field is not self.per_object[name]:
                column = columns[name] = self._filled(name, column, columns[self.part], parsed)
            key = str(self._keyed(name, field.needs()[0]).key)
            check_counts(column, key, columns[self.part], self.coordinates.keys[0])
        return columns

    def _filled(
        self, name: str, column: RaggedArray, boxes: RaggedArray, parsed: Columns
    ) -> RaggedArray:
        """Return a column in whose empty rows each box has the field's default, if it has one."""
        lacking = (column.lengths == 0) & (boxes.lengths > 0)
        if lacking.any() and isinstance(column.values, np.ndarray):
            with contextlib.suppress(RowError):  # It has none, and the counts will not match.
                default = self._default(name, parsed.select(np.flatnonzero(lacking)[:1]))
                lengths = np.where(lacking, boxes.lengths, column.lengths)
                values = np.repeat(default, lengths.sum(), axis=0)
                values[~np.repeat(lacking, lengths)] = column.values
                return RaggedArray.from_lengths(values, lengths)
        return column

    def _default(self, name: str, row: Columns) -> Array:
        """Return what a field builds for one row that lacks its keys."""

        def absent(spec: KeySpec) -> ValueLists:
            stored = row.lists(replace(self._keyed(name, spec), count=None))
            return ValueLists.of(stored.values, np.array([ABSENT]))

        return np.asarray(self.per_object[name].build(replace(row, lists=absent)))

    def _keyed(self, name: str, spec: KeySpec) -> KeySpec:
        return replace(spec, key=self._folder + name) if spec.key is None else spec

    def _seen_by(self, name: str, parsed: Columns) -> Columns:
        def stored(spec: KeySpec) -> ValueLists:
            return parsed.lists(self._keyed(name, spec))

        return Columns(self._folder + name, parsed.records, parsed.rows, stored)
