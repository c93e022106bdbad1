"""Banks of triangular filters on the mel scale, by the conventions of three libraries."""

from typing import Literal, TypeAlias

import numpy as np

from feedline.core.types import Array

MelScale: TypeAlias = Literal["htk", "slaney", "tensorflow"]

# Slaney's scale has 15 even steps up to 1 kHz, and from there 27 for each factor of 6.4.
_KNEE, _KNEE_MELS, _LOG_STEP = 1000, 15, np.log(6.4) / 27


def mel_filters(
    count: int, n_fft: int, rate: int, low: float, high: float, scale: MelScale
) -> Array:
    """Return `[count, bins]`: the weight of each frequency in each filter."""
    bins = np.arange(n_fft // 2 + 1) * rate / n_fft
    first, last = _in_mels(np.array([low, high]), scale)
    corners = np.linspace(first, last, count + 2)
    if scale == "tensorflow":  # Its triangles are straight in mels, and the others' in hertz.
        bins = _in_mels(bins, scale)
    else:
        corners = _in_hertz(corners, scale)
    weights = np.array([np.interp(bins, corners[i : i + 3], [0, 1, 0]) for i in range(count)])
    return weights * (2 / (corners[2:] - corners[:-2])[:, None] if scale == "slaney" else 1)


def _in_mels(hertz: Array, scale: MelScale) -> Array:
    if scale != "slaney":
        return np.log1p(hertz / 700)  # The scale's constant factor would cancel.
    above = np.log(np.maximum(hertz / _KNEE, 1)) / _LOG_STEP
    return np.asarray(np.minimum(hertz / _KNEE, 1) * _KNEE_MELS + above)


def _in_hertz(mels: Array, scale: MelScale) -> Array:
    if scale != "slaney":
        return np.asarray(700 * np.expm1(mels))
    above = np.exp(np.maximum(mels - _KNEE_MELS, 0) * _LOG_STEP)
    return np.asarray(np.minimum(mels / _KNEE_MELS, 1) * _KNEE * above)
