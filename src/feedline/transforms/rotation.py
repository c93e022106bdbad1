"""Rotation about the middle of a picture."""

import math
from dataclasses import dataclass

import numpy as np

from feedline.arrays.ragged import as_bytes, filler
from feedline.arrays.specs import Spec
from feedline.core.errors import ArgumentError
from feedline.core.types import Array, Bytes, Floats, Struct, f32, i64
from feedline.jit import memory
from feedline.jit.kernel import helper, kernel
from feedline.jit.native import array_at, copy_bytes
from feedline.media.images.pictures import Pictures
from feedline.media.images.pixels import BLANK, Pixels, dtype_of, load_floats, store_floats
from feedline.media.images.simd import VECTOR_WIDTH, load4, minus, plus, scaled, store4
from feedline.transforms.base import On
from feedline.transforms.draws import Draws
from feedline.transforms.geometric import Geometric
from feedline.transforms.items import Items
from feedline.transforms.options import interval, number
from feedline.transforms.scene import Scene


class RandomRotate(Geometric):
    """Rotates pictures about their middle by a random angle. The size stays the same.

    Examples:
        >>> square = fl.from_arrays({"x": np.uint8([[1, 2], [3, 4]]).reshape(1, 2, 2, 1)})
        >>> square.map(fl.RandomRotate((90, 90), on="x"))[0]["x"][..., 0].tolist()
        [[2, 4], [1, 3]]

    A box becomes the upright box around its rotated corners.

    Args:
        degrees: The largest angle in either direction, or a range `(low, high)`. Positive angles
            are anticlockwise.
        fill: The value of the pixels that come into view in an image, for all channels.
        mask_fill: The class of the pixels that are added to a mask.
        on: The name of a field to move, or a list of fields that move together. By default they are
            the dataset's one image and all its masks, boxes and keypoints.
    """

    keeps_axes = False

    def __init__(
        self,
        degrees: float | tuple[float, float],
        *,
        fill: float = 0,
        mask_fill: float = 0,
        on: On = None,
    ) -> None:
        super().__init__(on)
        self.degrees = interval("degrees", degrees, around=0)
        self._fills = number("fill", fill), number("mask_fill", mask_fill)

    def spec_after(self, name: str, spec: Spec) -> Spec:
        return spec

    def move(self, scene: Scene, draws: Draws) -> None:
        if self.degrees == (0, 0):
            return
        angles = np.radians(draws.uniform(*self.degrees))

        def change(pictures: Pictures, items: Items) -> Pictures:
            if pictures.mask and pictures.channels > 1 and self._fills[1]:
                raise ArgumentError("mask_fill is one class. Put RandomRotate before OneHot.")
            stage, own = _Rotate(self._fills[pictures.mask], pictures.mask), items.spread(angles)
            return pictures.then(stage, own) if pictures.mask else pictures.computed(stage, own)

        scene.change_pictures(change)
        if scene.has_points:
            cos, sin, ratio = np.cos(angles), np.sin(angles), scene.sizes[:, 1] / scene.sizes[:, 0]
            turn = np.stack([cos, -sin * ratio, sin / ratio, cos], axis=1).reshape(-1, 2, 2)
            matrices = np.concatenate([turn, 0.5 - 0.5 * turn.sum(axis=2, keepdims=True)], axis=2)
            scene.move_points(matrices, np.zeros(len(angles)), np.ones(len(angles), bool))


@dataclass(frozen=True)
class _Rotate:
    fill: float
    nearest: bool

    def __call__(self, pixels: Pixels, angles: Array) -> Pixels:
        turned = Pixels.allocate(pixels.table)
        if self.nearest:
            for type_ in np.unique(pixels.table["type"]):
                pixel = np.full(pixels.table["channels"].max(), filler(self.fill, dtype_of(type_)))
                _turn_nearest(pixels.table, angles, type_, as_bytes(pixel), turned.table)
        else:
            scratch = memory.empty(0, np.float32)
            while need := _turn(pixels.table, angles, self.fill, scratch, turned.table):
                scratch = memory.empty(need, np.float32)
        return turned


