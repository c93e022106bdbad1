"""Crops, flips and one resize as one mapping, and the source pixels behind each output pixel."""

import math

import numpy as np

from feedline.core.types import Array, Flags, Floats, Ints, Struct, f32
from feedline.jit.kernel import brief_kernel, helper
from feedline.jit.native import array_at
from feedline.media.images.byte_simd import BITS

# Pillow's modes come first, and the filters lie together.
NEAREST, ANTIALIAS, BICUBIC, LANCZOS, LANCZOS3, AREA, HALF_PIXEL, LEGACY, ALIGN_CORNERS = range(9)
MODES = {
    "antialias": ANTIALIAS,
    "bicubic": BICUBIC,
    "lanczos": LANCZOS,
    "nearest": NEAREST,
    "area": AREA,
    "lanczos3": LANCZOS3,
    "half_pixel": HALF_PIXEL,
    "legacy": LEGACY,
    "align_corners": ALIGN_CORNERS,
}

Taps = tuple[Array, Floats, int]
"""The taps and weights that `find_taps` fills in, and the most taps of one output pixel."""

AXIS = np.dtype(
    [
        ("low", "i4"),  # First, this window of the source is taken,
        ("size", "i4"),
        ("mirror", "i4"),  # and perhaps mirrored.
        ("full", "i4"),  # Then it is resized to so many pixels.
        ("first", "i4"),  # Last, these are kept,
        ("count", "i4"),
        ("reverse", "i8"),  # and perhaps reversed. Not every mode of resizing is symmetric.
    ]
)
"""A geometry is `[N, 2]` of these, for rows and columns."""


def whole(sizes: Ints) -> Array:
    """Return the geometry that changes nothing in pictures of these sizes."""
    geometry = np.zeros((len(sizes), 2), AXIS)
    _crop(geometry, np.zeros(sizes.shape, np.int64), sizes, False, geometry)
    return geometry


def cropped(geometry: Array, corners: Ints, sizes: Ints, *, resized: bool) -> Array:
    """Return `geometry` followed by a crop, which must lie inside."""
    changed = np.empty_like(geometry)
    _crop(geometry, corners, sizes, resized, changed)
    return changed


def flipped(geometry: Array, which: Flags, axis: int, *, resized: bool) -> Array:
    """Return `geometry` followed by a flip of some pictures along y, which is 0, or x."""
    changed = geometry.copy()
    changed["reverse" if resized else "mirror"][:, axis] ^= which
    return changed


def resized(geometry: Array, sizes: Ints) -> Array:
    """Return `geometry` followed by a resize. It must have none yet."""
    changed = np.empty_like(geometry)
    _resize(geometry, sizes, changed)
    return changed


@brief_kernel
def _crop(geometry: Array, corners: Ints, sizes: Ints, resized: bool, changed: Array) -> None:
    for i in range(len(geometry)):
        for k in range(2):
            changed[i, k] = geometry[i, k]
            axis, skip, count = changed[i, k], corners[i, k], sizes[i, k]
            if axis["reverse"] if resized else axis["mirror"]:
                skip = axis["count"] - skip - count
            axis["first"] += skip * resized
            axis["count"] = count
            if not resized:
                axis["low"] += skip
                axis["size"] = axis["full"] = count


@brief_kernel
def _resize(geometry: Array, sizes: Ints, changed: Array) -> None:
    for i in range(len(geometry)):
        for k in range(2):
            changed[i, k] = geometry[i, k]
            changed[i, k]["full"] = changed[i, k]["count"] = sizes[i, k]


@helper
def is_filter(mode: int) -> bool:
    """Return whether the mode weighs a run of pixels, which grows as the picture shrinks."""
    return ANTIALIAS <= mode <= AREA


@helper
def is_pillows(mode: int) -> bool:
    """Return whether the mode is one of Pillow's, which resamples bytes in fixed point."""
    return mode <= LANCZOS


@helper
def most_taps(axis: Struct, mode: int, shrink: int) -> int:
    """Return how many source pixels may count towards one output pixel."""
    scale = axis["size"] / shrink / axis["full"]
    return 2 * math.ceil(_radius(mode, scale)) + 1 if is_filter(mode) else 2


@helper
def taps_at(address: int, count: int, most: int) -> Taps:
    """Return room for the taps of so many output pixels. It takes `taps_size` bytes."""
    taps = array_at(address, 2 * count, np.int32)
    return taps, array_at(address + 8 * count, (count + 2) * most, np.float32), most


@helper
def taps_size(count: int, most: int) -> int:
    """Return the bytes of such taps."""
    return 4 * (count + 2) * (2 + most)


