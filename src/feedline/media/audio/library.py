"""libsndfile, which soundfile brings. Kernels call it, so that a batch takes the GIL once.

It sees only memory, through callbacks, and only strings whose format `headers.py` has recognised.
"""

import contextlib
import functools
import io
import logging
from typing import Any

import numpy as np

from feedline.core.extras import require
from feedline.core.types import Array, Ints
from feedline.jit.kernel import helper, kernel
from feedline.jit.native import address_of, array_at, c_callback, call, copy_bytes, stack_page
from feedline.media.audio.mp3 import LARGEST_FRAME
from feedline.media.audio.portable import portable_functions
from feedline.media.audio.quiet import silenced
from feedline.media.audio.table import (
    CUT_SHORT,
    DAMAGED,
    FINE,
    FLAC,
    MOST_CHANNELS,
    MOST_SAMPLES,
    MP3,
    ODD_LAYOUT,
    OPUS,
    SOUND,
    UNKNOWN,
    UNREADABLE,
    WAV,
)

_NAMES = "sf_open_virtual", "sf_close", "sf_seek", "sf_readf_float", "sf_error"
_OPEN, _CLOSE, _SEEK, _READ, _ERROR = range(len(_NAMES))
NO_FUNCTIONS = np.zeros(len(_NAMES), np.int64)
SCRATCH = 1 << 14
"""The samples that are read at a time, where they cannot go straight to their place."""

# The words of a stream. An `SF_VIRTUAL_IO` and an `SF_INFO` follow them.
_ADDRESS, _SIZE, _PREFIX, _LENGTH, _POSITION, _CALLBACKS = range(6)
_INFO, _WORDS = _CALLBACKS + 5, _CALLBACKS + 9
_ADPCM = 0x13  # In the codings up to this, each sample or block stands alone.
_READING = 0x10

# Before it takes a stream without a tag for MP3, libsndfile tries to open a Mac's resource fork,
# such as the file "._". So every MP3 gets an empty tag, and its own are never parsed.
_EMPTY_TAG = np.frombuffer(b"ID3\3\0\0\0\0\0\x16" + bytes(22), np.uint8).copy()


@functools.cache
def functions() -> Ints:
    """Return the address of each function that kernels call. soundfile does not promise them."""
    require("Sound other than plain WAV", "soundfile")
    import soundfile

    with contextlib.suppress(Exception):  # What is private may change in any way.
        pointers = (getattr(soundfile._snd, name) for name in _NAMES)
        found = np.array([int(soundfile._ffi.cast("intptr_t", pointer)) for pointer in pointers])
        if found.all() and _passes(found):
            return found
    logging.getLogger("feedline").warning(
        "feedline cannot call the library inside soundfile %s directly, so sounds decode more "
        "slowly.",
        soundfile.__version__,
    )
    return portable_functions()


def _passes(functions: Ints) -> bool:
    """Return whether the functions find the layout and the last samples of a small sound."""
    import soundfile

    samples = np.arange(32, dtype=np.float32).reshape(16, 2) / 32
    soundfile.write(file := io.BytesIO(), samples, 8000, "PCM_16", format="WAV")
    data, table = np.frombuffer(file.getvalue(), np.uint8), np.zeros(1, SOUND)
    table["address"], table["size"], table["format"] = address_of(data), len(data), WAV
    out = np.zeros(SCRATCH, np.float32)
    return _try(functions, table, out) == (16, 8000, 2, 6) and np.allclose(
        out[:12], samples[10:].reshape(-1), atol=1e-4
    )


def quietly(table: Array) -> contextlib.AbstractContextManager[None]:
    """Return the context in which to open some sounds. An unusual WAV may have MP3 inside."""
    formats = table["format"]
    return silenced() if ((formats == MP3) | (formats == WAV)).any() else contextlib.nullcontext()


def measure(table: Array, rows: Ints, statuses: Ints) -> None:
    """Complete some rows of a table of sounds, and set their statuses."""
    with quietly(table[rows]):
        _measure(functions(), table, rows, statuses, np.empty(SCRATCH, np.float32))


@helper
def _length(stream: int) -> int:
    return int(array_at(stream, _WORDS, np.int64)[_LENGTH])


@helper
def _tell(stream: int) -> int:
    return int(array_at(stream, _WORDS, np.int64)[_POSITION])


@helper
def _seek(offset: int, whence: int, stream: int) -> int:
    words, whence = array_at(stream, _WORDS, np.int64), whence & 3  # It is narrower than a word.
    offset += 0 if whence == 0 else words[_POSITION] if whence == 1 else words[_LENGTH]
    if not 0 <= offset < 1 << 60:
        return -1
    words[_POSITION] = offset
    return offset


