"""Transforms that put a picture in a larger frame."""

import numpy as np
from numpy.typing import DTypeLike

from feedline.arrays.specs import Spec
from feedline.core.errors import ArgumentError, RowError
from feedline.core.options import one_of
from feedline.core.types import Ints
from feedline.transforms.base import On
from feedline.transforms.draws import Draws
from feedline.transforms.geometric import Geometric, Size
from feedline.transforms.options import Fill, check_fill, colour, number, picture_size
from feedline.transforms.resizing import ROUNDINGS, Resize
from feedline.transforms.scene import Scene


class Framing(Geometric):
    """A transform to one size that may add a border of `fill`, or in masks of `mask_fill`."""

    size: tuple[int, int]

    def __init__(self, size: Size, fill: Fill, mask_fill: float, record: bool, on: On) -> None:
        super().__init__(on, record=record)
        self.size = picture_size(size)
        self.fill, self.mask_fill = colour("fill", fill), number("mask_fill", mask_fill)

    def spec_after(self, name: str, spec: Spec) -> Spec:
        if spec.kind == "mask":
            if (spec.size_of("channel") or 1) > 1 and self.mask_fill:
                own = type(self).__name__
                raise ArgumentError(f"mask_fill is one class. Put {own} before OneHot.")
            check_fill("mask_fill", (self.mask_fill,), name, spec)
        elif "y" in spec.axes:
            check_fill("fill", self.fill, name, spec)
        return super().spec_after(name, spec)


class PadTo(Framing):
    """Adds a border to bring pictures up to one size. A picture that is too large is an error.

    Examples:
        >>> rows = fl.from_arrays({"x": np.ones((1, 1, 2, 1), np.uint8)})
        >>> rows.map(fl.PadTo((2, 3), fill=7, on="x"))[0]["x"][..., 0].tolist()
        [[1, 1, 7], [7, 7, 7]]

    Boxes and keypoints are normalised to the new frame.

    Args:
        size: The `(height, width)` of the result, in pixels. One number gives a square.
        align: Where the picture lies: `"top_left"`, or `"center"` with its corner rounded down.
        fill: The value of the pixels that are added to an image: one number, or one for each
            channel.
        mask_fill: The class of the pixels that are added to a mask.
        record: Whether to add `_scale/<image>`, `_offset/<image>` and `_size/<image>`, which map a
            prediction back to the original picture. See `Geometric`.
        on: The name of a field to move, or a list of fields that move together. By default they are
            the dataset's one image and all its masks, boxes and keypoints.
    """

    by_own_size = keeps_objects_whole = True
    random = drops_boxes = False

    def __init__(
        self,
        size: Size,
        *,
        align: str = "top_left",
        fill: Fill = 0,
        mask_fill: float = 0,
        record: bool = False,
        on: On = None,
    ) -> None:
        super().__init__(size, fill, mask_fill, record, on)
        self._centred = one_of("align", align, ["top_left", "center"]) == "center"

    def move(self, scene: Scene, draws: Draws) -> None:
        if (absent := scene.absent()).any():
            scene.sizes = np.where(absent[:, None], self.size, scene.sizes)
        spare = self.size - scene.sizes
        if len(rows := np.flatnonzero((spare < 0).any(axis=1))):
            raise RowError(
                rows[0],
                f"its picture of {tuple(scene.sizes[rows[0]].tolist())} is too large for "
                f"PadTo({self.size}). Put a Resize or a crop first, or use Letterbox.",
            )
        self._place(scene, spare // 2)

    def _place(self, scene: Scene, middles: Ints) -> None:
        frames = np.column_stack([middles * self._centred, np.full_like(middles, self.size)])
        scene.pad(frames, self.fill, self.mask_fill)
        scene.settle(self.size)


class Letterbox(PadTo):
    """Resizes pictures in proportion to fit into one size, and pads the rest as `PadTo` does.

    Examples:
        >>> rows = fl.from_arrays({"x": np.ones((1, 2, 6, 1), np.uint8)})
        >>> rows.map(fl.Letterbox(3, on="x"))[0]["x"][..., 0].tolist()
        [[0, 0, 0], [1, 1, 1], [0, 0, 0]]

    Args:
        size: The `(height, width)` of the result, in pixels. One number gives a square.
        align: Where the picture lies: `"center"` or `"top_left"`.
        rounding: Whether the size and the corner are rounded to the `"nearest"` pixel, as in
            Pillow's `ImageOps.pad`, or `"down"`, as in `tf.image.resize_with_pad`.
        mode: The resampling filter, which is any that `Resize` takes. The default is Pillow's
            bilinear filter.
        dtype: The type of the resized images. By default they keep their type, as masks always do.
        fill: The value of the pixels that are added to an image: one number, or one for each
            channel.
        mask_fill: The class of the pixels that are added to a mask.
        record: Whether to add `_scale/<image>`, `_offset/<image>` and `_size/<image>`, which map a
            prediction back to the original picture. See `Geometric`.
        on: The name of a field to move, or a list of fields that move together. By default they are
            the dataset's one image and all its masks, boxes and keypoints.
    """

    def __init__(
        self,
        size: Size,
        *,
        align: str = "center",
        rounding: str = "nearest",
        mode: str = "antialias",
        dtype: DTypeLike | None = None,
        fill: Fill = 0,
        mask_fill: float = 0,
        record: bool = False,
        on: On = None,
    ) -> None:
        super().__init__(size, align=align, fill=fill, mask_fill=mask_fill, record=record, on=on)
        self._rounding = one_of("rounding", rounding, ROUNDINGS)
        self._resize = Resize(self.size, mode=mode, dtype=dtype)

    def spec_after(self, name: str, spec: Spec) -> Spec:
        return super().spec_after(name, self._resize.spec_after(name, spec))

    def move(self, scene: Scene, draws: Draws) -> None:
        if self._rounding == "nearest":
            sizes = np.rint(scene.sizes / scene.sizes[:, ::-1] * self.size[::-1]).clip(1, self.size)
            middles = np.rint((self.size - sizes) / 2)
        else:  # TensorFlow's arithmetic, in float32.
            old, frame = scene.sizes.astype(np.float32), np.array(self.size, np.float32)
            sizes = (old / (old / frame).max(axis=1, keepdims=True)).clip(1, frame)
            middles = (frame - sizes) / 2
        self._resize.resize(scene, sizes.astype(np.int64))
        self._place(scene, middles.astype(np.int64))
