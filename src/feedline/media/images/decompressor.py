"""Where members lie in libjpeg's state of a decompression, in 64-bit libjpeg 8."""

import numpy as np

from feedline.core.types import Bytes, Struct
from feedline.jit.kernel import inline
from feedline.jit.native import array_at, load32, load64

CLIENT, SOURCE, WIDTH, HEIGHT, COMPONENTS, COLOURS, OUT_COLOURS = 24, 40, 48, 52, 56, 60, 64
SCALE_NUMERATOR, SCALE_DENOMINATOR, DCT, HUFFMAN_TABLES = 68, 72, 96, 232
PROGRESSIVE_AND_ARITHMETIC, RESTART_INTERVAL, IN_SCAN, _SCAN_COMPONENTS = 316, 372, 440, 448
UNITS_ACROSS, UNITS_DOWN, BLOCKS, MEMBERS, ENTROPY = 480, 484, 488, 492, 616
_OUT_HEIGHT, _ROWS_READ, _UNREAD_MARKER = 140, 168, 564
DECODE_MCU = 8  # In the entropy decoder.
GREY, RGB, YCBCR = 1, 2, 3
# The markers that may follow a scan: none, TEM, tables, restarts, the end, and metadata.
_MAY_FOLLOW = np.isin(
    np.arange(256),
    [0, 1, 0xC4, 0xCC, *range(0xD0, 0xD8), 0xD9, 0xDB, 0xDC, 0xDD, *range(0xE0, 0xF0), 0xFE],
)

_COMPONENT = np.dtype(
    [
        ("id", "i4"),
        ("index", "i4"),
        ("sampling", "i4", 3),
        ("tables", "i4", 2),  # The numbers of its DC and AC tables.
        ("blocks", "i4", 2),
        ("size", "i4"),  # The pixels that each side of a block becomes.
        ("size_down", "i4"),
        ("width", "i4"),
        ("height", "i4"),
        ("needed", "i4"),
        ("across", "i4"),  # These two are its blocks in an MCU.
        ("down", "i4"),
        ("edges", "i4", 4),
        ("quantisation", "i8"),
    ]
)


@inline
def component(decompressor: Bytes, number: int) -> Struct:
    """Return one of the components of the scan."""
    return array_at(load64(decompressor, _SCAN_COMPONENTS + 8 * number), 1, _COMPONENT)[0]


@inline
def met_bad_marker(decompressor: Bytes) -> bool:
    """Return whether libjpeg has stopped at a marker that it would refuse on finishing."""
    marker = load32(decompressor, _UNREAD_MARKER) & 0xFF
    more = load32(decompressor, _ROWS_READ) < load32(decompressor, _OUT_HEIGHT)
    # It passes over a reserved marker when it looks for the next restart.
    passed = marker < 0xC0 and more and load32(decompressor, RESTART_INTERVAL) != 0
    return not (_MAY_FOLLOW[marker] or passed)
