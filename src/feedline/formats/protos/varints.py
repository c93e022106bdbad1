"""Decoding a packed run of varints."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from feedline.core.types import Bytes
from feedline.formats.protos.wire import MALFORMED, TOP_BITS, first_varint, read_varint
from feedline.jit.kernel import helper, inline
from feedline.jit.native import (
    CACHE_LINE,
    array_at,
    call_llvm,
    count_ones,
    high_bits,
    intrinsic,
    load8,
    load64,
    prefetch,
    shift_right,
    store64,
    trailing_zeros,
    word_pointer,
)
from feedline.jit.processors import has_feature

_FEW_BYTES = 16
_WINDOW = 64
_STRIDE = 56  # A varint of eight bytes that starts before this ends in the window.
_INDEX = ir.IntType(32)
_VECTOR = ir.VectorType(ir.IntType(8), _WINDOW)


@helper
def read_varints(data: Bytes, start: int, stop: int, out: int, room: int) -> int:
    """Store at `out` as many values as fit in `room`. Returns how many there are, or MALFORMED."""
    values, count = array_at(out, 8 * max(0, room), np.uint8), 0
    if stop - start > _FEW_BYTES and load8(data, stop - 1) < 0x80:
        if _has_byte_moves():
            start, count = _read_windows(data, start, stop, values)
        more = 0
        for position in range(start, stop, _WINDOW):
            more += count_ones(_last_bytes(data, position, stop))
        fits = count + more <= room
        if not more or (fits and _read_short_varints(data, start, stop, values[8 * count :], more)):
            return count + more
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


@inline
def _read_windows(data: Bytes, position: int, stop: int, values: Bytes) -> tuple[int, int]:
    """Decode until a varint is longer than eight bytes or `values` is nearly full.

    Returns where the next varint starts, and the count. Windows lie at a fixed stride, so none
    waits for the one before.
    """
    to, first = 0, 1
    while position < stop:
        more = high_bits(data, position)
        live = (1 << min(_STRIDE, stop - position)) - 1
        starts = (~more << 1 | first) & live
        over_four = more & more >> 1 & more >> 2 & more >> 3
        if over_four & over_four >> 4 & live or to + 8 * _WINDOW > len(values):
            return position + trailing_zeros(~more << 1 | first), to >> 3
        count = count_ones(starts)
        if over_four & live:
            for number in range(0, count, 16):
                _sixteen_long(data, position, values, to + 8 * number, starts, number)
        else:
            _thirty_two_short(data, position, values, to, starts, 0)
            if count > 32:
                _thirty_two_short(data, position, values, to + 8 * 32, starts, 32)
        for line in range(0, 4 * CACHE_LINE, CACHE_LINE):
            prefetch(values.ctypes.data + to + 32 * CACHE_LINE + line)
        position, to, first = position + _STRIDE, to + 8 * count, ~more >> _STRIDE - 1 & 1
    return stop, to >> 3


@intrinsic
def _has_byte_moves(_: Any) -> Any:
    """`_has_byte_moves()` is a constant: whether the processor has AVX-512's moves of bytes."""
    return types.boolean(), lambda *_: ir.IntType(1)(has_feature("avx512vbmi2"))


def _decoder(width: int) -> Any:
    """Return an intrinsic that decodes two vectors of varints of up to `width` bytes each.

    Of those that are marked to start in the 64 bytes at `start`, it takes them from number `first`.
    """
    lanes, places = _WINDOW // width, range(_WINDOW)
    words, wide = ir.VectorType(ir.IntType(8 * width), lanes), ir.VectorType(ir.IntType(64), lanes)
    pairs, fours = (ir.VectorType(ir.IntType(8 * n), _WINDOW // n) for n in (2, 4))

    def values_of(builder: Any, picked: Any) -> Any:
        """Emit what `first_varint` does, for each word."""
        tops, word = (
            builder.bitcast(_VECTOR([-128] * _WINDOW), words),
            builder.bitcast(picked, words),
        )
        ends = builder.and_(builder.not_(word), tops)
        own = builder.xor(ends, builder.sub(ends, words([1] * lanes)))
        word = builder.bitcast(builder.and_(builder.and_(word, own), builder.not_(tops)), _VECTOR)
        weights = _VECTOR([1, -128] * 32), pairs([1, 1 << 14] * 16)
        word = call_llvm(builder, "llvm.x86.avx512.pmaddubs.w.512", pairs, weights[0], word)
        word = call_llvm(builder, "llvm.x86.avx512.pmaddw.d.512", fours, word, weights[1])
        if width == 4:
            return builder.zext(word, wide)
        word = builder.bitcast(word, wide)
        high = builder.shl(builder.lshr(word, wide([32] * lanes)), wide([28] * lanes))
        return builder.or_(builder.and_(word, wide([0xFFFFFFFF] * lanes)), high)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        if not has_feature("avx512vbmi2"):
            return

        def pick(vector: Any, which: Any) -> Any:
            return call_llvm(builder, "llvm.x86.avx512.permvar.qi.512", _VECTOR, vector, which)

        window = word_pointer(context, builder, signature, arguments, _VECTOR)
        window = builder.load(window, align=1)
        out = word_pointer(context, builder, signature, arguments, ir.ArrayType(wide, 2), 2)
        marks = builder.bitcast(arguments[4], ir.VectorType(ir.IntType(1), _WINDOW))
        compress = "llvm.x86.avx512.mask.compress.v64i8"
        starts = call_llvm(builder, compress, _VECTOR, _VECTOR(list(places)), window, marks)
        first = builder.trunc(arguments[5], _VECTOR.element)
        first = builder.insert_element(_VECTOR(None), first, _INDEX(0))
        first = pick(first, _VECTOR(None))
        for k in range(2):
            own = builder.add(first, _VECTOR([k * lanes + place // width for place in places]))
            own = builder.add(pick(starts, own), _VECTOR([place % width for place in places]))
            to = builder.gep(out, [_INDEX(0), _INDEX(k)])
            builder.store(values_of(builder, pick(window, own)), to, align=1)

    def decode(_: Any, data: Any, start: Any, values: Any, to: Any, marks: Any, first: Any) -> Any:
        return types.void(data, types.int64, values, *[types.int64] * 3), generate

    return intrinsic(decode)


_thirty_two_short, _sixteen_long = _decoder(4), _decoder(8)
