"""Transforms of colour and sharpness, which leave every pixel in its place."""

from abc import abstractmethod

import numpy as np

from feedline.arrays.specs import Spec, Specs
from feedline.arrays.types import UserBatch
from feedline.core.errors import ArgumentError, RowError
from feedline.core.options import one_of, whole_number
from feedline.core.types import Array
from feedline.media.images import tones
from feedline.media.images.blur import Blur
from feedline.media.images.pictures import Pictures
from feedline.media.images.pixels import UINT8
from feedline.media.images.tones import steps_of, toned
from feedline.transforms.base import BuiltIn, On, with_channels
from feedline.transforms.draws import Draws
from feedline.transforms.items import Items, change_pictures
from feedline.transforms.options import interval, number

Range = float | tuple[float, float]
_MOST_SIGMA = 256


class ToRGB(BuiltIn):
    """Gives pictures three channels. Grey is copied into each, and alpha is dropped.

    Examples:
        >>> grey = fl.from_arrays({"x": np.uint8([[[[7]]]])})
        >>> grey.map(fl.ToRGB(on="x"))[0]["x"].tolist()
        [[[7, 7, 7]]]

    Args:
        on: The name of the column to change, or a list of them. By default it is the dataset's one
            image.
    """

    needs_pictures = True

    def spec_after(self, name: str, spec: Spec) -> Spec:
        return with_channels(spec, 3)

    def changes(self, batch: UserBatch, targets: Specs, draws: Draws) -> UserBatch:
        return {
            name: change_pictures(
                batch[name], name, spec, lambda pictures, _: pictures.convert(channels=3)
            )
            for name, spec in targets.items()
        }


class Retouch(BuiltIn):
    """A change to the values of pictures, which a row gets with the chance `p`."""

    random = needs_pictures = True

    def __init__(self, p: float, on: On) -> None:
        super().__init__(on)
        self.p = number("p", p, 0, 1)

    @abstractmethod
    def draw(self, draws: Draws) -> Array:
        """Return the parameters of each row. Zeros must stand for no change."""

    def change(self, pictures: Pictures, parameters: Array) -> Pictures:
        """Add the stage, given the parameters of each picture."""
        return toned(pictures, parameters)

    def spec_after(self, name: str, spec: Spec) -> Spec:
        return spec

    def changes(self, batch: UserBatch, targets: Specs, draws: Draws) -> UserBatch:
        parameters = self.draw(draws)
        if self.p < 1:
            parameters[draws.uniform() >= self.p] = 0

        def change(pictures: Pictures, items: Items) -> Pictures:
            return self.change(pictures, items.spread(parameters))

        return {
            name: change_pictures(batch[name], name, spec, change) for name, spec in targets.items()
        }


class ColorJitter(Retouch):
    """Changes brightness, contrast, saturation and hue by random amounts.

    Examples:
        >>> grey = fl.from_arrays({"x": np.full((1, 2, 2, 3), 100, np.uint8)})
        >>> int(grey.map(fl.ColorJitter((1.5, 1.5), offset=(8, 8), on="x"))[0]["x"].max())
        158

    Integers are clipped to their range after each step, and floats are never clipped. Alpha is
    kept. An amount of 0, which is the default, leaves that property as it is.

    Args:
        brightness: How far the factor of brightness may lie from 1, or its range `(low, high)`.
        contrast: How far the factor of contrast may lie from 1, or its range.
        saturation: How far the factor of saturation may lie from 1, or its range.
        hue: The largest turn of the hue as a share of a full circle, at most 0.5, or its range.
        offset: The largest amount that is added or taken away after the brightness, in the
            picture's own units, or its range. This is TensorFlow's `random_brightness`.
        like: With `"torchvision"`, each row has the steps in a random order, and integers are
            rounded after each as Pillow rounds them. By default the order is brightness, contrast,
            saturation and hue.
        p: The probability that a row is changed.
        on: The name of the column to change, or a list of them. By default it is the dataset's one
            image.
    """

    def __init__(
        self,
        brightness: Range = 0,
        contrast: Range = 0,
        saturation: Range = 0,
        hue: Range = 0,
        *,
        offset: Range = 0,
        like: str | None = None,
        p: float = 1,
        on: On = None,
    ) -> None:
        super().__init__(p, on)
        factors = {"brightness": brightness, "contrast": contrast, "saturation": saturation}
        ranges = [interval(name, value, 0, around=1) for name, value in factors.items()]
        self._ranges = np.array([*ranges, interval("hue", hue, -0.5, 0.5, around=0)]).T[:, None]
        self._offset = interval("offset", offset, around=0)
        self._like = like if like is None else one_of("like", like, ["torchvision"])

    def draw(self, draws: Draws) -> Array:
        amounts = draws.uniform(self._ranges[0], self._ranges[1], 4)
        codes = [tones.BRIGHTNESS, tones.CONTRAST, tones.SATURATION, tones.HUE]
        rounding = [*[tones.PILLOW] * 3, tones.NEAREST] if self._like else tones.UNROUNDED
        steps = steps_of((amounts != [1, 1, 1, 0]) * codes, amounts, rounding)
        if self._offset != (0, 0):
            rounding = tones.NEAREST if self._like else tones.UNROUNDED
            added = steps_of(tones.ADD, draws.uniform(*self._offset, 1), rounding)
            steps = np.concatenate([steps[:, :1], added, steps[:, 1:]], axis=1)
        if self._like:
            return np.take_along_axis(steps, draws.uniform(shape=steps.shape[1]).argsort(), axis=1)
        last = steps_of(tones.ADD, np.zeros((len(draws), 1)), tones.NEAREST)
        return np.concatenate([steps, last], axis=1)


