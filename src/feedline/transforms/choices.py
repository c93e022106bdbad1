"""Transforms that choose at random among others: `OneOf` and `RandomApply`."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from feedline.arrays.batches import interleave, loaded_shares
from feedline.arrays.deferred import resolved
from feedline.arrays.ragged import take
from feedline.arrays.specs import Spec, Specs, UnknownSpecs, check_flat, common_spec
from feedline.arrays.types import Batch, Column
from feedline.core.calls import ShownAsCall
from feedline.core.errors import ArgumentError, renumbering
from feedline.core.types import Ints
from feedline.media.images.branches import with_same_stages
from feedline.media.images.pictures import Pictures
from feedline.transforms.chain import Chain, Combination, Part, all_from_all
from feedline.transforms.draws import Draws
from feedline.transforms.items import Items
from feedline.transforms.op import FirstRow
from feedline.transforms.options import number


class OneOf(Combination, ShownAsCall):
    """Applies one of several transforms to each row, chosen at random.

    Examples:
        >>> ones = fl.from_arrays({"x": np.ones(50)})
        >>> scales = [fl.Normalize(0, 1, scale=scale, on="x") for scale in (2, 3)]
        >>> sorted({int(row["x"]) for row in ones.map(fl.OneOf(*scales))})
        [2, 3]

    If any of them needs a whole batch, as `Mixup` and functions do, one choice serves the batch.

    Args:
        *transforms: The transforms or functions to choose among. A list counts as one choice, and
            runs in turn. All must give the same columns, which may differ only in the size of their
            pictures.
        weights: How often each is chosen, in proportion. By default all are equally likely.
    """

    _learnt: tuple[list[Specs], Specs, list[str]]  # Of each part, of the result, and what is taken.

    def __init__(self, *transforms: Part, weights: Sequence[float] | None = None) -> None:
        super().__init__(Chain.of(part, type(self).__name__) for part in transforms)
        if not transforms:
            raise ArgumentError("OneOf needs at least one transform.")
        if len(transforms) == 1 and isinstance(transforms[0], list | tuple):
            raise ArgumentError(
                "OneOf was given one list, which would always run in turn. To choose among its "
                "transforms, write OneOf(*transforms)."
            )
        listed: Any = [1] * len(transforms) if weights is None else weights
        if np.array(listed, object).shape != (len(transforms),) or not any(listed):
            raise ArgumentError(
                f"weights must be {len(transforms)} numbers, not all zero, not {weights!r:.200}."
            )
        totals = np.cumsum([number("Each weight", weight, 0) for weight in listed])
        self._bounds = totals / totals[-1]
        self.random |= int(np.count_nonzero(listed)) > 1

    def specs(self, given: Specs, first_row: FirstRow) -> Specs:
        each = [part.specs(given, first_row) for part in self.parts]
        if any(isinstance(specs, UnknownSpecs) for specs in each):
            return UnknownSpecs()
        for specs in given, *each:
            check_flat(specs, specs, type(self).__name__)
        result = dict(each[0])
        for specs in each[1:]:
            for name in result.keys() | specs.keys():
                result[name] = self._common(name, result.get(name), specs.get(name))
        inputs = all_from_all((part.inputs(given) for part in self.parts), given, result)
        taken = given if inputs is None else next(iter(inputs.values()), ())
        self._learnt = each, result, list(taken)
        return result

    def __call__(self, batch: Batch, given: Specs, draws: Draws) -> Batch:
        each, result, names = self._learnt
        units = draws.uniform() if self.random else np.zeros(len(draws))
        chosen = np.searchsorted(
            self._bounds, units[: 1 if self.scope == "batch" else None], "right"
        )
        taken = {name: batch[name] for name in names if name in batch}
        numbers, shares = np.unique(chosen).tolist() or [0], []
        for part in numbers:
            own, columns, rows = draws.part(part), taken, np.arange(len(draws))
            if len(numbers) > 1:
                rows = np.flatnonzero(chosen == part)
                own, columns = own[rows], {name: take(taken[name], rows) for name in taken}
            with renumbering(rows):
                made = dict(self.parts[part](columns, given, own))
                for name in made:
                    if _size(each[part][name]) != _size(result[name]):
                        made[name] = _of_any_size(made[name], result[name])
            shares.append((made, rows))
        merged = {n: _merged([(made[n], rows) for made, rows in shares]) for n in shares[0][0]}
        return {name: column for name, column in (batch | merged).items() if name in result}

    def inputs(self, given: Specs) -> Mapping[str, Collection[str]] | None:
        return all_from_all((part.inputs(given) for part in self.parts), given, self._learnt[1])

    def former_names(self, name: str) -> Collection[str]:
        return {former for part in self.parts for former in part.former_names(name)}

    def _common(self, name: str, first: Spec | None, second: Spec | None) -> Spec:
        if first and second and (common := common_spec(first, second)):
            sizes = zip(common.axes, first.shape, second.shape, strict=True)
            alike = all(a == b or None in (a, b) or axis in ("y", "x") for axis, a, b in sizes)
            if alike and first.kind == second.kind:
                return replace(common, doubts=first.doubts | second.doubts)
        raise ArgumentError(
            f"{type(self).__name__} would give {name!r} as {first or 'nothing'} in some rows and "
            f"as {second or 'nothing'} in others. Put the step that makes them differ before or "
            "after it."
        )


class RandomApply(OneOf):
    """Applies either all of some transforms to a row, or none of them.

    Examples:
        >>> ones = fl.from_arrays({"x": np.ones(50, "float32")})
        >>> double = fl.Normalize(0, 1, scale=2, on="x")
        >>> sorted({int(row["x"]) for row in ones.map(fl.RandomApply(0.5, double, double))})
        [1, 4]

    Each row draws for itself, unless a transform needs a whole batch, as `Mixup` and functions do.

    Args:
        p: The probability that they are applied.
        *transforms: The transforms or functions, which run in turn. They must leave the columns as
            they are, but for their values and the size of pictures.
    """

    def __init__(self, p: float, *transforms: Part) -> None:
        p = number("p", p, 0, 1)
        if not transforms:
            raise ArgumentError("RandomApply needs a chance, and then at least one transform.")
        super().__init__(transforms, (), weights=(p, 1 - p))


def _size(spec: Spec) -> tuple[int | None, int | None]:
    return spec.size_of("y"), spec.size_of("x")


def _of_any_size(column: Column, spec: Spec) -> Column:
    """Return a column whose pictures resolve to a list, as those of other sizes do."""
    items = Items.of(column, min(spec.axes.index(a) for a in ("y", "channel") if a in spec.axes))
    with items.locating_errors():
        shares = [(_listed(own), rows) for own, rows in loaded_shares(items.values)]
    return items.rebuilt(interleave(shares))


def _merged(shares: list[tuple[Column, Ints]]) -> Column:
    """Return one column. Its pictures stay together if they can, so later steps see them once."""
    if len(shares) > 1:
        items = [Items.of(column) for column, _ in shares]
        if all(type(own.values) is Pictures for own in items):
            aligned = with_same_stages([own.values for own in items])
            triples = zip(items, aligned, shares, strict=True)
            shares = [(own.rebuilt(pictures), rows) for own, pictures, (_, rows) in triples]
    return interleave(shares)


def _listed(pictures: Any) -> Column:
    if isinstance(pictures, Pictures):
        return replace(pictures, size=None)
    arrays: Any = resolved(pictures)
    return list(arrays)
