"""The table whose epochs take rows from several others in fixed proportions."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from numbers import Real

import numpy as np

from feedline.core.blend import Blend, shares
from feedline.core.errors import ArgumentError
from feedline.core.options import whole_number
from feedline.core.request import Request
from feedline.core.types import Batch, Ints
from feedline.datasets.concatenation import Concatenation
from feedline.datasets.decoding import need_dict
from feedline.datasets.table import Job, Table, View, digest
from feedline.datasets.views import Mapped, Selection
from feedline.tfrecord.reader import Reader
from feedline.transforms.base import Roles, Step
from feedline.transforms.draws import Draws


class Mixture(View):
    """Its length is an epoch's, but requests number rows through all the sources.

    Which rows an epoch has is the loader's to say. Only transforms lie directly on a mixture:
    other views go under it, or on the rows of its first epoch.
    """

    def __init__(
        self, sources: Sequence[Table], weights: Sequence[float], size: int | None
    ) -> None:
        super().__init__(Concatenation(sources))
        self.sources, self.weights, self.size = list(sources), list(weights), size
        self.blend = Blend(shares(self.weights, len(self.table) if size is None else size))
        for number, (source, weight) in enumerate(zip(sources, weights, strict=True)):
            if weight and len(source) and not self.blend.counts[number]:
                raise ArgumentError(
                    f"In {len(self)} rows an epoch, dataset {number} of the mixture would get "
                    f"none. Raise the size or its weight."
                )
            if weight and not len(source):
                raise ArgumentError(f"Dataset {number} of the mixture has no rows. Leave it out.")

    def __len__(self) -> int:
        return len(self.blend)

    def fingerprint(self) -> str:
        return digest(self.table.fingerprint(), "mixture", self.blend.counts)

    def prepare(self, request: Request, reader: Reader) -> Job:
        return self.table.prepare(replace(request, rows=request.rows % len(self.table)), reader)

    def describe(self, row: int) -> str:
        return self.table.describe(row % len(self.table))

    def all_rows(self, top: Table) -> Table:
        """Return every row of every source, after the transforms from this table up to `top`."""
        return _with_steps_of(top, self.table)

    def first_epoch(self) -> Ints:
        """Return the rows of the first epoch, unshuffled."""
        lengths = np.array([max(1, len(source)) for source in self.sources])
        starts, parts, done = np.cumsum([0, *map(len, self.sources)]), [], 0
        while done < len(self):
            _, sources, turns = self.blend.stretch_at(done)
            parts.append(starts[sources] + turns % lengths[sources])
            done += len(turns)
        return np.concatenate(parts)


@dataclass(frozen=True)
class _Tag(Step):
    """Adds `_source`."""

    number: int

    def __call__(self, batch: Batch, roles: Roles, draws: Draws) -> Batch:
        need_dict(batch, "take _source")
        return batch | {"_source": np.full(len(draws), self.number)}


def mixture_of(tables: Sequence[Table], weights: Sequence[float], size: int | None) -> Mixture:
    """Return the mixture that a user asked for. One that is mixed again gives up its sources."""
    valid = all(isinstance(w, Real) and math.isfinite(w) and w >= 0 for w in weights)
    if len(weights) != len(tables) or not valid or not any(weights):
        raise ArgumentError(
            f"mix needs a weight for each of its {len(tables)} datasets, none negative and not all "
            f"zero, not {list(weights)!r:.200}."
        )
    sources, own_weights = [], []
    for number, (table, weight) in enumerate(zip(tables, weights, strict=True)):
        inner = mixture_in(table)
        parts = [_with_steps_of(table, source) for source in inner.sources] if inner else [table]
        sources += [Mapped(part, _Tag(number)) for part in parts]
        own_weights += (
            [weight * w / sum(inner.weights) for w in inner.weights] if inner else [weight]
        )
    plain = [table for table in tables if not mixture_in(table)]
    Concatenation(plain or sources)  # This refuses tables whose columns differ.
    return Mixture(
        sources, own_weights, None if size is None else whole_number("size", size, least=1)
    )


def mixture_in(table: Table) -> Mixture | None:
    """Return the mixture that `table` is, beneath any transforms."""
    while isinstance(table, Mapped):
        table = table.table
    return table if isinstance(table, Mixture) else None


def settled(table: Table) -> Table:
    """Return a table whose rows are the same in every epoch: of a mixture, those of its first."""
    if (mixture := mixture_in(table)) and "settled" not in table.memo:
        table.memo["settled"] = Selection(mixture.all_rows(table), mixture.first_epoch())
    return table.memo["settled"] if mixture else table


def for_each_source(table: Table, view: Callable[[Table], Table]) -> Table:
    """Return a view of `table`, or of a mixture the same mixture of such views of its sources."""
    if not (mixture := mixture_in(table)):
        return view(table)
    sources, weights = [], [weight for weight in mixture.weights if weight]
    for number in np.flatnonzero(mixture.weights):
        try:
            sources.append(view(_with_steps_of(table, mixture.sources[number])))
        except ArgumentError as error:
            raise ArgumentError(f"In dataset {number} of the mixture: {error}") from None
    return Mixture(sources, weights, mixture.size)


def _with_steps_of(top: Table, bottom: Table) -> Table:
    """Return `bottom` under the transforms that lie between `top` and its mixture."""
    if not isinstance(top, Mapped):
        return bottom
    return Mapped(_with_steps_of(top.table, bottom), top.step)
