"""Transforms of the objects in a `Boxes` field: dropping some, and cutting masks to their boxes."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from feedline.arrays.deferred import resolved
from feedline.arrays.lazy_batch import LazyBatch
from feedline.arrays.ragged import RaggedArray, take
from feedline.arrays.runs import offsets_of
from feedline.arrays.specs import IN_BOX, Spec, Specs, cast_text
from feedline.arrays.types import Column, UserBatch
from feedline.core.errors import ArgumentError, mark_as_users
from feedline.core.types import Array, Flags
from feedline.media.images.framing import BoxGrid
from feedline.media.images.pictures import Pictures
from feedline.transforms.base import BuiltIn, On, channels_first_error
from feedline.transforms.draws import Draws
from feedline.transforms.items import Items, change_pictures
from feedline.transforms.options import picture_size


class FilterObjects(BuiltIn):
    """Keeps only the objects that pass a test, in every column of their field.

    Examples:
        >>> rows = fl.from_arrays({"box": np.float32([[[0, 0, 1, 1], [0, 0, 0.1, 0.1]]])})
        >>> tall = fl.FilterObjects(lambda found: found["box"][:, 2] - found["box"][:, 0] > 0.5)
        >>> rows.cast({"box": fl.Boxes()}).map(tall)[0]["box"].tolist()
        [[0.0, 0.0, 1.0, 1.0]]

    Args:
        predicate: Takes the field's columns, with the objects of many rows end to end, and returns
            a boolean for each object. Masks are decoded for it only if it takes them.
        on: The field of objects, which must be named if there are several.
    """

    whole_fields = True

    def __init__(
        self, predicate: Callable[[Mapping[str, Any]], ArrayLike], *, on: On = None
    ) -> None:
        super().__init__(on)
        if not callable(predicate):
            raise ArgumentError(f"FilterObjects needs a function, not {predicate!r:.200}.")
        self.predicate = predicate

    def default_fields(self, given: Specs) -> Collection[str]:
        return {spec.field for spec in given.values() if "object" in spec.axes}

    def targets(self, given: Specs) -> dict[str, Spec]:
        targets = {n: s for n, s in super().targets(given).items() if "object" in s.axes}
        if len({spec.field for spec in targets.values()}) != 1:
            raise ArgumentError(
                f"FilterObjects needs one field of Boxes, but the columns are {dict(given)}. Name "
                "one with on=."
            )
        if any("object" in spec.padded for spec in targets.values()):
            raise ArgumentError("The objects are padded. Put Pad after FilterObjects.")
        check_all_tied("FilterObjects", targets, given)
        return targets

    def spec_after(self, name: str, spec: Spec) -> Spec:
        return spec

    def changes(self, batch: UserBatch, targets: Specs, draws: Draws) -> UserBatch:
        objects = {name: _objects(batch[name], spec) for name, spec in targets.items()}
        first = next(iter(objects.values()))
        if not (count := len(first.values)):
            return {}
        with first.locating_errors():
            kept = self._judged(LazyBatch({name: items.values for name, items in objects.items()}))
        if kept.dtype != bool or kept.shape != (count,):
            raise ArgumentError(
                f"The predicate of FilterObjects was given {count} objects, and returned "
                f"{kept.dtype} of shape {kept.shape}. It must return a boolean for each."
            )
        return {name: keeping(batch[name], kept, name, spec) for name, spec in targets.items()}

    def _judged(self, objects: LazyBatch) -> Array:
        try:
            return np.asarray(self.predicate(objects))
        except Exception as error:
            mark_as_users(error)
            raise


class CropMasks(BuiltIn):
    """Cuts each object's mask to its box and resizes it, which gives Mask R-CNN's targets.

    Examples:
        >>> masks = np.arange(16, dtype=np.uint8).reshape(1, 1, 4, 4)
        >>> rows = fl.from_arrays({"box": np.float32([[[0.5, 0, 1, 0.5]]]), "mask": masks})
        >>> objects = rows.cast({"box": fl.Boxes(mask=fl.Mask())})
        >>> objects.map(fl.CropMasks(2))[0]["mask"].tolist()
        [[[8, 9], [12, 13]]]

    Each value is the mask's at the middle of a cell of the box, or 0 outside the picture. The axes
    are then `box_y` and `box_x`. Later transforms may only resize or pad the picture.

    Args:
        size: The `(height, width)` of each resulting mask. One number gives a square.
        on: The field of objects. By default it is found among the dataset's fields.
    """

    whole_fields = True

    def __init__(self, size: int | tuple[int, int], *, on: On = None) -> None:
        super().__init__(on)
        self.size = picture_size(size)

    def default_fields(self, given: Specs) -> Collection[str]:
        return {spec.field for spec in given.values() if _is_instance_mask(spec)}

    def targets(self, given: Specs) -> dict[str, Spec]:
        found = {n: s for n, s in super().targets(given).items() if "object" in s.axes}
        masks = {name: spec for name, spec in found.items() if _is_instance_mask(spec)}
        boxes = {name: spec for name, spec in found.items() if spec.kind == "boxes"}
        if not masks or {s.field for s in masks.values()} - {s.field for s in boxes.values()}:
            raise ArgumentError(
                "CropMasks needs boxes that each have a mask, as Boxes(..., mask=Mask(key=...)) "
                f"reads them, but the columns are {dict(given)}."
            )
        for name in (name for name, spec in masks.items() if spec.axes[-3] == "channel"):
            raise channels_first_error(name)
        return boxes | masks

    def spec_after(self, name: str, spec: Spec) -> Spec:
        if spec.kind == "boxes":
            return spec
        sized, names = (
            spec.with_sizes(y=self.size[0], x=self.size[1]),
            zip("yx", IN_BOX, strict=True),
        )
        axes = tuple(map(dict[str | None, str](names).get, spec.axes, spec.axes))
        return replace(sized, kind="array", axes=axes)

    def changes(self, batch: UserBatch, targets: Specs, draws: Draws) -> UserBatch:
        changed: UserBatch = {}
        for name, spec in targets.items():
            if spec.kind == "mask":
                first = next(other for other in targets if targets[other].field == spec.field)
                boxes = _objects(resolved(batch[first]), targets[first]).values
                changed[name] = self._cropped(batch[name], name, spec, boxes)
        return changed

    def _cropped(self, column: Column, name: str, spec: Spec, boxes: Array) -> Column:
        _check_count(name, len(_objects(column, spec).values), len(boxes))

        def change(masks: Pictures, items: Items) -> Pictures:
            own, sizes = boxes if items.which is None else boxes[items.which], masks.sizes[:, None]
            edges = np.where(np.isfinite(own), own, -1).reshape(-1, 2, 2) * sizes.astype(float)
            # Only the pixels under a box are decoded.
            starts = np.floor(edges.min(axis=1)).clip(0, masks.sizes - 1).astype(np.int64)
            stops = (np.floor(edges.max(axis=1)) + 1).clip(starts + 1, masks.sizes).astype(np.int64)
            inside = (edges - starts[:, None]).reshape(-1, 4)
            after = {"sizes": np.full_like(starts, self.size), "size": self.size}
            return masks.crop(starts, stops - starts).then(BoxGrid(self.size), inside, **after)

        return change_pictures(column, name, spec, change)


def keeping(column: Column, kept: Flags, name: str, spec: Spec) -> Column:
    """Return a column of a `Boxes` field with only some of its objects."""
    *outer, objects = _objects(column, spec).levels
    _check_count(name, len(objects.values), len(kept))
    values = take(objects.values, np.flatnonzero(kept))
    return Items(None, tuple(outer)).rebuilt(RaggedArray(values, offsets_of(kept)[objects.offsets]))


def check_all_tied(transform: str, targets: Specs, given: Specs) -> None:
    """Raise if a transform that drops boxes might leave a column with a value for each behind."""
    boxes = [name for name, spec in targets.items() if spec.kind == "boxes"]
    for name, spec in given.items():
        if boxes and "objects" in spec.doubts:
            tied = f"fl.Boxes(**{{{name!r}: fl.Ragged({spec.dtype_name!r})}})"
            raise ArgumentError(
                f"{transform} drops boxes, and {name!r} may have a value for each. If so, add "
                f"cast({{{boxes[0]!r}: {tied}}})."
                f" If not, add {cast_text(name, replace(spec, axes=()))}."
            )


def _objects(column: Column, spec: Spec) -> Items:
    return Items.of(column, spec.axes.index("object") + 1)


def _is_instance_mask(spec: Spec) -> bool:
    return spec.kind == "mask" and "object" in spec.axes


def _check_count(name: str, values: int, boxes: int) -> None:
    if values != boxes:
        raise ArgumentError(
            f"{name!r} has {values} values for {boxes} boxes. A function that drops objects must "
            "drop them from every column of their field."
        )
