"""Decoding just the pixels that a geometry needs, and resampling them: one kernel call a batch."""

import contextlib
import functools
import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline.arrays.spans import Spans
from feedline.core.codec_libraries import codec_function
from feedline.core.errors import RowError
from feedline.core.metering import byte_counter
from feedline.core.options import MIB
from feedline.core.types import Array, Bytes, Flags, Ints, Struct
from feedline.jit import memory
from feedline.jit.kernel import brief_kernel, helper, kernel
from feedline.jit.native import call
from feedline.jit.quota import holding
from feedline.media.images.drawing import (
    BYTES_READ,
    DECODINGS,
    NEEDS_PART,
    draw,
    reset_scratch,
)
from feedline.media.images.geometry import HALF_PIXEL, NEAREST, whole
from feedline.media.images.headers import DAMAGED, problem, read_headers
from feedline.media.images.libraries import NO_CODECS, find_codecs, jpeg_messages, strictly
from feedline.media.images.on_demand import ADDRESSES, load_part
from feedline.media.images.pixels import (
    BLANK,
    BMP,
    FLOAT32,
    FRAME,
    GIF,
    JPEG,
    KERNEL_TYPES,
    PICTURE,
    PNG,
    STORED,
    UINT8,
    UINT16,
    Pixels,
    dtype_of,
    type_of,
)
from feedline.media.images.portable import decode_frames
from feedline.media.images.reels import check_drawn, draw_frames
from feedline.media.images.sharing import Drawing, draw_all
from feedline.media.images.simple import decode_simple

_BY_LIBRARY = 16  # Bytes a pixel: Pillow holds a picture about four times, at four bytes each.
_SCRATCH = 4 * MIB
_UNUSUAL = -100


