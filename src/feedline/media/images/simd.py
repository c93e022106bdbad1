"""SIMD vectors of floats: four for the channels of a pixel, and sixteen for a row of a tile.

LLVM splits a vector that is wider than the processor's.
"""

from collections.abc import Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import models, register_model

from feedline.jit.native import intrinsic, word_pointer

VECTOR_WIDTH, TILE = 4, 16


class Vector(types.Type):  # type: ignore[misc]
    """Numba's type for a vector of LLVM's."""

    def __init__(self, width: int, item: Any) -> None:
        super().__init__(f"{item}x{width}")
        self.llvm = ir.VectorType(item, width)


register_model(Vector)(lambda manager, type_: models.PrimitiveModel(manager, type_, type_.llvm))
_FLOAT4, _FLOAT16 = Vector(VECTOR_WIDTH, ir.FloatType()), Vector(TILE, ir.FloatType())


def picks(places: Sequence[int]) -> Any:
    """Return the places that a shuffle takes, as a constant."""
    return ir.VectorType(ir.IntType(32), len(places))(list(places))


def repeated(builder: Any, vector: Any, value: Any) -> Any:
    """Emit a vector of this type, with `value` in every place."""
    one = builder.insert_element(vector(None), value, ir.IntType(32)(0))
    return builder.shuffle_vector(one, one, picks([0] * vector.count))


def _load_and_store(vector: Vector) -> tuple[Any, Any]:
    def load(_: Any, floats: Any, position: Any) -> Any:
        """`load(floats, position)` is the vector that starts at `floats[position]`."""

        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            pointer = word_pointer(context, builder, signature, arguments, vector.llvm)
            return builder.load(pointer, align=4)

        return vector(floats, types.int64), generate

    def store(_: Any, floats: Any, position: Any, value: Any) -> Any:
        """`store(floats, position, value)` sets the vector that starts at `floats[position]`."""

        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
            pointer = word_pointer(context, builder, signature, arguments, vector.llvm)
            builder.store(arguments[2], pointer, align=4)

        return types.void(floats, types.int64, vector), generate

    return intrinsic(load), intrinsic(store)


load4, store4 = _load_and_store(_FLOAT4)
load16, store16 = _load_and_store(_FLOAT16)


@intrinsic
def scaled(_: Any, vector: Any, factor: Any) -> Any:
    """`scaled(vector, factor)` is `vector * factor`."""

    def generate(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        return builder.fmul(arguments[0], repeated(builder, vector.llvm, arguments[1]))

    return vector(vector, types.float32), generate


@intrinsic
def plus(_: Any, a: Any, b: Any) -> Any:
    """`plus(a, b)` is `a + b`."""
    return a(a, a), lambda _, builder, __, pair: builder.fadd(*pair)


@intrinsic
def minus(_: Any, a: Any, b: Any) -> Any:
    """`minus(a, b)` is `a - b`."""
    return a(a, a), lambda _, builder, __, pair: builder.fsub(*pair)


@intrinsic
def times(_: Any, a: Any, b: Any) -> Any:
    """`times(a, b)` is `a * b`."""
    return a(a, a), lambda _, builder, __, pair: builder.fmul(*pair)


@intrinsic
def transpose16(_: Any, source: Any, stride: Any, rows: Any, out: Any, pitch: Any) -> Any:
    """`transpose16(source, stride, rows, out, pitch)` transposes a tile of bytes or floats.

    Rows start `stride` items apart in `source`, and `pitch` floats apart in `out`. If the source
    has fewer than sixteen `rows`, its last one repeats.
    """
    word, half = ir.IntType(64), TILE // 2

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        def pointer(array: Any, place: int, row: Any) -> Any:
            start = builder.mul(row, arguments[place + 1])
            vector = ir.VectorType(context.get_data_type(array.dtype), TILE)
            signature = types.void(array, types.int64)
            return word_pointer(context, builder, signature, (arguments[place], start), vector)

        last, vectors = builder.sub(arguments[2], word(1)), []
        for row in map(word, range(TILE)):
            kept = builder.select(builder.icmp_signed("<", row, last), row, last)
            vector = builder.load(pointer(source, 0, kept), align=1)
            small = source.dtype == types.uint8
            vectors.append(builder.uitofp(vector, _FLOAT16.llvm) if small else vector)
        zips = [picks([k + i // 2 + i % 2 * TILE for i in range(TILE)]) for k in (0, half)]
        for _ in range(4):  # Each perfect shuffle rotates the eight bits of a value's place by one.
            pairs = zip(vectors[:half], vectors[half:], strict=True)
            vectors = [builder.shuffle_vector(*pair, order) for pair in pairs for order in zips]
        for row, vector in enumerate(vectors):
            builder.store(vector, pointer(out, 3, word(row)), align=4)

    return types.void(source, types.int64, types.int64, out, types.int64), generate


@intrinsic
def tripled(_: Any, vector: Any) -> Any:
    """`tripled(vector)` is three vectors, through which each value comes three times."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        orders = (
            [(k + i) // 3 for i in range(VECTOR_WIDTH)]
            for k in range(0, 3 * VECTOR_WIDTH, VECTOR_WIDTH)
        )
        parts = [builder.shuffle_vector(*arguments * 2, picks(order)) for order in orders]
        return context.make_tuple(builder, signature.return_type, parts)

    return types.UniTuple(_FLOAT4, 3)(_FLOAT4), generate


@intrinsic
def mirror16(_: Any, target: Any, to: Any, source: Any, start: Any) -> Any:
    """`mirror16(target, to, source, start)` copies sixteen pixels of three bytes, last first."""
    line = ir.ArrayType(ir.IntType(8), 3 * TILE)  # A vector's size would be rounded up to 64.
    pointer = ir.VectorType(line.element, line.count).as_pointer()

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        to, start = (word_pointer(context, builder, signature, arguments, line, i) for i in (0, 2))
        order = picks([3 * (TILE - 1 - i // 3) + i % 3 for i in range(3 * TILE)])
        vector = builder.load(builder.bitcast(start, pointer), align=1)
        mirrored = builder.shuffle_vector(vector, vector, order)
        builder.store(mirrored, builder.bitcast(to, pointer), align=1)

    return types.void(target, types.int64, source, types.int64), generate
