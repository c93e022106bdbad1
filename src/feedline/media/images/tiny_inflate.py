"""Inflating the zlib stream of a tiny PNG, if it is one block with a Huffman code of its own.

Such a stream uses a few dozen symbols, and libdeflate spends most of its time sorting all 320 of
them into tables. Here only those in use are touched. Anything irregular is left to libdeflate.
"""

import numpy as np

from feedline.core.types import Array, Bytes, Struct, i64
from feedline.jit.kernel import helper, inline
from feedline.jit.native import (
    array_at,
    call,
    copy_bytes,
    load8,
    load32,
    load64,
    shift_right,
    store8,
    store64,
    swap_bytes,
)

TINY = 2048
"""The most bytes of pixels in such a picture."""
_LONGEST = 10  # Bits of a code. A symbol with a longer one is rarer than one in so small a stream.
_SLACK = 40  # Bytes that may be read after the stream, or written after the result.

# An entry has the code's length, then the extra bits that follow it, two flags, and a value.
_LITERAL, _END = 1 << 15, 1 << 14
_DISTANCES, _LENGTHS = 286, 316  # Where the symbols of the second and the third code start.


def _ranges(first: int, extras: list[int]) -> list[int]:
    starts = first + np.cumsum([0, *(1 << extra for extra in extras[:-1])])
    return [int(start) << 16 | extra << 8 for start, extra in zip(starts, extras, strict=True)]


