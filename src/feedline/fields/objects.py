"""Fields for the objects in a picture: `Boxes` and `Keypoints`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from feedline.core.errors import ArgumentError, RowError
from feedline.core.options import call_text, whole_number
from feedline.core.ragged import RaggedArray
from feedline.core.types import Column
from feedline.fields.arrays import Ragged
from feedline.fields.base import Columns, Field, KeySpec, check_field
from feedline.fields.roles import Role, parts_of
from feedline.fields.steps import Steps


class _Coordinates:
    """Rows of numbers, stored as a list for each side or as one list of whole rows."""

    def __init__(
        self, sides: Sequence[str], prefix: str | None, key: str | Sequence[str] | None
    ) -> None:
        self.keys = [key] if isinstance(key, str) else [f"{prefix or ''}{side}" for side in sides]
        if isinstance(key, list | tuple):
            self.keys = [f"{prefix or ''}{name}" for name in key]
        if len(self.keys) != len(sides) and not (isinstance(key, str) and prefix is None):
            raise ArgumentError(
                f"Give a prefix, one key that holds all of {', '.join(sides)}, or a list of "
                f"{len(sides)} keys, not prefix={prefix!r} and key={key!r}."
            )
        shape = (len(sides),) if isinstance(key, str) else ()
        self._fields = [Ragged("float32", shape, key=name) for name in self.keys]

    def needs(self) -> tuple[KeySpec, ...]:
        return tuple(spec for field in self._fields for spec in field.needs())

    def build(self, parsed: Columns) -> RaggedArray:
        first, *others = (field.build(parsed) for field in self._fields)
        for key, other in zip(self.keys[1:], others, strict=True):
            _check_counts(other, key, first, self.keys[0])
        if not others:
            return first
        return RaggedArray(np.stack([side.values for side in (first, *others)], 1), first.offsets)


class Keypoints:
    """Points as normalised `y, x`, from the lists `<prefix>y` and `<prefix>x` or from `key`.

    Args:
        count: The points of each object. The items are then `[count, 2]`, and otherwise `[2]`.
        mirror: For each of those, the point that it becomes in a flip: a left eye, the right.
    """

    def __init__(
        self,
        prefix: str | None = None,
        *,
        key: str | Sequence[str] | None = None,
        count: int | None = None,
        mirror: Sequence[int] | None = None,
    ) -> None:
        self.prefix, self.key = prefix, key
        self.mirror = None if mirror is None else tuple(mirror)
        count = len(self.mirror) if self.mirror and count is None else count
        self.count = None if count is None else whole_number("count", count, least=1)
        if self.mirror is not None and sorted(self.mirror) != list(range(self.count or 1)):
            raise ArgumentError(f"mirror must hold each of the {count} points' numbers once.")
        self._points = _Coordinates(["y", "x"], prefix, key)

    def __repr__(self) -> str:
        return call_text(
            self, prefix=self.prefix, key=self.key, count=self.count, mirror=self.mirror
        )

    def parts(self) -> dict[str, Role]:
        return {"": Role("keypoints", mirror=self.mirror)}

    def needs(self) -> tuple[KeySpec, ...]:
        return self._points.needs()

    def build(self, parsed: Columns) -> RaggedArray:
        points = self._points.build(parsed)
        if self.count is None:
            return points
        if len(wrong := np.flatnonzero(points.offsets[1:] % self.count)):
            raise RowError(
                wrong[0],
                f"key {self._points.keys[0]!r} has {points.lengths[wrong[0]]} points, which is no "
                f"multiple of count={self.count}. Check the count.",
            )
        return RaggedArray(points.values.reshape(-1, self.count, 2), points.offsets // self.count)


class Boxes:
    """Boxes as normalised `ymin, xmin, ymax, xmax`, and fields with a value for each box.

    A batch has the ragged columns `<name>/bbox` and `<name>/<each other field>`, which transforms
    keep aligned.

    Args:
        prefix: What comes before `ymin` and the rest in the four keys.
        key: One key that holds `[N, 4]`, or the names of the four.
        per_object: Fields. One that reads a single item, such as `Mask`, reads one for each box.
            Their keys default to their names, after the prefix or the folder of `key`.
    """

    part = "bbox"

    def __init__(
        self,
        prefix: str | None = None,
        *,
        key: str | Sequence[str] | None = None,
        **per_object: Field,
    ) -> None:
        self.prefix, self.key = prefix, key
        self._boxes = _Coordinates(["ymin", "xmin", "ymax", "xmax"], prefix, key)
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
            self._fields[name] = Steps(field, listed=False) if single else field

    def __repr__(self) -> str:
        return call_text(self, **{"prefix": self.prefix, "key": self.key} | self.per_object)

    def parts(self) -> dict[str, Role]:
        roles = {name: parts_of(field).get("", Role()) for name, field in self.per_object.items()}
        return {
            name: replace(role, timed=False, per_object=True)
            for name, role in ({self.part: Role("boxes")} | roles).items()
        }

    def needs(self) -> tuple[KeySpec, ...]:
        own = (
            self._keyed(name, spec)
            for name, field in self._fields.items()
            for spec in field.needs()
        )
        return (*self._boxes.needs(), *own)

    def build(self, parsed: Columns) -> dict[str, Column]:
        columns = {self.part: self._boxes.build(parsed)}
        for name, field in self._fields.items():
            column = columns[name] = field.build(self._seen_by(name, parsed))
            if not isinstance(column, RaggedArray):
                raise ArgumentError(f"{name}={field!r} does not give a value for each box.")
            key = str(self._keyed(name, field.needs()[0]).key)
            _check_counts(column, key, columns[self.part], self._boxes.keys[0])
        return columns

    def _keyed(self, name: str, spec: KeySpec) -> KeySpec:
        return replace(spec, key=self._folder + name) if spec.key is None else spec

    def _seen_by(self, name: str, parsed: Columns) -> Columns:
        def stored(spec: KeySpec) -> Column:
            return parsed.stored(self._keyed(name, spec))

        return Columns(self._folder + name, parsed.records, parsed.rows, stored)


def _check_counts(column: RaggedArray, key: str, boxes: RaggedArray, boxes_key: str) -> None:
    if column.offsets.tobytes() != boxes.offsets.tobytes():
        row = int(np.argmax(column.lengths != boxes.lengths))
        raise RowError(
            row,
            f"key {key!r} has {column.lengths[row]} items, but {boxes_key!r} has "
            f"{boxes.lengths[row]}. Each object needs one of each: check the keys, and any shape "
            "or count.",
        )
