"""Affine maps of a row's pictures, masks, boxes and keypoints."""

from typing import Any

import numpy as np

from feedline.arrays.specs import Spec
from feedline.core.errors import ArgumentError
from feedline.core.options import one_of
from feedline.core.types import Array
from feedline.media.images.pictures import Pictures
from feedline.media.images.warp import IDENTITY, MODES, Warp
from feedline.transforms.base import On
from feedline.transforms.draws import Draws
from feedline.transforms.geometric import Geometric
from feedline.transforms.items import Items
from feedline.transforms.options import Fill, check_fill, colour, interval, number
from feedline.transforms.scene import Scene

Range = float | tuple[float, float]
_MOST_SHEAR, _MOST_SCALE = 89, 1000


class Warping(Geometric):
    """A transform that keeps the size, and moves each row by a matrix as Pillow does.

    A matrix says where in the old picture the point `x, y, 1` of the new one lies, in pixels.
    """

    keeps_axes = False

    def __init__(self, mode: str, fill: Fill, mask_fill: float, on: On) -> None:
        super().__init__(on)
        self._warp = Warp(one_of("mode", mode, MODES), colour("fill", fill))
        self._mask_warp = Warp("nearest", (number("mask_fill", mask_fill),))

    def spec_after(self, name: str, spec: Spec) -> Spec:
        if spec.kind == "mask":
            check_fill("mask_fill", self._mask_warp.fill, name, spec)
            if (spec.size_of("channel") or 1) > 1 and self._mask_warp.fill[0]:
                own = type(self).__name__
                raise ArgumentError(f"mask_fill is one class. Put {own} before OneHot.")
        elif "y" in spec.axes:
            check_fill("fill", self._warp.fill, name, spec)
        return spec

    def warp(self, scene: Scene, matrices: Array, by_row: Any = None) -> None:
        """Move the scene by `[B, 2, 3]` matrices. `by_row` goes to `warped`, for each picture."""
        sizes = scene.sizes[:, ::-1]

        def change(pictures: Pictures, items: Items) -> Pictures:
            own = _rescaled(items.spread(matrices), pictures.sizes[:, ::-1] / items.spread(sizes))
            if pictures.mask:
                return pictures.then(self._mask_warp, own)
            return self.warped(pictures, own, None if by_row is None else items.spread(by_row))

        scene.change_pictures(change)
        if scene.has_points and (moved := (matrices != IDENTITY).any(axis=(1, 2))).any():
            backward = _rescaled(matrices, 1 / sizes)[:, ::-1][:, :, [1, 0, 2]]
            turns = np.linalg.inv(backward[:, :, :2])
            forward = np.concatenate([turns, -turns @ backward[:, :, 2:]], axis=2)
            scene.move_points(forward, np.where(moved, 0.0, -1.0), moved)

    def warped(self, pictures: Pictures, matrices: Array, _: Any, /) -> Pictures:
        """Return images with the stage that moves them."""
        nearest = self._warp.mode == "nearest"
        return (pictures.then if nearest else pictures.computed)(self._warp, matrices)


class RandomAffine(Warping):
    """Rotates, shifts, scales and shears a picture about its middle, as torchvision's does.

    Examples:
        >>> square = fl.from_arrays({"x": np.uint8([[1, 2], [3, 4]]).reshape(1, 2, 2, 1)})
        >>> square.map(fl.RandomAffine((90, 90), on="x"))[0]["x"][..., 0].tolist()
        [[3, 1], [4, 2]]

    The size stays the same. A box becomes the upright box around its moved corners, and one that
    falls outside is dropped. By default nothing moves.

    Args:
        degrees: The largest angle in either direction, or a range `(low, high)`. Positive angles
            are clockwise.
        translate: The largest shift, as a share of the picture's size: one number, or `(x, y)`.
        scale: The range `(low, high)` of the factor by which the picture is enlarged.
        shear: The angle of shear along x in degrees, given like `degrees`. Four numbers are the
            ranges along x and along y.
        mode: The resampling filter: `"nearest"`, `"bilinear"` or `"bicubic"`. Masks always take the
            nearest pixel.
        fill: The value of the pixels that are added to an image: one number, or one for each
            channel.
        mask_fill: The class of the pixels that are added to a mask.
        on: The name of a field to move, or a list of fields that move together. By default they are
            the dataset's one image and all its masks, boxes and keypoints.
    """

    def __init__(
        self,
        degrees: Range = 0,
        translate: Range = 0,
        scale: tuple[float, float] = (1, 1),
        shear: Range | tuple[float, float, float, float] = 0,
        *,
        mode: str = "nearest",
        fill: Fill = 0,
        mask_fill: float = 0,
        on: On = None,
    ) -> None:
        super().__init__(mode, fill, mask_fill, on)
        shares: Any = translate if hasattr(translate, "__len__") else (translate, translate)
        if len(shares) != 2:
            raise ArgumentError(f"translate must be a number or (x, y), not {translate!r}.")
        four: Any = shear
        shears = (four[:2], four[2:]) if hasattr(four, "__len__") and len(four) == 4 else (shear, 0)
        ranges = [
            interval("degrees", degrees, around=0),
            *(
                interval("translate", number("translate", share, 0, 1), around=0)
                for share in shares
            ),
            interval("scale", scale, 1 / _MOST_SCALE, _MOST_SCALE),
            *(interval("shear", each, -_MOST_SHEAR, _MOST_SHEAR, around=0) for each in shears),
        ]
        self._ranges = np.array(ranges).T[:, None]

    def move(self, scene: Scene, draws: Draws) -> None:
        drawn, sizes = draws.uniform(self._ranges[0], self._ranges[1], 6), scene.sizes[:, ::-1]
        angle, along_x, along_y = np.radians(drawn[:, [0, 4, 5]]).T
        a, c = np.cos(angle - along_y) / np.cos(along_y), np.sin(angle - along_y) / np.cos(along_y)
        b, d = -a * np.tan(along_x) - np.sin(angle), -c * np.tan(along_x) + np.cos(angle)
        turns = np.stack([d, -b, -c, a], axis=1).reshape(-1, 2, 2) / drawn[:, 3, None, None]
        self.warp(scene, about_the_middle(turns, sizes, np.rint(drawn[:, 1:3] * sizes)))


def about_the_middle(turns: Array, sizes: Array, shifts: Array | int = 0) -> Array:
    """Return the matrices of `[B, 2, 2]` maps that leave the middle, if that moves by `shifts`."""
    middles = sizes / 2
    corners = (turns * (-middles - shifts)[:, None]).sum(axis=2) + middles
    return np.concatenate([turns, corners[:, :, None]], axis=2)


def _rescaled(matrices: Array, scales: Array) -> Array:
    """Return the same maps, for pictures whose width and height are `[B, 2]` times as large."""
    columns = np.concatenate([scales, np.ones((len(scales), 1))], axis=1)
    return np.asarray(matrices * (scales[:, :, None] / columns[:, None]))
