"""Changes of each pixel's colour. All that follow one another share one pass over the picture."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from feedline.core.copies import replaced
from feedline.core.errors import RowError
from feedline.core.types import Array, Floats, Struct, f32, i64
from feedline.jit.kernel import helper, inline, kernel
from feedline.jit.native import array_at, copy_bytes
from feedline.media.images.lanes import (
    LANES,
    Lanes,
    aligned_zeros,
    floor,
    if_less,
    load,
    load_rgb,
    store,
    store_rgb,
)
from feedline.media.images.pictures import Pictures
from feedline.media.images.pixels import BLANK, FLOAT32, UINT8, Pixels, load_floats, store_floats

NOTHING, ADD, BRIGHTNESS, CONTRAST, SATURATION, HUE, SOLARIZE, SOLARIZE_ADD, POSTERIZE = range(9)
"""What a step does. Its amount is a sum, a factor, a share of the colour wheel, the least value to
invert, a sum for the values below 128, or the distance between the levels that are kept."""
UNROUNDED, NEAREST, PILLOW = range(3)
"""How a step leaves integers. Pillow rounds a grey to the nearest, and then the result down."""

STEP = np.dtype([("code", "i4"), ("rounding", "i4"), ("amount", "f4")])
_BLOCK = 1024  # Pixels at a time, which stay in the processor's first cache.
_GREEN, _BLUE = _BLOCK, 2 * _BLOCK


def steps_of(codes: ArrayLike, amounts: ArrayLike, rounding: ArrayLike) -> Array:
    """Return steps, in the shape that the three broadcast to."""
    steps = np.empty(np.broadcast(codes, amounts, rounding).shape, STEP)
    steps["code"], steps["amount"], steps["rounding"] = codes, amounts, rounding
    return steps


def toned(pictures: Pictures, steps: Array) -> Pictures:
    """Return pictures after `[N, K]` steps, of which each picture's last must round."""
    if pictures.stages and isinstance(pictures.stages[-1], Tones):
        steps = np.concatenate([pictures.parameters[-1], steps], axis=1)
        earlier = {"stages": pictures.stages[:-1], "parameters": pictures.parameters[:-1]}
        pictures = replaced(pictures, **earlier)
    return pictures.computed(Tones(steps.shape[1]), steps)


@dataclass(frozen=True)
class Tones:
    """The stage that runs so many steps on each picture. Alpha is kept."""

    count: int

    def __call__(self, pixels: Pixels, steps: Array) -> Pixels:
        check_colours(pixels.table)
        changed = Pixels.allocate(pixels.table)
        self.draw(pixels.table, steps, changed.table)
        return changed

    def draw(self, table: Array, steps: Array, targets: Array) -> None:
        """Fill the pictures in `targets`."""
        _tone(table, steps, aligned_zeros(7 * _BLOCK + self.count), targets)


def check_colours(table: Array) -> None:
    """Raise if a picture is neither grey nor RGB, with or without alpha."""
    for row in np.flatnonzero(table["channels"] > 4)[:1]:
        problem = "has more than four channels, so it has no colours. Leave it out of on=."
        raise RowError(row, problem)


@inline
def _clipped(value: Lanes, low: float, high: float) -> Lanes:
    """Return the nearest value from `low` to `high`. NaN stays."""
    value = if_less(value, low, low, value)
    return if_less(high, value, high, value)


@kernel
def _tone(table: Array, steps: Array, scratch: Floats, targets: Array) -> None:
    means = scratch[7 * _BLOCK :]
    for i in range(len(table)):
        picture, own, out, last = table[i], steps[i], i64(targets[i]["address"]), 0
        if picture["format"] == BLANK:
            continue
        start, address = 0, i64(picture["address"])
        for k in range(len(own)):
            if own[k]["code"] == CONTRAST:
                # The pass that finds the mean keeps its pixels, unless storing would round them.
                keeps = last > 0 and own[last - 1]["rounding"] != UNROUNDED
                mean = _run(picture, address, own, start, k, scratch, out * keeps, True)
                rounds = own[k]["rounding"] == PILLOW and picture["type"] != FLOAT32
                means[k] = int(mean + 0.5) if rounds else mean
                start, address = (k, out) if keeps else (start, address)
            last = k + 1 if own[k]["code"] != NOTHING else last
        if last:
            _run(picture, address, own, start, last, scratch, out, False)
        else:
            source = array_at(picture["address"], picture["size"], np.uint8)
            copy_bytes(array_at(out, len(source), np.uint8), 0, source, 0, len(source))


