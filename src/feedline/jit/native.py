"""What kernels need and Python cannot say: raw addresses, unaligned words and C calls.

The intrinsics here exist only inside kernels. Kernels reach raw memory through `array_at`, so
that the tests' bounds checks cover it too.
"""

import ctypes
import functools
from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba import types

from feedline.core.types import Array
from feedline.jit.internals import ARRAYS, CALLBACKS, trusted

SLACK = 72
"""Bytes that must be readable after any record, so that kernels may load whole words and masks."""

CACHE_LINE, PAGE = 64, 4096
_BYTE, _INT32, _INT64 = ir.IntType(8), ir.IntType(32), ir.IntType(64)
_FALSE = ir.IntType(1)(0)

_word_at = ctypes.c_int64.from_address
intrinsic: Callable[[Callable[..., Any]], Any] = numba.extending.intrinsic


def address_of(array: Array) -> int:
    """Return the address of an array's first item. For Python; kernels use `array.ctypes.data`."""
    # This is NumPy's PyArray_DATA. It takes a fifth of the time that `array.ctypes` does.
    return _word_at(id(array) + object.__basicsize__).value


def c_function(name: str, result: str, *arguments: str) -> Any:
    """Declare a C function of this process for kernels to call. Pointers are `"intp"`."""
    signature = getattr(types, result)(*(getattr(types, argument) for argument in arguments))
    return types.ExternalFunction(name, signature)


@intrinsic
def call(_: Any, function: Any, a: Any, b: Any, c: Any, d: Any, e: Any, f: Any) -> Any:
    """`call(address, a, b, c, d, e, f)` calls C with integers. Spare ones do no harm.

    The high bits of a result that is narrower than a word are undefined.
    """

    def generate(_: Any, builder: Any, __: Any, words: Any) -> Any:
        pointer = ir.FunctionType(_INT64, [_INT64] * 6).as_pointer()
        return builder.call(builder.inttoptr(words[0], pointer), words[1:])

    return types.int64(*[types.int64] * 7), generate


@intrinsic
def c_callback(_: Any, helper: Any) -> Any:
    """`c_callback(helper)` is an address by which C calls a helper of integers."""
    count = helper.dispatcher.py_func.__code__.co_argcount
    signature = types.int64(*[types.int64] * count)
    if CALLBACKS not in trusted:
        address = _public_callback(helper.dispatcher.py_func, signature).address
        return types.int64(helper), lambda *_: _INT64(address)
    helper.dispatcher.compile(signature.args)
    compiled = helper.dispatcher.overloads[signature.args]

    def generate(context: Any, builder: Any, *_: Any) -> Any:
        name = f"callback.{compiled.fndesc.mangled_name}"
        function = ir.Function(builder.module, ir.FunctionType(_INT64, [_INT64] * count), name)
        function.linkage = "linkonce_odr"
        inner = ir.IRBuilder(function.append_basic_block())
        context.add_linking_libs([compiled.library])
        call = context.call_internal_no_propagate
        inner.ret(call(inner, compiled.fndesc, signature, function.args)[1])
        return builder.ptrtoint(function, _INT64)

    return types.int64(helper), generate


@functools.cache  # Which also keeps its code alive.
def _public_callback(function: Callable[..., Any], signature: Any) -> Any:
    return numba.cfunc(signature, error_model="numpy")(function)


def declare(module: Any, function_type: Any, name: str) -> Any:
    """Return a module's function of this name, which is declared if it is new."""
    return module.globals.get(name) or ir.Function(module, function_type, name)


def _call_python(context: Any, builder: Any, function: Any, kinds: Any, *arguments: Any) -> Any:
    """Emit a call of a function that Numba can compile, with arguments of these types."""
    callee = context.typing_context.resolve_value_type(function)
    signature = callee.get_call_type(context.typing_context, kinds, {})
    return context.get_function(callee, signature)(builder, arguments)