@helper
def _radius(mode: int, scale: float) -> float:
    """Return how far a filter reaches either way, in source pixels."""
    lobes = 3 if LANCZOS <= mode <= LANCZOS3 else 2 if mode == BICUBIC else 1
    return (scale + 1) / 2 if mode == AREA else lobes * max(scale, 1.0)


@helper
def find_taps(
    axis: Struct, mode: int, nearest: bool, fixed: bool, shrink: int, found: Taps
) -> tuple[int, int]:
    """Fill in two source pixels for each output pixel, and return the range that they span.

    With a filter, they are the first and last of a run, with a row of weights, which are int32 if
    `fixed`. Otherwise one weight says how far to go from the first to the second. The weights must
    have two rows to spare. The source is `1 / shrink` of its size.
    """
    taps, weights, width = found
    exact = array_at(weights[axis["count"] * width :].ctypes.data, width, np.float64)
    integers = array_at(weights.ctypes.data, len(weights), np.int32)
    low, end = axis["low"] // shrink, (axis["low"] + axis["size"] + shrink - 1) // shrink
    cut = end * shrink - axis["low"] - axis["size"] if axis["mirror"] else axis["low"] % shrink
    size, count = end - low, axis["count"]
    start, extent, full = cut / shrink, axis["size"] / shrink, axis["full"]
    scale = (extent - 1) / max(full - 1, 1) if mode == ALIGN_CORNERS else extent / full
    half = 0.5 if mode <= HALF_PIXEL else 0.0
    least, most = end, low
    summed = scale / 2  # Pillow adds up its steps, and the errors of that sum decide ties.
    for _ in range(axis["first"] if nearest else 0):
        summed += scale
    for k in range(count):
        i, j = count - 1 - k if axis["reverse"] else k, axis["first"] + k
        centre = start + (j + half) * scale + (0.5 - half)
        if nearest:
            a = b = min(int(summed if is_pillows(mode) else centre), size - 1)
            summed += scale
        elif is_filter(mode):
            centre = size - centre if axis["mirror"] else centre
            a, b = _weigh(mode, centre, scale, size, exact)
            for t in range(np.uint64(b - a + 1)):
                if fixed:
                    integers[np.uint64(i * width) + t] = np.floor(exact[t] * (1 << BITS) + 0.5)
                else:
                    weights[np.uint64(i * width) + t] = exact[t]
        else:  # TensorFlow's arithmetic, in float32.
            at = f32(j + half) * f32(scale) - f32(half) + f32(start)
            below = int(at) - (at < int(at))
            weights[i] = at - f32(below)
            a, b = min(max(below, 0), size - 1), min(max(below + (at > below), 0), size - 1)
        if axis["mirror"] and (nearest or not is_filter(mode)):
            a, b = size - 1 - a, size - 1 - b
        taps[2 * i], taps[2 * i + 1] = low + a, low + b
        least, most = min(least, low + min(a, b)), max(most, low + max(a, b))
    return least, most + 1


@helper
def _weigh(mode: int, centre: float, scale: float, size: int, weights: Array) -> tuple[int, int]:
    """Fill in the weights of a filter around `centre`, and return its first and last pixels."""
    radius, step = _radius(mode, scale), 1 / max(scale, 1.0)
    first = min(max(int(centre - radius + 0.5), 0), size - 1)
    count = max(1, min(int(centre + radius + 0.5), size) - first)
    start, total = first + 0.5 - centre, 0.0
    if mode == BICUBIC:
        for t in range(count):
            x = abs(start + t) * step
            weights[t] = (1.5 * x - 2.5) * x * x + 1 if x < 1 else (2 - x) * (2 - x) * (1 - x) / 2
    elif LANCZOS <= mode <= LANCZOS3:
        _lanczos(start * step * (math.pi / 3), step * (math.pi / 3), weights[:count])
    else:  # A triangle, or for areas the length by which two pixels overlap.
        top = min(scale, 1.0) if mode == AREA else radius
        for t in range(count):
            weights[t] = max(1e-30, min(radius - abs(start + t), top))
    for t in range(count):
        total += weights[t]
    share = 1 / total
    for t in range(count):
        weights[t] *= share
    return first, first + count - 1


@helper
def _lanczos(start: float, step: float, weights: Array) -> None:
    """Fill in Lanczos's filter of three lobes, which at the angle `a` is `sin(a) sin(3a) / 3a**2`.

    The angle is a third of pi times the distance.
    """
    before, sine, twice_cosine = math.sin(start - step), math.sin(start), 2 * math.cos(step)
    for t in range(len(weights)):
        angle, square = start + t * step, sine * sine
        weights[t] = square * (1 - 4 / 3 * square) / (angle * angle) if abs(angle) > 1e-4 else 1
        before, sine = sine, twice_cosine * sine - before