_MEANINGS = np.array(
    [
        *(byte << 16 | _LITERAL for byte in range(256)),
        _END,
        *_ranges(3, [max(i // 4 - 1, 0) for i in range(28)]),
        258 << 16,
        *_ranges(1, [max(i // 2 - 1, 0) for i in range(30)]),
        *(length << 16 for length in range(19)),
    ],
    np.int32,
)
_STORED_ORDER = [16, 17, 18, 0, 8, 7, 9, 6, 10, 5, 11, 4, 12, 3, 13, 2, 14, 1, 15]
_STORED_AT = np.argsort(_STORED_ORDER).astype(np.uint8)
_REVERSED = np.array([int(f"{i:0{_LONGEST}b}"[::-1], 2) for i in range(1 << _LONGEST)], np.uint16)

CODE = np.dtype(
    [("counts", "i4", 16), ("table", "i4", 1 << _LONGEST), ("symbols", "i2", (16, 288))]
)


@helper
def inflate_tiny(source: int, size: int, target: int, wanted: int, work: int, adler: int) -> int:
    """Return 1 if the stream gave just the bytes wanted, and otherwise -1.

    `work` is room for three of `CODE`, and `adler` is the C function for that checksum.
    """
    data, out = (
        array_at(source, size + _SLACK, np.uint8),
        array_at(target, wanted + _SLACK, np.uint8),
    )
    codes = array_at(work, 3, CODE)
    method, flags = load8(data, 0), load8(data, 1)
    if method & 0x8F != 8 or (method << 8 | flags) % 31 or flags & 32 or load8(data, 2) & 7 != 5:
        return -1
    position = _read_lengths(data, codes)
    if position > 0:
        position = _read_symbols(data, position, codes, out)
    end = (position + 7 >> 3) + 4
    if position <= 0 or end > size:
        return -1
    stored = shift_right(swap_bytes(load32(data, end - 4)), 32)
    return 1 if call(adler, 1, target, wanted, 0, 0, 0) & 0xFFFFFFFF == stored else -1


@inline
def _bits_at(data: Bytes, position: int) -> int:
    """Return 57 bits or more."""
    return int(shift_right(load64(data, position >> 3), position & 7))


@inline
def _add(code: Struct, length: int, symbol: int) -> None:
    own = np.uint64(length)
    code["symbols"][own, np.uint64(code["counts"][own])] = symbol
    code["counts"][own] += 1


@helper
def _build(code: Struct) -> int:
    """Fill in the table. Returns the mask of the bits that index it, or 0 unless it is complete."""
    counts, table = (
        code["counts"],
        array_at(i64(code["table"].ctypes.data), 4 << _LONGEST, np.uint8),
    )
    start = 0  # The next code, followed by zeros.
    for length in range(1, _LONGEST + 1):
        step = 1 << _LONGEST - length
        if start:  # Shorter codes hold whatever the new bit is.
            copy_bytes(table, 2 << length, table, 0, 2 << length)
        if start + counts[length] * step > 1 << _LONGEST:
            return 0
        for i in range(counts[length]):
            meaning = _MEANINGS[np.uint64(code["symbols"][length, i])]
            code["table"][_REVERSED[np.uint64(start)]], start = meaning + length, start + step
        if start == 1 << _LONGEST:
            longer = 0
            for i in range(16):
                longer |= counts[i] * (i > length)
            return 0 if longer else (1 << length) - 1
    return 0


@helper
def _read_lengths(data: Bytes, codes: Array) -> int:
    """List the symbols of the first two codes by length. Returns the next bit's position, or 0."""
    head, lengths = _bits_at(data, 19), codes[2]
    literals, stored = (head & 31) + 257, (head >> 10 & 15) + 4
    total, position = literals + (head >> 5 & 31) + 1, 33 + 3 * stored
    for i in range(16):
        codes[0]["counts"][i] = codes[1]["counts"][i] = lengths["counts"][i] = 0
    triples = _bits_at(data, 33) & (1 << 3 * stored) - 1
    for symbol in range(19):
        _add(lengths, triples >> 3 * i64(_STORED_AT[symbol]) & 7, _LENGTHS + symbol)
    mask, done, length = _build(lengths), 0, -1
    if not mask or literals > _DISTANCES or total - literals > _LENGTHS - _DISTANCES:
        return 0
    while done < total and position >> 3 <= len(data) - _SLACK:
        bits = _bits_at(data, position)
        entry = i64(lengths["table"][np.uint64(bits & mask)])
        symbol, bits, position, run = entry >> 16, bits >> (entry & 63), position + (entry & 63), 1
        if symbol > 16:  # A run of zeros.
            extra = 4 * symbol - 65
            done += (bits & (1 << extra) - 1) + 8 * symbol - 133
            position, length = position + extra, 0
            continue
        if symbol < 16:
            length = symbol
        else:
            position, run = position + 2, (bits & 3) + 3
        if length < 0 or done + run > total:
            return 0
        for i in range(done, done + run):
            second = i >= literals
            _add(codes[np.uint64(second)], length, i + second * (_DISTANCES - literals))
        done += run
    return position if done == total else 0


@helper
def _read_symbols(data: Bytes, position: int, codes: Array, out: Bytes) -> int:
    """Fill `out`, and return the position after the block's end, or 0."""
    first, second = codes[0]["table"], codes[1]["table"]
    first_mask, second_mask = _build(codes[0]), _build(codes[1])
    done, wanted, bits = 0, len(out) - _SLACK, _bits_at(data, position)
    while first_mask and second_mask and done <= wanted and position >> 3 <= len(data) - _SLACK:
        # The lookup needs only bits that are here already, and so does not wait for the load.
        entry, bits = i64(first[np.uint64(bits & first_mask)]), _bits_at(data, position)
        bits, position = shift_right(bits, entry & 63), position + (entry & 63)
        if entry & _LITERAL:
            store8(out, done, entry >> 16)
            done += 1
            continue
        if entry & _END:
            return position if done == wanted else 0
        extra = entry >> 8 & 63
        stop, bits = done + (entry >> 16) + (bits & (1 << extra) - 1), shift_right(bits, extra)
        entry = i64(second[np.uint64(bits & second_mask)])
        bits, more = shift_right(bits, entry & 63), entry >> 8 & 63
        distance, bits = (entry >> 16) + (bits & (1 << more) - 1), shift_right(bits, more)
        position += extra + (entry & 63) + more
        if distance > done or stop > wanted:
            return 0
        _repeat(out, done, stop, distance)
        done = stop
    return 0


@inline
def _repeat(out: Bytes, start: int, stop: int, distance: int) -> None:
    if distance >= 8:
        for at in range(start, stop, 32):
            for i in range(0, 32, 8):
                store64(out, at + i, load64(out, at + i - distance))
    elif distance == 1:
        word = load8(out, start - 1) * 0x0101010101010101
        for at in range(start, stop, 32):
            for i in range(0, 32, 8):
                store64(out, at + i, word)
    else:
        for at in range(start, stop):
            store8(out, at, load8(out, at - distance))
