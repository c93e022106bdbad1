"""The column of an image field: pictures, and what is to be done to them once pixels are needed."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self, TypeAlias

import numpy as np

from feedline.arrays.deferred import Deferred
from feedline.arrays.ragged import filler
from feedline.arrays.specs import Spec
from feedline.arrays.types import Column
from feedline.core.copies import replaced
from feedline.core.errors import RowError
from feedline.core.types import Array, Flags, Ints
from feedline.media.images import geometry
from feedline.media.images.pixels import (
    BLANK,
    KERNEL_TYPES,
    RAW,
    Pixels,
    dtype_of,
    joined,
    sizes_in,
    type_of,
)
from feedline.media.images.render import Render

Stage: TypeAlias = Callable[[Pixels, Array], Pixels]
"""Makes new pixels from pixels and a row of parameters for each picture."""


@dataclass(frozen=True, eq=False)
class Pictures(Deferred):
    """A column of pictures, with the stages that run once their pixels are needed.

    Crops, flips and one resize only edit the last stage, and cost nothing until it runs. A change
    joins that stage only where the result is that of running the two in turn.
    """

    pixels: Pixels
    sizes: Ints
    """`[N, 2]`: the height and width of each, after all stages."""
    key: str
    size: tuple[int, int] | None = None
    """The size that all are sure to have. Only then do they resolve to one array."""
    channels: int = 0
    """The channels that all pictures have, or 0 if each has its own."""
    dtype: np.dtype[Any] | None = None
    """The dtype that all pictures have, or None if each has its own."""
    flat: bool = False
    """Whether the channel axis is left out."""
    mask: bool = False
    stages: tuple[Stage, ...] = ()
    parameters: tuple[Array, ...] = ()

    @classmethod
    def stored(cls, pixels: Pixels, key: str, **properties: Any) -> Self:
        """Return pictures that have no stage yet."""
        sizes = np.empty((len(pixels), 2), np.int64)
        sizes_in(pixels.table, sizes)
        return cls(pixels, sizes, key, **properties)

    @classmethod
    def of(cls, arrays: Array | Sequence[Array], key: str, *, mask: bool) -> Self:
        """Return the pictures in `[N, H, W]`, `[N, H, W, C]` or a list of arrays."""
        if isinstance(arrays, np.ndarray):
            flat = arrays.ndim == 3
            pixels = Pixels.of(arrays[..., None] if flat else arrays)
            _, height, width, channels = pixels.owner.shape
            known = {"size": (height, width), "channels": channels, "dtype": pixels.owner.dtype}
            return cls.stored(pixels, key, flat=flat, mask=mask, **known)
        flat = any(np.ndim(array) == 2 for array in arrays[:1])
        pixels = Pixels.of([np.asarray(a)[..., None] for a in arrays] if flat else arrays)
        types = np.unique(pixels.table["type"])
        dtype = dtype_of(types[0]) if len(types) == 1 else None
        return cls.stored(pixels, key, dtype=dtype, flat=flat, mask=mask)

    @classmethod
    def zeros(cls, count: int, spec: Spec, key: str) -> Self:
        """Return so many black pictures, which share their memory. An unknown size is 1."""
        picture = np.zeros((1, *(size or 1 for size in spec.shape)), spec.dtype or np.uint8)
        zeros = cls.of(picture, key, mask=spec.kind == "mask")[np.zeros(count, np.int64)]
        return replaced(zeros, size=None) if None in spec.shape[:2] else zeros

    def __len__(self) -> int:
        return len(self.pixels)

    def __getitem__(self, rows: Any) -> Self:
        def pick(array: Array) -> Array:
            return np.ascontiguousarray(array[rows])

        pixels = Pixels(pick(self.pixels.table), self.pixels.owner)
        parameters = tuple(map(pick, self.parameters))
        return replaced(self, pixels=pixels, sizes=pick(self.sizes), parameters=parameters)

    def crop(self, corners: Ints, sizes: Ints) -> Self:
        """Keep `sizes` pixels of each picture, starting at its row of `corners`."""
        base, render, axes = self._last_render()
        axes = geometry.cropped(axes, corners, sizes, resized=render.mode is not None)
        return base.then(render, axes, sizes=sizes, size=None)

    def flip(self, which: Flags, axis: int = 1) -> Self:
        """Mirror the chosen pictures from left to right, or along axis 0 from top to bottom."""
        base, render, axes = self._last_render()
        axes = geometry.flipped(axes, which, axis, resized=render.mode is not None)
        return base.then(render, axes)

    def resize(
        self, new: Ints | tuple[int, int], mode: int, dtype: np.dtype[Any] | None = None
    ) -> Self:
        """Resize the pictures to one size, or each to its own, and store them as `dtype`."""
        size = new if isinstance(new, tuple) else None
        sizes = np.full((len(self), 2), new)
        if len(self) and self.size is None and self.sizes.min() < 1:
            raise RowError(int(self.sizes.min(axis=1).argmin()), self._empty())
        if len(self) and self.size is not None and min(self.size) < 1:
            raise RowError(0, self._empty())
        # Bytes that stay bytes are rounded after each axis, so a cast on the way must be real.
        narrows = dtype == np.uint8 and self.dtype is not None and self.dtype != dtype
        base, render, axes = self._last_render(lambda last: not (last.rounds or narrows))
        render = replaced(render, mode=mode, dtype=dtype or render.dtype, rounds=True)
        axes = geometry.resized(axes, sizes)
        return base.then(render, axes, sizes=sizes, size=size, dtype=render.dtype)

    def convert(
        self, *, channels: int = 0, dtype: np.dtype[Any] | None = None, fast: int = 0
    ) -> Self:
        """Change the `channels` or the `dtype`, or allow `fast` decoding."""

        def may_join(last: Render) -> bool:
            loses_channels = channels and last.channels not in (0, channels)
            return not loses_channels and not (dtype and last.rounds)

        base, render, axes = self._last_render(may_join)
        render = replaced(
            render,
            channels=channels or render.channels,
            dtype=dtype or render.dtype,
            fast=fast or render.fast,
            rounds=render.rounds or not (dtype is None or self._fits_in(dtype)),
        )
        channels = render.channels or self.channels
        return base.then(
            render, axes, channels=channels, dtype=render.dtype, flat=self.flat and channels <= 1
        )

    def workable(self) -> Self:
        """Return the pictures in a type that kernels compute with."""
        if self.dtype and type_of(self.dtype) not in KERNEL_TYPES:
            return self.convert(dtype=np.dtype(np.float32))
        return self

    def computed(self, stage: Stage, parameters: Array) -> Self:
        """Add a stage that computes with pixels and keeps their type."""
        workable = self.workable()
        staged = workable.then(stage, parameters)
        return staged if workable is self else staged.convert(dtype=self.dtype)

    def then(self, stage: Stage, parameters: Array | None = None, **properties: Any) -> Self:
        """Add a stage, and change the properties that it changes."""
        parameters = np.empty((len(self), 0)) if parameters is None else parameters
        stages, lists = (*self.stages, stage), (*self.parameters, parameters)
        return replaced(self, stages=stages, parameters=lists, **properties)

    def padded(self, rows: Ints, real: Flags, fill: Any) -> Self:
        picked = self[rows]
        picked = picked if picked.stages else picked.convert()
        picked.pixels.table["format"][~real] = BLANK
        return picked.then(_Fill(fill), ~real)

    def followed_by(self, others: Sequence[Column]) -> Self | None:
        parts = [part for part in (self, *others) if isinstance(part, Pictures)]
        if len(parts) <= len(others) or any(part._form() != self._form() for part in parts):
            return None
        tables, owners = zip(*((p.pixels.table, p.pixels.owner) for p in parts), strict=True)
        return replaced(
            self,
            pixels=Pixels(joined(tables), owners),
            sizes=np.concatenate([part.sizes for part in parts]),
            key=" or ".join(dict.fromkeys(part.key for part in parts)),
            size=self.size if all(part.size == self.size for part in parts) else None,
            parameters=tuple(map(joined, zip(*(p.parameters for p in parts), strict=True))),
        )

    def spec(self) -> Spec:
        first = self.pixels.table[:1]
        dtype = self.dtype or (dtype_of(first["type"][0]) if len(first) else np.uint8)
        shape = (*(self.size or (None, None)), self.channels or None)[: 3 - self.flat]
        return Spec("array", dtype, ("y", "x", "channel")[: 3 - self.flat], shape)

    def as_masks(self, mask: bool) -> Self:
        """Return pictures that later resizes treat as classes, or as colours."""
        if mask == self.mask:
            return self
        render = Render(dtype=self.dtype, mask=mask)
        return self.then(render, geometry.whole(self.sizes), mask=mask)

    def size_in_memory(self) -> int:
        return int(self.pixels.table["size"].sum())

    def resolve(self) -> Array | list[Array]:
        if not len(self):
            shape = (0, *(self.size or ()), *([] if self.flat else [self.channels or 3]))
            return np.empty(shape, self.dtype or np.uint8) if self.size else []
        ready, pixels = self if self.stages else self.convert(), self.pixels
        with naming(self.key):
            for stage, parameters in zip(ready.stages, ready.parameters, strict=True):
                pixels = stage(pixels, parameters)
        if not isinstance(pixels.owner, np.ndarray):  # They lie in several buffers.
            pixels = Render()(pixels, geometry.whole(self.sizes))
        if self.size is None:
            return [array[..., 0] for array in pixels.listed()] if self.flat else pixels.listed()
        if (row := pixels.first_unlike()) >= 0:
            first, odd = (
                f"{a.shape[2]} channels of {a.dtype}" for a in pixels.listed()[: row + 1 : row]
            )
            raise RowError(
                row,
                f"key {self.key} has {odd} here, but {first} in the first row of its batch. Give "
                "its field channels= and dtype=.",
            )
        return pixels.stacked()[..., 0] if self.flat else pixels.stacked()

    def _form(self) -> tuple[Any, ...]:
        return self.stages, self.channels, self.dtype and self.dtype.str, self.flat, self.mask

    def _empty(self) -> str:
        return f"key {self.key} holds a picture with no pixels. Leave the record out."

    def _fits_in(self, dtype: np.dtype[Any]) -> bool:
        """Return whether a cast keeps every value. Pictures decode to uint16, or cut to uint8."""
        if self.dtype is None:
            return bool(dtype == np.uint8 or np.can_cast(np.uint16, dtype))
        return bool(np.can_cast(self.dtype, dtype))

    def _last_render(
        self, may_join: Callable[[Render], bool] = lambda _: True
    ) -> tuple[Self, Render, Array]:
        """Return the pictures without their last stage and that stage, or a new one to add."""
        if self.stages and isinstance(render := self.stages[-1], Render) and may_join(render):
            base = replaced(self, stages=self.stages[:-1], parameters=self.parameters[:-1])
            return base, render, self.parameters[-1]
        return self, Render(dtype=self.dtype, mask=self.mask), geometry.whole(self.sizes)


@contextlib.contextmanager
def naming(key: str) -> Iterator[None]:
    """Put the key before the message of an error in a picture."""
    try:
        yield
    except RowError as error:
        raise RowError(error.row, f"key {key} {error.problem}") from None


@dataclass(frozen=True)
class _Fill:
    """The stage that gives padding its value."""

    fill: Any

    def __call__(self, pixels: Pixels, blank: Flags) -> Pixels:
        if blank.any():
            for row in np.flatnonzero(blank).tolist():
                picture = pixels.view(range(row, row + 1))
                picture[...] = filler(self.fill, picture.dtype)
            pixels.table["format"][blank] = RAW
        return pixels
