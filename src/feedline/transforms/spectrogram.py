"""The transform that turns sound into its spectrum over time."""

import functools
import math
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Literal, get_args

import numpy as np
from numpy.typing import ArrayLike

from feedline.arrays.batches import as_ragged
from feedline.arrays.deferred import resolved
from feedline.arrays.ragged import RaggedArray
from feedline.arrays.runs import offsets_of, owners_of
from feedline.arrays.specs import Spec, Specs
from feedline.arrays.types import Column, UserBatch
from feedline.core.errors import ArgumentError
from feedline.core.options import one_of, whole_number
from feedline.core.types import Array, Ints
from feedline.media.audio.fourier import plan_for
from feedline.media.audio.mel import MelScale, mel_filters
from feedline.media.audio.spectra import Analysis, Bands, Padding
from feedline.transforms.base import BuiltIn, On
from feedline.transforms.draws import Draws
from feedline.transforms.items import Items, as_floats, flags_of
from feedline.transforms.op import FirstRow
from feedline.transforms.options import number

_LONGEST = 1 << 16


class Spectrogram(BuiltIn):
    """Replaces sound by its spectrogram or mel spectrogram, as float32 `[time, frequency]`.

    Examples:
        >>> tone = fl.from_arrays({"x": np.sin(np.arange(16000) * np.pi / 4)[None]})
        >>> frames = tone.map(fl.Spectrogram(400, 160, on="x"))[0]["x"]
        >>> frames.shape, int(frames[50].argmax())
        ((101, 201), 50)
        >>> tone.map(fl.Spectrogram(400, 160, mels=80, rate=16000, log="db", on="x")).columns
        {'x': float32 [time=101, frequency=80]}

    The defaults are torchaudio's. Sounds that vary in length give a `RaggedArray`.

    Args:
        n_fft: The length of the Fourier transform, which must be even.
        hop: The number of samples from one frame to the next.
        window: The length of a periodic Hann window, by default `n_fft`, or an array that is the
            window. A shorter window than `n_fft` is filled up with zeros.
        pad: `"reflect"` and `"zeros"` centre frame `t` on sample `t * hop`, and say what lies
            beyond the sound's ends. With None the window starts at that sample, and only whole
            windows count. `"end"` also counts those that pass the end, and adds zeros.
        preemphasis: The share of the previous sample that is first subtracted from each sample.
        power: 2 for the power of each frequency, or 1 for its magnitude.
        mels: The number of mel bands. By default all `n_fft // 2 + 1` frequencies are kept.
        mel_scale: Whose filters to use: `"htk"` for torchaudio's, `"slaney"` for librosa's and
            Whisper's, or `"tensorflow"` for those of `tf.signal`.
        f_min: The frequency in hertz at which the lowest mel band starts.
        f_max: The frequency at which the highest one ends, by default half the rate.
        rate: The sample rate, which mel bands need if the column is not an `Audio`.
        log: `"ln"`, `"log10"` or `"db"` to take the logarithm of `max(value + offset, floor)`.
        offset: What is added before the logarithm.
        floor: The least value whose logarithm is taken.
        top_db: Raises the values that lie more than so many decibels below their sound's largest.
        on: The name of the column to change, or a list of them. By default it is all sound.
    """

    default_kinds = ("audio",)
    scope = "row"
    makes_steps, keeps_lengths = True, False

    def __init__(
        self,
        n_fft: int,
        hop: int,
        *,
        window: int | ArrayLike | None = None,
        pad: Padding = "reflect",
        preemphasis: float = 0,
        power: Literal[1, 2] = 2,
        mels: int | None = None,
        mel_scale: MelScale = "htk",
        f_min: float = 0,
        f_max: float | None = None,
        rate: int | None = None,
        log: Literal["ln", "log10", "db"] | None = None,
        offset: float = 0,
        floor: float = 1e-10,
        top_db: float | None = None,
        on: On = None,
    ) -> None:
        super().__init__(on)
        if whole_number("n_fft", n_fft, least=2, most=_LONGEST) % 2:
            raise ArgumentError(
                f"n_fft must be even. For frames of {n_fft} samples, pass {n_fft + 1} and "
                f"window={n_fft}."
            )
        self.analysis = Analysis(
            plan_for(n_fft),
            _window_of(n_fft if window is None else window, n_fft),
            whole_number("hop", hop, least=1, most=_LONGEST),
            one_of("pad", pad, ["reflect", "zeros", "end", None]),
            number("preemphasis", preemphasis, 0, 1),
            one_of("power", power, [1, 2]) == 1,
        )
        self._mels = None if mels is None else whole_number("mels", mels, least=1, most=n_fft)
        self._scale: MelScale = one_of("mel_scale", mel_scale, get_args(MelScale))
        self._f_min = number("f_min", f_min, 0)
        self._f_max = None if f_max is None else number("f_max", f_max, 0)
        self._rate = None if rate is None else whole_number("rate", rate, least=1)
        factors = {None: 0, "ln": 1, "log10": 1 / math.log(10), "db": 20 / power / math.log(10)}
        self._factor = factors[one_of("log", log, factors)]
        self._offset, self._floor = number("offset", offset, 0), number("floor", floor, 0)
        self._depth = 0 if top_db is None else 10 ** (-number("top_db", top_db, 0) * power / 20)
        if mels is None and (f_min or f_max is not None or mel_scale != "htk"):
            raise ArgumentError("mel_scale, f_min and f_max describe mel bands. Give mels too.")
        if log is None and (offset or top_db is not None):
            raise ArgumentError("offset and top_db belong to the logarithm. Give log too.")

    def specs(self, given: Specs, first_row: FirstRow) -> Specs:
        specs = dict(given)
        for name, spec in self.targets(given).items():
            specs[name] = self.spec_after(name, spec)
            specs |= {flag: self._framed(given[flag]) for flag in _sample_flags(name, spec, given)}
        return specs

    def spec_after(self, name: str, spec: Spec) -> Spec:
        mono = spec.axes[-1:] == ("time",) or len(spec.axes) == 1
        if not mono or spec.sparse or getattr(spec.dtype, "kind", "f") not in "iuf":
            raise ArgumentError(
                f"Spectrogram needs the samples of one channel, but {name!r} is {spec}. Read it "
                "with Audio(channels=1), or as Steps(Fixed(dtype)) if it is a list of numbers."
            )
        framed, count = self._framed(spec), len(self._bands_for(name, spec).bounds)
        axes, shape = (*framed.axes, "frequency"), (*framed.shape, count)
        return Spec(
            "array", np.float32, axes, shape, spec.ragged, field=spec.field, padded=spec.padded
        )

    def inputs(self, given: Specs) -> Mapping[str, Collection[str]]:
        groups = [(n, *_sample_flags(n, spec, given)) for n, spec in self.targets(given).items()]
        return {name: group for group in groups for name in group}

    def changes(self, batch: UserBatch, targets: Specs, draws: Draws) -> UserBatch:
        changed: UserBatch = {}
        for name, spec in targets.items():
            outer = Items.of(resolved(batch[name]), len(spec.axes) - 1)
            sounds = as_ragged(outer.values)
            offsets = sounds.checked_offsets()
            frames = offsets_of(self.analysis.frames_in(np.diff(offsets)))
            bands = self._bands_for(name, spec)
            values = self.analysis.spectra(as_floats(sounds.values), offsets, frames, bands)
            if self._factor:
                self._take_logarithms(values, frames)
            results: dict[str, Column] = {name: values}
            for flag in _sample_flags(name, spec, batch):
                real = Items.of(batch[flag], len(spec.axes)).values
                results[flag] = real[self._middles(offsets, frames)]
            width = None if len(spec.axes) - 1 in spec.ragged else self._frames_in(sounds.width)
            rows = RaggedArray(values, frames, width)
            changed |= {key: outer.rebuilt(rows.with_values(v)) for key, v in results.items()}
        return changed

    def frames_rows_of(self, name: str, given: Specs) -> bool:
        """Return whether each row of a column is one sound that it cuts into frames."""
        return name in self.targets(given) and len(given[name].axes) == 1

    def _frames_in(self, samples: int | None) -> int | None:
        return samples and int(self.analysis.frames_in(np.array(samples)))

    def _framed(self, spec: Spec) -> Spec:
        shape = *spec.shape[:-1], self._frames_in(spec.shape[-1])
        return replace(spec, axes=(*spec.axes[:-1], "time"), shape=shape)

    def _middles(self, offsets: Ints, frames: Ints) -> Ints:
        """Return the sample in the middle of each frame, or else the last one of its sound."""
        rows, analysis = owners_of(frames), self.analysis
        starts = (np.arange(len(rows)) - frames[rows]) * analysis.hop + analysis.start
        middles = offsets[rows] + np.maximum(starts + len(analysis.window) // 2, 0)
        return np.asarray(np.minimum(middles, offsets[rows + 1] - 1))

    def _take_logarithms(self, values: Array, frames: Ints) -> None:
        if self._offset:
            values += self._offset
        np.maximum(values, self._floor, out=values)
        if self._depth:
            for sound in RaggedArray(values, frames):
                np.maximum(sound, sound.max(initial=0) * self._depth, out=sound)
        with np.errstate(divide="ignore"):  # A floor of 0 asks for infinities.
            np.log(values, out=values)
        if self._factor != 1:
            values *= self._factor

    def _bands_for(self, name: str, spec: Spec) -> Bands:
        if spec.rate and self._rate and spec.rate != self._rate:
            raise ArgumentError(
                f"Spectrogram has rate={self._rate}, but {name!r} is {spec}. To resample it, read "
                f"it with Audio(rate={self._rate})."
            )
        return _bands(
            self.analysis.n_fft,
            self._mels,
            spec.rate or self._rate,
            self._f_min,
            self._f_max,
            self._scale,
        )


def _sample_flags(name: str, spec: Spec, columns: Collection[str]) -> list[str]:
    """Return the flags that have a value for each sample. `_present/` has only axes of time."""
    flags = flags_of(name, spec, columns)
    return [flag for flag in flags if spec.axes[-1:] == ("time",) or flag.startswith("_mask/")]


def spectrograms_in(given: Specs, caller: str) -> dict[str, Spec]:
    """Return the columns that `Spectrogram` has made, which later transforms take by default."""
    if found := {name: spec for name, spec in given.items() if spec.axes[-1:] == ("frequency",)}:
        return found
    raise ArgumentError(
        f"{caller} finds no spectrogram among the columns {dict(given)}. Put Spectrogram before "
        "it, or name a column with on=."
    )


@functools.lru_cache(32)
def _bands(
    n_fft: int, mels: int | None, rate: int | None, low: float, high: float | None, scale: MelScale
) -> Bands:
    if mels is None:
        return Bands.single(n_fft // 2 + 1)
    if rate is None:
        raise ArgumentError(
            "Mel bands need the sample rate, and the column does not know it. Give Spectrogram "
            "the rate, as in rate=16000."
        )
    high = rate / 2 if high is None else high
    if not low < high <= rate / 2:
        raise ArgumentError(
            f"f_min={low:g} must be below f_max={high:g}, which can be at most {rate / 2:g} for "
            f"sound at {rate} Hz."
        )
    return Bands.of(mel_filters(mels, n_fft, rate, low, high, scale))


def _window_of(window: int | ArrayLike, n_fft: int) -> Array:
    if np.ndim(window) == 0:
        length = whole_number("window", window, least=2, most=n_fft)
        return np.hanning(length + 1)[:-1].astype(np.float32)
    weights = np.asarray(window)
    fits = weights.ndim == 1 and 0 < len(weights) <= n_fft and weights.dtype.kind in "iuf"
    if not (fits and np.isfinite(weights).all()):
        raise ArgumentError(
            f"window must be a length, or up to {n_fft} finite numbers, not {window!r:.200}."
        )
    return weights.astype(np.float32)
