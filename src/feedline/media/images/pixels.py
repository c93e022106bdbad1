"""Pictures by address, encoded or not, and the moves between their rows and floats."""

import ctypes
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

from feedline.core.errors import ArgumentError
from feedline.core.types import Array, Floats, Ints, Struct, f32, i64
from feedline.jit import memory
from feedline.jit.kernel import brief_kernel, helper
from feedline.jit.native import address_of, array_at

RAW, BLANK, STORED, JPEG, PNG, WEBP, BMP, GIF, FRAME = range(9)
"""A `STORED` picture is raw pixels in a file, and its address is that of a `PAGED`.

A `FRAME` is one of a video, which `reels.py` draws.
"""
FORMAT_NAMES = ("raw", "blank", "stored", "JPEG", "PNG", "WebP", "BMP", "GIF", "frame")

PICTURE = np.dtype(
    [
        ("address", "i8"),
        ("size", "i8"),
        ("format", "i4"),  # A BLANK picture is padding, whose pixels are not yet set.
        ("height", "i4"),
        ("width", "i4"),
        ("channels", "i4"),  # These two are of the pixels that decoding gives.
        ("type", "i4"),
        ("unusual", "i4"),  # Whether it takes the codec library's own call, a picture at a time.
    ]
)


def type_of(dtype: DTypeLike) -> int:
    """Return the number that stands for `dtype` in a table: its kind, then its size in a byte."""
    dtype = np.dtype(dtype)
    return ord(dtype.kind) << 8 | dtype.itemsize


def dtype_of(type_: int) -> np.dtype[Any]:
    """Return the dtype that `type_of` gave a number for."""
    return np.dtype(f"{chr(type_ >> 8)}{type_ & 0xFF}")


def joined(tables: Sequence[Array]) -> Array:
    """Return tables end to end. NumPy would look for a common type of their members in Python."""
    alike = all(table.dtype is tables[0].dtype for table in tables)
    return np.concatenate(tables, dtype=tables[0].dtype if alike else None)


UINT8, UINT16, FLOAT32 = KERNEL_TYPES = tuple(map(type_of, ["u1", "u2", "f4"]))


@dataclass(frozen=True, eq=False)
class Pixels:
    """A table of pictures. Raw ones lie in row-major order, with their channels last."""

    table: Array
    owner: Any
    """The object that keeps the addresses valid. After `allocate`, it is the pixel buffer."""

    @classmethod
    def of(cls, pictures: Array | Sequence[Array]) -> Self:
        """Return a table that points at `[N, H, W, C]`, or at a list of `[H, W, C]`."""
        if not isinstance(pictures, np.ndarray):
            parts = [cls.of(np.asarray(picture)[None]) for picture in pictures]
            return cls(np.concatenate([np.empty(0, PICTURE), *(p.table for p in parts)]), parts)
        if pictures.dtype.kind not in "biuf" or pictures.ndim != 4:
            raise ArgumentError(
                f"A picture must be numbers of shape [height, width] or [height, width, channels], "
                f"not {pictures.dtype} of shape {list(pictures.shape[1:])}. Check its field."
            )
        if not (pictures.flags.c_contiguous and pictures.dtype.isnative):
            pictures = memory.copied(pictures, pictures.dtype.newbyteorder("="))
        table = np.empty(len(pictures), PICTURE)
        _, height, width, channels = pictures.shape
        _describe(table, height, width, channels, type_of(pictures.dtype))
        _lay_out(table, address_of(pictures))
        return cls(table, pictures)

    @classmethod
    def allocate(cls, table: Array, type_: int = 0) -> Self:
        """Return new raw pictures with the shapes in `table`, and its types unless one is given."""
        made = np.empty(len(table), PICTURE)
        buffer = memory.empty(_copy_shapes(table, type_, made))
        _lay_out(made, address_of(buffer))
        return cls(made, buffer)

    def __len__(self) -> int:
        return len(self.table)

    def first_unlike(self) -> int:
        """Return the first picture whose shape or type is not that of all before it, or -1."""
        return _first_unlike(self.table)

    def first_misfit(self, shapes: Ints, channels: int) -> int:
        """Return the first picture that will not have its shape, or -1.

        One shape serves all, a size of -1 fits any, and `channels` stands for theirs unless 0.
        """
        return _first_misfit(self.table, shapes, channels)

    def stacked(self) -> Array:
        """Return allocated pictures that are all alike as `[N, H, W, C]`."""
        *_, height, width, channels, type_, _ = self.table[0].item()
        return np.ndarray((len(self), height, width, channels), dtype_of(type_), self.owner)

    def listed(self) -> list[Array]:
        """Return allocated pictures as a list of `[H, W, C]`."""
        base = address_of(self.owner)
        return [
            np.ndarray((height, width, channels), dtype_of(type_), self.owner, address - base)
            for address, _, _, height, width, channels, type_, _ in self.table.tolist()
        ]

    def stretches(self) -> list[range]:
        """Return the runs of raw pictures that are alike and lie end to end."""
        table = self.table
        forms = table[["format", "height", "width", "channels", "type"]]
        apart = (forms[1:] != forms[:-1]) | (np.diff(table["address"]) != table["size"][:-1])
        edges = itertools.pairwise([0, *(np.flatnonzero(apart) + 1).tolist(), len(table)])
        return [range(*pair) for pair in edges if table[pair[0]]["format"] == RAW]

    def view(self, rows: range) -> Array:
        """Return pictures that are alike as `[N, H, W, C]`, valid while this table lives."""
        address, size, _, height, width, channels, type_, _ = self.table[rows.start].item()
        buffer = (ctypes.c_char * (size * len(rows))).from_address(address)
        return np.ndarray((len(rows), height, width, channels), dtype_of(type_), buffer)


