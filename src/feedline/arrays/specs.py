"""What a column is: its kind, its type and its axes."""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal, Self, TypeAlias

import numpy as np

from feedline.arrays.deferred import Deferred
from feedline.arrays.dtypes import as_dtype
from feedline.arrays.ragged import RaggedArray
from feedline.arrays.sparse import SparseArray
from feedline.arrays.types import Column, Nest
from feedline.core.errors import ArgumentError
from feedline.core.options import one_of

Kind: TypeAlias = Literal["array", "image", "mask", "boxes", "keypoints", "audio"]
Doubt: TypeAlias = Literal["time", "steps", "geometry", "picture", "objects", "missing", "nested"]
"""What is unsure about a column: an axis may be time; it lost its steps; it may be geometry, or a
picture, or have a value for each box; a picture may be missing; or it lies inside a nest."""

PICTURES, POINTS = ("image", "mask"), ("boxes", "keypoints")
FLAGS, RECORDS = ("_mask/", "_present/"), ("_scale/", "_offset/", "_size/")
COMPANIONS = (*FLAGS, *RECORDS)
"""The prefixes of columns that say which parts of another are real, or where it has been moved."""
IN_BOX = ("box_y", "box_x")
"""The axes of a mask that has been cut to its object's box."""
_OUTER_AXES = ("time", "object")


@dataclass(frozen=True, repr=False)
class Spec:
    """Describes one row of a column. `Dataset.columns` has one for each column.

    Examples:
        >>> fl.Spec("image", "uint8", ("time", "y", "x", "channel"), (None, 64, 64, 3))
        image uint8 [time, y=64, x=64, channel=3]

    Args:
        kind: `"array"`, `"image"`, `"mask"`, `"boxes"`, `"keypoints"` or `"audio"`.
        dtype: The type of the values, which is `object` for bytes, or None if it is not known yet.
        axes: The name of each axis of a row, or None where it has no known meaning. The names are
            `"time"`, `"object"`, `"y"`, `"x"`, `"channel"`, `"point"`, `"coordinate"`, `"token"`,
            `"frequency"`, and `"box_y"` and `"box_x"` for a mask within its box.
        shape: The size of each axis, or None where it varies.
        ragged: The numbers of the axes along which the column is a `RaggedArray`.
        sparse: Whether the column is a `SparseArray`.
        mirror: For keypoints, the point that each becomes in a flip.
        class_names: For class numbers, the name of each.
        field: The field that the column is part of. A field's columns are cropped and padded
            together. feedline fills this in.
        padded: The names of the axes that `Pad` has filled up. feedline fills this in.
        doubts: What a plain array might be, until a `cast` says. A transform that would need to
            know refuses the column. feedline fills this in.
        rate: For audio, the number of samples a second.
    """

    kind: Kind = "array"
    dtype: Any = None
    axes: tuple[str | None, ...] = ()
    shape: tuple[int | None, ...] = ()
    ragged: tuple[int, ...] = ()
    sparse: bool = False
    mirror: tuple[int, ...] | None = None
    class_names: tuple[str, ...] | None = None
    field: str = dataclasses.field(default="", compare=False)
    padded: frozenset[str | None] = dataclasses.field(default=frozenset(), compare=False)
    """The names of the axes that `Pad` has filled up."""
    doubts: frozenset[Doubt] = dataclasses.field(default=frozenset(), compare=False)
    """What a plain array may be, until a `cast` says: a step that would need to know refuses."""
    rate: int | None = None

    def __post_init__(self) -> None:
        one_of("The kind of a Spec", self.kind, (*PICTURES, *POINTS, "array", "audio"))
        axes, shape = self.axes or (None,) * len(self.shape), self.shape or (None,) * len(self.axes)
        if len(axes) != len(shape):
            raise ArgumentError(f"A Spec needs a size for each of {axes}, not {shape}.")
        dtype = as_dtype(self.dtype) if isinstance(self.dtype, str | type) else self.dtype
        vars(self).update(axes=tuple(axes), shape=tuple(shape), dtype=dtype)

    def __repr__(self) -> str:
        sizes = (
            "=".join(str(part) for part in pair if part is not None) or "?"
            for pair in zip(self.axes, self.shape, strict=True)
        )
        words = ["sparse" * self.sparse, self.kind * (self.kind != "array"), self.dtype_name]
        words += [f"[{', '.join(sizes)}]" * bool(self.axes), f"at {self.rate} Hz" * bool(self.rate)]
        return " ".join(filter(None, words))

    @property
    def dtype_name(self) -> str:
        """The dtype as a field takes it, such as `"float32"` or `"bytes"`."""
        return "bytes" if self.dtype == np.dtype(object) else str(self.dtype or "?")

    @property
    def timed(self) -> bool:
        """Whether the first axis is time."""
        return self.axes[:1] == ("time",)

    @property
    def time_axes(self) -> int:
        """How many of the first axes are time."""
        return len(list(itertools.takewhile(lambda axis: axis == "time", self.axes)))

    def size_of(self, axis: str) -> int | None:
        """Return the size of an axis, or None if it varies or the column has no such axis.

        Examples:
            >>> fl.Spec("mask", "uint8", ("y", "x"), (48, 64)).size_of("x")
            64

        Args:
            axis: The name of the axis. Of several with that name, the first counts.
        """
        return self.shape[self.axes.index(axis)] if axis in self.axes else None

    def with_sizes(self, **sizes: int | None) -> Self:
        """Return the spec with other sizes for some axes, as a transform's `spec_after` may.

        Examples:
            >>> fl.Spec("mask", "uint8", ("y", "x"), (48, 64)).with_sizes(y=8, x=None)
            mask uint8 [y=8, x]

        Args:
            **sizes: The new size of each named axis, or None if it varies. Names of axes that the
                spec does not have are ignored.
        """
        pairs = zip(self.axes, self.shape, strict=True)
        return replace(self, shape=tuple(sizes.get(axis or "", size) for axis, size in pairs))

    def inside(self, axis: str | None, size: int | None = None) -> Self:
        """Return the spec with a new first axis, which is ragged unless it has a size."""
        ragged = (0,) * (size is None) + tuple(number + 1 for number in self.ragged)
        return replace(self, axes=(axis, *self.axes), shape=(size, *self.shape), ragged=ragged)

    def item(self) -> Self:
        """Return the spec without its first axis."""
        ragged = tuple(number - 1 for number in self.ragged if number)
        return replace(self, axes=self.axes[1:], shape=self.shape[1:], ragged=ragged)

    def meaning(self, declared: "Spec") -> "Spec | None":
        """Return this spec with the kind and the names of axes that were declared, if they fit.

        A declaration may name just the outer axes, and leave the others to its kind.
        """
        axes = declared.axes
        if len(axes) != len(self.axes):
            outer = tuple(itertools.takewhile(_OUTER_AXES.__contains__, axes))
            inner = _inner_axes(declared.kind, self.axes[len(outer) :])
            if inner is None or len(axes := outer + inner) != len(self.axes):
                return None
        known = {"dtype": self.dtype, "ragged": self.ragged, "sparse": self.sparse}
        return replace(declared, axes=axes, shape=self.shape, **known)


