"""A column as a flat run of items, such as pictures or boxes, whatever axes lie above them."""

import contextlib
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from feedline.arrays.batches import as_ragged, interleave, loaded_shares
from feedline.arrays.deferred import innermost
from feedline.arrays.ragged import RaggedArray
from feedline.arrays.runs import as_steps_of_rows, owners_of
from feedline.arrays.specs import FLAGS, Spec, label_of
from feedline.arrays.types import Column
from feedline.core.copies import replaced
from feedline.core.errors import RowError, renumbering
from feedline.core.types import Array, Ints
from feedline.jit import memory
from feedline.media.images.pictures import Pictures

_AS_THEY_ARE = contextlib.nullcontext()


@dataclass(frozen=True)
class Items:
    """The innermost items of a column, and the axes between them and the rows."""

    values: Any
    """A column, whose form its spec tells, or None where only the axes matter."""
    levels: tuple[RaggedArray, ...]
    which: Ints | None = None
    """The items that `values` has, if not all."""

    @classmethod
    def of(cls, column: Column, depth: int | None = None) -> Self:
        """Take off all ragged axes, or exactly `depth` axes of any kind."""
        levels: list[RaggedArray] = []
        while isinstance(column, RaggedArray) if depth is None else len(levels) < depth:
            levels.append(level := as_ragged(column))
            column = level.values
        return cls(column, tuple(levels))

    def spread(self, by_row: Array) -> Array:
        """Return for each item what `by_row` has for its row."""
        for level in self.levels:
            by_row = by_row[owners_of(level.offsets)]
        return by_row if self.which is None else by_row[self.which]

    def row_offsets(self, rows: int) -> Ints:
        """Return where each row's items start, and then their number."""
        offsets = np.arange(rows + 1)
        for level in self.levels:
            offsets = level.offsets[offsets]
        return offsets

    def rebuilt(self, values: Column) -> Column:
        """Return the column with other items."""
        for level in reversed(self.levels):
            values = level.with_values(values)
        return values

    def locating_errors(self) -> contextlib.AbstractContextManager[Any]:
        """Turn an error in an item into one in its row."""
        if not self.levels:
            return _AS_THEY_ARE
        stack = contextlib.ExitStack()
        for level in self.levels:
            stack.enter_context(
                as_steps_of_rows(level.offsets, "step" if level.width is None else "entry")
            )
        return stack


def as_floats(values: Array, dtype: type[np.floating[Any]] = np.float32) -> Array:
    """Return values as a kernel takes them: floats, contiguous and writable."""
    ready = values.dtype == dtype and values.flags.carray
    return values if ready else memory.copied(values, dtype)


def flags_of(name: str, spec: Spec, columns: Collection[str]) -> list[str]:
    """Return the columns that say which parts of a column are real."""
    flags = (prefix + label_of(name, spec) for prefix in FLAGS)
    return [flag for flag in flags if flag in columns]


def change_pictures(
    column: Column, name: str, spec: Spec, change: Callable[[Pictures, Items], Pictures]
) -> Column:
    """Return a column after a change to all its pictures."""
    items, mask = Items.of(column, spec.axes.index("y")), spec.kind == "mask"
    with items.locating_errors():
        if type(items.values) is Pictures:
            return items.rebuilt(change(items.values.as_masks(mask), items))
        changed = []
        values: Any
        for values, which in loaded_shares(items.values):
            if not isinstance(values, Pictures):
                values = _as_pictures(values, name, spec)
            with renumbering(which):
                changed.append((change(values.as_masks(mask), replaced(items, which=which)), which))
        return items.rebuilt(interleave(changed))


def _as_pictures(arrays: Array | list[Array], name: str, spec: Spec) -> Pictures:
    pictures = Pictures.of(arrays, repr(name), mask=spec.kind == "mask")
    if isinstance(arrays, np.ndarray):
        return pictures
    # A list that is empty, or that a crop will empty, does not show what its pictures are like.
    if len(arrays):
        found = np.unique(pictures.pixels.table["channels"])
        return replaced(pictures, channels=int(found[0])) if len(found) == 1 else pictures
    flat = "channel" not in spec.axes
    channels = 1 if flat else spec.size_of("channel") or 0
    return replaced(pictures, channels=channels, dtype=spec.dtype, flat=flat)


def with_size(column: Column, name: str, spec: Spec) -> Column:
    """Return a column of pictures that make one array, once all have the size in `spec`."""
    size = spec.size_of("y") or 0, spec.size_of("x") or 0

    def fix(pictures: Pictures, _: Items) -> Pictures:
        for row in np.flatnonzero((pictures.sizes != size).any(axis=1))[:1]:
            found = tuple(pictures.sizes[row].tolist())
            raise RowError(row, f"{name!r} holds a picture of {found}, not {size}. Resize it.")
        return replaced(pictures, size=size)

    fixed = (
        isinstance(values := innermost(column), np.ndarray) or getattr(values, "size", 0) == size
    )
    return column if fixed else change_pictures(column, name, spec, fix)


def measured(column: Column, name: str, spec: Spec) -> tuple[Items, Ints]:
    """Return a column's pictures, loaded, and `[N, 2]`: the height and the width of each."""
    shares: list[tuple[Ints, Any]] = []

    def note(pictures: Pictures, items: Items) -> Pictures:
        shares.append((pictures.sizes, items.which))
        return pictures

    items = Items.of(change_pictures(column, name, spec, note), spec.axes.index("y"))
    return items, np.asarray(interleave(shares))
