"""Turning a JPEG's luma and chroma into red, green and blue, with libjpeg-turbo's arithmetic."""

from typing import Any

from llvmlite import ir
from numba import types

from feedline.jit.native import intrinsic
from feedline.media.images.simd import repeated
from feedline.media.images.words import WORDS, Words

_WORD = ir.IntType(64)


def _colours(luma: Words, blue: Words, red: Words) -> list[Words]:
    blue, red = blue - 128, red - 128
    low, high = (pair.weighed(-22554, 18734) + (1 << 15) >> 16 for pair in blue.zipped(red))
    differences = (
        red + ((red * 2).high(26345) + 1 >> 1),
        low.packed(high) - red,
        blue * 2 + ((blue * 2).high(-14942) + 1 >> 1),
    )
    return [(luma + difference).clipped() for difference in differences]


def _converter(widens: bool) -> Any:
    def convert(_: Any, planes: Any, places: Any, halves: Any, out: Any, to: Any) -> Any:
        def generate(context: Any, builder: Any, _: Any, arguments: Any) -> None:
            if not WORDS:
                return

            def load(which: int, shift: int, count: int) -> Words:
                start = builder.add(builder.extract_value(arguments[1], which), _WORD(shift))
                return Words.load(context, builder, (planes, arguments[0], start), count)

            def whole(which: int) -> list[Words]:
                pairs = load(which, 0, 2 * WORDS).viewed(16)
                return [pairs & 0xFF, pairs >> 8 & 0xFF]

            def widened(which: int) -> list[Words]:
                left, own, right = (
                    load(which, x, WORDS).resized(16) * 3 + load(which + 2, x, WORDS).resized(16)
                    for x in (-1, 0, 1)
                )
                halves = (builder.extract_value(arguments[2], i) for i in range(2))
                short = (builder.trunc(half, ir.IntType(16)) for half in halves)
                even, odd = (Words(builder, repeated(builder, own.value.type, s)) for s in short)
                return [own * 3 + left + even >> 4, own * 3 + right + odd >> 4]

            chroma = widened if widens else whole
            even, odd = map(_colours, whole(0), chroma(1), chroma(2))
            red, green, blue = ((a | b * 256).viewed(8) for a, b in zip(even, odd, strict=True))
            count = len(red)
            first, last = red.picked(range(2 * count), green), blue.picked(range(2 * count))
            pixels = first.picked((i // 3 + i % 3 * count for i in range(3 * count)), last)
            pixels.store(context, (out, arguments[3], arguments[4]))

        numbers = types.UniTuple(types.int64, 5), types.UniTuple(types.int64, 2)
        return types.void(planes, *numbers, out, types.int64), generate

    return intrinsic(convert)


# `to_rgb(planes, places, halves, out, to)` stores two pixels for each word of a register. The
# places are those of luma, blue and red in `planes`, and then of blue and red in the second nearest
# row. Only `widened_to_rgb` uses that row: it interpolates chroma of half the width, by 3 to 1 on
# each axis. `halves` are the sixteenths that round its even and its odd pixels.
to_rgb, widened_to_rgb = _converter(False), _converter(True)
