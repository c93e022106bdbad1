"""Mixup and CutMix, which make each row of a batch from two."""

import math
from abc import abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from feedline.arrays.deferred import Deferred, is_deferred, resolved
from feedline.arrays.specs import FLAGS, PICTURES, POINTS, Spec, Specs, label_of, owner_of_companion
from feedline.arrays.types import Column, UserBatch
from feedline.core.errors import ArgumentError
from feedline.core.types import Array
from feedline.jit import memory
from feedline.jit.quota import pieces_wanted
from feedline.media.images.finishing import Box, finished
from feedline.media.images.pictures import Pictures
from feedline.media.images.pixels import KERNEL_TYPES, Pixels, type_of
from feedline.transforms.base import BuiltIn, On
from feedline.transforms.draws import Draws
from feedline.transforms.items import Items
from feedline.transforms.options import number

_AT_ONCE = 1 << 15  # Values that NumPy mixes at a time, in scratch that no loader counts.
_NO_BOX = 0, 0, 0, 0


@dataclass(frozen=True, eq=False)
class Mixed(Deferred):
    """Pictures whose last stage mixes them. They wait only for `ChannelsFirst` to join it."""

    pictures: Pictures

    def __len__(self) -> int:
        return len(self.pictures)

    def __getitem__(self, rows: Any) -> Any:
        return self.resolve()[rows]

    def size_in_memory(self) -> int:
        return self.pictures.size_in_memory()

    def resolve(self) -> Column:
        return self.pictures.resolve()

    def loaded(self) -> Column:
        return self.resolve()

    def spec(self) -> Spec:
        return self.pictures.spec()


