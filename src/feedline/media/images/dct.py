"""JPEG's inverse DCTs, of as many blocks as fit side by side in a register.

Each gives the pixels of libjpeg-turbo's, to the bit. A vector is a row of each block, so the first
pass runs down the columns.
"""

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from feedline.jit.native import intrinsic
from feedline.media.images.words import MOST_WORDS, WORDS, Words

_SCALES = np.where(np.arange(8), np.cos(np.arange(8) * np.pi / 16) * np.sqrt(2), 1)
FAST_SCALES = np.rint(np.outer(_SCALES, _SCALES).ravel() * (1 << 14)).astype(np.int32)
"""What the fast DCT leaves for its table of quantisation to multiply by, in 14 bits of fraction."""

# The weight of each frequency in the first half of the outputs, in 13 bits of fraction. The second
# half mirrors it, with the odd frequencies negated. Some are 1 from the nearest, as in libjpeg.
_EIGHT = [
    (8192, 11363, 10703, 9633, 8192, 6437, 4433, 2260),
    (8192, 9633, 4433, -2259, -8192, -11362, -10704, -6436),
    (8192, 6437, -4433, -11362, -8192, 2261, 10704, 9633),
    (8192, 2260, -10703, -6436, 8192, 9633, -4433, -11363),
]
_FOUR = [  # These sum two outputs each.
    (16384, 20995, 15137, 7373, 0, -4926, -6270, -4176),
    (16384, 8697, -15137, -17799, 0, 11893, 6270, -1730),
]
_WORD = ir.IntType(64)


def _accurate(weights: list[Any], rows: list[Words], second: bool) -> list[Words]:
    """Return one pass of a DCT in 32 bits. Between passes, words keep two bits of fraction."""
    size = 2 * len(weights)
    bits = (18 if second else 11) + (size == 4)
    orders = (0, 4), (2, 6), (1, 3), (5, 7)
    pairs = [rows[a].zipped(rows[b]) for a, b in orders]
    halves = []
    for half in range(1 if second and size == 4 else 2):  # The high half is then a copy.
        first, last = [], []
        for own in weights:
            a, b, c, d = (
                pair[half].weighed(own[i], own[j])
                for pair, (i, j) in zip(pairs, orders, strict=True)
            )
            even, odd = a + (1 << bits - 1) + b, c + d
            first.append(even + odd >> bits)
            last.append(even - odd >> bits)
        halves.append(first + last[::-1])
    return [low.packed(high) for low, high in zip(halves[0], halves[-1], strict=True)]


def _fast(rows: list[Words], second: bool) -> list[Words]:
    """Return one pass of Arai, Agui and Nakajima's DCT, in 16 bits."""

    def times(words: Words, factor: int) -> Words:  # The factor has 8 bits of fraction.
        return (words * 4).high(factor << 6)

    outer, inner, wide = rows[0] + rows[4], rows[0] - rows[4], rows[2] + rows[6]
    narrow = times(rows[2] - rows[6], 362) - wide
    evens = [outer + wide, inner + narrow, inner - narrow, outer - wide]
    a, b, c, d = rows[1] + rows[7], rows[1] - rows[7], rows[5] + rows[3], rows[5] - rows[3]
    turned, odds = times(b + d, 473), [a + c]
    for term in times(d, -413) - d + turned, times(a - c, 362), turned - times(b, 277):
        odds.append(term - odds[-1])
    outputs = [*map(operator.add, evens, odds), *map(operator.sub, evens[::-1], odds[::-1])]
    return [output >> 5 for output in outputs] if second else outputs


def _transposed(rows: list[Words]) -> list[Words]:
    """Return the columns of each block. Four rows count twice."""
    rows = (rows * 2)[:8]
    for _ in range(3):
        rows = [half for a, b in zip(rows[:4], rows[4:], strict=True) for half in a.zipped(b)]
    return rows


def _inverse(one_pass: Callable[[list[Words], bool], list[Words]], wraps: bool = False) -> Any:
    def inverse(_: Any, values: Any, at: Any, factors: Any, out: Any, to: Any, pitch: Any) -> Any:
        def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
            if not WORDS:
                return ir.IntType(1)(0)
            rows = []
            for y in range(8):
                place = values, arguments[0], builder.add(arguments[1], _WORD(y * MOST_WORDS))
                row = Words.load(context, builder, place, WORDS)
                (row & 0).store(context, place)
                own = Words.load(context, builder, (factors, arguments[2], _WORD(8 * y)), 8)
                rows.append(row * own.picked(i % 8 for i in range(WORDS)))
            between = one_pass(rows, False)
            size = len(between)
            for y, row in enumerate(_transposed(one_pass(_transposed(between), True))[:size]):
                pixels = (row + 128).clipped().resized(8)
                pixels = pixels.picked(i for i in range(WORDS) if i % 8 < size)
                start = builder.add(arguments[4], builder.mul(arguments[5], _WORD(y)))
                pixels.store(context, (out, arguments[3], start))
            large = functools.reduce(operator.or_, (row + (1 << 14) for row in between)) >> 15
            bits = ir.IntType(16 * WORDS)
            none = builder.icmp_unsigned("==", builder.bitcast(large.value, bits), bits(0))
            return ir.IntType(1)(1) if wraps else none

        return types.boolean(values, types.int64, factors, out, types.int64, types.int64), generate

    return intrinsic(inverse)


# `accurate_dct(values, at, factors, out, to, pitch)` turns the blocks at `values[at]`, whose rows
# lie `MOST_WORDS` apart, into pixels at `out[to]`. It leaves zeros in their place. It returns false
# for values that no picture has, on which libjpeg overflows in ways of its own.
accurate_dct = _inverse(functools.partial(_accurate, _EIGHT))
halving_dct = _inverse(functools.partial(_accurate, _FOUR))
fast_dct = _inverse(_fast, wraps=True)
