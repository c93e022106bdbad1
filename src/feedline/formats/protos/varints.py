"""Decoding a packed run of varints."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from feedline.core.types import Bytes
from feedline.formats.protos.wire import MALFORMED, TOP_BITS, first_varint, read_varint
from feedline.jit.kernel import helper, inline
from feedline.jit.native import (
    array_at,
    call_llvm,
    count_ones,
    high_bits,
    intrinsic,
    leading_zeros,
    load8,
    load64,
    shift_right,
    store64,
    trailing_zeros,
    word_pointer,
)
from feedline.jit.processors import has_feature

_FEW_BYTES = 16
_WINDOW = 64
_VECTOR = ir.VectorType(ir.IntType(8), _WINDOW)


@helper
def read_varints(data: Bytes, start: int, stop: int, out: int, room: int) -> int:
    """Store at `out` as many values as fit in `room`. Returns how many there are, or MALFORMED."""
    values = array_at(out, 8 * max(0, room), np.uint8)
    if stop - start > _FEW_BYTES and load8(data, stop - 1) < 0x80:
        count = 0
        for position in range(start, stop, _WINDOW):
            count += count_ones(_last_bytes(data, position, stop))
        if count <= room and _read_short_varints(data, start, stop, values, count):
            return count
    count = 0
    while start < stop:
        value, start = read_varint(data, start, stop)
        if start < 0:
            return MALFORMED
        if count < room:
            store64(values, 8 * count, value)
        count += 1
    return count


@inline
def _last_bytes(data: Bytes, position: int, end: int) -> int:
    """Return a bit for each of the next 64 bytes, up to `end`, that ends a varint."""
    return int(~high_bits(data, position) & shift_right(-1, max(0, _WINDOW - (end - position))))


@helper
def _read_short_varints(data: Bytes, start: int, stop: int, values: Bytes, count: int) -> bool:
    """Decode `count` varints, and return whether none was longer than eight bytes."""
    # First each value gets the word that its varint starts, with no wait for the one before.
    to = 0
    while _can_spread() and start < stop and to + 8 * _WINDOW <= len(values):
        ends = _last_bytes(data, start, stop)
        if ends == 0:
            return False
        _spread(data, start, values, to, ends << 1 | 1, 0)
        if count_ones(ends) > 32:
            _spread(data, start, values, to + 8 * 32, ends << 1 | 1, 32)
        start, to = start + _WINDOW - leading_zeros(ends), to + 8 * count_ones(ends)
    for position in range(start, stop, _WINDOW):
        ends = _last_bytes(data, position, stop)
        while ends:
            store64(values, to, load64(data, start))
            start = position + 1 + trailing_zeros(ends)
            ends &= ends - 1
            to += 8
    too_long = 0
    for i in range(count):  # This loop is vectorised.
        word = load64(values, 8 * i)
        too_long |= (~word & TOP_BITS) == 0
        store64(values, 8 * i, first_varint(word))
    return too_long == 0


@intrinsic
def _can_spread(_: Any) -> Any:
    """`_can_spread()` is a constant: whether the processor has AVX-512's moves of single bytes."""
    return types.boolean(), lambda *_: ir.IntType(1)(has_feature("avx512vbmi2"))


@intrinsic
def _spread(_: Any, data: Any, start: Any, values: Any, to: Any, marks: Any, first: Any) -> Any:
    """Of the 64 bytes at `start`, store the word at each of 32 marked ones, from number `first`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        if not has_feature("avx512vbmi2"):
            return

        def pick(vector: Any, places: Any) -> Any:
            return call_llvm(builder, "llvm.x86.avx512.permvar.qi.512", _VECTOR, vector, places)

        lanes, eight = range(_WINDOW), ir.ArrayType(_VECTOR, 4)
        window = word_pointer(context, builder, signature, arguments, _VECTOR)
        window = builder.load(window, align=1)
        out = word_pointer(context, builder, signature, arguments, eight, 2)
        marks = builder.bitcast(arguments[4], ir.VectorType(ir.IntType(1), _WINDOW))
        compress = "llvm.x86.avx512.mask.compress.v64i8"
        starts = call_llvm(builder, compress, _VECTOR, _VECTOR(list(lanes)), window, marks)
        later = builder.icmp_signed("!=", arguments[5], arguments[5].type(0))
        for k in range(4):
            own = (_VECTOR([first + 8 * k + lane // 8 for lane in lanes]) for first in (32, 0))
            places = builder.add(
                pick(starts, builder.select(later, *own)), _VECTOR([lane % 8 for lane in lanes])
            )
            to = builder.gep(out, [ir.IntType(32)(0), ir.IntType(32)(k)])
            builder.store(pick(window, places), to, align=1)

    return types.void(data, types.int64, values, *[types.int64] * 3), generate
