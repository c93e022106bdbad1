"""The transform that hashes combinations of categorical features."""

import math
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from feedline.arrays.deferred import resolved
from feedline.arrays.ragged import RaggedArray
from feedline.arrays.runs import offsets_of
from feedline.arrays.specs import Spec, Specs, flags_like, label_of
from feedline.arrays.types import Batch, Column, UserBatch
from feedline.core.errors import ArgumentError, RowError
from feedline.core.options import whole_number
from feedline.core.types import Ints, i64
from feedline.fields.vocabulary import fingerprints
from feedline.jit import memory
from feedline.jit.kernel import inline, kernel
from feedline.jit.native import shift_right
from feedline.transforms.base import BuiltIn
from feedline.transforms.draws import Draws
from feedline.transforms.items import Items
from feedline.transforms.op import FirstRow

_FACTOR = 0xC6A4A7935BD1E995 - (1 << 64)
_MOST_IN_A_ROW = 1 << 28


class Cross(BuiltIn):
    """Adds a column of int64 ids, each the hash of one combination of some columns' values.

    Examples:
        >>> rows = fl.from_arrays({"site": np.array([1, 2]), "tags": [[3], [4, 5]]})
        >>> crossed = rows.map(fl.Cross(["site", "tags"], 10_000, to="site_tags"))
        >>> crossed[0]["site_tags"], len(crossed[1]["site_tags"])
        (array([3651]), 2)

    The ids and their order are those of `tf.sparse.cross_hashed`. If every column has a single
    value in a row, so has the result. Otherwise a row is a list of all the combinations, which is
    ragged if one of the columns is.

    Args:
        names: Two or more columns of integers or strings, each with a value or a list of values in
            a row. Their order changes the ids.
        buckets: The number of ids.
        to: The name of the new column.
        hash_key: The number that the hash starts from. The default is TensorFlow's.
    """

    scope = "row"

    def __init__(
        self, names: Sequence[str], buckets: int, *, to: str, hash_key: int = 0xDECAFCAFFE
    ) -> None:
        listed = isinstance(names, list | tuple) and all(isinstance(name, str) for name in names)
        if not listed or len(names) < 2:
            raise ArgumentError(f"Cross needs a list of two or more columns, not {names!r:.200}.")
        if not isinstance(to, str) or not to:
            raise ArgumentError(f"to must be the name of the new column, not {to!r}.")
        super().__init__(names)
        self._names, self._to, self._present = tuple(names), to, f"_present/{to}"
        self._buckets = whole_number("buckets", buckets, least=1)
        self._key = whole_number("hash_key", hash_key, most=(1 << 63) - 1)

    def specs(self, given: Specs, first_row: FirstRow) -> Specs:
        targets = self.targets(given)
        if self._to in given:
            raise ArgumentError(f"There is already a column {self._to!r}. Give Cross another to=.")
        for name in self._names:
            if (spec := targets.get(name)) is None:
                raise ArgumentError(
                    f"Cross needs single columns, such as {list(targets)}, not {name!r}."
                )
            if (
                len(spec.axes) > 1
                or spec.sparse
                or getattr(spec.dtype, "kind", "i") not in "biuOSU"
            ):
                raise ArgumentError(
                    f"Cross needs an integer, a string or a list of them in each row, but {name!r} "
                    f"is {spec}. Turn floats into buckets first, as with np.digitize in a function."
                )
            if spec.axes and f"_mask/{name}" in given:
                raise ArgumentError(
                    f"{name!r} is padded. Put Cross before Pad, and pad its result."
                )
        sizes = [size for name in self._names for size in targets[name].shape]
        result = Spec(dtype=np.int64, field=self._to)
        if any(spec.ragged for spec in targets.values()):
            result = result.inside(None)
        elif sizes:
            size = None if None in sizes else math.prod(size or 0 for size in sizes)
            result = Spec(dtype=np.int64, shape=(size,), field=self._to)
        flag = {self._present: flags_like(result, 0)} if self._flags(given) else {}
        return {**given, self._to: result, **flag}

    def inputs(self, given: Specs) -> Mapping[str, Collection[str]]:
        taken = *self._names, *(flags := self._flags(given))
        return dict.fromkeys([self._to, self._present] if flags else [self._to], taken)

    def _flags(self, given: Specs) -> list[str]:
        """Return the columns that say in which rows one that is crossed is only filled in."""
        flags = (f"_present/{label_of(name, given[name])}" for name in self._names)
        return [flag for flag in flags if flag in given and not given[flag].axes]

    def __call__(self, batch: Batch, given: Specs, draws: Draws) -> Batch:
        batch = super().__call__(batch, given, draws)
        if flags := [np.asarray(batch[flag]) for flag in self._flags(given)]:
            return batch | {self._present: np.all(flags, axis=0)}
        return batch

    def changes(self, batch: UserBatch, targets: Specs, draws: Draws) -> UserBatch:
        rows = len(batch[self._names[0]])
        ids, offsets = np.full(rows, self._key, np.int64), np.arange(rows + 1)
        for place, name in enumerate(self._names, 1):
            values, bounds = _hashable(resolved(batch[name]), targets[name], rows)
            counts = np.diff(offsets) * np.diff(bounds)
            for row in np.flatnonzero(counts > _MOST_IN_A_ROW)[:1]:
                raise RowError(
                    row,
                    f"{self._to!r} would have {counts[row]:,} combinations or more, and the limit "
                    f"is {_MOST_IN_A_ROW:,}. Shorten the lists first.",
                )
            longer = memory.empty(int(counts.sum()), np.int64)
            buckets = self._buckets if place == len(self._names) else 0
            _extend(ids, offsets, values, bounds, buckets, longer)
            ids, offsets = longer, offsets_of(counts)
        if any(spec.ragged for spec in targets.values()):
            return {self._to: RaggedArray(ids, offsets)}
        widths = [size for name in self._names for size in np.shape(batch[name])[1:]]
        return {self._to: ids.reshape(rows, math.prod(widths)) if widths else ids}


def _hashable(column: Column, spec: Spec, rows: int) -> tuple[Ints, Ints]:
    """Return a column's values as integers, and where each row's start."""
    items = Items.of(column, len(spec.axes))
    values = np.asarray(items.values, object if isinstance(items.values, list) else None)
    numbers = (
        fingerprints(values) if values.dtype.kind in "OSU" else memory.copied(values, np.int64)
    )
    return numbers, items.levels[0].checked_offsets() if items.levels else np.arange(rows + 1)


@kernel
def _extend(ids: Ints, offsets: Ints, values: Ints, bounds: Ints, buckets: int, out: Ints) -> None:
    """Join each of a row's ids with each of its values, as TensorFlow's FingerprintCat64 does."""
    at = 0
    for row in range(len(offsets) - 1):
        for i in range(offsets[row], offsets[row + 1]):
            for j in range(bounds[row], bounds[row + 1]):
                joined = _scrambled(_scrambled(ids[i] ^ _FACTOR ^ _scrambled(values[j]) * _FACTOR))
                out[at] = i64(np.uint64(joined) % np.uint64(buckets)) if buckets else joined
                at += 1


@inline
def _scrambled(word: int) -> int:
    return int(word * _FACTOR ^ shift_right(word * _FACTOR, 47))