class Grayscale(Retouch):
    """Makes pictures grey, by setting red, green and blue to their luma. Alpha is kept.

    Examples:
        >>> red = fl.from_arrays({"x": np.uint8([[[[255, 0, 0]]]])})
        >>> red.map(fl.Grayscale(on="x"))[0]["x"].tolist()
        [[[76, 76, 76]]]

    Args:
        p: The probability that a row is changed.
        channels: The number of channels in the result, 1 or 3. One channel needs `p=1`. By default
            the number stays as it is.
        on: The name of the column to change, or a list of them. By default it is the dataset's one
            image.
    """

    def __init__(self, p: float = 1, *, channels: int | None = None, on: On = None) -> None:
        super().__init__(p, on)
        self.random = 0 < self.p < 1
        self._channels = 0 if channels is None else whole_number("channels", channels, least=1)
        if self._channels not in (0, 1, 3) or (self._channels == 1 and self.p < 1):
            raise ArgumentError(f"channels must be 3, None, or with p=1 also 1, not {channels}.")

    def spec_after(self, name: str, spec: Spec) -> Spec:
        keeps = not self._channels or (self._channels == 1 and "channel" not in spec.axes)
        return spec if keeps else with_channels(spec, self._channels)

    def draw(self, draws: Draws) -> Array:
        return steps_of(tones.SATURATION, np.zeros((len(draws), 1)), tones.PILLOW)

    def change(self, pictures: Pictures, parameters: Array) -> Pictures:
        grey = toned(pictures, parameters)
        return (
            grey if self._channels in (0, grey.channels) else grey.convert(channels=self._channels)
        )


class Solarize(Retouch):
    """Inverts the bright values of uint8 pictures.

    Examples:
        >>> pixel = fl.from_arrays({"x": np.uint8([[[[127, 128, 255]]]])})
        >>> pixel.map(fl.Solarize(on="x"))[0]["x"].tolist()
        [[[127, 127, 0]]]

    Args:
        threshold: The least value that is inverted, as a level from 0 to 256.
        p: The probability that a row is changed.
        on: The name of the column to change, or a list of them. By default it is the dataset's one
            image.
    """

    def __init__(self, threshold: float = 128, *, p: float = 1, on: On = None) -> None:
        super().__init__(p, on)
        self.random, self.threshold = 0 < self.p < 1, number("threshold", threshold, 0, 256)
        if 0 < self.threshold < 1:
            raise ArgumentError(f"threshold is a level up to 256, and not the share {threshold}.")

    def spec_after(self, name: str, spec: Spec) -> Spec:
        return of_bytes(self, name, spec)

    def draw(self, draws: Draws) -> Array:
        return steps_of(tones.SOLARIZE, np.full((len(draws), 1), self.threshold), tones.PILLOW)

    def change(self, pictures: Pictures, parameters: Array) -> Pictures:
        return toned(checked_bytes(self, pictures), parameters)


class GaussianBlur(Retouch):
    """Blurs pictures with a Gaussian filter.

    Examples:
        >>> line = fl.from_arrays({"x": np.uint8([0, 0, 240, 0, 0]).reshape(1, 1, 5, 1)})
        >>> line.map(fl.GaussianBlur(0.8, on="x"))[0]["x"].ravel().tolist()
        [7, 49, 130, 49, 7]

    Args:
        sigma: The filter's standard deviation in pixels, or a range `(low, high)` from which each
            row draws its own.
        size: An odd number of pixels gives torchvision's filter of that `kernel_size`, which
            mirrors the edges. By default the filter is Pillow's, as in DINO.
        p: The probability that a row is changed.
        on: The name of the column to change, or a list of them. By default it is the dataset's one
            image.
    """

    def __init__(
        self, sigma: Range = (0.1, 2), *, size: int | None = None, p: float = 1, on: On = None
    ) -> None:
        super().__init__(p, on)
        pair = sigma if hasattr(sigma, "__len__") else (sigma, sigma)
        self.sigma = interval("sigma", pair, 0, _MOST_SIGMA)
        self.random = 0 < self.p < 1 or self.sigma[0] < self.sigma[1]
        self._stage = Blur(0 if size is None else whole_number("size", size, least=3))
        if size is not None and size % 2 == 0:
            raise ArgumentError(f"size must be odd, so that the filter has a middle, not {size}.")

    def draw(self, draws: Draws) -> Array:
        return draws.uniform(*self.sigma)

    def change(self, pictures: Pictures, parameters: Array) -> Pictures:
        return pictures.computed(self._stage, parameters)


def of_bytes(transform: BuiltIn, name: str, spec: Spec) -> Spec:
    """Return a spec, unless it is of pictures whose white is unknown or that have no colours."""
    # NumPy takes None for float64 in a comparison.
    if (spec.dtype is not None and spec.dtype != np.uint8) or (spec.size_of("channel") or 0) > 4:
        raise ArgumentError(
            f"{type(transform).__name__} needs uint8 pictures of up to four channels, but {name!r} "
            f"is {spec}. Put it before Normalize and any other step that changes the dtype."
        )
    return spec


def checked_bytes(transform: BuiltIn, pictures: Pictures) -> Pictures:
    """Return pictures, unless they each have their own dtype and one's is not uint8."""
    if pictures.dtype is None:
        for row in np.flatnonzero(pictures.pixels.table["type"] != UINT8)[:1]:
            problem = f"is not uint8, as {type(transform).__name__} needs. Give its field dtype=."
            raise RowError(row, f"key {pictures.key} {problem}")
    return pictures
