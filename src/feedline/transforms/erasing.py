"""The transform that blanks out a part of a picture."""

import math
from typing import Literal

import numpy as np

from feedline.arrays.specs import Spec
from feedline.core.errors import ArgumentError
from feedline.core.types import Array, Ints
from feedline.jit.hashing import mix
from feedline.jit.kernel import brief_kernel
from feedline.media.images.finishing import finished
from feedline.media.images.pictures import Pictures
from feedline.transforms.base import On
from feedline.transforms.colour import Retouch
from feedline.transforms.draws import Draws, unit_draw
from feedline.transforms.options import Fill, check_fill, colour, interval

_TRIES = 10


class RandomErasing(Retouch):
    """Fills a random rectangle of a picture, as torchvision's and timm's do.

    Examples:
        >>> ones = fl.from_arrays({"x": np.ones((1, 8, 8, 1), np.float32)})
        >>> quarter = fl.RandomErasing(1, area=(0.25, 0.25), ratio=(1, 1), on="x")
        >>> int(ones.map(quarter)[0]["x"].sum())
        48

    If ten tries give no rectangle that is smaller than the picture, nothing is erased.

    Args:
        p: The probability that a row is changed.
        area: The range of the rectangle's share of the picture.
        ratio: The range of its height over its width.
        fill: One value, or one for each channel. For normalised pictures, `"noise"` draws each
            value from a standard normal distribution.
        on: The name of the column to change, or a list of them. By default it is the dataset's one
            image.
    """

    def __init__(
        self,
        p: float = 0.5,
        *,
        area: tuple[float, float] = (0.02, 0.33),
        ratio: tuple[float, float] = (0.3, 3.3),
        fill: Fill | Literal["noise"] = 0,
        on: On = None,
    ) -> None:
        super().__init__(p, on)
        self._area, self._ratio = interval("area", area, 0, 1), interval("ratio", ratio, 1e-6, 1e6)
        if isinstance(fill, str) and fill != "noise":
            raise ArgumentError(f'fill must be "noise", a number or one a channel, not {fill!r}.')
        self._fill = () if isinstance(fill, str) else colour("fill", fill)

    def spec_after(self, name: str, spec: Spec) -> Spec:
        if not self._fill and getattr(spec.dtype, "kind", "") != "f":
            raise ArgumentError(
                f'fill="noise" needs floats, but {name!r} is {spec}. Put Normalize before it.'
            )
        check_fill("fill", self._fill, name, spec)
        return spec

    def draw(self, draws: Draws) -> Array:
        return draws.integers(1, 1 << 62)

    def change(self, pictures: Pictures, parameters: Array) -> Pictures:
        erasures = np.zeros((len(pictures), 5), np.int64)
        _draw_boxes(parameters, pictures.sizes, self._area, self._ratio, erasures)
        return finished(pictures, erasures, fill=self._fill)


@brief_kernel
def _draw_boxes(
    streams: Ints, sizes: Ints, area: tuple[float, float], ratio: tuple[float, float], boxes: Ints
) -> None:
    for i in range(len(streams)):
        rows, columns, stream = sizes[i, 0], sizes[i, 1], streams[i]
        for attempt in range(3, 3 + 2 * _TRIES if stream else 0, 2):
            pixels = rows * columns * (area[0] + (area[1] - area[0]) * unit_draw(stream, attempt))
            shape = ratio[0] * (ratio[1] / ratio[0]) ** unit_draw(stream, attempt + 1)
            height, width = round(math.sqrt(pixels * shape)), round(math.sqrt(pixels / shape))
            if height < rows and width < columns:
                top = int(unit_draw(stream, 0) * (rows - height + 1))
                left = int(unit_draw(stream, 1) * (columns - width + 1))
                boxes[i, 0], boxes[i, 1], boxes[i, 2] = top, left, top + height
                boxes[i, 3], boxes[i, 4] = left + width, mix(stream, 2)
                break
