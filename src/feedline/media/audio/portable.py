"""libsndfile's functions in terms of soundfile's public class, for when they cannot be called.

Kernels call these as they would the real ones, so samples are the same. Each call takes the GIL.
"""

import contextlib
import ctypes
import functools
import io
from collections.abc import Callable
from typing import Any

import numpy as np

from feedline.core.types import Ints

_WORD = ctypes.c_int64
_FUNCTION = ctypes.CFUNCTYPE(*[_WORD] * 5)
_LENGTH, _SEEK, _READ, _WRITE, _TELL = range(5)  # The members of an `SF_VIRTUAL_IO`.
_BLOCKWISE = {"PCM_S8", "PCM_U8", "PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE", "ULAW", "ALAW"}
_BLOCKWISE |= {"IMA_ADPCM", "MS_ADPCM"}

_sounds: dict[int, Any] = {}  # By handle, which is the address of the kernel's stream.
_failed: set[int] = set()


class _Stream(io.RawIOBase):
    """A file that reads through a kernel's callbacks."""

    def __init__(self, callbacks: int, stream: int) -> None:
        self._callbacks, self._stream = (_WORD * 5).from_address(callbacks), stream

    def _call(self, member: int, *arguments: int) -> int:
        return int(_FUNCTION(self._callbacks[member])(*arguments, self._stream, 0, 0, 0))

    def tell(self) -> int:
        return self._call(_TELL)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return self._call(_SEEK, offset, whence)

    def readinto(self, buffer: Any) -> int:
        return self._call(_READ, np.frombuffer(buffer, np.uint8).ctypes.data, len(buffer))


@functools.cache
def _sound_class() -> Any:
    import soundfile

    class Sound(soundfile.SoundFile):  # type: ignore[misc]
        def seekable(self) -> bool:
            """Keep soundfile from seeking after each read, which changes lossy samples."""
            return False

    return Sound


def _open(callbacks: int, _: int, info: int, stream: int) -> int:
    try:
        sound = _sounds[stream] = _sound_class()(_Stream(callbacks, stream))
    except RuntimeError:
        return 0
    _WORD.from_address(info).value = sound.frames
    # Of the format's code, kernels ask only whether it is one of the low ones.
    coding = 1 if sound.subtype in _BLOCKWISE else 0xFFFF
    (ctypes.c_int32 * 3).from_address(info + 8)[:] = [sound.samplerate, sound.channels, coding]
    return stream


def _close(handle: int, *_: int) -> int:
    _failed.discard(handle)
    with contextlib.suppress(RuntimeError):
        _sounds.pop(handle).close()
    return 0


def _attempt(handle: int, action: Callable[[], int]) -> int:
    """Return the result or -1, and note which it was for `_error`."""
    _failed.add(handle)
    with contextlib.suppress(RuntimeError):
        result = action()
        _failed.discard(handle)
        return result
    return -1


def _seek(handle: int, step: int, *_: int) -> int:
    return _attempt(handle, lambda: _sounds[handle].seek(step))


def _read(handle: int, address: int, count: int, _: int) -> int:
    sound = _sounds[handle]
    out = (ctypes.c_float * (count * sound.channels)).from_address(address)
    return _attempt(handle, lambda: sound.buffer_read_into(out, "float32"))


def _error(handle: int, *_: int) -> int:
    return handle in _failed


_CALLBACKS = [_FUNCTION(function) for function in (_open, _close, _seek, _read, _error)]


def portable_functions() -> Ints:
    """Return addresses to stand for those of `library.functions`."""
    return np.array([ctypes.cast(callback, ctypes.c_void_p).value for callback in _CALLBACKS])
