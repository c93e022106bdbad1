"""What `resample` does with two taps on each axis, by AVX-512's permutation of bytes.

One instruction picks the taps of sixteen values from 128 bytes of a row. The results are the same.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from feedline.core.types import Array, Bytes, Floats, Struct, f32, i64
from feedline.jit.kernel import helper, inline
from feedline.jit.native import CACHE_LINE, array_at, call_llvm, copy_bytes, intrinsic, word_pointer
from feedline.jit.processors import has_feature
from feedline.media.images.geometry import Taps
from feedline.media.images.lanes import LANES, LANES_TYPE, Lanes, load, store
from feedline.media.images.pixels import FLOAT32, UINT8
from feedline.media.images.resample import Source

_AVAILABLE, _WINDOW = has_feature("avx512vbmi"), 128
# For each sixteen values, three runs of words: the bytes of their first and second taps, and their
# weights. Where their window starts is kept apart.
_PLAN = 3 * LANES


@helper
def can_permute(x: Struct, shrink: int, stored: int, type_: int, target: Struct) -> bool:
    """Return whether `permute` takes pixels of so many channels and this type, along an axis."""
    wanted, step = target["channels"], x["size"] / shrink / max(x["full"] - 1, 1)
    known = (type_ == UINT8 == target["type"]) or (
        type_ in (UINT8, FLOAT32) and target["type"] == FLOAT32
    )
    # Positions are found in float32, which is less than a pixel out up to this width.
    fits = x["size"] < 1 << 20 and target["width"] * wanted >= LANES
    span = ((LANES + wanted - 2) // wanted * step + 3) * stored * (type_ & 0xFF)
    alike = stored == wanted or (stored == 1 and wanted == 3)
    return bool(_AVAILABLE and known and alike and fits and span <= _WINDOW)


@helper
def floats_to_permute(columns: int, stored: int, target: Struct) -> int:
    """Return the scratch floats that `permute` needs for a source of so many columns."""
    vectors = target["width"] * target["channels"] // LANES + 1
    return int(vectors * (_PLAN + 1) + 2 * (columns * stored + _WINDOW) + CACHE_LINE)


@helper
def permute(
    source: Source, down: Taps, across: Taps, planned: bool, target: Struct, scratch: Floats
) -> None:
    """Fill the target with source pixels, weighted by the taps of each axis.

    If `planned`, the scratch is as the last call left it, for the same taps and kind of pixels.
    """
    address, stride, top, left, columns, stored, type_ = source
    (taps, weights, _), item = down, type_ & 0xFF
    count, length = i64(target["width"]) * target["channels"], columns * stored * item
    vectors, floats = (count + LANES - 1) // LANES, type_ == FLOAT32
    plans = scratch[-i64(scratch.ctypes.data) % CACHE_LINE // 4 :]
    words = array_at(i64(plans.ctypes.data), vectors * (_PLAN + 1), np.int32)
    starts, copies = words[vectors * _PLAN :], i64(plans[len(words) :].ctypes.data)
    if not planned:
        _plan(across, left, stored, item, target["channels"], words, plans)
    end = address + (max(taps[0], taps[1], taps[-2], taps[-1]) - top) * stride + length
    for y in range(len(taps) // 2):
        upper = _row(address + (taps[2 * y] - top) * stride, length, end, copies)
        lower = _row(address + (taps[2 * y + 1] - top) * stride, length, end, copies + length)
        rows = (
            array_at(upper, length + _WINDOW, np.uint8),
            array_at(lower, length + _WINDOW, np.uint8),
        )
        weight, small = weights[y], target["type"] == UINT8
        out = target["address"] + y * count * (target["type"] & 0xFF)
        for i in range(vectors):
            start, at = starts[np.uint64(i)], min(i * LANES, count - LANES)
            above = _across(rows[0], start, plans, i * _PLAN, floats)
            value = above + (_across(rows[1], start, plans, i * _PLAN, floats) - above) * weight
            if small:
                store(array_at(out, count, np.uint8), at, value + f32(0.5))
            else:
                store(array_at(out, count, np.float32), at, value)


@helper
def _plan(
    across: Taps, left: int, stored: int, item: int, wanted: int, words: Array, plans: Floats
) -> None:
    (taps, weights, _), count = across, len(across[0]) // 2 * wanted
    vectors, pixel = len(words) // (_PLAN + 1), stored * item
    for i in range(vectors):
        at = min(i * LANES, count - LANES)  # The last ones overlap those before.
        x, c, last = at // wanted, at % wanted, (at + LANES - 1) // wanted
        low = min(taps[2 * x], taps[2 * x + 1], taps[2 * last], taps[2 * last + 1])
        words[vectors * _PLAN + i] = (low - left) * pixel
        for k in range(i * _PLAN, i * _PLAN + LANES):
            for tap in range(2):
                byte = (taps[np.uint64(2 * x + tap)] - low) * pixel + min(c, stored - 1) * item
                words[np.uint64(k + tap * LANES)] = byte * 0x01010101 + 0x03020100
            plans[np.uint64(k + 2 * LANES)] = weights[np.uint64(x)]
            x, c = (x, c + 1) if c + 1 < wanted else (x + 1, 0)


@inline
def _row(address: int, length: int, end: int, spare: int) -> int:
    """Return the address of a row, or of a copy if a window could pass the end of the picture."""
    if address + length + _WINDOW <= end:
        return address
    row = array_at(address, length, np.uint8)
    copy_bytes(array_at(spare, length, np.uint8), 0, row, 0, length)
    return spare


@inline
def _across(row: Bytes, start: int, plans: Floats, at: int, floats: bool) -> Lanes:
    first = _picked(row, start, load(plans, at), floats)
    second = _picked(row, start, load(plans, at + LANES), floats)
    return first + (second - first) * load(plans, at + 2 * LANES)


@intrinsic
def _picked(_: Any, row: Any, start: Any, places: Any, floats: Any) -> Any:
    """`_picked(row, start, places, floats)` gives floats or bytes, by the bits of `places`."""
    line, words = ir.VectorType(ir.IntType(8), _WINDOW // 2), ir.VectorType(ir.IntType(32), LANES)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        if not _AVAILABLE:  # It is compiled all the same, by `feedline compile`.
            return arguments[2]
        window = word_pointer(context, builder, signature, arguments, ir.ArrayType(line, 2))
        pointers = (builder.gep(window, [words.element(0), words.element(i)]) for i in range(2))
        low, high = (builder.load(pointer, align=1) for pointer in pointers)
        name, lanes = "llvm.x86.avx512.vpermi2var.qi.512", arguments[2].type
        picked = call_llvm(builder, name, line, low, builder.bitcast(arguments[2], line), high)
        small = builder.and_(builder.bitcast(picked, words), words([0xFF] * LANES))
        return builder.select(
            arguments[3], builder.bitcast(picked, lanes), builder.sitofp(small, lanes)
        )

    return LANES_TYPE(row, types.int64, LANES_TYPE, types.boolean), generate