def call_llvm(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    """Emit a call of one of LLVM's intrinsics."""
    function_type = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(declare(builder.module, function_type, name), arguments)


@intrinsic
def array_at(_: Any, address: Any, length: Any, dtype: Any) -> Any:
    """`array_at(address, length, np.uint8)` views memory that the caller keeps alive."""
    array_type = types.Array(dtype.dtype, 1, "C")

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        if ARRAYS not in trusted:
            start = builder.inttoptr(arguments[0], _BYTE.as_pointer())
            kinds = types.voidptr, types.int64, dtype
            return _call_python(context, builder, numba.carray, kinds, start, *arguments[1:])
        array = context.make_array(array_type)(context, builder)
        size = _INT64(context.get_abi_sizeof(context.get_data_type(dtype.dtype)))
        data = builder.inttoptr(arguments[0], array.data.type)
        numba.np.arrayobj.populate_array(array, data, [arguments[1]], [size], size, meminfo=None)
        return array._getvalue()

    return array_type(types.int64, types.int64, dtype), generate


@intrinsic
def stack_page(_: Any) -> Any:
    """`stack_page()` is the address of `PAGE` bytes that last until its caller returns."""

    def generate(_: Any, builder: Any, *__: Any) -> Any:
        with builder.goto_entry_block():
            page = builder.alloca(_BYTE, PAGE)
        page.align = CACHE_LINE
        return builder.ptrtoint(page, _INT64)

    return types.int64(), generate


@numba.extending.register_jitable  # type: ignore[untyped-decorator]
def _start_of(array: Array) -> int:
    return array.ctypes.data


def _pointer(context: Any, builder: Any, type_: Any, data: Any, position: Any, size: Any) -> Any:
    """Emit the address of `size` items at `data[position]`."""
    if ARRAYS not in trusted:
        start = _call_python(context, builder, _start_of, (type_,), data)
        item = context.get_data_type(type_.dtype)
        return builder.gep(builder.inttoptr(start, item.as_pointer()), [position])
    array = context.make_array(type_)(context, builder, data)
    if numba.config.BOUNDSCHECK:
        past = builder.add(array.nitems, _INT64(1))
        for edge in (position, builder.add(position, size)):
            numba.core.cgutils.do_boundscheck(context, builder, edge, past)
    return builder.gep(array.data, [position])


def word_pointer(
    context: Any, builder: Any, signature: Any, arguments: Any, word: Any, at: int = 0
) -> Any:
    """Emit the address of a `word` at `data[position]`, which are argument `at` and the next."""
    size = _INT64(context.get_abi_sizeof(word) * 8 // signature.args[at].dtype.bitwidth)
    pointer = _pointer(context, builder, signature.args[at], arguments[at], arguments[at + 1], size)
    return builder.bitcast(pointer, word.as_pointer())


def _loader(bits: int) -> Any:
    def load(_: Any, data: Any, position: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            pointer = word_pointer(context, builder, signature, arguments, ir.IntType(bits))
            return builder.zext(builder.load(pointer, align=1), _INT64)

        return types.int64(data, types.int64), generate

    return intrinsic(load)


def _storer(bits: int) -> Any:
    def store(_: Any, data: Any, position: Any, value: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            word = ir.IntType(bits)
            pointer = word_pointer(context, builder, signature, arguments, word)
            builder.store(builder.trunc(arguments[2], word), pointer, align=1)

        return types.void(data, types.int64, types.int64), generate

    return intrinsic(store)


# `load32(data, position)` and `store32(data, position, value)` move little-endian words at any
# byte position. Values are int64, since Numba turns a mix of signed and unsigned into a float.
# Unlike `data[position]`, they spend no time on negative positions.
load8, load32, load64 = _loader(8), _loader(32), _loader(64)
store8, store32, store64 = _storer(8), _storer(32), _storer(64)


@intrinsic
def high_bits(_: Any, data: Any, position: Any) -> Any:
    """`high_bits(data, position)` gathers the top bit of each of 64 bytes, the first lowest."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = ir.VectorType(_BYTE, 64)
        loaded = builder.load(word_pointer(context, builder, signature, arguments, vector), align=1)
        return builder.bitcast(builder.icmp_signed("<", loaded, vector(None)), _INT64)

    return types.int64(data, types.int64), generate


def _word_operation(emit: Callable[..., Any]) -> Any:
    def unary(_: Any, word: Any) -> Any:
        return types.int64(types.int64), lambda _, builder, __, words: emit(builder, *words)

    return intrinsic(unary)


swap_bytes = _word_operation(lambda builder, word: builder.bswap(word))
count_ones = _word_operation(lambda builder, word: builder.ctpop(word))
trailing_zeros = _word_operation(lambda builder, word: builder.cttz(word, _FALSE))
leading_zeros = _word_operation(lambda builder, word: builder.ctlz(word, _FALSE))


@intrinsic
def shift_right(_: Any, word: Any, bits: Any) -> Any:
    """`shift_right(word, bits)` is `word >> bits` with zeros, not the sign, shifted in."""
    return types.int64(types.int64, types.int64), lambda _, builder, __, pair: builder.lshr(*pair)


@intrinsic
def unlikely(_: Any, condition: Any) -> Any:
    """`unlikely(condition)` is the condition, with a hint to keep its branch out of the way."""

    def generate(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        return call_llvm(builder, "llvm.expect.i1", ir.IntType(1), arguments[0], _FALSE)

    return types.boolean(types.boolean), generate


@intrinsic
def choose(_: Any, condition: Any, then: Any, otherwise: Any) -> Any:
    """`choose(condition, then, otherwise)` gives one of two words, with no branch to mispredict."""

    def generate(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        chosen = builder.select(*arguments)
        chosen.set_metadata("unpredictable", builder.module.add_metadata([]))
        return chosen

    return types.int64(types.boolean, types.int64, types.int64), generate


@intrinsic
def prefetch(_: Any, address: Any) -> Any:
    """`prefetch(address)` starts to bring a line into the processor's cache. It never faults."""

    def generate(_: Any, builder: Any, __: Any, arguments: Any) -> None:
        pointer = builder.inttoptr(arguments[0], _BYTE.as_pointer())
        read, keep, data = _INT32(0), _INT32(3), _INT32(1)
        call_llvm(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, read, keep, data)

    return types.void(types.int64), generate


@intrinsic
def copy_bytes(_: Any, target: Any, to: Any, source: Any, start: Any, size: Any) -> Any:
    """`copy_bytes(target, to, source, start, size)` moves bytes. The two ranges may overlap."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        size = arguments[4]
        target, source = (
            _pointer(context, builder, signature.args[i], arguments[i], arguments[i + 1], size)
            for i in (0, 2)
        )
        pointers = [builder.bitcast(pointer, _BYTE.as_pointer()) for pointer in (target, source)]
        move = builder.module.declare_intrinsic("llvm.memmove", [p.type for p in (*pointers, size)])
        builder.call(move, [*pointers, size, _FALSE])

    return types.void(target, types.int64, source, types.int64, types.int64), generate