@dataclass(frozen=True)
class Render:
    """The stage that turns pictures and their geometry into new pixels."""

    channels: int = 0
    """The channels of the result, or 0 to keep those of each picture."""
    dtype: np.dtype[Any] | None = None
    """The dtype of the result, or None to keep that of each picture."""
    mode: int | None = None
    """The rule of interpolation, or None if nothing is resized."""
    mask: bool = False
    fast: int = 0
    """One of `DECODINGS`."""
    rounds: bool = False
    """Whether it resizes or casts with loss, so that a later resize or cast needs its result."""
    strict: bool = False
    """Whether the flaws that TensorFlow and Pillow pass over are errors."""

    def __call__(self, pixels: Pixels, geometry: Array) -> Pixels:
        return render_together([(self, pixels, geometry)])[0]

    def draw(self, pixels: Pixels, geometry: Array, targets: Pixels) -> None:
        """Fill `targets`, and decode each picture apart."""
        if len(pixels):
            encoded = pixels.table["format"].max() > STORED
            self._draw(pixels, geometry, targets, _codecs() if encoded else NO_CODECS)

    def may_reduce(self, geometry: Array) -> Flags:
        """Return which pictures may be decoded at a reduced size, to suit their geometry."""
        reduces = self.fast == DECODINGS["fast"] and not self._nearest
        return np.asarray((geometry["size"] >= 2 * geometry["full"]).all(axis=1) & reduces)

    def _targets(self, pixels: Pixels, geometry: Array) -> tuple[Pixels, bool]:
        """Return room for the results in a type that kernels write, and whether any is encoded."""
        shapes, type_ = np.empty(len(pixels), PICTURE), type_of(self.dtype) if self.dtype else 0
        only_moved, encoded = _shape_targets(pixels.table, geometry, self.channels, type_, shapes)
        if type_ in (0, *KERNEL_TYPES) or (only_moved and self._nearest):
            return Pixels.allocate(shapes), encoded
        types = np.unique(pixels.table["type"])
        exact = (
            self._nearest
            and len(types) == 1
            and (shapes["channels"] == pixels.table["channels"]).all()
        )
        return Pixels.allocate(shapes, int(types[0]) if exact else FLOAT32), encoded

    def _in_own_type(self, drawn: Pixels) -> Pixels:
        if not (self.dtype and len(drawn)) or drawn.table["type"][0] == type_of(self.dtype):
            return drawn
        result = Pixels.allocate(drawn.table, type_of(self.dtype))
        values = drawn.owner.view(dtype_of(drawn.table["type"][0]))
        with np.errstate(invalid="ignore", over="ignore"):  # Blank pictures hold anything.
            if self.dtype.kind != "f" and values.dtype.kind == "f":
                limits = np.iinfo("u1" if self.dtype.kind == "b" else self.dtype)
                values = np.add(values, 0.5, out=memory.empty(len(values), values.dtype))
                np.floor(values, out=values).clip(limits.min, limits.max, out=values)
            result.owner.view(self.dtype)[:] = values
        return result

    @property
    def _nearest(self) -> bool:
        return self.mask or self.mode in (None, NEAREST)

    def _draw(self, pixels: Pixels, geometry: Array, targets: Pixels, codecs: Array) -> Pixels:
        mode = HALF_PIXEL if self.mode is None else self.mode
        options = mode, self._nearest, self.mask, int(self.fast)
        codecs = strictly(_tested_codecs()) if self.strict else codecs  # Only they tell of flaws.
        row, scratch = 0, memory.empty(_SCRATCH)
        while row < len(pixels):
            row, status = _render(
                codecs, ADDRESSES, pixels.table, geometry, targets.table, row, options, scratch
            )
            byte_counter()(int.from_bytes(scratch[BYTES_READ : BYTES_READ + 8].data, "little"))
            if status > 0:
                del scratch  # Or both would count at once.
                scratch = memory.empty(status + status // 2)
            elif status <= NEEDS_PART:
                load_part(NEEDS_PART - status)
            elif status == DAMAGED and pixels.table[row]["format"] not in (STORED, PNG):
                picture = pixels.table[row]
                detail = jpeg_messages()[scratch[0]] if picture["format"] == JPEG else ""
                raise RowError(row, problem(picture, DAMAGED, detail))
            elif status:  # Another reader may take what the kernel does not, or say why not.
                decoded = self._decode_unusual(pixels.table, row, targets.table[row]["channels"])
                rows = slice(row, row + len(decoded))
                own = Pixels(targets.table[rows], targets.owner)
                row += len(self._draw(decoded, geometry[rows], own, NO_CODECS))
        return targets

    def _decode_unusual(self, table: Array, row: int, channels: int) -> Pixels:
        """Return the pixels of the picture at `row`, and perhaps of some that follow it."""
        picture = table[row]
        simple = picture["format"] in (BMP, GIF) and not self.mask and _codecs() is not NO_CODECS
        if simple and len(decoded := decode_simple(table[row:])):
            return decoded
        with holding(_BY_LIBRARY * int(picture["height"]) * int(picture["width"])):
            (array,) = decode_frames(
                picture, row, indices=self.mask, grey=channels == 1, first=True, strict=self.strict
            )
        if self.mask and channels == 1 and array.shape[2] >= 3:
            if (array[..., :3] != array[..., :1]).any():
                raise RowError(
                    row, "holds a colour picture, and not class numbers. Pass channels=3."
                )
            array = array[..., :1]
        if type_of(array.dtype) not in KERNEL_TYPES:
            array = array.astype(np.float32)
        return Pixels.of(array[None])


def render_together(jobs: Sequence[tuple[Render, Pixels, Array]]) -> list[Pixels]:
    """Return the results of several stages, for all of which each picture is decoded once."""
    drawings, encoded = [], False
    frames = any(FRAME in pixels.table["format"] for _, pixels, _ in jobs)
    for render, pixels, geometry in jobs:
        if frames:
            check_drawn(pixels.table, geometry)
        targets, some = render._targets(pixels, geometry)
        drawings.append(Drawing(render, pixels, geometry, targets))
        encoded |= some
    if frames:
        draw_frames(drawings)
        draw_all([_without_frames(drawing) for drawing in drawings])
    elif encoded:
        draw_all(drawings)
    else:
        for render, pixels, geometry, targets, _ in drawings:
            render._draw(pixels, geometry, targets, NO_CODECS)
    return [drawing.render._in_own_type(drawing.targets) for drawing in drawings]


def _without_frames(drawing: Drawing) -> Drawing:
    """Return a drawing in which frames are blank, and so left alone."""
    table = drawing.pixels.table.copy()
    table["format"][table["format"] == FRAME] = BLANK
    return drawing._replace(pixels=Pixels(table, drawing.pixels.owner))


def _codecs() -> Array:
    return NO_CODECS if os.environ.get("FEEDLINE_PORTABLE_CODECS") else _tested_codecs()


@functools.cache
def _tested_codecs() -> Array:
    """Return the C functions, if they give the pixels of the public calls."""
    import imagecodecs

    codecs = find_codecs()
    if codecs is not NO_CODECS:
        picture = np.arange(24 * 40 * 3).astype(np.uint8).reshape(24, 40, 3)
        # A codec may be missing from this build, and what is private may change in any way.
        with contextlib.suppress(Exception):
            encoders = (codec_function(codec, "encode") for codec in ("jpeg", "png", "webp"))
            encoded = Spans.of([bytes(encode(picture)) for encode in encoders])
            pixels = read_headers(encoded, indices=False, narrow=False)
            geometry = whole(np.array([[24, 40]] * 3))
            ours, theirs = (
                Render()._draw(pixels, geometry, Pixels.allocate(pixels.table), functions).owner
                for functions in (codecs, NO_CODECS)
            )
            if np.array_equal(ours, theirs):
                return codecs
    logging.getLogger("feedline").warning(
        "feedline cannot call the codecs inside imagecodecs %s directly, so pictures decode more "
        "slowly. Its wheels for Linux and macOS allow that.",
        imagecodecs.__version__,
    )
    return NO_CODECS


@brief_kernel
def _shape_targets(
    table: Array, geometry: Array, channels: int, type_: int, targets: Array
) -> tuple[bool, bool]:
    """Shape the results. Returns whether all keep their channels and type, and any is encoded."""
    same, encoded = True, False
    for i in range(len(table)):
        targets[i] = table[i]
        target = targets[i]
        target["height"], target["width"] = geometry[i, 0]["count"], geometry[i, 1]["count"]
        target["channels"], target["type"] = channels or target["channels"], type_ or target["type"]
        same &= target["channels"] == table[i]["channels"] and target["type"] == table[i]["type"]
        encoded |= table[i]["format"] > BLANK
    return same, encoded


@kernel
def _render(
    functions: Array,
    parts: Ints,
    table: Array,
    geometry: Array,
    targets: Array,
    first: int,
    options: tuple[int, bool, bool, int],
    scratch: Bytes,
) -> tuple[int, int]:
    """Draw from row `first` on. Returns where it stopped, and a fault or the scratch needed."""
    codecs, inflaters = functions[0], (0, 0)
    if codecs["usable"]:
        allocate = codecs["libdeflate_alloc_decompressor"]
        inflaters = call(allocate, 0, 0, 0, 0, 0, 0), call(allocate, 0, 0, 0, 0, 0, 0)
    row, status = first, 0
    reset_scratch(scratch)
    while row < len(table) and status == 0:
        picture, target = table[row], targets[row]
        if picture["format"] == BLANK or target["size"] == 0:
            status = 0
        elif _is_unusual(picture, target, inflaters[0] != 0 != inflaters[1], options):
            status = _UNUSUAL
        else:
            status = draw(
                codecs, inflaters, parts, picture, geometry[row], target, options, scratch
            )
        row += status == 0
    for inflater in inflaters:
        if inflater:
            call(codecs["libdeflate_free_decompressor"], inflater, 0, 0, 0, 0, 0)
    return row, status


@helper
def _is_unusual(
    picture: Struct, target: Struct, can_decode: bool, options: tuple[int, bool, bool, int]
) -> bool:
    _, nearest, mask, _ = options
    if mask and picture["channels"] >= 3 > target["channels"]:
        return True
    if picture["format"] > STORED:
        return bool(picture["unusual"] or not can_decode)
    moved = (
        nearest and picture["type"] == target["type"] and picture["channels"] == target["channels"]
    )
    return not (moved or picture["type"] in (UINT8, UINT16, FLOAT32))
