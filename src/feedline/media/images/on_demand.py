"""The parts of drawing that are each compiled apart, when a picture first needs them.

Together they take as long to compile as all the decoders, and a pipeline mostly needs one. So the
kernel that draws calls them by their addresses. The ways of resampling take a `JOB`.
"""

import numpy as np

from feedline.core.types import Array, Floats
from feedline.jit.kernel import brief_kernel, helper
from feedline.jit.native import array_at, c_callback
from feedline.media.images.convolution import convolve
from feedline.media.images.fixed_point import convolve_bytes
from feedline.media.images.geometry import Taps, taps_at
from feedline.media.images.permuting import permute
from feedline.media.images.pixels import PICTURE
from feedline.media.images.resample import Source, resample
from feedline.media.images.tiny_inflate import inflate_tiny

TWO_TAPS, PERMUTING, FILTER, FIXED_POINT, TINY_INFLATE = range(5)

JOB = np.dtype(
    [
        ("target", "u1", PICTURE.itemsize),
        ("source", "i8", 7),
        ("taps", "i8", (2, 2)),  # For each axis, their address and the most for one pixel.
        ("floats", "i8", 2),  # The address and the size of the scratch.
        ("option", "i8"),  # The flag that a way takes.
    ]
)

ADDRESSES = np.zeros(5, np.int64)
"""The C function of each part, or 0. None returns 0, unless a check of bounds has raised."""


def load_part(part: int) -> None:
    """Put a part into `ADDRESSES`."""
    ADDRESSES[part] = (_two_taps, _permuting, _filter, _fixed_point, _tiny_inflate)[part]()


@helper
def _arguments(address: int) -> tuple[Source, Taps, Taps, bool, Array, Floats]:
    """Return what is in a job. The target is in a table of one, as no helper can return a row."""
    job, targets = array_at(address, 1, JOB)[0], array_at(address, 1, PICTURE)
    own, taps, target = job["source"], job["taps"], targets[0]
    return (
        (own[0], own[1], own[2], own[3], own[4], own[5], own[6]),
        taps_at(taps[0, 0], target["height"], taps[0, 1]),
        taps_at(taps[1, 0], target["width"], taps[1, 1]),
        job["option"] != 0,
        targets,
        array_at(job["floats"][0], job["floats"][1], np.float32),
    )


@helper
def _run_two_taps(job: int) -> int:
    source, down, across, nearest, targets, floats = _arguments(job)
    resample(source, down, across, nearest, targets[0], floats)
    return 1


@helper
def _run_permuting(job: int) -> int:
    source, down, across, planned, targets, floats = _arguments(job)
    permute(source, down, across, planned, targets[0], floats)
    return 1


@helper
def _run_filter(job: int) -> int:
    source, down, across, _, targets, floats = _arguments(job)
    convolve(source, down, across, targets[0], floats)
    return 1


@helper
def _run_fixed_point(job: int) -> int:
    source, down, across, down_first, targets, floats = _arguments(job)
    convolve_bytes(source, down, across, down_first, targets[0], floats)
    return 1


@brief_kernel
def _two_taps() -> int:
    return int(c_callback(_run_two_taps))


@brief_kernel
def _permuting() -> int:
    return int(c_callback(_run_permuting))


@brief_kernel
def _filter() -> int:
    return int(c_callback(_run_filter))


@brief_kernel
def _fixed_point() -> int:
    return int(c_callback(_run_fixed_point))


@brief_kernel
def _tiny_inflate() -> int:
    return int(c_callback(inflate_tiny))
