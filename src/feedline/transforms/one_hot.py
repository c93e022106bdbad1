"""The transform from classes to vectors."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from feedline.arrays.deferred import Deferred, innermost, resolved
from feedline.arrays.specs import PICTURES, Spec, Specs
from feedline.arrays.types import Column, UserBatch
from feedline.core.errors import ArgumentError, RowError
from feedline.core.options import whole_number
from feedline.core.types import Array, Floats, Ints, i64
from feedline.jit import memory
from feedline.jit.kernel import kernel
from feedline.jit.native import array_at
from feedline.media.images.pixels import FLOAT32, Pixels
from feedline.transforms.base import BuiltIn, On, channels_first_error, with_channels
from feedline.transforms.draws import Draws
from feedline.transforms.items import Items, change_pictures
from feedline.transforms.options import number

_BLOCK = 1024


class OneHot(BuiltIn):
    """Turns class numbers into float32 vectors, on a new last axis or on a mask's channel axis.

    Examples:
        >>> fl.from_arrays({"label": [2]}).map(fl.OneHot(4, on="label"))[0]
        {'label': array([0., 0., 1., 0.], dtype=float32)}

    Args:
        depth: The number of classes, which is the length of each vector.
        strict: Whether a class outside 0 to `depth - 1` is an error. Otherwise it gives a vector of
            zeros.
        smoothing: The share of each vector's one that is spread evenly over all the classes.
        on: The name of the column to change, or a list of them. By default they are the dataset's
            masks, so a column of labels must be named.
    """

    default_kinds = ("mask",)

    def __init__(
        self, depth: int, *, strict: bool = True, smoothing: float = 0, on: On = None
    ) -> None:
        super().__init__(on)
        self.depth, self.strict = whole_number("depth", depth, least=1), strict
        self.smoothing = number("smoothing", smoothing, 0, 1)

    def changes(self, batch: UserBatch, targets: Specs, draws: Draws) -> UserBatch:
        return {name: self._encoded(batch[name], name, spec) for name, spec in targets.items()}

    def spec_after(self, name: str, spec: Spec) -> Spec:
        if spec.axes[-3:] == ("channel", "y", "x"):
            raise channels_first_error(name)
        if getattr(spec.dtype, "kind", "i") not in "biu":
            raise ArgumentError(f"OneHot needs integers, but {name!r} is {spec}.")
        if spec.kind not in PICTURES:
            shape = (*spec.shape, self.depth)
            return replace(spec, dtype=np.float32, axes=(*spec.axes, None), shape=shape)
        if spec.size_of("channel") not in (None, 1):
            raise ArgumentError(f"OneHot needs one channel of classes, but {name!r} is {spec}.")
        return replace(with_channels(spec, self.depth), dtype=np.float32)

    def _encoded(self, column: Column, name: str, spec: Spec) -> Any:
        if spec.kind in PICTURES and isinstance(innermost(column), Deferred | list):
            stage, float32 = _OneHot(self.depth, self.strict, self.smoothing), np.dtype(np.float32)
            return change_pictures(
                column,
                name,
                spec,
                lambda masks, _: masks.then(stage, channels=self.depth, dtype=float32, flat=False),
            )
        items = Items.of(resolved(column))
        if isinstance(items.values, list):
            arrays = (np.asarray(array)[None] for array in items.values)
            return items.rebuilt([self._encoded(array, name, spec)[0] for array in arrays])
        classes = np.asarray(items.values)
        if spec.kind in PICTURES and "channel" in spec.axes:
            classes = classes.squeeze(-1)
        vectors = memory.empty((*classes.shape, self.depth), np.float32)
        with items.locating_errors():
            if (bad := _encode(classes, vectors, self.strict, self.smoothing)) >= 0:
                raise RowError(
                    bad // classes[0].size, f"{name!r} {_outside(classes.flat[bad], self.depth)}"
                )
        return items.rebuilt(vectors)


@dataclass(frozen=True)
class _OneHot:
    depth: int
    strict: bool
    smoothing: float

    def __call__(self, pixels: Pixels, _: Array) -> Pixels:
        shapes = pixels.table.copy()
        shapes["channels"] = self.depth
        result = Pixels.allocate(shapes, FLOAT32)
        for rows in pixels.stretches():
            classes = pixels.view(rows)
            if classes.shape[3] != 1 or classes.dtype.kind == "f":
                problem = "is not one channel of integers, as OneHot needs. Check its field."
                raise RowError(rows.start, problem)
            if (bad := _encode(classes, result.view(rows), self.strict, self.smoothing)) >= 0:
                row = rows.start + bad // classes[0].size
                raise RowError(row, _outside(classes.flat[bad], self.depth))
        return result


def _encode(classes: Array, vectors: Floats, strict: bool, smoothing: float) -> int:
    """Fill `vectors`. Returns the flat position of a class that is refused, or -1."""
    flat = np.ascontiguousarray(classes, classes.dtype.newbyteorder("=")).reshape(-1)
    bad = _one_hot(flat, vectors.reshape(-1, vectors.shape[-1]), strict)
    if smoothing and bad < 0:
        rest = vectors.max(axis=-1, keepdims=True) * (smoothing / vectors.shape[-1])
        vectors *= 1 - smoothing
        vectors += rest
    return bad


def _outside(value: int, depth: int) -> str:
    return (
        f"holds the class {value}, which is outside 0 to {depth - 1}. If classes count from 1, "
        "subtract 1 in a map. Otherwise raise the depth, or pass strict=False to get zeros."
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
