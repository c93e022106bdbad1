"""Sixteen floats that kernels compute with as with one: by `+`, `-`, `*` and `/`.

A plain number stands for sixteen of itself. Nothing is fused or reordered, so every processor gives
the same bits. Loops written so compile several times as quickly as those that LLVM vectorises.
"""

import math
import operator
from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import lower_builtin, models, register_model, type_callable

from feedline.core.types import Floats
from feedline.jit.native import address_of, call_llvm, intrinsic, word_pointer

LANES, UNIT = 16, 1 << 24
Lanes: TypeAlias = Any

_FLOATS, _INT32 = ir.VectorType(ir.FloatType(), LANES), ir.IntType(32)


class _Lanes(types.Type):  # type: ignore[misc]
    pass


LANES_TYPE = _Lanes("lanes")
register_model(_Lanes)(lambda manager, type_: models.PrimitiveModel(manager, type_, _FLOATS))


def aligned_zeros(*shape: int) -> Floats:
    """Return floats that start on a cache line, so that no load of lanes straddles two."""
    size = math.prod(shape)
    floats = np.zeros(size + LANES, np.float32)
    return floats[-address_of(floats) // 4 % LANES :][:size].reshape(shape)


def _picked(builder: Any, a: Any, b: Any, places: Iterable[int]) -> Any:
    picks = list(places)
    return builder.shuffle_vector(a, b, ir.VectorType(_INT32, len(picks))(picks))


def _widened(context: Any, builder: Any, signature: Any, arguments: Any) -> list[Any]:
    def widen(value: Any, type_: Any) -> Any:
        value = context.cast(builder, value, type_, types.float32)
        one = builder.insert_element(_FLOATS(None), value, _INT32(0))
        return _picked(builder, one, one, [0] * LANES)

    pairs = zip(arguments, signature.args, strict=True)
    return [value if type_ == LANES_TYPE else widen(value, type_) for value, type_ in pairs]


def _define(operation: Any, instruction: str) -> None:
    def generate(context: Any, builder: Any, *call: Any) -> Any:
        return getattr(builder, instruction)(*_widened(context, builder, *call))

    type_callable(operation)(lambda _: lambda a, b: LANES_TYPE if LANES_TYPE in (a, b) else None)
    for pair in (_Lanes, _Lanes), (_Lanes, types.Number), (types.Number, _Lanes):
        lower_builtin(operation, *pair)(generate)


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")


@intrinsic
def if_less(_: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """`if_less(a, b, then, otherwise)` chooses in each lane by whether `a < b`."""

    def generate(context: Any, builder: Any, *call: Any) -> Any:
        a, b, then, otherwise = _widened(context, builder, *call)
        return builder.select(builder.fcmp_ordered("<", a, b), then, otherwise)

    return LANES_TYPE(a, b, then, otherwise), generate


@intrinsic
def floor(_: Any, value: Any) -> Any:
    """`floor(value)` rounds down. Of a plain number, it makes lanes."""

    def generate(context: Any, builder: Any, *call: Any) -> Any:
        return call_llvm(builder, "llvm.floor.v16f32", _FLOATS, *_widened(context, builder, *call))

    return LANES_TYPE(value), generate


@intrinsic
def weighed(_: Any, a: Any, of_a: Any, b: Any, of_b: Any) -> Any:
    """`weighed(a, of_a, b, of_b)` rounds `(a * of_a + b * of_b) / UNIT` exactly, to a byte."""
    words = ir.VectorType(_INT32, LANES)

    def generate(context: Any, builder: Any, *call: Any) -> Any:
        a, of_a, b, of_b = (builder.fptosi(v, words) for v in _widened(context, builder, *call))
        total = builder.add(builder.mul(a, of_a), builder.mul(b, of_b))
        total = builder.add(total, words([UNIT // 2] * LANES))
        return builder.sitofp(builder.lshr(total, words([24] * LANES)), _FLOATS)

    return LANES_TYPE(a, of_a, b, of_b), generate


def _pointer(context: Any, builder: Any, signature: Any, arguments: Any, count: int) -> Any:
    item = context.get_data_type(signature.args[0].dtype)
    # A vector's size would be rounded up to a power of two, and so fail the check of bounds.
    pointer = word_pointer(context, builder, signature, arguments, ir.ArrayType(item, count))
    return builder.bitcast(pointer, ir.VectorType(item, count).as_pointer())


def _to_floats(builder: Any, vector: Any) -> Any:
    return vector if vector.type == _FLOATS else builder.uitofp(vector, _FLOATS)


def _to_items(builder: Any, vector: Any, array: Any) -> Any:
    if array.dtype == types.float32:
        return vector
    whole = builder.fptosi(vector, ir.VectorType(_INT32, LANES))
    return builder.trunc(whole, ir.VectorType(ir.IntType(array.dtype.bitwidth), LANES))


@intrinsic
def load(_: Any, array: Any, position: Any) -> Any:
    """`load(array, position)` gives the sixteen bytes or floats from `array[position]` on."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = _pointer(context, builder, signature, arguments, LANES)
        return _to_floats(builder, builder.load(pointer, align=1))

    return LANES_TYPE(array, types.int64), generate


@intrinsic
def store(_: Any, array: Any, position: Any, value: Any) -> Any:
    """`store(array, position, value)` undoes `load`. A byte must fit, and loses its fraction."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer = _pointer(context, builder, signature, arguments, LANES)
        builder.store(_to_items(builder, arguments[2], array), pointer, align=1)

    return types.void(array, types.int64, LANES_TYPE), generate


@intrinsic
def store_sum_of_quarters(_: Any, floats: Any, position: Any, value: Any) -> Any:
    """`store_sum_of_quarters(floats, position, value)` stores the sum of its four runs of four."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        total = arguments[2]
        for half in 8, 4:
            halves = (_picked(builder, total, total, range(i, i + half)) for i in (0, half))
            total = builder.fadd(*halves)
        builder.store(total, _pointer(context, builder, signature, arguments, 4), align=4)

    return types.void(floats, types.int64, LANES_TYPE), generate


@intrinsic
def load_rgb(_: Any, array: Any, position: Any) -> Any:
    """`load_rgb(array, position)` gives the reds, greens and blues of sixteen pixels."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pixels = builder.load(_pointer(context, builder, signature, arguments, 3 * LANES), align=1)
        planes = (_picked(builder, pixels, pixels, range(i, 3 * LANES, 3)) for i in range(3))
        floats = [_to_floats(builder, plane) for plane in planes]
        return context.make_tuple(builder, signature.return_type, floats)

    return types.UniTuple(LANES_TYPE, 3)(array, types.int64), generate


@intrinsic
def store_rgb(_: Any, array: Any, position: Any, red: Any, green: Any, blue: Any) -> Any:
    """`store_rgb(array, position, red, green, blue)` undoes `load_rgb`, as `store` does."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        red, green, blue = (_to_items(builder, plane, array) for plane in arguments[2:])
        halves = (_picked(builder, *two, range(2 * LANES)) for two in ((red, green), (blue, blue)))
        places = (i // 3 + i % 3 * LANES for i in range(3 * LANES))
        pointer = _pointer(context, builder, signature, arguments, 3 * LANES)
        builder.store(_picked(builder, next(halves), next(halves), places), pointer, align=1)

    return types.void(array, types.int64, LANES_TYPE, LANES_TYPE, LANES_TYPE), generate
