"""Transforms of single values: `Normalize` and `OneHot`."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from feedline.core import memory
from feedline.core.deferred import Deferred, resolved
from feedline.core.errors import ArgumentError, RowError
from feedline.core.kernel import kernel
from feedline.core.native import array_at
from feedline.core.options import whole_number
from feedline.core.types import Array, Batch, Column, Floats, Ints, f32, i64
from feedline.fields.roles import Role
from feedline.images.pictures import Pictures
from feedline.images.pixels import BLANK, FLOAT32, Pixels, load_floats
from feedline.transforms.base import On, Roles, Transform
from feedline.transforms.draws import Draws
from feedline.transforms.items import Items, change_pictures, loaded
from feedline.transforms.options import number

_BLOCK = 1024


class Normalize(Transform):
    """Gives float32 `(x * scale - mean) / std`. `mean` and `std` may vary along the last axes."""

    def __init__(self, mean: ArrayLike, std: ArrayLike, *, scale: float, on: On = None) -> None:
        super().__init__(on)
        try:
            means, stds = np.broadcast_arrays(np.asarray(mean, "f4"), np.asarray(std, "f4"))
        except (TypeError, ValueError):
            means = stds = np.empty(0)
        if not (means.size and np.isfinite([means, stds]).all() and stds.all()):
            raise ArgumentError(
                f"mean and std must be finite numbers of one shape, and no std may be 0, not "
                f"{mean!r:.200} and {std!r:.200}."
            )
        self._shape = means.shape if means.size > 1 else ()
        self._stage = _Normalize(number("scale", scale), tuple(means.flat), tuple(stds.flat))

    def changes(self, batch: Batch, targets: Roles, draws: Draws) -> Batch:
        return {name: self._normalized(batch[name], name, role) for name, role in targets.items()}

    def _normalized(self, column: Column, name: str, role: Role) -> Column:
        items = Items.of(column := loaded(column))
        if isinstance(items.values, Deferred | list) and len(self._shape) < 2:
            return change_pictures(column, name, role, self._later)
        items = Items.of(resolved(column))
        values = np.asarray(items.values)
        if (
            values.dtype.kind not in "biuf"
            or values.shape[1:][values.ndim - 1 - len(self._shape) :] != self._shape
        ):
            raise ArgumentError(
                f"Normalize has a mean of shape {self._shape}, but {name!r} holds {values.dtype} "
                f"of shape {values.shape[1:]}. It needs numbers whose last axes have that shape."
            )
        if not values.size:
            return items.rebuilt(values.astype(np.float32))
        rows = values.reshape(len(values), 1, -1, len(self._stage.means))
        if rows[0].size < _BLOCK and values.size < 1 << 31:
            rows = rows.reshape(1, 1, -1, rows.shape[3])
        rows = rows if rows.dtype in ("u1", "u2", "f4") else rows.astype(np.float32)
        return items.rebuilt(self._stage(Pixels.of(rows), rows).stacked().reshape(values.shape))

    def _later(self, pictures: Pictures, _: Items) -> Pictures:
        return pictures.workable().then(self._stage, dtype=np.dtype(np.float32))


@dataclass(frozen=True)
class _Normalize:
    scale: float
    means: tuple[float, ...]
    stds: tuple[float, ...]

    def __call__(self, pixels: Pixels, _: Array) -> Pixels:
        result, period = Pixels.allocate(pixels.table, FLOAT32), len(self.means)
        pattern = np.empty((2, -(-_BLOCK // period) * period), np.float32)
        terms = np.array([self.means, self.stds], np.float32)
        if (row := _normalize(pixels.table, f32(self.scale), terms, pattern, result.table)) >= 0:
            channels = pixels.table[row]["channels"]
            raise RowError(
                row, f"has {channels} channels, but Normalize has {period} means. Match them."
            )
        return result


class OneHot(Transform):
    """Turns classes into float32 vectors of `depth`, on a new last axis or a mask's channel axis.

    A class outside `depth` is an error, or with `strict=False` all zeros.
    """

    default_kinds = ("mask",)

    def __init__(self, depth: int, *, strict: bool = True, on: On = None) -> None:
        super().__init__(on)
        self.depth, self.strict = whole_number("depth", depth, least=1), strict

    def changes(self, batch: Batch, targets: Roles, draws: Draws) -> Batch:
        return {name: self._encoded(batch[name], name, role) for name, role in targets.items()}

    def _encoded(self, column: Column, name: str, role: Role) -> Column:
        items = Items.of(column := loaded(column))
        if isinstance(items.values, Deferred | list):
            stage, float32 = _OneHot(self.depth, self.strict), np.dtype(np.float32)
            return change_pictures(
                column,
                name,
                role,
                lambda masks, _: masks.then(stage, channels=self.depth, dtype=float32, flat=False),
            )
        classes = np.asarray(items.values)
        if classes.dtype.kind not in "biu":
            raise ArgumentError(f"OneHot needs integers, but {name!r} holds {classes.dtype}.")
        if (
            role.kind == "mask"
            and classes.ndim + len(items.levels) == 4 + role.timed + role.per_object
        ):
            classes = classes[..., 0] if classes.shape[-1] == 1 else classes
        vectors = memory.empty((*classes.shape, self.depth), np.float32)
        with items.locating_errors():
            if (bad := _encode(classes, vectors, self.strict)) >= 0:
                raise RowError(
                    bad // classes[0].size, f"{name!r} {_outside(classes.flat[bad], self.depth)}"
                )
        return items.rebuilt(vectors)


@dataclass(frozen=True)
class _OneHot:
    depth: int
    strict: bool

    def __call__(self, pixels: Pixels, _: Array) -> Pixels:
        shapes = pixels.table.copy()
        shapes["channels"] = self.depth
        result = Pixels.allocate(shapes, FLOAT32)
        for rows in pixels.stretches():
            classes = pixels.view(rows)
            if classes.shape[3] != 1 or classes.dtype.kind == "f":
                problem = "is not one channel of integers, as OneHot needs. Check its field."
                raise RowError(rows.start, problem)
            if (bad := _encode(classes, result.view(rows), self.strict)) >= 0:
                row = rows.start + bad // classes[0].size
                raise RowError(row, _outside(classes.flat[bad], self.depth))
        return result


def _encode(classes: Array, vectors: Floats, strict: bool) -> int:
    """Fill `vectors`. Returns the flat position of a class that is refused, or -1."""
    return _one_hot(
        np.ascontiguousarray(classes).reshape(-1), vectors.reshape(-1, vectors.shape[-1]), strict
    )


def _outside(value: int, depth: int) -> str:
    return (
        f"holds the class {value}, which is outside 0 to {depth - 1}. Raise the depth, map the "
        "class to another, or pass strict=False to get zeros."
    )


@kernel
def _one_hot(classes: Ints, vectors: Floats, strict: bool) -> int:
    depth = vectors.shape[1]
    for first in range(0, len(classes), _BLOCK):
        block = classes[first : first + _BLOCK]
        out = array_at(vectors.ctypes.data + 4 * first * depth, len(block) * depth, np.float32)
        for i in range(len(out)):
            out[i] = 0
        for i in range(len(block)):
            if np.uint64(block[i]) < np.uint64(depth):
                out[np.uint64(i * depth + i64(block[i]))] = 1
            elif strict:
                return first + i
    return -1


@kernel
def _normalize(table: Array, scale: float, terms: Floats, pattern: Floats, result: Array) -> int:
    """Returns a row whose channels do not fit the means in `terms`, or -1."""
    means, stds, period = pattern[0], pattern[1], terms.shape[1]
    for i in range(len(means)):
        means[i], stds[i] = terms[0, i % period], terms[1, i % period]
    for row in range(len(table)):
        picture, out = (
            table[row],
            array_at(result[row]["address"], result[row]["size"] // 4, np.float32),
        )
        if period > 1 and picture["channels"] != period:
            return row
        for first in range(0, len(out) * (picture["format"] != BLANK), len(means)):
            block = out[first : first + len(means)]
            load_floats(
                picture["address"] + first * (picture["type"] & 0xFF), picture["type"], block
            )
            for i in range(len(block)):
                block[i] = (block[i] * scale - means[i]) / stds[i]
    return -1