@helper
def _source(picture: Struct, y: int, x: int, cos: float, sin: float) -> tuple[float, float]:
    """Return where an output pixel lies in the source."""
    middle_y, middle_x = (picture["height"] - 1) / 2, (picture["width"] - 1) / 2
    down, right = y - middle_y, x - middle_x
    return middle_y + sin * right + cos * down, middle_x + cos * right - sin * down


@kernel
def _turn_nearest(table: Array, angles: Array, type_: int, fill: Bytes, turned: Array) -> None:
    for i in range(len(table)):
        picture, cos, sin = table[i], math.cos(angles[i]), math.sin(angles[i])
        height = picture["height"]
        width = picture["width"]
        size = picture["channels"] * (type_ & 0xFF)
        source = array_at(picture["address"], picture["size"], np.uint8)
        out = array_at(turned[i]["address"], picture["size"], np.uint8)
        for y in range(height if picture["type"] == type_ and picture["format"] != BLANK else 0):
            for x in range(width):
                down, right = _source(picture, y, x, cos, sin)
                row = math.floor(down + 0.5)
                column = math.floor(right + 0.5)
                to = (y * width + x) * size
                if not (0 <= row < height and 0 <= column < width):
                    copy_bytes(out, to, fill, 0, size)
                elif size == 1:
                    out[to] = source[row * width + column]
                else:
                    copy_bytes(out, to, source, (row * width + column) * size, size)


@kernel
def _turn(table: Array, angles: Array, fill: float, scratch: Floats, turned: Array) -> int:
    """Turn the pictures, or return the scratch floats that this needs."""
    need = 0
    for i in range(len(table)):
        stride = (i64(table[i]["width"]) + 4) * table[i]["channels"]
        need = max(need, (table[i]["height"] + 5) * stride + 2 * VECTOR_WIDTH)
    if need > len(scratch):
        return need
    for i in range(len(table)):
        if table[i]["format"] != BLANK and table[i]["size"]:
            _turn_one(table[i], angles[i], fill, scratch, turned[i]["address"])
    return 0


@helper
def _turn_one(picture: Struct, angle: float, fill: float, scratch: Floats, out: int) -> None:
    # The picture lies in a border of two pixels of `fill`, to which outer positions are clamped.
    height, width, channels = picture["height"], picture["width"], i64(picture["channels"])
    stride, row_size = (width + 4) * channels, picture["size"] // height
    framed = scratch[: (height + 4) * stride + VECTOR_WIDTH]
    line = scratch[(height + 4) * stride + VECTOR_WIDTH :]
    for i in range(len(framed)):
        framed[i] = fill
    for y in range(height):
        inner = framed[(y + 2) * stride + 2 * channels :][: width * channels]
        load_floats(picture["address"] + y * row_size, picture["type"], inner)
    cos, sin = math.cos(angle), math.sin(angle)
    for y in range(height):
        for first in range((channels - 1) // VECTOR_WIDTH * VECTOR_WIDTH, -1, -VECTOR_WIDTH):
            for x in range(width):
                down, right = _source(picture, y, x, cos, sin)
                down = min(max(down + 2, 0.0), height + 2.0)
                right = min(max(right + 2, 0.0), width + 2.0)
                at = int(down) * stride + int(right) * channels + first
                across = f32(right - int(right))
                a, b = load4(framed, at), load4(framed, at + stride)
                a = plus(a, scaled(minus(load4(framed, at + channels), a), across))
                b = plus(b, scaled(minus(load4(framed, at + stride + channels), b), across))
                store4(
                    line,
                    x * channels + first,
                    plus(a, scaled(minus(b, a), f32(down - int(down)))),
                )
        store_floats(line[: width * channels], picture["type"], out + y * row_size)
