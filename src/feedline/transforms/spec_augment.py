"""The transform that masks stretches of time and bands of frequencies."""

from typing import Literal

import numpy as np

from feedline.arrays.batches import as_ragged
from feedline.arrays.deferred import resolved
from feedline.arrays.specs import Spec, Specs
from feedline.arrays.types import UserBatch
from feedline.core.errors import ArgumentError
from feedline.core.options import one_of, whole_number
from feedline.core.types import Array, Ints
from feedline.jit import memory
from feedline.jit.kernel import kernel
from feedline.transforms.base import BuiltIn, On
from feedline.transforms.draws import Draws
from feedline.transforms.items import Items
from feedline.transforms.options import number
from feedline.transforms.spectrogram import spectrograms_in

_MOST_MASKS = 1024


class SpecAugment(BuiltIn):
    """Masks random stretches of time and bands of frequencies in a spectrogram (Park et al., 2019).

    Examples:
        >>> ones = fl.from_arrays({"x": np.ones((1, 300, 80), np.float32)})
        >>> masked = ones.map(fl.SpecAugment(time_masks=0, freq_masks=1, on="x"))[0]["x"]
        >>> bool((masked == masked[0]).all() and masked[0].sum() >= 80 - 27)
        True

    Each mask gets a width from 0 to its limit, and then a place where it fits. Masks may overlap.
    Put it before `Pad`, so that none falls on padding. It does not warp time.

    Args:
        time_masks: The number of stretches of time to mask.
        time_width: The most frames in each.
        time_share: The largest share of a row's frames in each.
        freq_masks: The number of bands to mask.
        freq_width: The most frequencies in each.
        cap: How `time_share`, or a small spectrogram, limits a mask. `"range"` draws the width from
            a smaller range. `"width"` draws it from the whole range and then cuts it, which masks
            more.
        fill: The value of what is masked. After `Standardize`, 0 is the mean.
        on: The name of a column of floats as `[time, frequency]`, or a list of them, which share
            their draws. By default it is all results of `Spectrogram`.
    """

    scope = "row"
    random = True

    def __init__(
        self,
        *,
        time_masks: int = 2,
        time_width: int = 100,
        time_share: float = 1,
        freq_masks: int = 2,
        freq_width: int = 27,
        cap: Literal["range", "width"] = "range",
        fill: float = 0,
        on: On = None,
    ) -> None:
        super().__init__(on)
        self._time_masks = whole_number("time_masks", time_masks, most=_MOST_MASKS)
        self._freq_masks = whole_number("freq_masks", freq_masks, most=_MOST_MASKS)
        self._time_width = whole_number("time_width", time_width)
        self._freq_width = whole_number("freq_width", freq_width)
        self._share, self._fill = number("time_share", time_share, 0, 1), number("fill", fill)
        self._cuts = one_of("cap", cap, ["range", "width"]) == "width"

    def targets(self, given: Specs) -> dict[str, Spec]:
        return super().targets(given) if self.on else spectrograms_in(given, "SpecAugment")

    def spec_after(self, name: str, spec: Spec) -> Spec:
        fits = spec.axes[-2:] in [(a, b) for a in ("time", None) for b in ("frequency", None)]
        if (
            not fits
            or len(spec.axes) - 1 in spec.ragged
            or spec.dtype not in (None, np.dtype("f4"))
        ):
            raise ArgumentError(
                f"SpecAugment needs float32 as [time, frequency], but {name!r} is {spec}. Put "
                "Spectrogram before it, or read stored features as Steps(Fixed('float32', size))."
            )
        return spec

    def changes(self, batch: UserBatch, targets: Specs, draws: Draws) -> UserBatch:
        units = draws.uniform(shape=(self._time_masks + self._freq_masks, 2))
        changed: UserBatch = {}
        for name, spec in targets.items():
            outer = Items.of(resolved(batch[name]), len(spec.axes) - 2)
            rows = as_ragged(outer.values)
            offsets, values = rows.checked_offsets(), memory.copied(np.asarray(rows.values))
            in_time, in_frequency = np.split(outer.spread(units), [self._time_masks], axis=1)
            times = self._masks(in_time, np.diff(offsets)[:, None], self._time_width, self._share)
            bands = self._masks(in_frequency, np.array(values.shape[-1]), self._freq_width, 1)
            if values.size:
                _mask(values, offsets, times, bands, self._fill)
            changed[name] = outer.rebuilt(rows.with_values(values))
        return changed

    def _masks(self, units: Array, sizes: Ints, width: int, share: float) -> Ints:
        """Return `[rows, masks, 2]`: where each mask starts and stops."""
        limits = np.minimum(width, (sizes * share).astype(np.int64))
        drawn = units[..., 0] * ((width if self._cuts else limits) + 1)
        widths = np.minimum(drawn.astype(np.int64), limits)
        starts = (units[..., 1] * (sizes - widths + 1)).astype(np.int64)
        return np.ascontiguousarray(np.stack([starts, starts + widths], axis=-1))


@kernel
def _mask(values: Array, offsets: Ints, times: Ints, bands: Ints, fill: float) -> None:
    for row in range(len(offsets) - 1):
        frames = values[offsets[row] : offsets[row + 1]]
        for mask in range(times.shape[1]):
            for t in range(times[row, mask, 0], times[row, mask, 1]):
                for k in range(frames.shape[1]):
                    frames[t, k] = fill
        for t in range(len(frames)):
            for mask in range(bands.shape[1]):
                for k in range(bands[row, mask, 0], bands[row, mask, 1]):
                    frames[t, np.uint64(k)] = fill
