"""Finding codecs in imagecodecs: its public functions, and the C libraries behind them."""

import ctypes
import functools
from collections.abc import Callable
from typing import Any

_JPEG_RENAMED = 2026, 11, 11


@functools.cache
def codec_function(codec: str, action: str) -> Callable[..., Any]:
    """Return a public function, such as the one to `"decode"` the codec `"jpeg"`."""
    import imagecodecs

    release = tuple(
        int(part) for part in imagecodecs.__version__.split(".")[:3] if part.isdecimal()
    )
    # Before then, "jpeg" was a wrapper that hands what libjpeg refuses to another decoder.
    if codec == "jpeg" and release < _JPEG_RENAMED:
        codec = "jpeg8"
    function: Callable[..., Any] = getattr(imagecodecs, f"{codec}_{action}")
    return function


def c_address(codec: str, name: str) -> int:
    """Return where a C function of a codec's library is. imagecodecs does not promise that.

    So callers catch any error, test the function, and else fall back on `codec_function`.
    """
    return ctypes.cast(_library(codec)[name], ctypes.c_void_p).value or 0


@functools.cache
def _library(codec: str) -> ctypes.CDLL:
    """Return the module behind a public function, through which its libraries are found."""
    return ctypes.CDLL(codec_function(codec, "decode").__globals__["__file__"])