@helper
def load_floats(address: int, type_: int, floats: Floats) -> None:
    """Fill `floats` with the values at `address`."""
    if type_ == UINT8:
        small = array_at(address, len(floats), np.uint8)
        for i in range(len(floats)):
            floats[i] = small[i]
    elif type_ == UINT16:
        wide = array_at(address, len(floats), np.uint16)
        for i in range(len(floats)):
            floats[i] = wide[i]
    else:
        same = array_at(address, len(floats), np.float32)
        for i in range(len(floats)):
            floats[i] = same[i]


@helper
def store_floats(floats: Floats, type_: int, address: int) -> None:
    """Store `floats` at `address`. For integers they are rounded and clipped."""
    zero, half = f32(0), f32(0.5)
    if type_ == UINT8:
        small = array_at(address, len(floats), np.uint8)
        for i in range(len(floats)):
            small[i] = np.int32(min(max(floats[i] + half, zero), f32(255)))
    elif type_ == UINT16:
        wide = array_at(address, len(floats), np.uint16)
        for i in range(len(floats)):
            wide[i] = np.int32(min(max(floats[i] + half, zero), f32(65535)))
    else:
        load_floats(floats.ctypes.data, FLOAT32, array_at(address, len(floats), np.float32))


@brief_kernel
def sizes_in(table: Array, sizes: Ints) -> None:
    """Fill `sizes` with each picture's height and width."""
    for i in range(len(table)):
        sizes[i, 0], sizes[i, 1] = table[i]["height"], table[i]["width"]


@brief_kernel
def _describe(table: Array, height: int, width: int, channels: int, type_: int) -> None:
    for i in range(len(table)):
        picture = table[i]
        picture["height"], picture["width"], picture["channels"] = height, width, channels
        picture["format"], picture["type"], picture["unusual"] = RAW, type_, 0


@brief_kernel
def _copy_shapes(table: Array, type_: int, made: Array) -> int:
    """Describe raw pictures of the same shapes, and return their bytes."""
    size = 0
    for i in range(len(table)):
        made[i] = table[i]
        made[i]["format"] = BLANK if table[i]["format"] == BLANK else RAW
        made[i]["type"], made[i]["unusual"] = type_ or table[i]["type"], 0
        size += _raw_size(made[i])
    return size


@helper
def _raw_size(picture: Struct) -> int:
    values = i64(picture["height"]) * picture["width"] * picture["channels"]
    return int(values * (picture["type"] & 0xFF))


@brief_kernel
def _lay_out(table: Array, address: int) -> int:
    """Place the pictures end to end, and return where they end."""
    for i in range(len(table)):
        picture = table[i]
        picture["address"], picture["size"] = address, _raw_size(picture)
        address += picture["size"]
    return address


@brief_kernel
def _first_misfit(table: Array, shapes: Ints, channels: int) -> int:
    for i in range(len(table)):
        found = table[i]["height"], table[i]["width"], np.int32(channels or table[i]["channels"])
        for axis in range(shapes.shape[1]):
            size = shapes[i % len(shapes), axis]
            if axis > 2 or (size >= 0 and size != found[axis]):
                return i
    return -1


@brief_kernel
def _first_unlike(table: Array) -> int:
    for i in range(1, len(table)):
        a, b = table[i], table[0]
        same = a["height"] == b["height"] and a["width"] == b["width"]
        if not (same and a["channels"] == b["channels"] and a["type"] == b["type"]):
            return i
    return -1
