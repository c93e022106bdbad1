"""The last steps of a picture in one pass: normalising, erasing, mixing and moving its channels.

As floats, a batch is too large for the processor's caches, so each pass costs more than its sums.
"""

import functools
import statistics
from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline.core.copies import replaced
from feedline.core.errors import RowError
from feedline.core.types import Array, Bytes, Floats, Ints, Struct, f32, i64
from feedline.jit.hashing import mix
from feedline.jit.kernel import helper, inline, kernel
from feedline.jit.native import array_at
from feedline.jit.streaming import end_streams, stream_bytes
from feedline.media.images.lanes import LANES, aligned_zeros, load, load_rgb, store
from feedline.media.images.pictures import Pictures
from feedline.media.images.pixels import BLANK, FLOAT32, Pixels, load_floats, store_floats
from feedline.media.images.warp import check_fill

Box = tuple[int, int, int, int]
"""Top, left, bottom and right, of which the last two lie outside."""

_BLOCK = 1024  # Pixels at a time, which stay in the processor's first cache.
_QUANTILES = 4096


@dataclass(frozen=True)
class Scaling:
    """The stage that gives float32 `(x * scale - mean) / std`."""

    scale: float
    means: tuple[float, ...]
    stds: tuple[float, ...]

    def __call__(self, pixels: Pixels, _: Array) -> Pixels:
        self.check(pixels.table)
        result = Pixels.allocate(pixels.table, FLOAT32)
        _normalize(pixels.table, f32(self.scale), self.pattern, result.table)
        return result

    @functools.cached_property
    def pattern(self) -> Floats:
        """The means and the stds, repeated to fill a block."""
        pattern = aligned_zeros(2, max(1, 3 * _BLOCK // len(self.means)), len(self.means))
        pattern[:] = np.array([self.means, self.stds])[:, None]
        return pattern.reshape(2, -1)

    def check(self, table: Array) -> None:
        """Raise if a picture's channels do not fit the means."""
        period = len(self.means)
        for row in np.flatnonzero(table["channels"] != period)[:1] if period > 1 else ():
            channels = table[row]["channels"]
            raise RowError(
                row, f"has {channels} channels, but Normalize has {period} means. Match them."
            )


@dataclass(frozen=True)
class Finish:
    """The stage that does these steps, in the order in which they are listed.

    If it erases, each picture's parameters are a `Box` and the key of its noise.
    """

    scaling: Scaling | None = None
    fill: tuple[float, ...] | None = None
    """The value of what is erased, or one for each channel. With none, it is normal noise."""
    shift: int = 0
    """How many pictures before each, round the ends, is the one to mix in. All must be alike."""
    weight: float = 1
    """The share of its own in each pixel."""
    pasted: Box = (0, 0, 0, 0)
    """The part that is all the other picture's."""
    planar: bool = False
    """Whether the result lies channel after channel, so that no stage can follow."""

    def __call__(self, pixels: Pixels, erasures: Array) -> Pixels:
        table, scaling = pixels.table, self.scaling or _UNSCALED
        scaling.check(table)
        check_fill(table, self.fill or ())
        result = Pixels.allocate(table, FLOAT32 if self.scaling else 0)
        erasures = np.zeros((len(table), 5), np.int64) if self.fill is None else erasures
        values = _noise() if self.fill == () else np.array(self.fill or [0], np.float32)
        scratch = aligned_zeros(2, _BLOCK * int(table["channels"].max()))
        terms = self.scaling is not None, f32(scaling.scale), scaling.pattern
        mixing = self.shift, f32(self.weight), f32(1 - self.weight), np.array(self.pasted)
        erasing, out = (erasures, values, self.fill == ()), (result.table, result.owner)
        _finish(table, terms, erasing, mixing, self.planar, scratch, out)
        return result


_UNSCALED = Scaling(1, (0,), (1,))


def ends_in_finish(pictures: Pictures) -> bool:
    """Return whether `finished` would join the last stage, and so save a pass."""
    return bool(pictures.stages) and isinstance(pictures.stages[-1], Scaling | Finish)


def finished(pictures: Pictures, erasures: Array | None = None, **steps: Any) -> Pictures:
    """Return pictures after more steps of a `Finish`, which must come after those that it has."""
    last = pictures.stages[-1] if pictures.stages else None
    last = Finish(last) if isinstance(last, Scaling) else last
    if isinstance(last, Finish) and (erasures is None or last.fill is None):
        erasures = pictures.parameters[-1] if erasures is None else erasures
        earlier = replaced(
            pictures, stages=pictures.stages[:-1], parameters=pictures.parameters[:-1]
        )
        return earlier.then(replaced(last, **steps), erasures)
    parameters = np.empty((len(pictures), 0)) if erasures is None else erasures
    return pictures.computed(Finish(**steps), parameters)


@functools.cache
def _noise() -> Floats:
    quantile = statistics.NormalDist().inv_cdf
    return np.array([quantile((i + 0.5) / _QUANTILES) for i in range(_QUANTILES)], np.float32)


@kernel
def _normalize(table: Array, scale: float, pattern: Floats, targets: Array) -> None:
    for row in range(len(table)):
        out = array_at(targets[row]["address"], targets[row]["size"] // 4, np.float32)
        if table[row]["format"] != BLANK:
            _load_scaled(table[row]["address"], table[row]["type"], scale, pattern, out)


@helper
def _load_scaled(address: int, type_: int, scale: float, pattern: Floats, floats: Floats) -> None:
    means, stds = pattern[0], pattern[1]
    for first in range(0, len(floats), len(means)):
        block = floats[first : first + len(means)]
        load_floats(address + first * (type_ & 0xFF), type_, block)
        whole = len(block) & -LANES
        for i in range(0, whole, LANES):
            store(block, i, (load(block, i) * scale - load(means, i)) / load(stds, i))
        for i in range(whole, len(block)):
            block[i] = (block[i] * scale - means[i]) / stds[i]


@kernel
def _finish(
    table: Array,
    terms: tuple[bool, float, Floats],
    erasing: tuple[Ints, Floats, bool],
    mixing: tuple[int, float, float, Ints],
    planar: bool,
    scratch: Floats,
    out: tuple[Array, Bytes],
) -> None:
    (shift, weight, rest, pasted), (targets, buffer) = mixing, out
    own, other = scratch[0], scratch[1]
    for row in range(len(table)):
        width, channels = i64(table[row]["width"]), i64(table[row]["channels"])
        pixels, partner = table[row]["height"] * width, (row - shift) % len(table)
        for first in range(0, pixels if table[row]["format"] != BLANK else 0, _BLOCK):
            count = min(_BLOCK, pixels - first)
            _load(table, row, first, count, terms, erasing, own)
            lines = _lines(pasted, width, first, count)
            if weight < 1 or lines[0] < lines[1]:
                _load(table, partner, first, count, terms, erasing, other)
            for i in range(0, count * channels if weight < 1 else 0, LANES):
                store(own, i, load(own, i) * weight + load(other, i) * rest)
            for y in range(lines[0], lines[1]):
                start, stop = _span(pasted, y * width - first, count)
                for i in range(start * channels, stop * channels):
                    own[np.uint64(i)] = other[np.uint64(i)]
            if not planar:
                _store(own, 0, count * channels, targets[row], first * channels, buffer)
                continue
            for i in range(0, count if channels == 3 else 0, LANES):
                planes = load_rgb(own, 3 * i)
                store(other, i, planes[0])
                store(other, _BLOCK + i, planes[1])
                store(other, 2 * _BLOCK + i, planes[2])
            for c in range(channels):
                for i in range(0 if channels == 3 else count):
                    other[c * _BLOCK + i] = own[i * channels + c]
                _store(other, c * _BLOCK, count, targets[row], c * pixels + first, buffer)
    end_streams()


@helper
def _load(
    table: Array,
    row: int,
    first: int,
    count: int,
    terms: tuple[bool, float, Floats],
    erasing: tuple[Ints, Floats, bool],
    block: Floats,
) -> None:
    """Fill `block` with a run of a picture's pixels, normalised and erased."""
    picture, (scales, scale, pattern), (erasures, values, noisy) = table[row], terms, erasing
    width, channels, box = i64(picture["width"]), i64(picture["channels"]), erasures[row]
    address = picture["address"] + first * channels * (picture["type"] & 0xFF)
    floats = array_at(i64(block.ctypes.data), count * channels, np.float32)
    if scales:
        _load_scaled(address, picture["type"], scale, pattern, floats)
    else:
        load_floats(address, picture["type"], floats)
    top, bottom = _lines(box, width, first, count)
    for y in range(top, bottom):
        start, stop = _span(box, y * width - first, count)
        for pixel in range(start, stop):
            for c in range(channels):
                pick = c if len(values) > 1 else 0
                if noisy:
                    pick = mix(box[4], (first + pixel) * channels + c) & _QUANTILES - 1
                floats[pixel * channels + c] = values[pick]


@inline
def _lines(box: Ints, width: int, first: int, count: int) -> tuple[int, int]:
    """Return the range of a box's lines that a run of pixels touches."""
    return max(box[0], first // width), min(box[2], (first + count - 1) // width + 1)


@inline
def _span(box: Ints, line: int, count: int) -> tuple[int, int]:
    """Return the range of a run's pixels that lie in a box, on the line that starts at `line`."""
    return max(line + box[1], 0), min(line + box[3], count)


@helper
def _store(floats: Floats, start: int, count: int, target: Struct, to: int, buffer: Bytes) -> None:
    source = i64(floats.ctypes.data) + 4 * start
    address = target["address"] + to * (target["type"] & 0xFF)
    if target["type"] == FLOAT32:
        offset = address - i64(buffer.ctypes.data)
        stream_bytes(buffer, offset, array_at(source, 4 * count, np.uint8), 0, 4 * count)
    else:
        store_floats(array_at(source, count, np.float32), target["type"], address)
