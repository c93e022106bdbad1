"""Calling libjpeg from a kernel. It reports an error through a callback that must not return.

So each call is made beside a `setjmp`, and the callbacks `longjmp` there. They share one block of
state, which starts with libjpeg's own. Its layout is that of 64-bit libjpeg 8.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from feedline.jit.kernel import helper
from feedline.jit.native import array_at, c_function, declare, intrinsic, load8

# The parts of the state. `HARMFUL` has a byte for each message code: whether that warning is fatal.
ERRORS, _JUMP, HARMFUL, STATE_SIZE = 768, 1024, 1536, 1792
MESSAGE_CODE = ERRORS + 40
FAILED = -1 << 40

_INT32, _INT64 = ir.IntType(32), ir.IntType(64)
_jump = c_function("_longjmp", "void", "intp", "int32")


@helper
def on_error(state: int, _: int) -> int:
    """Serve as `error_exit`."""
    _jump(state + _JUMP, 1)
    return 0


@helper
def on_message(state: int, _: int) -> int:
    """Serve as `emit_message`."""
    block = array_at(state, STATE_SIZE, np.uint8)
    return on_error(state, 0) if load8(block, HARMFUL + load8(block, MESSAGE_CODE)) else 0


@intrinsic
def guarded(_: Any, function: Any, state: Any, first: Any, second: Any) -> Any:
    """`guarded(function, state, first, second)` returns the C function's int, or `FAILED`."""
    signature = types.int64(*[types.int64] * 4)
    return signature, lambda _, builder, __, words: builder.call(_guard(builder.module), words)


def _guard(module: Any) -> Any:
    """Return a function apart for the `setjmp`, since a jump spoils its caller's registers."""
    function = declare(module, ir.FunctionType(_INT64, [_INT64] * 4), "feedline_guarded_call")
    if function.is_declaration:
        function.linkage = "linkonce_odr"
        function.attributes.add("noinline")
        builder, (callee, state, *more) = ir.IRBuilder(function.append_basic_block()), function.args
        mark = declare(module, ir.FunctionType(_INT32, [_INT64]), "_setjmp")
        mark.attributes.add("returns_twice")
        jumped = builder.call(mark, [builder.add(state, _INT64(_JUMP))])
        with builder.if_then(builder.icmp_signed("!=", jumped, _INT32(0))):
            builder.ret(_INT64(FAILED))
        callee = builder.inttoptr(callee, ir.FunctionType(_INT32, [_INT64] * 3).as_pointer())
        builder.ret(builder.sext(builder.call(callee, [state, *more]), _INT64))
    return function