Specs: TypeAlias = Mapping[str, Spec]


def _inner_axes(kind: Kind, found: tuple[str | None, ...]) -> tuple[str | None, ...] | None:
    if kind in PICTURES and "y" not in found:
        return {2: ("y", "x"), 3: ("y", "x", "channel")}.get(len(found))
    if kind == "boxes" and found == (None, None):
        return "object", "coordinate"
    if kind in POINTS:
        points = ("point",) * (kind == "keypoints" and len(found) > 1)
        return (*found[: -1 - len(points)], *points, "coordinate")
    return found


class UnknownSpecs(dict[str, Spec]):
    """The specs of a function's result where there is no row to learn them from."""


def spec_of(column: Column) -> Spec:
    """Return what a column shows of itself, without decoding a picture."""
    if isinstance(column, RaggedArray):
        return spec_of(column.values).inside(None, column.width)
    if isinstance(column, Deferred):
        return column.spec() or spec_of(column.loaded())
    if isinstance(column, SparseArray):
        return Spec(dtype=column.values.dtype, shape=column.dense_shape[1:], sparse=True)
    if isinstance(column, list):
        first = column[0] if column else np.empty(0)
        array = np.array(first, object if isinstance(first, bytes) else None, copy=None)
        return Spec(dtype=unsized(array.dtype), shape=(None,) * array.ndim)
    shape = getattr(column, "shape", ())[1:]
    return Spec(dtype=unsized(getattr(column, "dtype", None)), shape=tuple(map(int, shape)))


