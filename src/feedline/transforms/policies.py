"""RandAugment and TrivialAugment: operations that are drawn from a list, at some strength."""

from abc import abstractmethod
from typing import Any

import numpy as np

from feedline.arrays.specs import Spec
from feedline.core.errors import ArgumentError
from feedline.core.options import one_of, whole_number
from feedline.core.types import Array
from feedline.media.images import operations, tones
from feedline.media.images.operations import OPERATION, WARP, Operation
from feedline.media.images.pictures import Pictures
from feedline.media.images.warp import IDENTITY
from feedline.transforms.affine import Warping, about_the_middle
from feedline.transforms.base import On
from feedline.transforms.colour import checked_bytes, of_bytes
from feedline.transforms.draws import Draws
from feedline.transforms.options import Fill, number
from feedline.transforms.scene import Scene

_CODES = {
    "identity": tones.NOTHING,
    "brightness": tones.BRIGHTNESS,
    "colour": tones.SATURATION,
    "contrast": tones.CONTRAST,
    "sharpness": operations.SHARPNESS,
    "posterize": tones.POSTERIZE,
    "solarize": tones.SOLARIZE,
    "solarize_add": tones.SOLARIZE_ADD,
    "invert": tones.SOLARIZE,
    "autocontrast": operations.AUTOCONTRAST,
    "equalize": operations.EQUALIZE,
}
_ENTRIES = {"shear_x": (0, 1), "shear_y": (1, 0), "translate_x": (0, 2), "translate_y": (1, 2)}
_ENHANCERS = "brightness", "colour", "contrast", "sharpness"
_BINS = 30  # torchvision's strongest magnitude. timm's is 10.


class Policy(Warping):
    """Gives each row `ops` operations in turn, each drawn from all with equal chances."""

    ops, p = 1, 1.0

    def __init__(self, mode: str, fill: Fill, mask_fill: float, on: On) -> None:
        super().__init__(mode, fill, mask_fill, on)
        if len(self._warp.fill) > 4 or not set(self._warp.fill) <= set(range(256)):
            raise ArgumentError(f"fill must be up to four whole levels to 255, not {fill!r}.")

    @abstractmethod
    def amounts(self, draws: Draws, signs: Array, sizes: Array) -> dict[str, Any]:
        """Return each operation's amount for each row, given -1 or 1, and the width and height."""

    def spec_after(self, name: str, spec: Spec) -> Spec:
        coloured = "y" in spec.axes and spec.kind != "mask"
        return super().spec_after(name, of_bytes(self, name, spec) if coloured else spec)

    def move(self, scene: Scene, draws: Draws) -> None:
        rows, sizes = len(draws), scene.sizes[:, ::-1]
        for _ in range(self.ops):
            pick, chance, sign = draws.uniform(shape=3).T
            amounts = self.amounts(draws, np.where(sign < 0.5, -1, 1), sizes)
            names, table = list(amounts), np.empty((len(amounts), rows))
            for k, values in enumerate(amounts.values()):
                table[k] = values
            picks = (pick * len(names)).astype(np.int64)
            amount, applied = table[picks, np.arange(rows)], chance < self.p
            matrices = np.tile(IDENTITY, (rows, 1, 1))
            for name, entry in _ENTRIES.items():
                matrices[:, *entry] = amount * (applied & (picks == names.index(name)))
            turned = applied & (picks == names.index("rotate"))
            matrices[turned] = _rotations(amount[turned], sizes[turned])
            codes = np.array([_CODES.get(name, WARP) for name in names])[picks] * applied
            self.warp(scene, matrices, tones.steps_of(codes, amount, tones.PILLOW))

    def warped(self, pictures: Pictures, matrices: Array, steps: Array, /) -> Pictures:
        chosen = np.empty(len(pictures), OPERATION)
        chosen["matrix"], chosen["step"] = matrices, steps
        return checked_bytes(self, pictures).then(Operation(self._warp), chosen)


