"""HighwayHash of 64 bits with Riegeli's key, which is every checksum of the format.

Its state is four vectors of four words. LLVM maps them to whatever registers the processor has.
"""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from feedline.core.types import Bytes
from feedline.jit.kernel import helper, inline
from feedline.jit.native import intrinsic, load8, load32, load64, word_pointer

_PACKET = 32
_KEY = np.frombuffer(b"Riegeli/records\n" * 2, "<u8").tolist()
_FIRST = [0xDBE6D5D5FE4CCE2F, 0xA4093822299F31D0, 0x13198A2E03707344, 0x243F6A8885A308D3]
_SECOND = [0x3BD39E10CB0EF593, 0xC0ACF169B5F18A8C, 0xBE5466CF34E90C6C, 0x452821E638D01377]
_ZIPPER = [3, 12, 2, 5, 14, 1, 15, 0, 11, 4, 10, 13, 9, 6, 8, 7]
_FINAL_ROUNDS = 4

_INT32, _INT64 = ir.IntType(32), ir.IntType(64)
_WORDS, _HALVES = ir.VectorType(_INT64, 4), ir.VectorType(_INT32, 8)


class _State:
    """Emits the steps of the hash."""

    def __init__(self, builder: Any) -> None:
        self._builder = builder
        turned = [word >> 32 | (word & 0xFFFFFFFF) << 32 for word in _KEY]
        keyed = (np.array([_FIRST, _SECOND], "u8") ^ np.array([_KEY, turned], "u8")).tolist()
        with builder.goto_entry_block():
            self._slots = [builder.alloca(_WORDS) for _ in range(4)]
        for words, slot in zip([*keyed, _FIRST, _SECOND], self._slots, strict=True):
            builder.store(_WORDS(words), slot)

    def absorb(self, packet: Any) -> None:
        emit = self._builder
        v0, v1, mul0, mul1 = map(emit.load, self._slots)
        v1 = emit.add(v1, emit.add(mul0, packet))
        mul0 = emit.xor(mul0, self._low_times_high(v1, v0))
        v0 = emit.add(v0, mul1)
        mul1 = emit.xor(mul1, self._low_times_high(v0, v1))
        zipper = _ZIPPER + [16 + byte for byte in _ZIPPER]
        v0 = emit.add(v0, self._shuffled(v1, zipper))
        v1 = emit.add(v1, self._shuffled(v0, zipper))
        for value, slot in zip((v0, v1, mul0, mul1), self._slots, strict=True):
            emit.store(value, slot)

    def note_rest(self, size: Any) -> None:
        """Mix in the size of a last packet that is not full."""
        emit, (v0, v1) = self._builder, self._slots[:2]
        one = emit.insert_element(_HALVES(None), emit.trunc(size, _INT32), _INT32(0))
        sizes = emit.shuffle_vector(one, one, _HALVES(None))
        emit.store(emit.add(emit.load(v0), emit.bitcast(sizes, _WORDS)), v0)
        halves = emit.bitcast(emit.load(v1), _HALVES)
        wrapped = emit.lshr(halves, emit.sub(_HALVES([32] * 8), sizes))
        emit.store(emit.bitcast(emit.or_(emit.shl(halves, sizes), wrapped), _WORDS), v1)

    def finish(self) -> Any:
        emit = self._builder
        for _ in range(_FINAL_ROUNDS):
            self.absorb(self._shuffled(emit.load(self._slots[0]), [5, 4, 7, 6, 1, 0, 3, 2]))
        v0, v1, mul0, mul1 = map(emit.load, self._slots)
        return emit.extract_element(emit.add(emit.add(v0, v1), emit.add(mul0, mul1)), _INT32(0))

    def _low_times_high(self, low: Any, high: Any) -> Any:
        emit = self._builder
        return emit.mul(emit.and_(low, _WORDS([0xFFFFFFFF] * 4)), emit.lshr(high, _WORDS([32] * 4)))

    def _shuffled(self, words: Any, order: list[int]) -> Any:
        emit, count = self._builder, len(order)
        parts = emit.bitcast(words, ir.VectorType(ir.IntType(256 // count), count))
        mask = ir.VectorType(_INT32, count)(order)
        return emit.bitcast(emit.shuffle_vector(parts, parts, mask), _WORDS)


@contextlib.contextmanager
def _counting(builder: Any, count: Any) -> Iterator[Any]:
    """Make what is emitted inside the body of a loop, and yield its index."""
    before = builder.block
    head, body, after = (builder.append_basic_block() for _ in range(3))
    builder.branch(head)
    builder.position_at_end(head)
    index = builder.phi(_INT64)
    index.add_incoming(_INT64(0), before)
    builder.cbranch(builder.icmp_signed("<", index, count), body, after)
    builder.position_at_end(body)
    yield index
    index.add_incoming(builder.add(index, _INT64(1)), builder.block)
    builder.branch(head)
    builder.position_at_end(after)


@intrinsic
def _hash(_: Any, data: Any, position: Any, packets: Any, rest: Any, last: Any) -> Any:
    """Hash whole packets, and then the four words of `last`, which stand for `rest` bytes."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data, position, packets, rest, last = arguments
        state = _State(builder)
        with _counting(builder, packets) as index:
            at = builder.add(position, builder.mul(index, _INT64(_PACKET)))
            pointer = word_pointer(context, builder, signature, (data, at), _WORDS)
            state.absorb(builder.load(pointer, align=1))
        with builder.if_then(builder.icmp_signed("!=", rest, _INT64(0))):
            packet = _WORDS(None)
            for i in range(4):
                packet = builder.insert_element(packet, builder.extract_value(last, i), _INT32(i))
            state.note_rest(rest)
            state.absorb(packet)
        return state.finish()

    return types.int64(data, *[types.int64] * 3, types.UniTuple(types.int64, 4)), generate


@inline
def _first_bytes(data: Bytes, position: int, count: int) -> int:
    """Return the word at `position` with only its first `count` bytes, a multiple of four."""
    word: int = load64(data, position)
    return word if count > 4 else word & 0xFFFFFFFF if count > 0 else 0


@helper
def highway_hash(data: Bytes, position: int, size: int) -> int:
    """Return the hash of `size` bytes at `position`, which 32 readable ones must follow."""
    rest = size & _PACKET - 1
    start, whole, odd = position + size - rest, rest & ~3, rest & 3
    third = _first_bytes(data, start + 16, whole - 16)
    fourth = _first_bytes(data, start + 24, whole - 24)
    if rest >= 16:
        fourth |= load32(data, start + rest - 4) << 32
    elif odd:
        third = load8(data, start + whole) | load8(data, start + whole + (odd >> 1)) << 8
        third |= load8(data, start + rest - 1) << 16
    last = _first_bytes(data, start, whole), _first_bytes(data, start + 8, whole - 8), third, fourth
    digest: int = _hash(data, position, size // _PACKET, rest, last)
    return digest
