"""The C libraries inside imagecodecs, which kernels call so that a batch takes the GIL once.

imagecodecs does not promise these symbols. If one is missing or fails the test in `render.py`,
pictures go through its public calls instead, one at a time.
"""

import ctypes
import functools

import numpy as np

from feedline.core.codec_libraries import c_address
from feedline.core.types import Array
from feedline.jit.native import address_of

_SYMBOLS = {
    "jpeg": (
        *("jpeg_std_error", "jpeg_CreateDecompress", "jpeg_mem_src", "jpeg_read_header"),
        *("jpeg_start_decompress", "jpeg_crop_scanline", "jpeg_skip_scanlines"),
        *("jpeg_read_scanlines", "jpeg_destroy_decompress"),
    ),
    "deflate": (
        *("libdeflate_alloc_decompressor", "libdeflate_free_decompressor"),
        *("libdeflate_zlib_decompress", "libdeflate_crc32", "libdeflate_adler32"),
    ),
    "webp": ("WebPDecodeRGBInto", "WebPDecodeRGBAInto"),
}
_NAMES = ["usable", "harmful", *(name for names in _SYMBOLS.values() for name in names)]

NO_CODECS = np.zeros(1, [(name, "i8") for name in _NAMES])

# After any of these warnings libjpeg makes pixels up. TensorFlow and Pillow stop only at the first,
# which is the end of the file. Others, such as stray bytes, change no pixel.
_FLAWS = "Premature end", "premature end", "bad Huffman", "bad arithmetic", "instead of RST"
_MESSAGE_TABLE, _LAST_MESSAGE = 136, 144  # Members of `jpeg_error_mgr`.
_harmful_codes, _flaw_codes = np.zeros((2, 256), np.uint8)


def find_codecs() -> Array:
    """Return the address of each function, or `NO_CODECS`."""
    codecs = NO_CODECS.copy()
    try:
        for codec, names in _SYMBOLS.items():
            for name in names:
                codecs[name] = c_address(codec, name)
        for code, message in enumerate(jpeg_messages()):
            _harmful_codes[code] = _FLAWS[0] in message
            _flaw_codes[code] = any(words in message for words in _FLAWS)
    except Exception:  # What is private may change in any way.
        return NO_CODECS
    codecs["usable"], codecs["harmful"] = 1, address_of(_harmful_codes)
    return codecs


def strictly(codecs: Array) -> Array:
    """Return the same functions, for which any flaw of a JPEG is an error."""
    strict = codecs.copy()
    strict["harmful"] = address_of(_flaw_codes)
    return strict


@functools.cache
def jpeg_messages() -> list[str]:
    """Return libjpeg's text for each message code, up to its first argument."""
    errors = ctypes.create_string_buffer(256)
    ctypes.CFUNCTYPE(None, ctypes.c_void_p)(c_address("jpeg", "jpeg_std_error"))(errors)
    table = ctypes.POINTER(ctypes.c_char_p).from_buffer(errors, _MESSAGE_TABLE)
    count = ctypes.c_int.from_buffer(errors, _LAST_MESSAGE).value + 1
    return [table[code].decode().partition("%")[0].strip(" :=") for code in range(count)]