@helper
def _read(address: int, count: int, stream: int) -> int:
    """Read from the prefix, the sound's bytes and then zeros."""
    words = array_at(stream, _WORDS, np.int64)
    start, prefix = words[_POSITION], words[_PREFIX]
    target = array_at(address, max(0, min(count, words[_LENGTH] - start)), np.uint8)
    done = max(0, min(len(target), prefix - start))
    for i in range(done):
        target[i] = _EMPTY_TAG[start + i]
    first = start + done - prefix
    size = min(len(target) - done, words[_SIZE] - first)
    if size > 0:
        copy_bytes(target, done, array_at(words[_ADDRESS], words[_SIZE], np.uint8), first, size)
    for i in range(done + max(0, size), len(target)):
        target[i] = 0
    words[_POSITION] += len(target)
    return len(target)


@helper
def open_sound(functions: Ints, sound: Any, stream: int) -> int:
    """Return a handle, or 0. `stream` is the address of a page that lasts until it is closed."""
    words = array_at(stream, _WORDS, np.int64)
    words[:] = 0
    words[_ADDRESS], words[_SIZE], words[_LENGTH] = sound.address, sound.size, sound.size
    if sound.format == MP3:
        words[_PREFIX] = len(_EMPTY_TAG)
        words[_LENGTH] += len(_EMPTY_TAG)
        if sound.uncounted:
            # With no count of frames, the decoder divides the size by that of the first frame, and
            # reads no further. This size makes its guess long enough. The zeros are never reached.
            words[_LENGTH] += (sound.length // 576 + 1) * LARGEST_FRAME
    words[_CALLBACKS], words[_CALLBACKS + 1] = c_callback(_length), c_callback(_seek)
    words[_CALLBACKS + 2], words[_CALLBACKS + 4] = c_callback(_read), c_callback(_tell)
    callbacks, info = stream + 8 * _CALLBACKS, stream + 8 * _INFO
    handle = call(functions[_OPEN], callbacks, _READING, info, stream, 0, 0)
    # `soundfile.read` seeks to the start, after which these decoders give slightly other samples.
    if handle and sound.format in (MP3, OPUS):
        call(functions[_SEEK], handle, 0, 0, 0, 0, 0)
    return int(handle)


@helper
def layout_of(stream: int) -> tuple[int, int, int]:
    """Return the length, the rate and the channels of the sound that is open."""
    numbers = array_at(stream + 8 * _INFO, 4, np.int32)
    return array_at(stream, _WORDS, np.int64)[_INFO], int(numbers[2]), int(numbers[3])


@helper
def close_sound(functions: Ints, handle: int) -> None:
    """Free a handle, if there is one."""
    if handle:
        call(functions[_CLOSE], handle, 0, 0, 0, 0, 0)


@helper
def _has_failed(functions: Ints, handle: int) -> bool:
    return bool(call(functions[_ERROR], handle, 0, 0, 0, 0, 0) & 0xFFFFFFFF)


@helper
def seek_step(functions: Ints, handle: int, step: int) -> bool:
    """Go to a step, and return whether that worked."""
    found = call(functions[_SEEK], handle, step, 0, 0, 0, 0)
    return found == step and not _has_failed(functions, handle)


@helper
def read_steps(functions: Ints, handle: int, address: int, count: int) -> int:
    """Decode up to `count` steps, and return how many there were, or -1 at damage."""
    found = call(functions[_READ], handle, address, count, 0, 0, 0)
    return -1 if _has_failed(functions, handle) else int(found)


@kernel
def _try(functions: Ints, table: Array, out: Array) -> tuple[int, int, int, int]:
    stream, count = stack_page(), -1
    handle = open_sound(functions, table[0], stream)
    length, rate, channels = layout_of(stream)
    if handle and seek_step(functions, handle, 10):
        count = read_steps(functions, handle, out.ctypes.data, 16)
    close_sound(functions, handle)
    return length, rate, channels, count


@kernel
def _measure(functions: Ints, table: Array, rows: Ints, statuses: Ints, scratch: Array) -> None:
    stream = stack_page()
    for row in rows:
        handle = open_sound(functions, table[row], stream)
        statuses[row] = UNREADABLE
        if handle:
            statuses[row] = _measure_one(functions, handle, stream, table[row], scratch)
        close_sound(functions, handle)


@helper
def _measure_one(functions: Ints, handle: int, stream: int, sound: Any, scratch: Array) -> int:
    length, sound.rate, sound.channels = layout_of(stream)
    if not 1 <= sound.channels <= MOST_CHANNELS:
        return ODD_LAYOUT
    most = MOST_SAMPLES // sound.channels
    if sound.uncounted:
        length, count = 0, 1
        while count > 0 and length <= most:
            count = read_steps(functions, handle, scratch.ctypes.data, SCRATCH // sound.channels)
            length = length + count if count >= 0 else UNKNOWN
    elif sound.format == FLAC and length <= most:
        if not seek_step(functions, handle, length - 1):
            return CUT_SHORT
    elif sound.format == WAV and array_at(stream + 8 * _INFO, 5, np.int32)[4] & 0xFFFF <= _ADPCM:
        sound.seeks_to = length
    sound.length = length
    return DAMAGED if length < 0 else FINE
