"""The transform that gives ragged rows one length."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from feedline.arrays.batches import as_ragged
from feedline.arrays.deferred import resolved
from feedline.arrays.padding import padded, real_items
from feedline.arrays.ragged import RaggedArray, take
from feedline.arrays.runs import offsets_of, runs
from feedline.arrays.specs import IN_BOX, RECORDS, Spec, Specs, flags_like, label_of
from feedline.arrays.types import Column, UserBatch
from feedline.core.errors import ArgumentError, RowError
from feedline.core.options import one_of, whole_number
from feedline.transforms.base import BuiltIn, On
from feedline.transforms.draws import Draws
from feedline.transforms.items import Items
from feedline.transforms.op import FirstRow

_FOLLOWERS = ("_present/", *RECORDS)  # They are padded with zeros, and get no mask of their own.


class Pad(BuiltIn):
    """Pads ragged columns to one length, and adds `_mask/<name>`, which is true for real items.

    Examples:
        >>> fl.from_arrays({"ids": [[5, 6], [7]]}).map(fl.Pad(3, on="ids"))[1]
        {'ids': array([7, 0, 0]), '_mask/ids': array([ True, False, False])}

    Args:
        length: The length to pad to. None stands for the longest row of each batch.
        axis: `"time"` pads the time steps. By default the objects are padded, or in other columns
            the innermost ragged axis.
        fill: The value of the added items.
        overflow: Whether a longer row is an error, `"raise"`, or is cut, `"truncate"`.
        on: The name of the column or field to pad, or a list of them. By default they are all
            fields of boxes and keypoints, or with `axis="time"` all that run over time.
    """

    whole_fields = True

    def __init__(
        self,
        length: int | None,
        *,
        axis: str | None = None,
        fill: Any = 0,
        overflow: str = "raise",
        on: On = None,
    ) -> None:
        super().__init__(on)
        self.length = None if length is None else whole_number("length", length)
        self.axis, self.fill = one_of("axis", axis, [None, "time"]), fill
        self.overflow = one_of("overflow", overflow, ["raise", "truncate"])
        self.scope = "batch" if length is None else "row" if axis else "step"

    def default_fields(self, given: Specs) -> Collection[str]:
        specs = given.values()
        if self.axis:
            fields = {spec.field for spec in specs if spec.timed}
        else:
            fields = {s.field for s in specs if "object" in s.axes or s.kind == "keypoints"}
        if not fields and len(given) > 1:
            raise ArgumentError(f"Pad needs on=, to name some of {list(given)}.")
        return fields or {spec.field for spec in specs}

    def targets(self, given: Specs) -> dict[str, Spec]:
        targets = super().targets(given)
        fields = {spec.field for spec in targets.values() if self.axis}
        flags = {n: s for n, s in given.items() if n.startswith(_FOLLOWERS) and s.field in fields}
        return {name: spec for name, spec in flags.items() if 0 in spec.ragged} | targets

    def specs(self, given: Specs, first_row: FirstRow) -> Specs:
        specs = dict(given)
        for name, spec in self.targets(given).items():
            specs[name] = self.spec_after(name, spec)
            if name.startswith(_FOLLOWERS):
                continue
            mask = f"_mask/{label_of(name, spec)}"
            inner = given.get(mask) if self.axis else None
            own = flags_like(specs[name], self._depth(name, spec) + 1)
            specs[mask] = self.spec_after(mask, inner) if inner else own
        return specs

    def spec_after(self, name: str, spec: Spec) -> Spec:
        depth = self._depth(name, spec)
        return replace(
            spec,
            shape=(*spec.shape[:depth], self.length, *spec.shape[depth + 1 :]),
            ragged=tuple(number for number in spec.ragged if number != depth),
            padded=spec.padded | {spec.axes[depth]},
        )

    def inputs(self, given: Specs) -> Mapping[str, Collection[str]]:
        targets = self.targets(given)
        masks = {f"_mask/{label_of(name, spec)}" for name, spec in targets.items()}
        return dict.fromkeys([*targets, *masks], targets.keys() | (masks & given.keys()))

    def changes(self, batch: UserBatch, targets: Specs, draws: Draws) -> UserBatch:
        changed: UserBatch = {}
        for name, spec in targets.items():
            changed[name], real = self._padded(batch[name], name, spec)
            if name.startswith(_FOLLOWERS):
                continue
            changed[mask := f"_mask/{label_of(name, spec)}"] = real
            if self.axis and (inner := batch.get(mask)) is not None:  # It has the items' axis too.
                starts, stops = inner.offsets[:-1], inner.offsets[1:]
                changed[mask] = padded(inner.values, starts, stops, changed[mask].shape[1], False)
        return changed

    def _depth(self, name: str, spec: Spec) -> int:
        """Return the number of the axis to pad."""
        depth = max(spec.ragged, default=0)
        depth = 0 if self.axis else spec.axes.index("object") if "object" in spec.axes else depth
        if depth not in spec.ragged:
            raise ArgumentError(
                f"{name!r} is not ragged there, so Pad has nothing to do. Check on=. For a border "
                f"around pictures, use PadTo(size)."
            )
        return depth

    def _padded(self, column: Column, name: str, spec: Spec) -> tuple[Column, Column]:
        outer = Items.of(column, self._depth(name, spec))
        rows = as_ragged(outer.values)
        offsets, longest = rows.measured()
        length = longest if self.length is None else self.length
        # One fill serves all the columns of a field, but bytes and masks get zeros.
        text = "object" in spec.axes and (spec.kind == "mask" or spec.dtype_name == "bytes")
        text |= name.startswith(_FOLLOWERS) or IN_BOX[0] in spec.axes
        with outer.locating_errors():
            if longest > length and self.overflow == "raise":
                raise RowError(
                    int(rows.lengths.argmax()),
                    f"{name!r} has {longest} items, more than Pad({length}). Raise the length, or "
                    'pass overflow="truncate" to drop the rest.',
                )
            if IN_BOX[0] in spec.axes:  # No stage can follow, and padding would take room in each.
                counts = np.minimum(rows.lengths, length)
                kept = RaggedArray(
                    take(rows.values, runs(offsets[:-1], counts)), offsets_of(counts)
                )
                rows, offsets = as_ragged(resolved(kept)), kept.offsets
            values = padded(
                rows.values, offsets[:-1], offsets[1:], length, 0 if text else self.fill
            )
        return outer.rebuilt(values), outer.rebuilt(real_items(offsets[:-1], offsets[1:], length))
