"""Ops that rename, keep or choose columns, and decode nothing."""

import difflib
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from feedline.arrays.batches import join
from feedline.arrays.deferred import resolved
from feedline.arrays.ragged import take
from feedline.arrays.specs import (
    COMPANIONS,
    RECORDS,
    Specs,
    check_flat,
    common_spec,
    owner_of_companion,
)
from feedline.arrays.types import Batch, Column
from feedline.core.calls import ShownAsCall
from feedline.core.errors import ArgumentError, MissingNameError
from feedline.media.images.pictures import Pictures
from feedline.transforms.draws import Draws
from feedline.transforms.items import Items, change_pictures
from feedline.transforms.op import FirstRow, Op


def columns_named(names: str | Iterable[str], given: Specs, caller: str) -> list[str]:
    """Return the columns that some names stand for. A field stands for all its columns."""
    several = isinstance(names, Iterable) and not isinstance(names, str)
    check_flat(given, given, caller)
    found = []
    for name in names if several else [names]:
        own = [column for column, spec in given.items() if name in (column, spec.field)]
        if not own:
            close = difflib.get_close_matches(str(name), given, 1)
            raise MissingNameError(
                f"{caller} finds no column {name!r}. The columns are {list(given)}."
                + "".join(f" Did you mean {match!r}?" for match in close)
            )
        found += own + [column for column in given if owner_of_companion(column) == name]
    return list(dict.fromkeys(found))


class Rename(Op):
    """Gives the result's columns, each from one given column. It leaves the others out."""

    scope, random, takes_stream, keeps_lengths = "step", False, False, True

    def __init__(self, sources: Mapping[str, str], fields: Mapping[str, str]) -> None:
        """`sources` has the former name of each column, and `fields` the new one of some fields."""
        self._sources, self._fields = dict(sources), dict(fields)

    @classmethod
    def of(cls, names: Mapping[str, str], given: Specs) -> "Rename":
        """Return the op that renames some columns and fields."""
        if not isinstance(names, Mapping) or not all(
            n and isinstance(n, str) for n in names.values()
        ):
            raise ArgumentError(
                f'rename needs a dict such as {{"old": "new"}}, not {names!r:.200}.'
            )
        moves: dict[str, str] = {}
        # A column's own entry comes after its field's, and so decides.
        for old in sorted(names, key=lambda old: old in given):
            for column in columns_named(old, given, "rename"):
                prefix = next(filter(column.startswith, COMPANIONS), "") * (column != old)
                if (rest := column.removeprefix(prefix)) == old or rest.startswith(f"{old}/"):
                    moves[column] = prefix + names[old] + rest.removeprefix(old)
        sources: dict[str, str] = {}
        for column in given:
            if (other := sources.setdefault(new := moves.get(column, column), column)) != column:
                raise ArgumentError(
                    f"Both {other!r} and {column!r} would be named {new!r}. Rename or drop one."
                )
        for new in {*names.values()} & {spec.field for spec in given.values()} - names.keys():
            raise ArgumentError(f"There is a field {new!r} already. Rename or drop it.")
        return cls(sources, names)

    @classmethod
    def keeping(cls, names: str | Iterable[str], given: Specs) -> "Rename":
        """Return the op that keeps some columns and fields, and the companions of those."""
        kept = columns_named(names, given, "select")
        fields = {given[name].field for name in kept}
        return cls._leaving(kept + [name for name in given if owner_of_companion(name) in fields])

    @classmethod
    def dropping(cls, names: str | Iterable[str], given: Specs) -> "Rename":
        """Return the op that leaves out some columns and fields, and their companions."""
        dropped = columns_named(names, given, "drop")
        return cls._leaving([name for name in given if name not in dropped])

    @classmethod
    def _leaving(cls, names: list[str]) -> "Rename":
        if not names:
            raise ArgumentError("No column would be left. Keep at least one.")
        return cls({name: name for name in names}, {})

    def specs(self, given: Specs, first_row: FirstRow) -> Specs:
        kept = {new: given[old] for new, old in self._sources.items()}
        return {n: replace(s, field=self._fields.get(s.field, s.field)) for n, s in kept.items()}

    def __call__(self, batch: Batch, given: Specs, draws: Draws) -> Batch:
        return {new: batch[old] for new, old in self._sources.items() if old in batch}

    def inputs(self, given: Specs) -> Mapping[str, Collection[str]]:
        return {new: (old,) for new, old in self._sources.items() if new != old}

    def used(self) -> Collection[str]:
        return self._sources.values()

    def former_names(self, name: str) -> Collection[str]:
        return (self._sources.get(name, name),)

    def cache_key(self) -> str:
        return repr(self._sources)