class RandAugment(Policy):
    """Applies some random changes of colour or geometry to uint8 pictures, all of one strength.

    Examples:
        >>> rows = fl.from_arrays({"x": np.zeros((1, 32, 32, 3), np.uint8)})
        >>> deit = fl.RandAugment(2, 9, like="timm", std=0.5, increasing=True, on="x")
        >>> rows.map(deit)[0]["x"].shape
        (32, 32, 3)

    An operation that moves the picture moves its masks, boxes and keypoints too.

    Args:
        ops: The number of operations that are drawn for each row.
        magnitude: Their strength: for torchvision a whole number up to 30, and for timm a number up
            to 10.
        like: Whose operations and defaults to use, `"torchvision"` or `"timm"`.
        p: The probability that a drawn operation is applied. By default it is 1, or for timm 0.5.
        std: timm's `mstd`, the standard deviation of the noise in the magnitude. Infinity draws
            evenly from 0 up to the magnitude.
        increasing: timm's `inc1`, with which all operations grow stronger with the magnitude.
        mode: The resampling filter: `"nearest"`, `"bilinear"` or `"bicubic"`. By default it is the
            first, or for timm the last.
        fill: The value of the pixels that come into view: one number, or one for each channel. By
            default it is 0, or for timm 128.
        mask_fill: The class of the pixels that are added to a mask.
        on: The name of a field to move, or a list of fields that move together. By default they are
            the dataset's one image and all its masks, boxes and keypoints.
    """

    def __init__(
        self,
        ops: int = 2,
        magnitude: float = 9,
        *,
        like: str = "torchvision",
        p: float | None = None,
        std: float = 0,
        increasing: bool = False,
        mode: str | None = None,
        fill: Fill | None = None,
        mask_fill: float = 0,
        on: On = None,
    ) -> None:
        self._timm = timm = one_of("like", like, ["torchvision", "timm"]) == "timm"
        mode = ("bicubic" if timm else "nearest") if mode is None else mode
        super().__init__(mode, 128 * timm if fill is None else fill, mask_fill, on)
        self.ops = whole_number("ops", ops, least=0, most=100)
        self.p = (0.5 if timm else 1) if p is None else number("p", p, 0, 1)
        self._std = std if std == np.inf else number("std", std, 0)
        self._increasing = one_of("increasing", increasing, [False, True])
        if timm:
            self.magnitude = number("timm's magnitude", magnitude, 0, 10)
        elif std or increasing:
            raise ArgumentError('std and increasing are options of timm\'s. Pass like="timm".')
        else:
            self.magnitude = whole_number("magnitude", magnitude, least=0, most=_BINS)

    def amounts(self, draws: Draws, signs: Array, sizes: Array) -> dict[str, Any]:
        if not self._timm:
            return _torchvisions(self.magnitude, signs, 0.3, 150 / 331 * sizes.T, 30, 0.9, 4)
        if self._std == np.inf:
            level = draws.uniform(0, self.magnitude) / 10
        else:
            level = draws.normal(self.magnitude, self._std).clip(0, 10) / 10
        signed, bits, threshold = signs * level, np.floor(4 * level), np.floor(256 * level)
        factor = 1 + 0.9 * signed if self._increasing else 0.1 + 1.8 * level
        return {
            **dict.fromkeys(["autocontrast", "equalize", "invert"], 0),
            **dict.fromkeys(["shear_x", "shear_y"], 0.3 * signed),
            **dict.fromkeys(_ENHANCERS, factor),
            "translate_x": 0.45 * signed * sizes[:, 0],
            "translate_y": 0.45 * signed * sizes[:, 1],
            "rotate": 30 * signed,
            "posterize": 2 ** (4 + bits if self._increasing else 8 - bits),
            "solarize": 256 - threshold if self._increasing else threshold,
            "solarize_add": np.floor(110 * level),
        }


class TrivialAugment(Policy):
    """Applies one random operation at a random strength, as torchvision's `TrivialAugmentWide`.

    Examples:
        >>> rows = fl.from_arrays({"x": np.zeros((1, 32, 32, 3), np.uint8)})
        >>> rows.map(fl.TrivialAugment(mode="bilinear", on="x"))[0]["x"].shape
        (32, 32, 3)

    It needs uint8 pictures. An operation that moves the picture moves its masks, boxes and
    keypoints too.

    Args:
        mode: The resampling filter: `"nearest"`, `"bilinear"` or `"bicubic"`.
        fill: The value of the pixels that are added to an image: one number, or one for each
            channel.
        mask_fill: The class of the pixels that are added to a mask.
        on: The name of a field to move, or a list of fields that move together. By default they are
            the dataset's one image and all its masks, boxes and keypoints.
    """

    def __init__(
        self, *, mode: str = "nearest", fill: Fill = 0, mask_fill: float = 0, on: On = None
    ) -> None:
        super().__init__(mode, fill, mask_fill, on)

    def amounts(self, draws: Draws, signs: Array, sizes: Array) -> dict[str, Any]:
        return _torchvisions(draws.integers(0, _BINS + 1), signs, 0.99, (32, 32), 135, 0.99, 6)


def _torchvisions(
    magnitude: Any, signs: Array, shear: float, shift: Any, degrees: int, change: float, bits: int
) -> dict[str, Any]:
    """Return the amounts of torchvision's operations, given the most that each may be."""
    signed = signs * magnitude / _BINS
    return {
        **dict.fromkeys(["identity", "autocontrast", "equalize"], 0),
        **dict.fromkeys(["shear_x", "shear_y"], shear * signed),
        **dict.fromkeys(_ENHANCERS, 1 + change * signed),
        "translate_x": signs * np.floor(shift[0] * magnitude / _BINS + 1e-9),
        "translate_y": signs * np.floor(shift[1] * magnitude / _BINS + 1e-9),
        "rotate": degrees * signed,
        "posterize": 2 ** np.rint(bits * magnitude / _BINS),
        "solarize": 255 - 255 * magnitude / _BINS,
    }


def _rotations(degrees: Array, sizes: Array) -> Array:
    angles = np.radians(degrees % 360)  # Pillow's very arithmetic, which decides ties at the edge.
    cos, sin = np.cos(angles), np.sin(angles)
    turns = np.stack([cos, -sin, sin, cos], axis=1).reshape(-1, 2, 2)
    return about_the_middle(turns.round(15), sizes)
