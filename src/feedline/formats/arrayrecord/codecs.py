"""Zstandard, Brotli and Snappy for kernels, from the C libraries inside imagecodecs.

imagecodecs does not promise these symbols. If one is missing or fails its test, kernels call back
into Python for each buffer, and that goes through the public functions.
"""

import ctypes
import functools

import numpy as np

from feedline.core.codec_libraries import c_address, codec_function
from feedline.core.types import Array, Bytes, Struct
from feedline.formats.protos.wire import read_varint
from feedline.jit.kernel import helper, inline, kernel
from feedline.jit.native import SLACK, array_at, call, copy_bytes, stack_page

NONE, BROTLI, SNAPPY, ZSTD = b"\0bsz"
NAMES = {NONE: "none", BROTLI: "brotli", SNAPPY: "snappy", ZSTD: "zstd"}

_SYMBOLS = {
    ZSTD: ("ZSTD_createDCtx", "ZSTD_decompressDCtx", "ZSTD_freeDCtx"),
    BROTLI: (
        *("BrotliDecoderCreateInstance", "BrotliDecoderSetParameter"),
        *("BrotliDecoderDecompressStream", "BrotliDecoderDestroyInstance"),
    ),
    SNAPPY: ("snappy_uncompress",),
}
_FIELDS = ["portable", "context", *(name for names in _SYMBOLS.values() for name in names)]
_CODECS = np.dtype([(name, "i8") for name in _FIELDS])
_LARGE_WINDOW, _BROTLI_DONE = 1, 1
_INT = 0xFFFFFFFF  # The bits of a result that a C int defines.


def new_codecs() -> Array:
    """Return what one thread's kernels take as `codecs`. Each of them ends with `release`."""
    return _tested().copy()


@functools.cache
def _tested() -> Array:
    codecs, text = np.zeros(1, _CODECS), b"feedline" * 8
    try:
        for kind, names in _SYMBOLS.items():
            for name in names:
                codecs[name] = c_address(NAMES[kind], name)
            packed = bytes([len(text)]) + codec_function(NAMES[kind], "encode")(text)
            data, out = np.frombuffer(bytearray(packed + bytes(SLACK)), "u1"), np.zeros(64, "u1")
            if not _try(codecs, kind, data, len(packed), out) or out.tobytes() != text:
                return _portable_codecs()
    except Exception:  # What is private may change in any way.
        return _portable_codecs()
    return codecs


def _portable_codecs() -> Array:
    codecs = np.zeros(1, _CODECS)
    codecs["portable"] = ctypes.cast(_portable, ctypes.c_void_p).value
    return codecs


@ctypes.CFUNCTYPE(*[ctypes.c_int64] * 6)  # type: ignore[untyped-decorator]
def _portable(kind: int, source: int, stored: int, target: int, size: int) -> int:
    out = bytearray(size + 1)  # A decoder that stops when this is full has had too much to give.
    try:
        decoded = codec_function(NAMES[kind], "decode")(ctypes.string_at(source, stored), out=out)
    except (RuntimeError, ValueError):
        return 0
    if len(decoded) == size:
        ctypes.memmove(target, bytes(decoded), size)
    return len(decoded) == size


@helper
def read_size(data: Bytes, position: int, end: int) -> tuple[int, int]:
    """Return a varint and the position after it. Once that is negative, it stays so."""
    if not 0 <= position < end:
        return 0, -1
    value, position = read_varint(data, position, end)
    return (value, position) if position >= 0 and 0 <= value < 1 << 40 else (0, -1)


@inline
def is_known(kind: int) -> bool:
    """Return whether a byte names a compression."""
    return kind in (NONE, BROTLI, SNAPPY, ZSTD)


@helper
def declared_size(kind: int, data: Bytes, start: int, end: int) -> int:
    """Return the size that a buffer claims to expand to, or -1."""
    if kind == NONE:
        return end - start
    size, start = read_size(data, start, end)
    return size if start >= 0 else -1


@helper
def expand(codecs: Struct, kind: int, data: Bytes, start: int, end: int, out: Bytes) -> bool:
    """Decompress a buffer, and return whether it gave just the bytes of `out`."""
    size = len(out)
    if declared_size(kind, data, start, end) != size:
        return False
    if kind == NONE:
        copy_bytes(out, 0, data, start, size)
        return True
    start = read_size(data, start, end)[1]
    source, stored = np.int64(data.ctypes.data) + start, end - start
    target, page = np.int64(out.ctypes.data), stack_page()
    if codecs["portable"]:
        return bool(call(codecs["portable"], kind, source, stored, target, size, 0))
    if kind == ZSTD:
        if not codecs["context"]:
            codecs["context"] = call(codecs["ZSTD_createDCtx"], 0, 0, 0, 0, 0, 0)
        context, decompress = codecs["context"], codecs["ZSTD_decompressDCtx"]
        return bool(context and call(decompress, context, target, size, source, stored, 0) == size)
    words = array_at(page, 4, np.int64)
    words[0], words[1], words[2], words[3] = size, target, stored, source
    if kind == SNAPPY:
        failed = call(codecs["snappy_uncompress"], source, stored, target, page, 0, 0) & _INT
        return bool(not failed and words[0] == size)
    state = call(codecs["BrotliDecoderCreateInstance"], 0, 0, 0, 0, 0, 0)
    if not state:
        return False
    call(codecs["BrotliDecoderSetParameter"], state, _LARGE_WINDOW, 1, 0, 0, 0)
    decompress = codecs["BrotliDecoderDecompressStream"]
    result = call(decompress, state, page + 16, page + 24, page, page + 8, 0) & _INT
    call(codecs["BrotliDecoderDestroyInstance"], state, 0, 0, 0, 0, 0)
    return bool(result == _BROTLI_DONE and words[0] == 0 and words[2] == 0)


@helper
def release(codecs: Struct) -> None:
    """Free what `expand` has kept from one buffer to the next."""
    if codecs["context"]:
        call(codecs["ZSTD_freeDCtx"], codecs["context"], 0, 0, 0, 0, 0)
        codecs["context"] = 0


@kernel
def _try(codecs: Array, kind: int, data: Bytes, end: int, out: Bytes) -> bool:
    good = expand(codecs[0], kind, data, 0, end, out)
    release(codecs[0])
    return good