class Mixing(BuiltIn):
    """Mixes each row with the one that is half a batch away, by one draw for the batch."""

    scope, random, mixes_rows = "batch", True, True
    pastes = False
    """Whether pictures are cut up, so that any dtype can be mixed."""

    def __init__(self, alpha: float = 1, *, labels: str | Sequence[str], on: On = None) -> None:
        super().__init__(on)
        self.alpha = number("alpha", alpha, 1e-6, 1e6)
        names = [labels] if isinstance(labels, str) else labels
        if not (isinstance(names, list | tuple) and all(isinstance(name, str) for name in names)):
            raise ArgumentError(f"labels must be a name or a list of them, not {labels!r}.")
        self.labels = list(names)

    @abstractmethod
    def drawn(self, draws: Draws, size: Array) -> tuple[float, Array | None]:
        """Return a row's share in itself, and any box to paste, as shares of `size`."""

    def default_fields(self, given: Specs) -> Collection[str]:
        for name, spec in given.items():
            if spec.kind in ("mask", *POINTS) and name not in self.labels:
                cure = "Add it to labels=" if spec.kind == "mask" else "Drop it"
                raise ArgumentError(
                    f"{name!r} would no longer fit the picture after {type(self).__name__}. "
                    f"{cure}, or name the image in on= to leave it as it is."
                )
        return super().default_fields({n: s for n, s in given.items() if n not in self.labels})

    def targets(self, given: Specs) -> dict[str, Spec]:
        own, targets = type(self).__name__, super().targets(given)
        for name in self.labels:
            if name not in given:
                raise ArgumentError(f"{own} has the label {name!r}, but there are {list(given)}.")
        if self.pastes:
            for name in targets.keys() - self.labels:
                spec = targets[name]
                targets[name] = spec if "y" in spec.axes else self._as_picture(name, spec)
        targets |= {name: targets.get(name, given[name]) for name in self.labels}
        for name, spec in targets.items():
            self._check(name, spec)
        owners = {*targets, *(label_of(name, spec) for name, spec in targets.items())}
        flags = {name: spec for name, spec in given.items() if name.startswith(FLAGS)}
        return targets | {n: s for n, s in flags.items() if owner_of_companion(n) in owners}

    def _check(self, name: str, spec: Spec) -> None:
        own, kind = type(self).__name__, getattr(spec.dtype, "kind", "")
        kept = "y" in spec.axes and (self.pastes or (spec.kind != "mask" and kind in "iu"))
        if spec.kind in POINTS or "object" in spec.axes or spec.sparse:
            cure = "Objects and sparse arrays cannot be mixed"
        elif kind in ("b", "i", "u") and not kept:
            cure = f"Classes cannot be mixed, so put fl.OneHot(classes, on={name!r}) before it"
        elif kind != "f" and not (kept and kind):
            cure = "It needs floats, such as OneHot gives, or pictures of one dtype"
        elif "channel" in spec.axes and spec.size_of("channel") is None:
            cure = "All rows need the same channels, so give its field channels="
        elif spec.ragged or None in spec.shape:
            cure = "All rows need one shape, so put it after the resize, the windows or the padding"
        else:
            return
        raise ArgumentError(f"{own} cannot mix {name!r}, which is {spec}. {cure}.")

    def spec_after(self, name: str, spec: Spec) -> Spec:
        return spec

    def changes(self, batch: UserBatch, targets: Specs, draws: Draws) -> UserBatch:
        if not (shift := len(draws) // 2):
            return {}
        first = next(iter(targets.values()))
        share, box = self.drawn(draws[np.zeros(1, np.int64)], _size(first))
        changed = {}
        for name, spec in targets.items():
            if owner_of_companion(name) is not None:
                flags = np.asarray(resolved(batch[name]))
                changed[name] = flags & np.roll(flags, shift, axis=0)
            elif box is not None and "y" in spec.axes:
                top, left, bottom, right = np.rint(box * _size(spec)).astype(int).ravel().tolist()
                changed[name] = _mixed(batch[name], spec, shift, 1, (top, left, bottom, right))
            else:
                changed[name] = _mixed(batch[name], spec, shift, share, _NO_BOX)
        return changed


class Mixup(Mixing):
    """Blends each row and its labels with another row of the batch.

    Examples:
        >>> rows = fl.from_arrays({"x": np.float32([0, 8]), "label": np.arange(2)})
        >>> rows = rows.map(fl.OneHot(2, on="label"), fl.Mixup(0.8, labels="label", on="x"))
        >>> (batch,) = fl.Loader(rows, 2)
        >>> bool(np.allclose(batch["x"], 8 * batch["label"][:, 1]))
        True

    The other row is half a batch away, and one weight serves the whole batch.

    Args:
        alpha: The weight is drawn from Beta(`alpha`, `alpha`), so small values mix little.
        labels: The column or columns that are blended by the same weight. They must be floats, as
            `OneHot` gives.
        on: The columns to blend, which are pictures or any floats. Integer pixels are rounded. By
            default it is the dataset's one image.
    """

    def drawn(self, draws: Draws, size: Array) -> tuple[float, None]:
        return float(draws.beta(self.alpha, self.alpha)[0]), None


class CutMix(Mixing):
    """Pastes a box from another row into each picture, and blends the labels by the box's area.

    Examples:
        >>> y = np.float32([0, 1])
        >>> rows = fl.from_arrays({"x": np.ones((2, 8, 8, 1)) * y[:, None, None, None], "y": y})
        >>> (batch,) = fl.Loader(rows.map(fl.CutMix(labels="y", on="x")), 2)
        >>> bool(np.allclose(batch["x"].mean((1, 2, 3)), batch["y"]))
        True

    The other row is half a batch away, and one box serves the whole batch.

    Args:
        alpha: The box's share of the picture is drawn from Beta(`alpha`, `alpha`), before the box
            is clipped to the edges.
        labels: The column or columns to blend. They must be floats, as `OneHot` gives, except that
            a mask gets the same box pasted into it.
        on: The name of the column to change, or a list of them. By default it is the dataset's one
            image.
    """

    pastes = True

    def drawn(self, draws: Draws, size: Array) -> tuple[float, Array]:
        half = np.floor(math.sqrt(draws.beta(self.alpha, self.alpha)[0]) * size / 2)
        middle = draws.integers(0, size[None], 2)[0]
        box = np.clip([middle - half, middle + half], 0, size) / size
        return 1 - float(np.prod(box[1] - box[0])), box


def _size(spec: Spec) -> Array:
    return np.array([spec.size_of("y") or 1, spec.size_of("x") or 1])


def _within_memory(pictures: Pictures) -> Pictures:
    """Where memory is short, run the stages before the mixing now, a few rows at a time."""
    stages, parameters = pictures.stages, pictures.parameters
    if pieces_wanted() == 1 or len(stages) == 1:
        return pictures
    earlier: Any = resolved(
        replace(pictures, stages=stages[:-1], parameters=parameters[:-1], flat=False)
    )
    return replace(
        pictures, pixels=Pixels.of(earlier), stages=stages[-1:], parameters=parameters[-1:]
    )


def _mixed(column: Column, spec: Spec, shift: int, weight: float, box: Box) -> Column:
    by_kernel = type_of(spec.dtype) in KERNEL_TYPES and all(spec.shape)
    outer = spec.axes.index("y") if "y" in spec.axes else 0
    shift *= math.prod(size or 0 for size in spec.shape[:outer])
    steps: dict[str, Any] = {"shift": shift, "weight": weight, "pasted": box}
    if by_kernel and spec.kind in PICTURES and is_deferred(column):
        items = Items.of(column, outer)
        if isinstance(items.values, Pictures) and items.values.size and items.values.channels:
            with items.locating_errors():
                return items.rebuilt(Mixed(_within_memory(finished(items.values, **steps))))
    array = np.asarray(resolved(column))
    size = array.shape[1 + outer :][:2] if "y" in spec.axes else (1, math.prod(array.shape[1:]))
    flat = array.reshape(math.prod(array.shape[: 1 + outer]), *size, -1 if array.size else 0)
    if by_kernel and (array.size > _AT_ONCE or "y" in spec.axes):  # NumPy is quicker on labels.
        pictures = Pictures.of(flat, "", mask=False)
        return np.reshape(finished(pictures, **steps).resolve(), array.shape)
    result, pasted = memory.empty(flat.shape, flat.dtype), np.s_[box[0] : box[2], box[1] : box[3]]
    step = max(1, _AT_ONCE // max(1, math.prod(flat.shape[1:])))
    for start in range(0, len(flat), step):
        own = flat[start : start + step]
        others = flat[(np.arange(start, start + len(own)) - shift) % len(flat)]
        mixed = own * weight + others * (1 - weight) if weight < 1 else own.copy()
        mixed[:, *pasted] = others[:, *pasted]
        rounded = np.rint(mixed) if mixed.dtype.kind != array.dtype.kind else mixed
        result[start : start + step] = rounded
    return result.reshape(array.shape)