class RandomChoice(Op, ShownAsCall):
    """Gives each row one of several columns, chosen at random. The others are never decoded.

    Examples:
        >>> cameras = fl.from_arrays({"left": np.zeros(8), "right": np.ones(8)})
        >>> list(cameras.map(fl.RandomChoice(["left", "right"], to="camera")).columns)
        ['camera']

    Args:
        names: Columns of one kind, dtype and shape, although pictures may differ in size. They are
            removed, and their `_mask/` and `_present/` columns become those of `to`.
        to: The name of the resulting column.
    """

    scope = "step"

    def __init__(self, names: Sequence[str], *, to: str) -> None:
        listed = isinstance(names, list | tuple) and all(isinstance(n, str) for n in [*names, to])
        if not (listed and names):
            raise ArgumentError(f"RandomChoice needs a list of names and one more, not {names!r}.")
        self._choices = {
            prefix + to: [prefix + name for name in names] for prefix in ("", *COMPANIONS)
        }
        self._removed = {name for names in self._choices.values() for name in names}
        self.names, self.to = list(names), to

    def specs(self, given: Specs, first_row: FirstRow) -> Specs:
        specs = {name: spec for name, spec in given.items() if name not in self._removed}
        check_flat(self.names, given, "RandomChoice")
        for name in self.names:
            if name not in given:
                raise MissingNameError(
                    f"RandomChoice finds no column {name!r}. The columns are {list(given)}."
                )
        for to, names in self.inputs(given).items():
            if to in specs:
                raise ArgumentError(f"There is a column {to!r} already. Choose another to=.")
            if to.startswith(RECORDS) and len(names) < len(self.names):
                raise ArgumentError(f"There is {names[0]!r}, so all of {self.names} need a record.")
            first = spec = given[names[0]]
            for name in names[1:]:
                common = common_spec(spec, given[name])
                sizes = {other.with_sizes(y=0, x=0).shape for other in (first, given[name])}
                if common is None or len(sizes) > 1:
                    raise ArgumentError(
                        f"RandomChoice needs columns that are alike, but {names[0]!r} is {first} "
                        f"and {name!r} is {given[name]}. Give them the same fields and windows."
                    )
                spec = common
            specs[to] = replace(spec, field=self.to)
        return specs

    def __call__(self, batch: Batch, given: Specs, draws: Draws) -> Batch:
        chosen = draws.integers(0, len(self.names))
        shares = [np.flatnonzero(chosen == number) for number in range(len(self.names))]
        order = np.argsort(np.concatenate(shares))
        result = {name: column for name, column in batch.items() if name not in self._removed}
        for to, names in self._choices.items():
            if some := [batch[name] for name in names if name in batch]:
                columns = [batch[name] if name in batch else _all_true(some[0]) for name in names]
                if len({given[name].shape for name in names if name in batch}) > 1:
                    pairs = zip(columns, names, strict=True)
                    columns = [change_pictures(c, n, given[n], _of_any_size) for c, n in pairs]
                result[to] = take(join(*map(take, columns, shares)), order)
        return result

    def inputs(self, given: Specs) -> Mapping[str, list[str]]:
        found = {to: [n for n in names if n in given] for to, names in self._choices.items()}
        return {to: names for to, names in found.items() if names}

    def former_names(self, name: str) -> Collection[str]:
        return self._choices.get(name, [name])


def _of_any_size(pictures: Pictures, _: Items) -> Pictures:
    return replace(pictures, size=None)


def _all_true(like: Column) -> Column:
    items = Items.of(resolved(like))
    return items.rebuilt(np.ones_like(items.values))