@helper
def _run(
    picture: Struct,
    address: int,
    steps: Array,
    start: int,
    stop: int,
    scratch: Floats,
    out: int,
    measures: bool,
) -> float:
    """Run some steps on the pixels at `address`, and store the result at `out` unless that is 0.

    If it `measures`, it returns the mean grey that the step at `stop` needs.
    """
    channels, type_ = i64(picture["channels"]), i64(picture["type"])
    pixels, size = i64(picture["height"]) * picture["width"], channels * (type_ & 0xFF)
    block, total = array_at(scratch.ctypes.data + 12 * _BLOCK, 4 * _BLOCK, np.float32), 0.0
    apart = i64(channels > 2)
    for first in range(0, pixels, _BLOCK):
        count = min(_BLOCK, pixels - first)
        direct = type_ == UINT8 and channels == 3 and count % LANES == 0
        values = array_at(block.ctypes.data, count * channels, np.float32)
        if direct:
            source = array_at(address + 3 * first, 3 * count, np.uint8)
            for i in range(0, count, LANES):
                red, green, blue = load_rgb(source, 3 * i)
                _put(scratch, i, red, green, blue)
        else:
            load_floats(address + first * size, type_, values)
            for i in range(0, count if channels == 3 else 0, LANES):
                red, green, blue = load_rgb(block, 3 * i)
                _put(scratch, i, red, green, blue)
            for i in range(0 if channels == 3 else count):
                at = channels * i
                scratch[i], scratch[_GREEN + i] = block[at], block[at + apart]
                scratch[_BLUE + i] = block[at + 2 * apart]
        for k in range(start, stop):
            if steps[k]["code"] != NOTHING:
                _apply(steps[k], scratch[7 * _BLOCK + k], type_, scratch, count)
        if out and direct:
            target = array_at(out + 3 * first, 3 * count, np.uint8)
            for i in range(0, count, LANES):
                red, green, blue = _get(scratch, i)
                store_rgb(target, 3 * i, red, green, blue)
        elif out:
            for i in range(0, count if channels == 3 else 0, LANES):
                red, green, blue = _get(scratch, i)
                store_rgb(block, 3 * i, red, green, blue)
            for i in range(0 if channels == 3 else count):
                at = channels * i
                block[at], block[at + apart] = scratch[i], scratch[_GREEN + i]
                block[at + 2 * apart] = scratch[_BLUE + i]
            store_floats(values, type_, out + first * size)
        if measures:
            whole = steps[stop]["rounding"] == PILLOW and type_ != FLOAT32
            total += _sum_of_grey(scratch, count, whole)
    return total / max(pixels, 1)


@helper
def _apply(step: Struct, mean: float, type_: int, planes: Floats, count: int) -> None:
    code, amount, whole = step["code"], step["amount"], type_ != FLOAT32
    high = f32(np.inf if not whole else 255 if type_ == UINT8 else 65535)
    rounds, half = whole and step["rounding"] != UNROUNDED, f32(0.5 * (step["rounding"] == NEAREST))
    limits = f32(0 if whole else -np.inf), high, rounds, half
    if BRIGHTNESS <= code <= SATURATION:  # Each blends with a grey: black, the mean or its own.
        grey = floor(0) + (mean if code == CONTRAST else f32(0))
        for i in range(0, count, LANES):
            r, g, b = _get(planes, i)
            if code == SATURATION:
                grey = _grey(r, g, b, whole and step["rounding"] == PILLOW)
            r, g = grey + amount * (r - grey), grey + amount * (g - grey)
            b = grey + amount * (b - grey)
            _put(planes, i, _kept(r, limits), _kept(g, limits), _kept(b, limits))
    elif code == HUE:
        for i in range(0, count, LANES):
            r, g, b = _get(planes, i)
            r, g, b = _turned(r, g, b, f32(6) * amount)
            _put(planes, i, _kept(r, limits), _kept(g, limits), _kept(b, limits))
    else:
        for plane in range(0, 3 * _BLOCK, _BLOCK):
            for i in range(plane, plane + count, LANES):
                value = load(planes, i)
                if code == ADD:
                    value = value + amount
                elif code == SOLARIZE:
                    value = if_less(value, amount, value, high - value)
                elif code == SOLARIZE_ADD:
                    value = if_less(value, 128, value + amount, value)
                else:
                    value = floor(value / amount) * amount
                store(planes, i, _kept(value, limits))


@inline
def _get(planes: Floats, i: int) -> tuple[Lanes, Lanes, Lanes]:
    return load(planes, i), load(planes, _GREEN + i), load(planes, _BLUE + i)


@inline
def _put(planes: Floats, i: int, red: Lanes, green: Lanes, blue: Lanes) -> None:
    store(planes, i, red)
    store(planes, _GREEN + i, green)
    store(planes, _BLUE + i, blue)


@inline
def _kept(value: Lanes, limits: tuple[float, float, bool, float]) -> Lanes:
    low, high, rounds, half = limits
    value = _clipped(value, low, high)
    return floor(value + half) if rounds else value


@inline
def _grey(red: Lanes, green: Lanes, blue: Lanes, whole: bool) -> Lanes:
    """Return the luma, by Pillow's weights, with which the sum is exact for bytes."""
    grey = red * (19595 / 65536) + green * (38470 / 65536) + blue * (7471 / 65536)
    return floor(grey + 0.5) if whole else grey


@helper
def _sum_of_grey(planes: Floats, count: int, whole: bool) -> float:
    """Return the sum, and spoil the planes."""
    for i in range(count, count + -count % LANES):
        planes[i] = planes[_GREEN + i] = planes[_BLUE + i] = 0
    sums, total = floor(0), 0.0
    for i in range(0, count, LANES):
        red, green, blue = _get(planes, i)
        sums = sums + _grey(red, green, blue, whole)
    store(planes, 0, sums)
    for i in range(LANES):
        total += planes[i]
    return total


@inline
def _turned(r: Lanes, g: Lanes, b: Lanes, sixths: float) -> tuple[Lanes, Lanes, Lanes]:
    most, least = if_less(r, g, g, r), if_less(r, g, r, g)
    most, least = if_less(most, b, b, most), if_less(least, b, least, b)
    spread = most - least
    lead = if_less(r, most, if_less(g, most, r - g + 4 * spread, b - r + spread + spread), g - b)
    hue = lead / if_less(spread, 1e-30, 1e-30, spread) + sixths
    red, green = most - spread * _shade(hue + 5), most - spread * _shade(hue + 3)
    return red, green, most - spread * _shade(hue + 1)


@inline
def _shade(sixths: Lanes) -> Lanes:
    """Return how much of the spread a channel lacks at this place on the colour wheel."""
    place = sixths - 6 * floor(sixths * (1 / 6))
    return _clipped(if_less(place, 2, place, 4 - place), f32(0), f32(1))
