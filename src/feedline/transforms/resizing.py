"""Transforms that resize: to a size, a random window, or by a random factor."""

import math
from dataclasses import replace

import numpy as np
from numpy.typing import DTypeLike

from feedline.arrays.specs import Spec
from feedline.core.errors import ArgumentError, RowError
from feedline.core.options import one_of, whole_number
from feedline.core.types import Ints
from feedline.fields.dtypes import declared_dtype
from feedline.jit.kernel import brief_kernel, helper
from feedline.media.images.geometry import MODES
from feedline.media.images.headers import MOST_PIXELS
from feedline.transforms.base import On
from feedline.transforms.draws import Draws, unit_draw
from feedline.transforms.geometric import Geometric, Size
from feedline.transforms.options import interval, picture_size
from feedline.transforms.scene import Scene

ROUNDINGS = ("down", "nearest")
_TRIES = 10


class Resize(Geometric):
    """Resizes pictures, to one size or in proportion.

    Examples:
        >>> rows = fl.from_arrays({"x": np.zeros((1, 30, 60, 3), "uint8")})
        >>> rows.map(fl.Resize(10, on="x"))[0]["x"].shape
        (10, 20, 3)

    Args:
        size: The `(height, width)` of the result, in pixels. One number is the shorter side, and
            keeps the proportions.
        max_size: With one number as `size`, a limit on the longer side. By default there is none.
        rounding: Whether the side that follows from the other is rounded `"down"`, as in
            torchvision, or to the `"nearest"`, as in big_vision.
        mode: The resampling filter. `"antialias"`, which is bilinear, `"bicubic"`, `"lanczos"` and
            `"nearest"` are Pillow's. `"half_pixel"`, `"legacy"`, `"align_corners"`, `"area"` and
            `"lanczos3"`, the last with `antialias=True`, are TensorFlow's. Masks always take the
            nearest pixel.
        dtype: The type of the resized images. By default they keep their type, as masks always do.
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
        max_size: int | None = None,
        rounding: str = "down",
        mode: str = "antialias",
        dtype: DTypeLike | None = None,
        record: bool = False,
        on: On = None,
    ) -> None:
        super().__init__(on, record=record)
        self._side = picture_size(size)[0]
        self.size = None if np.ndim(size) == 0 else picture_size(size)
        if self.size and max_size is not None:
            raise ArgumentError("max_size needs one number for the shorter side as the size.")
        self._longest = math.inf
        if max_size is not None:
            self._longest = whole_number("max_size", max_size, least=self._side)
        self._rounding = one_of("rounding", rounding, ROUNDINGS)
        self._mode = one_of("mode", mode, MODES)
        self._dtype = None if dtype is None else declared_dtype(dtype)
        if self._dtype and self._dtype.hasobject:
            raise ArgumentError(f"The dtype of pictures must be one of numbers, not {dtype!r}.")

    def spec_after(self, name: str, spec: Spec) -> Spec:
        converts = self._dtype and "y" in spec.axes and spec.kind != "mask"
        return replace(
            super().spec_after(name, spec), dtype=self._dtype if converts else spec.dtype
        )

    def move(self, scene: Scene, draws: Draws) -> None:
        if self.size:
            self.resize(scene, self.size)
            return
        sizes = self._in_proportion(scene.sizes)
        if len(rows := np.flatnonzero(sizes.prod(axis=1, dtype=float) > MOST_PIXELS)):
            problem = f"resized, its picture is past the limit of {MOST_PIXELS:,} pixels."
            raise RowError(rows[0], f"{problem} Give a (height, width).")
        self.resize(scene, sizes)

    def resize(self, scene: Scene, sizes: tuple[int, int] | Ints) -> None:
        """Resize a scene in this mode and to this dtype."""
        scene.resize(sizes, self._mode, self._dtype)

    def _in_proportion(self, sizes: Ints) -> Ints:
        """Return the new sizes, by the very arithmetic of the library that rounds so."""
        if self._rounding == "nearest":
            sides = np.sort(sizes).astype(np.float32)
            factors = (np.array([self._side, self._longest], np.float32) / sides).min(axis=1)
            sizes = np.rint(sizes.astype(np.float32) * factors[:, None]).astype(np.int64)
        else:
            sizes = sizes * self._side // sizes.min(axis=1, keepdims=True)
            longer = sizes.max(axis=1, keepdims=True)
            sizes = sizes * np.minimum(longer, self._longest).astype(np.int64) // longer
        return np.asarray(sizes.clip(1))


class RandomResizedCrop(Geometric):
    """Crops a window of random size and shape from each picture, and resizes it to one size.

    Examples:
        >>> rows = fl.from_arrays({"x": np.zeros((1, 30, 60, 3), "uint8")})
        >>> rows.map(fl.RandomResizedCrop(16, on="x"))[0]["x"].shape
        (16, 16, 3)

    If ten tries do not fit, it takes the largest window with an allowed ratio, at a random place.

    Args:
        size: The `(height, width)` of the result, in pixels. One number gives a square.
        area: The range of the window's share of the picture, which torchvision calls `scale`.
        ratio: The range of the window's width over its height.
        mode: The resampling filter, which is any that `Resize` takes. The default is Pillow's
            bilinear filter.
        dtype: The type of the resized images. By default they keep their type, as masks always do.
        record: Whether to add `_scale/<image>`, `_offset/<image>` and `_size/<image>`, which map a
            prediction back to the original picture. See `Geometric`.
        on: The name of a field to move, or a list of fields that move together. By default they are
            the dataset's one image and all its masks, boxes and keypoints.
    """

    def __init__(
        self,
        size: Size,
        *,
        area: tuple[float, float] = (0.08, 1),
        ratio: tuple[float, float] = (3 / 4, 4 / 3),
        mode: str = "antialias",
        dtype: DTypeLike | None = None,
        record: bool = False,
        on: On = None,
    ) -> None:
        super().__init__(on, record=record)
        self._resize = Resize(picture_size(size), mode=mode, dtype=dtype)
        self._area, self._ratio = interval("area", area, 0, 1), interval("ratio", ratio, 1e-6, 1e6)

    def spec_after(self, name: str, spec: Spec) -> Spec:
        return self._resize.spec_after(name, spec)

    def move(self, scene: Scene, draws: Draws) -> None:
        windows = np.empty((len(draws), 4), np.int64)
        _draw_windows(draws.streams(), scene.sizes, self._area, self._ratio, windows)
        scene.crop(windows)
        self._resize.move(scene, draws)


class ScaleJitter(Geometric):
    """Resizes pictures in proportion by a random factor, and crops any excess at a random place.

    Examples:
        >>> rows = fl.from_arrays({"x": np.zeros((1, 30, 60, 3), np.uint8)})
        >>> rows.map(fl.ScaleJitter(40, scale=(1.5, 1.5), on="x"))[0]["x"].shape
        (30, 40, 3)

    This is large-scale jitter. Put `PadTo(size)` after it to give all pictures one size.

    Args:
        size: The largest `(height, width)` of the result, in pixels. One number gives a square.
        scale: The range of the factor, where 1 just fits the picture into `size`.
        mode: The resampling filter, which is any that `Resize` takes. The default is Pillow's
            bilinear filter.
        dtype: The type of the resized images. By default they keep their type, as masks always do.
        record: Whether to add `_scale/<image>`, `_offset/<image>` and `_size/<image>`, which map a
            prediction back to the original picture. See `Geometric`.
        on: The name of a field to move, or a list of fields that move together. By default they are
            the dataset's one image and all its masks, boxes and keypoints.
    """

    def __init__(
        self,
        size: Size,
        scale: tuple[float, float] = (0.1, 2),
        *,
        mode: str = "antialias",
        dtype: DTypeLike | None = None,
        record: bool = False,
        on: On = None,
    ) -> None:
        super().__init__(on, record=record)
        self._frame = picture_size(size)
        self._resize = Resize(self._frame, mode=mode, dtype=dtype)
        self._scale = interval(
            "scale", scale, 1e-6, math.sqrt(MOST_PIXELS / math.prod(self._frame))
        )

    def spec_after(self, name: str, spec: Spec) -> Spec:
        return super().spec_after(name, self._resize.spec_after(name, spec))

    def move(self, scene: Scene, draws: Draws) -> None:
        factors = (self._frame / scene.sizes).min(axis=1) * draws.uniform(*self._scale)
        sizes = (scene.sizes * factors[:, None] + 1e-6).astype(np.int64).clip(1)
        self._resize.resize(scene, sizes)
        kept = np.minimum(sizes, self._frame)
        scene.crop(np.column_stack([draws.integers(0, sizes - kept + 1, 2), kept]))


@helper
def largest_window(rows: int, columns: int, low: float, high: float) -> tuple[int, int]:
    """Return the largest height and width in a picture whose ratio is from `low` to `high`."""
    return max(1, min(rows, round(columns / low))), max(1, min(columns, round(rows * high)))


@brief_kernel
def _draw_windows(
    streams: Ints, sizes: Ints, area: tuple[float, float], ratio: tuple[float, float], windows: Ints
) -> None:
    for i in range(len(streams)):
        rows, columns, stream = sizes[i, 0], sizes[i, 1], streams[i]
        height, width = largest_window(rows, columns, ratio[0], ratio[1])
        for attempt in range(2, 2 + 2 * _TRIES, 2):
            pixels = rows * columns * (area[0] + (area[1] - area[0]) * unit_draw(stream, attempt))
            shape = ratio[0] * (ratio[1] / ratio[0]) ** unit_draw(stream, attempt + 1)
            h, w = round(math.sqrt(pixels / shape)), round(math.sqrt(pixels * shape))
            if 0 < h <= rows and 0 < w <= columns:
                height, width = h, w
                break
        top = int(unit_draw(stream, 0) * (rows - height + 1))
        left = int(unit_draw(stream, 1) * (columns - width + 1))
        windows[i, 0], windows[i, 1], windows[i, 2], windows[i, 3] = top, left, height, width
