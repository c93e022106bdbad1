"""File calls for kernels, which read many blocks without returning to Python.

Files are read, not mapped: a mapped file that is cut short kills the process.
"""

import os

from feedline.core.kernel import helper
from feedline.core.native import c_function
from feedline.core.types import Bytes

CAN_ADVISE = hasattr(os, "posix_fadvise")

_FLAGS = os.O_RDONLY | os.O_CLOEXEC
_WILL_NEED = getattr(os, "POSIX_FADV_WILLNEED", 0)
_LARGEST_READ = 1 << 30

_open = c_function("open", "int32", "intp", "int32")
_close = c_function("close", "int32", "int32")
_pread = c_function("pread", "intp", "int32", "intp", "intp", "int64")
_fadvise = c_function("posix_fadvise", "int32", "int32", "int64", "int64", "int32")


@helper
def switch_file(descriptor: int, path: int) -> int:
    """Close `descriptor` unless it is negative, and open the C string at `path` unless it is 0."""
    if descriptor >= 0:
        _close(descriptor)
    return _open(path, _FLAGS) if path else -1


@helper
def read_at(descriptor: int, buffer: Bytes, position: int, size: int, offset: int) -> int:
    """Read up to `size` bytes at `offset` into `buffer[position:]`, and return how many came."""
    done = 0
    while done < size:
        address = buffer.ctypes.data + position + done
        got = _pread(descriptor, address, min(size - done, _LARGEST_READ), offset + done)
        if got <= 0:
            break
        done += got
    return done


@helper
def will_need(descriptor: int, size: int, offset: int) -> None:
    """Have the system start to read these bytes into its page cache."""
    _fadvise(descriptor, offset, size, _WILL_NEED)
