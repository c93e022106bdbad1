"""From decoded rows to the rows of the result, in float32: along x first, and then along y.

That order gives TensorFlow's results bit for bit.
"""

import numpy as np

from feedline.core.kernel import helper, inline
from feedline.core.native import array_at, copy_bytes
from feedline.core.types import Array, Floats, Struct, f32
from feedline.images.lanes import LANES, load4, minus, plus, scaled, store4
from feedline.images.pixels import FLOAT32, UINT8, UINT16, load_floats, store_floats

NEAREST, BETWEEN_TWO, WEIGHTED = range(3)

Source = tuple[int, int, int, int, int, int, int]
"""Decoded pixels: an address, the bytes between rows, top, left, width, channels and type."""
Taps = tuple[Array, Floats, int]
"""What `find_taps` filled in, and the most taps of one output pixel."""


@helper
def floats_needed(columns: int, channels: int, target: Struct, ring_rows: int) -> int:
    """Return the scratch floats that `resample` needs for a source of so many columns."""
    channels = max(channels, target["channels"])
    return int(
        2 * (columns * channels + LANES) + (ring_rows + 2) * (target["width"] * channels + LANES)
    )


@helper
def copy_rows(source: Source, target: Struct) -> None:
    """Copy a source that already has the target's shape and type."""
    size = target["size"] // target["height"]
    out = array_at(target["address"], target["size"], np.uint8)
    for y in range(target["height"]):
        copy_bytes(out, y * size, array_at(source[0] + y * source[1], size, np.uint8), 0, size)


@helper
def resample(
    source: Source, down: Taps, across: Taps, kind: int, target: Struct, scratch: Floats
) -> None:
    """Draw the target."""
    address, stride, top, left, columns, stored, type_ = source
    (taps, weights, ring_rows), wanted, out_type = down, target["channels"], target["type"]
    if type_ not in (UINT8, UINT16, FLOAT32):  # Such values are only moved, as bytes.
        stored = wanted = stored * (type_ & 0xFF)
        type_ = out_type = UINT8
    channels = 1 if stored == 1 and wanted == 3 else wanted  # Grey is copied out last.
    room, count = columns * max(stored, wanted) + LANES, target["width"] * channels
    loaded, mixed, ring = scratch[:room], scratch[room : 2 * room], scratch[2 * room :]
    step = count + LANES
    blended, spread = ring[ring_rows * step :][:count], ring[(ring_rows + 1) * step :]
    done, row_size = -1, target["size"] // target["height"]
    for y in range(target["height"]):
        first, last = taps[2 * y], taps[2 * y + 1]
        for row in range(max(first, done + 1), last + 1):
            load_floats(address + (row - top) * stride, type_, loaded[: columns * stored])
            if stored != channels:
                _mix_channels(loaded, stored, mixed, channels, columns, type_)
            line = loaded if stored == channels else mixed
            _across(line, left, channels, across, kind, ring[row % ring_rows * step :])
        done = max(done, last)
        result = ring[first % ring_rows * step :][:count]
        if kind == BETWEEN_TWO:
            lower, weight = ring[last % ring_rows * step :], weights[y]
            for i in range(count):
                blended[i] = result[i] + (lower[i] - result[i]) * weight
        elif kind == WEIGHTED:
            weight = weights[y * ring_rows]
            for i in range(count):
                blended[i] = result[i] * weight
            for t in range(1, last - first + 1):
                lower, weight = ring[(first + t) % ring_rows * step :], weights[y * ring_rows + t]
                for i in range(count):
                    blended[i] += lower[i] * weight
        result = result if kind == NEAREST else blended
        if channels != wanted:
            for i in range(count):
                spread[3 * i] = spread[3 * i + 1] = spread[3 * i + 2] = result[i]
            result = spread[: 3 * count]
        store_floats(result, out_type, target["address"] + y * row_size)


@inline
def _across(line: Floats, left: int, channels: int, across: Taps, kind: int, out: Floats) -> None:
    """Resample one row. A store spills into the next pixel, so later channels go first."""
    taps, weights, width = across
    for lane in range((channels - 1) // LANES * LANES, -1, -LANES):
        shift = lane - left * channels
        if kind == NEAREST:
            for x in range(len(taps) // 2):
                store4(out, x * channels + lane, load4(line, taps[2 * x] * channels + shift))
        elif kind == BETWEEN_TWO:
            for x in range(len(taps) // 2):
                a = load4(line, taps[2 * x] * channels + shift)
                b = load4(line, taps[2 * x + 1] * channels + shift)
                store4(out, x * channels + lane, plus(a, scaled(minus(b, a), weights[x])))
        else:
            for x in range(len(taps) // 2):
                position, stop = taps[2 * x] * channels + shift, taps[2 * x + 1] * channels + shift
                t = np.uint64(x * width)
                total = scaled(load4(line, position), weights[t])
                while position < stop:
                    position, t = position + channels, t + np.uint64(1)
                    total = plus(total, scaled(load4(line, position), weights[t]))
                store4(out, x * channels + lane, total)


@inline
def luma(red: float, green: float, blue: float) -> float:
    """Return the grey of a colour."""
    return f32(0.299) * red + f32(0.587) * green + f32(0.114) * blue


@helper
def _mix_channels(
    line: Floats, stored: int, out: Floats, wanted: int, count: int, type_: int
) -> None:
    """Convert among grey and colour, with or without alpha. Alpha is dropped without blending."""
    opaque = 255 if type_ == UINT8 else 65535 if type_ == UINT16 else 1
    colour = int(stored >= 3)
    for x in range(count):
        at, to = x * stored, x * wanted
        red, green, blue = line[at], line[at + colour], line[at + 2 * colour]
        if wanted >= 3:
            out[to], out[to + 1], out[to + 2] = red, green, blue
        else:
            out[to] = luma(red, green, blue) if colour else red
        if wanted % 2 == 0:
            out[to + wanted - 1] = line[at + stored - 1] if stored % 2 == 0 else opaque
