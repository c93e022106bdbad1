"""Cuts sounds into frames, and sums the spectrum of each in bands of frequencies."""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple, Self, TypeAlias

import numpy as np

from feedline.core.types import Array, Ints
from feedline.jit import memory
from feedline.jit.kernel import helper, kernel
from feedline.media.audio.fourier import LANES, Plan, power_spectra
from feedline.media.images.simd import load16, plus, scaled, store16, transpose16

Padding: TypeAlias = Literal["reflect", "zeros", "end"] | None


class Bands(NamedTuple):
    """Filters without the zeros around them."""

    bounds: Ints
    """`[bands, 2]`: the first frequency of each filter, and the one after its last."""
    weights: Array
    """The weights of those frequencies, end to end."""

    @classmethod
    def of(cls, filters: Array) -> Self:
        """Take `[bands, frequencies]` weights."""
        used = map(np.flatnonzero, filters)
        bounds = np.array([(at[0], at[-1] + 1) if len(at) else (0, 0) for at in used], np.int64)
        weights = [row[start:stop] for row, (start, stop) in zip(filters, bounds, strict=True)]
        return cls(bounds, np.concatenate(weights).astype(np.float32))

    @classmethod
    def single(cls, count: int) -> Self:
        """Return a band for each frequency."""
        return cls(np.arange(count)[:, None] + np.arange(2), np.ones(count, np.float32))


@dataclass(frozen=True, eq=False)
class Analysis:
    """How a sound becomes frames, and what is measured in each."""

    plan: Plan
    window: Array
    hop: int
    pad: Padding
    preemphasis: float
    magnitudes: bool

    @property
    def n_fft(self) -> int:
        return len(self.plan.roots)

    @property
    def start(self) -> int:
        """The sample at which the first frame's window starts."""
        centred = self.pad in ("reflect", "zeros")
        return (self.n_fft - len(self.window)) // 2 - self.n_fft // 2 if centred else 0

    def frames_in(self, samples: Ints) -> Ints:
        """Return the number of frames in sounds of these lengths."""
        spare = len(self.window) if self.pad is None else self.pad == "end"
        return np.where(samples > 0, np.maximum((samples - spare) // self.hop + 1, 0), 0)

    def spectra(self, samples: Array, offsets: Ints, frames: Ints, bands: Bands) -> Array:
        """Return `[frames, bands]` for sounds that lie end to end. `frames` has their offsets."""
        count, size = len(bands.bounds), -(-self.n_fft // LANES) * LANES
        result = memory.empty((int(frames[-1]), count), np.float32)
        stretch = memory.empty((LANES - 1) * self.hop + size, np.float32)
        # A vector that straddles two cache lines takes twice as long to load or store.
        room = LANES * (max(size, count) + LANES)
        work = memory.empty(3 * room + LANES, np.float32)
        work = work[-work.ctypes.data % 64 // 4 :][: 3 * room].reshape(3, room)
        framing = self.start, self.hop, int(self.pad == "reflect"), int(self.magnitudes)
        _analyse(
            samples, offsets, frames, framing, self.preemphasis, self.window, *self.plan, *bands,
            stretch, work, result,
        )  # fmt: skip
        return result


@kernel
def _analyse(
    samples: Array,
    offsets: Ints,
    frames: Ints,
    framing: tuple[int, int, int, int],
    preemphasis: float,
    window: Array,
    radices: Ints,
    roots: Array,
    bounds: Ints,
    weights: Array,
    stretch: Array,
    work: Array,
    result: Array,
) -> None:
    start, hop, reflect, magnitudes = framing
    tile, spare, powers = work[0], work[1], work[2]
    for row in range(len(offsets) - 1):
        sound = samples[offsets[row] : offsets[row + 1]]
        for first in range(frames[row], frames[row + 1], LANES):
            at = start + (first - frames[row]) * hop
            _copy_stretch(sound, at, reflect, np.float32(preemphasis), stretch)
            for k in range(0, len(window), LANES):
                transpose16(stretch[k:], hop, LANES, tile[k * LANES :], LANES)
            for k in range(len(window)):
                store16(tile, k * LANES, scaled(load16(tile, k * LANES), window[k]))
            # Where the zeros lie around a window changes only the phases.
            for i in range(len(window) * LANES, len(roots) * LANES):
                tile[np.uint64(i)] = 0
            power_spectra(tile, spare, radices, roots, powers)
            for i in range((len(roots) // 2 + 1) * LANES * magnitudes):
                powers[i] = math.sqrt(powers[i])
            _sum_bands(powers, bounds, weights, tile)
            for lane in range(min(LANES, frames[row + 1] - first)):
                frame = result[first + lane]
                for band in range(len(frame)):
                    frame[band] = tile[np.uint64(band * LANES + lane)]


@helper
def _copy_stretch(
    sound: Array, start: int, reflect: int, factor: np.float32, stretch: Array
) -> None:
    """Fill `stretch` with the samples from `start` on, emphasised first and then padded."""
    size, length = len(sound), len(stretch)
    low = min(max(1 - start, 0), length)
    high = min(max(size - start, low), length)
    now, before, inner = sound[start + low :], sound[start + low - 1 :], stretch[low:high]
    for i in range(len(inner)):
        inner[i] = now[i] - factor * before[i] if factor else now[i]
    period = max(2 * size - 2, 1)
    for outer in range(length - len(inner)):
        i = outer if outer < low else outer + len(inner)
        at = start + i
        if reflect:
            at = min(at % period, period - at % period)
        stretch[i] = sound[at] if 0 <= at < size else 0
        if 0 < at < size and factor:
            stretch[i] -= factor * sound[at - 1]


@helper
def _sum_bands(powers: Array, bounds: Ints, weights: Array, sums: Array) -> None:
    at = 0
    for band in range(len(bounds)):
        total = scaled(load16(powers, 0), np.float32(0))
        for k in range(bounds[band, 0], bounds[band, 1]):
            total = plus(total, scaled(load16(powers, k * LANES), weights[at]))
            at += 1
        store16(sums, band * LANES, total)