def unsized(dtype: Any) -> Any:
    """Return a dtype of text without its width, which depends on the longest value."""
    return np.dtype(dtype.kind) if isinstance(dtype, np.dtype) and dtype.kind in "SU" else dtype


def named_columns(batch: Nest, prefix: str = "") -> Iterator[tuple[str, Column]]:
    """Yield each column with its name. In a nest, that is its path, joined by `/`."""
    if not isinstance(batch, Mapping | tuple):
        yield prefix.removesuffix("/"), batch
        return
    for name, item in batch.items() if isinstance(batch, Mapping) else enumerate(batch):
        yield from named_columns(item, f"{prefix}{name}/")


def nested_in(batch: Nest) -> set[str]:
    """Return the names of the columns that are not directly in a dict."""
    names = {name for name, _ in named_columns(batch)}
    return names - batch.keys() if isinstance(batch, Mapping) else names


def check_flat(names: Iterable[str], specs: Specs, purpose: str) -> None:
    """Raise if one of these columns lies inside a nest."""
    for name in names:
        if name in specs and "nested" in specs[name].doubts:
            raise ArgumentError(
                f"{name!r} lies inside a tuple or an inner dict, and {purpose} needs a flat dict "
                "of columns. Make the nest in a function afterwards."
            )


def label_of(name: str, spec: Spec) -> str:
    """Return what a column's companions are named after: its field, if it is still named so."""
    return spec.field if f"{name}/".startswith(f"{spec.field}/") else name


def owner_of_companion(name: str) -> str | None:
    """Return the name that a column such as `_mask/<name>` or `_present/<name>` is about."""
    return name.partition("/")[2] if name.startswith(COMPANIONS) else None


def may_be_absent(name: str, specs: Specs) -> bool:
    """Return whether a column may have no steps, and then stands for empty or missing ones."""
    ragged_steps = 1 in specs[name].ragged
    return ragged_steps or name.startswith(COMPANIONS) or f"_present/{name}" in specs


def flags_like(spec: Spec, axes: int) -> Spec:
    """Return the spec of a boolean for each entry along the first axes of a column."""
    ragged = tuple(number for number in spec.ragged if number < axes)
    flags = Spec("array", bool, spec.axes[:axes], spec.shape[:axes], ragged)
    return replace(flags, field=spec.field, padded=spec.padded)


def common_spec(first: Spec, second: Spec) -> Spec | None:
    """Return the spec of two columns as one, or None if they cannot be one."""
    if second.kind != "array" or (first.kind == "array" and not any(first.axes)):
        first, second = second, first
    pairs = list(zip(first.axes, second.axes, strict=False))
    if (
        len(first.axes) != len(second.axes)
        or (first.ragged, first.sparse) != (second.ragged, second.sparse)
        or (first.dtype is not None and second.dtype is not None and first.dtype != second.dtype)
        or (second.kind != "array" and (first.kind, first.mirror) != (second.kind, second.mirror))
        or any(ours and theirs and ours != theirs for ours, theirs in pairs)
        or len({first.rate, second.rate} - {None}) > 1
    ):
        return None
    return replace(
        first,
        dtype=second.dtype if first.dtype is None else first.dtype,
        axes=tuple(ours or theirs for ours, theirs in pairs),
        shape=tuple(a if a == b else None for a, b in zip(first.shape, second.shape, strict=True)),
        class_names=first.class_names if first.class_names == second.class_names else None,
        rate=first.rate or second.rate,
        padded=first.padded | second.padded,
        doubts=first.doubts | second.doubts if first.kind == "array" else frozenset(),
    )


def cast_text(name: str, spec: Spec, field: str | None = None) -> str:
    """Return the call that casts a column to `field`, by default the plain one that it fits."""
    inner = spec.item() if spec.timed else spec
    if field is None and getattr(spec.dtype, "kind", "") in ("S", "U"):  # No field reads text.
        return f"drop([{name!r}])"
    if field is None:
        sizes = tuple(size or -1 for size in inner.shape[bool(inner.ragged) :])
        arguments = f'"{spec.dtype_name}"' + f", {sizes}" * bool(sizes)
        field = f"fl.{'Ragged' if inner.ragged else 'Fixed'}({arguments})"
    if spec.timed or (field in ("fl.Image()", "fl.Mask()") and len(spec.axes) > 3):
        field = f"fl.Steps({field})"
    return f"cast({{{name!r}: {field}}})"
