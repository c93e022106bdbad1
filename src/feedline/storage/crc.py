"""CRC-32C, through the processor's instruction where it has one."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from feedline.core.types import Array, Bytes
from feedline.jit.kernel import helper, inline
from feedline.jit.native import call_llvm, intrinsic, load64
from feedline.jit.processors import TRIPLE, has_feature

_POLYNOMIAL = 0x82F63B78
_ONES = 0xFFFFFFFF
_MASK_DELTA = 0xA282EAD8
_SHORT, _LONG = 128, 256  # The bytes in a stripe.


def _tables() -> tuple[Array, Array, Array, Array]:
    table = np.arange(256, dtype=np.uint32)
    for _ in range(8):
        table = (table >> 1) ^ (table & 1) * _POLYNOMIAL

    def after_zeros(states: Array, count: int) -> Array:
        for _ in range(count):
            states = (states >> 8) ^ table[states & 0xFF]
        return states

    by_byte = np.stack([after_zeros(table, 7 - i) for i in range(8)])
    parts = np.arange(256, dtype=np.uint32) << np.arange(0, 32, 8, dtype=np.uint32)[:, None]
    state, starts = _ONES, []
    for _ in range(8):
        for _ in range(8):  # Undo one zero bit.
            state = ((state ^ _POLYNOMIAL) << 1 | 1 if state >> 31 else state << 1) & _ONES
        starts.append(state)
    return (
        by_byte,
        after_zeros(parts, _SHORT),
        after_zeros(parts, _LONG),
        np.array(starts[::-1], "u4"),
    )


# `_BY_BYTE[i]` is the effect of byte `i` of a word. `_PAST_LONG[i]` moves byte `i` of a state past
# a stripe of zeros. `_STARTS[n]` is the state that `8 - n` zero bytes turn into the initial one.
_BY_BYTE, _PAST_SHORT, _PAST_LONG, _STARTS = _tables()


def _instruction() -> str | None:
    if TRIPLE.startswith("x86_64") and has_feature("sse4.2"):
        return "llvm.x86.sse42.crc32.64.64"
    on_arm = TRIPLE.startswith("aarch64") and has_feature("crc")
    if on_arm or TRIPLE.startswith("arm64-apple"):
        return "llvm.aarch64.crc32cx"
    return None


@intrinsic
def _by_instruction(_: Any, state: Any, word: Any) -> Any:
    """`_by_instruction(state, word)` is the next state, or a constant -1 with no instruction."""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        state, word = arguments
        if (name := _instruction()) is None:
            return word.type(-1)
        width = ir.IntType(64 if "x86" in name else 32)
        result = call_llvm(builder, name, width, builder.trunc(state, width), word)
        return builder.and_(builder.zext(result, word.type), word.type(_ONES))

    return types.int64(types.int64, types.int64), generate


@inline
def advance(state: int, word: int) -> int:
    """Return the state after eight more bytes."""
    result: int = _by_instruction(state, word)
    if result < 0:
        result = 0
        for i in range(8):
            result ^= _BY_BYTE[i, ((word ^ state) >> 8 * i) & 0xFF]
    return result


@inline
def _past(table: Array, state: int) -> int:
    result = 0
    for i in range(4):
        result ^= table[i, (state >> 8 * i) & 0xFF]
    return result


@inline
def _masked(state: int) -> int:
    crc = state ^ _ONES
    return ((crc >> 15 | crc << 17) + _MASK_DELTA) & _ONES


@inline
def word_checksum(word: int) -> int:
    """Return the masked CRC of one 64-bit word."""
    return _masked(advance(_ONES, word))


@helper
def checksum(data: Bytes, position: int, size: int) -> int:
    """Return the masked CRC of `size` bytes. Eight bytes must be readable at `position`."""
    end = position + size
    # The odd bytes go first, as one word with zeros in front, which spares a loop over them.
    odd = size & 7
    state = advance(_STARTS[odd], load64(data, position) << (63 - 8 * odd) << 1)
    position += odd
    # The instruction waits three cycles for the one before. Stripes do not wait for one another.
    while end - position >= 6 * _LONG:
        a = b = c = d = e = f = 0
        for i in range(position, position + _LONG, 8):
            a, b = advance(a, load64(data, i)), advance(b, load64(data, i + _LONG))
            c = advance(c, load64(data, i + 2 * _LONG))
            d = advance(d, load64(data, i + 3 * _LONG))
            e = advance(e, load64(data, i + 4 * _LONG))
            f = advance(f, load64(data, i + 5 * _LONG))
        for stripe in a, b, c, d, e, f:
            state = _past(_PAST_LONG, state) ^ stripe
        position += 6 * _LONG
    while end - position >= _SHORT:
        stripe = 0
        for i in range(position, position + _SHORT, 8):
            stripe = advance(stripe, load64(data, i))
        state = _past(_PAST_SHORT, state) ^ stripe
        position += _SHORT
    while position < end:
        state = advance(state, load64(data, position))
        position += 8
    return _masked(state)
