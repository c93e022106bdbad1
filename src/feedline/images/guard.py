"""Calling libjpeg from a kernel. It reports an error through a callback that must not return.

So each call is made beside a `setjmp`, and the callbacks `longjmp` there. Kernels cannot say that,
and these few functions are built for LLVM directly. They share one block of state, whose layout is
that of 64-bit libjpeg 8. `libraries.py` tests it before any use.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from feedline.core.native import intrinsic

# The parts of the state. `HARMFUL` has a byte for each message code: whether that warning is fatal.
DECOMPRESSOR, ERRORS, _JUMP, HARMFUL, STATE_SIZE = 0, 768, 1024, 1536, 1792
MESSAGE_CODE = ERRORS + 40
FAILED = -1 << 40

_BYTE, _INT32, _INT64 = ir.IntType(8), ir.IntType(32), ir.IntType(64)
_POINTER = _BYTE.as_pointer()


def _declare(module: Any, name: str, result: Any, *arguments: Any) -> Any:
    return cgutils.get_or_insert_function(module, ir.FunctionType(result, arguments), name)


def _define(function: Any) -> Any:
    function.linkage = "linkonce_odr"
    function.attributes.add("noinline")
    return ir.IRBuilder(function.append_basic_block())


def _jump_back(builder: Any, state: Any) -> None:
    jump = _declare(builder.module, "_longjmp", ir.VoidType(), _POINTER, _INT32)
    builder.call(jump, [builder.gep(state, [_INT32(_JUMP)]), _INT32(1)])


def _on_error(module: Any) -> Any:
    function = _declare(module, "feedline_jpeg_error", ir.VoidType(), _POINTER)
    if function.is_declaration:
        builder = _define(function)
        _jump_back(builder, function.args[0])
        builder.ret_void()
    return function


def _on_message(module: Any) -> Any:
    function = _declare(module, "feedline_jpeg_message", ir.VoidType(), _POINTER, _INT32)
    if function.is_declaration:
        builder, state = _define(function), function.args[0]
        code = builder.zext(builder.load(builder.gep(state, [_INT32(MESSAGE_CODE)])), _INT32)
        harmful = builder.load(builder.gep(state, [builder.add(code, _INT32(HARMFUL))]))
        with builder.if_then(builder.trunc(harmful, ir.IntType(1))):
            _jump_back(builder, state)
        builder.ret_void()
    return function


def _guard(module: Any) -> Any:
    function = _declare(module, "feedline_jpeg_call", _INT64, *[_INT64] * 4)
    if function.is_declaration:
        builder, (callee, state, first, second) = _define(function), function.args
        mark = _declare(module, "_setjmp", _INT32, _POINTER)
        mark.attributes.add("returns_twice")
        jumped = builder.call(mark, [builder.inttoptr(builder.add(state, _INT64(_JUMP)), _POINTER)])
        with builder.if_then(builder.icmp_signed("!=", jumped, _INT32(0))):
            builder.ret(_INT64(FAILED))
        callee = builder.inttoptr(callee, ir.FunctionType(_INT32, [_INT64] * 3).as_pointer())
        builder.ret(builder.sext(builder.call(callee, [state, first, second]), _INT64))
    return function


@intrinsic
def callbacks(_: Any) -> Any:
    """`callbacks()` returns the addresses to use as `error_exit` and `emit_message`."""
    pair = types.UniTuple(types.int64, 2)

    def generate(context: Any, builder: Any, *_: Any) -> Any:
        functions = _on_error(builder.module), _on_message(builder.module)
        return context.make_tuple(builder, pair, [builder.ptrtoint(f, _INT64) for f in functions])

    return pair(), generate


@intrinsic
def guarded(_: Any, function: Any, state: Any, first: Any, second: Any) -> Any:
    """`guarded(function, state, first, second)` returns the C function's int, or `FAILED`."""
    signature = types.int64(*[types.int64] * 4)
    return signature, lambda _, builder, __, words: builder.call(_guard(builder.module), words)
