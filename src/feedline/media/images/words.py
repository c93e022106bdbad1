"""Vectors of integers as wide as an x86 processor's registers, for intrinsics to compute with.

JPEG's arithmetic is defined by these instructions, so other processors leave it to libjpeg.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

from llvmlite import ir
from numba import types

from feedline.jit.native import call_llvm, word_pointer
from feedline.jit.processors import has_feature
from feedline.media.images.simd import picks

MOST_WORDS = 32
"""The words of 16 bits in the widest register."""
WORDS = MOST_WORDS if has_feature("avx512bw") else 16 * has_feature("avx2")
"""The words in this processor's, or 0 if it has neither AVX-512 nor AVX2."""


@dataclass(frozen=True)
class Words:
    """A vector whose operators emit code. A number stands for a vector of it, and sums wrap."""

    builder: Any
    value: Any

    @classmethod
    def load(cls, context: Any, builder: Any, place: tuple[Any, Any, Any], count: int) -> Self:
        """Return so many items at a place: an array's type, the array and a position."""
        return cls(builder, builder.load(_pointer(context, builder, place, count), align=1))

    def store(self, context: Any, place: tuple[Any, Any, Any]) -> None:
        """Undo `load`."""
        self.builder.store(self.value, _pointer(context, self.builder, place, len(self)), align=1)

    def __len__(self) -> int:
        return int(self.value.type.count)

    def __add__(self, other: Self | int) -> Self:
        return self._emit("add", other)

    def __sub__(self, other: Self | int) -> Self:
        return self._emit("sub", other)

    def __mul__(self, other: Self | int) -> Self:
        return self._emit("mul", other)

    def __and__(self, other: Self | int) -> Self:
        return self._emit("and_", other)

    def __or__(self, other: Self | int) -> Self:
        return self._emit("or_", other)

    def __rshift__(self, other: Self | int) -> Self:
        return self._emit("ashr", other)

    def high(self, factor: int) -> Self:
        """Return the high half of each word's product with a factor."""
        return self._x86("pmulh.w", 16, self._vector(factor))

    def weighed(self, first: int, second: int) -> Self:
        """Return for each pair of words the sum of their products with two factors, in 32 bits."""
        return self._x86("pmadd.wd", 32, self.value.type([first, second] * (len(self) // 2)))

    def zipped(self, other: Self) -> tuple[Self, Self]:
        """Return the items of both in turn: from the low half of each 128 bits, and the high."""
        run = 128 // self.value.type.element.width
        low = [i - i % run + i % run // 2 + i % 2 * len(self) for i in range(len(self))]
        return self.picked(low, other), self.picked([i + run // 2 for i in low], other)

    def packed(self, other: Self) -> Self:
        """Return sums of the two halves that `zipped` gave as words in order, clipped to fit."""
        return self._x86("packssdw", 16, other.value)

    def picked(self, places: Iterable[int], other: Self | None = None) -> Self:
        """Return some items of this vector followed by the other."""
        second = self if other is None else other
        return self._of(self.builder.shuffle_vector(self.value, second.value, picks(list(places))))

    def clipped(self) -> Self:
        """Return the nearest values from 0 to 255."""
        value = self.value
        for test, limit in (">", self._vector(0)), ("<", self._vector(255)):
            value = self.builder.select(self.builder.icmp_signed(test, value, limit), value, limit)
        return self._of(value)

    def resized(self, bits: int) -> Self:
        """Return the same items with zeros added, or cut, to so many bits."""
        change = self.builder.zext if bits > self.value.type.element.width else self.builder.trunc
        return self._of(change(self.value, ir.VectorType(ir.IntType(bits), len(self))))

    def viewed(self, bits: int) -> Self:
        """Return the same bits as items of another size."""
        count = len(self) * self.value.type.element.width // bits
        return self._of(self.builder.bitcast(self.value, ir.VectorType(ir.IntType(bits), count)))

    def _of(self, value: Any) -> Self:
        return type(self)(self.builder, value)

    def _vector(self, other: Self | int) -> Any:
        return self.value.type([other] * len(self)) if isinstance(other, int) else other.value

    def _emit(self, instruction: str, other: Self | int) -> Self:
        return self._of(getattr(self.builder, instruction)(self.value, self._vector(other)))

    def _x86(self, name: str, bits: int, other: Any) -> Self:
        result = self.viewed(bits).value.type
        if result.count * bits == 512:
            name = f"avx512.{name.replace('pmadd.wd', 'pmaddw.d')}.512"
        else:
            name = f"avx2.{name}"
        return self._of(call_llvm(self.builder, f"llvm.x86.{name}", result, self.value, other))


def _pointer(context: Any, builder: Any, place: tuple[Any, Any, Any], count: int) -> Any:
    type_, *arguments = place
    item = context.get_data_type(type_.dtype)
    # A vector's size would be rounded up to a power of two, and so fail the check of bounds.
    line = ir.ArrayType(item, count)
    pointer = word_pointer(context, builder, types.void(type_, types.int64), arguments, line)
    return builder.bitcast(pointer, ir.VectorType(item, count).as_pointer())
