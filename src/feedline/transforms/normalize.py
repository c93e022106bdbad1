"""The transform that scales and shifts values."""

import itertools
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from feedline.arrays.deferred import Deferred, innermost, resolved
from feedline.arrays.specs import Spec, Specs, spec_of
from feedline.arrays.types import Column, UserBatch
from feedline.core.errors import ArgumentError
from feedline.jit import memory
from feedline.media.images.finishing import Scaling
from feedline.media.images.pictures import Pictures
from feedline.media.images.pixels import Pixels
from feedline.transforms.base import BuiltIn, On, channels_first_error
from feedline.transforms.draws import Draws
from feedline.transforms.items import Items, change_pictures
from feedline.transforms.options import number

_BLOCK = 1024


class Normalize(BuiltIn):
    """Turns values into float32 `(x * scale - mean) / std`.

    Examples:
        >>> pixel = fl.from_arrays({"x": np.uint8([[[[0, 255]]]])})
        >>> pixel.map(fl.Normalize(0.5, 0.5, scale=1 / 255, on="x"))[0]["x"].tolist()
        [[[-1.0, 1.0]]]

    Args:
        mean: What is subtracted after scaling: one number, or an array that varies along the last
            axes, such as one for each channel.
        std: What the difference is divided by, given like `mean`. None of it may be 0.
        scale: What the values are first multiplied by. Use `1 / 255` for uint8 pictures if `mean`
            and `std` are of values from 0 to 1, and 1 if they are in the stored units.
        on: The name of the column to change, or a list of them. By default it is the dataset's one
            image.
    """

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
        self._stage = Scaling(number("scale", scale), tuple(means.flat), tuple(stds.flat))

    def changes(self, batch: UserBatch, targets: Specs, draws: Draws) -> UserBatch:
        return {name: self._normalized(batch[name], name, spec) for name, spec in targets.items()}

    def spec_after(self, name: str, spec: Spec) -> Spec:
        if spec.axes[-3:] == ("channel", "y", "x") and len(self._shape) == 1:
            raise channels_first_error(name)  # The means would run along the width.
        last = spec.shape[max(spec.ragged, default=-1) + 1 :][::-1]
        sizes = itertools.zip_longest(self._shape[::-1], last[: len(self._shape)], fillvalue=0)
        if spec.dtype_name == "bytes" or any(size not in (None, own) for own, size in sizes):
            raise self._misfit(name, spec)
        return replace(spec, dtype=np.float32, class_names=None)

    def _misfit(self, name: str, spec: Spec) -> ArgumentError:
        return ArgumentError(
            f"Normalize has a mean of shape {self._shape}, but {name!r} is {spec}. It needs "
            "numbers whose last axes have that shape."
        )

    def _normalized(self, column: Column, name: str, spec: Spec) -> Any:
        waits = isinstance(innermost(column), Deferred | list)
        waits |= spec.kind == "image" and spec.axes[-1] == "channel"  # Later steps may join it.
        if waits and spec.axes[-2:] in (("y", "x"), ("x", "channel")) and len(self._shape) < 2:
            return change_pictures(column, name, spec, self._later)
        items = Items.of(resolved(column))
        if isinstance(items.values, list):
            arrays = (np.asarray(array)[None] for array in items.values)
            return items.rebuilt([self._normalized(array, name, spec)[0] for array in arrays])
        values = np.asarray(items.values)
        if (
            values.dtype.kind not in "biuf"
            or values.shape[1:][values.ndim - 1 - len(self._shape) :] != self._shape
        ):
            raise self._misfit(name, spec_of(column))
        if not values.size:
            return items.rebuilt(values.astype(np.float32))
        rows = values.reshape(len(values), 1, -1, len(self._stage.means))
        if rows[0].size < _BLOCK and values.size < 1 << 31:
            rows = rows.reshape(1, 1, -1, rows.shape[3])
        rows = rows if rows.dtype in ("u1", "u2", "f4") else memory.copied(rows, np.float32)
        return items.rebuilt(self._stage(Pixels.of(rows), rows).stacked().reshape(values.shape))

    def _later(self, pictures: Pictures, _: Items) -> Pictures:
        return pictures.workable().then(self._stage, dtype=np.dtype(np.float32))
