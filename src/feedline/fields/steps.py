"""The field that reads another once per time step."""

import functools
import math
from dataclasses import replace
from typing import Any

import numpy as np

from feedline.arrays.lists import ABSENT, Unread, ValueLists
from feedline.arrays.ragged import RaggedArray
from feedline.arrays.runs import as_steps_of_rows, offsets_of, owners_of, runs
from feedline.arrays.specs import Spec
from feedline.arrays.types import Nest
from feedline.core.calls import call_text
from feedline.core.errors import ArgumentError, RowError
from feedline.core.options import one_of
from feedline.core.types import Ints
from feedline.fields.arrays import Fixed
from feedline.fields.base import Columns, Field, KeySpec, check_field
from feedline.fields.cache_keys import keyed_by_repr
from feedline.fields.declarations import parts_of
from feedline.fields.unbuilt import Forms, LazySteps


@keyed_by_repr
class Steps:
    """A field that reads another field once for each time step of a sequence.

    Examples:
        >>> with fl.Writer("walks") as writer:
        ...     writer.write({"xy": [0, 0, 1, 0, 1, 1]})
        >>> fl.open("walks", {"xy": fl.Steps(fl.Fixed("int64", (2,)))})[0]["xy"].tolist()
        [[0, 0], [1, 0], [1, 1]]

    A batch is a `RaggedArray` over time. The steps are those of a SequenceExample's feature list,
    or else the values of one key taken in turn.

    Args:
        field: The field that reads one step.
        required: Whether a record without the key is an error. Otherwise it has no steps.
        listed: True reads only feature lists, and False only plain keys. By default either is read.
    """

    sequence: str | None = None
    """Fields that have the same name here must have as many steps as each other."""

    def __init__(self, field: Field, *, required: bool = False, listed: bool | None = None) -> None:
        self.field, self.required = check_field("Steps", field), required
        self.listed = one_of("listed", listed, [None, True, False])
        forms = [False, True] if listed is None else [listed]
        self._sources = {
            spec: [
                replace(spec, count=None, listed=form, optional=spec.optional or not form)
                for form in ([False, True] if spec.shared else forms)
            ]
            for spec in field.needs()
            if not spec.listed
        }
        # Shaping numbers that are in memory costs less than putting it off.
        self._cheap = all(spec.dtype != "bytes" for spec in self._sources)
        self._forms: Forms = {}
        if all(spec.shared for spec in field.needs()):
            raise ArgumentError(f"Steps needs a field that reads a key, not {field!r}.")

    def __repr__(self) -> str:
        return call_text(self, self.field, required=self.required or None, listed=self.listed)

    def specs(self) -> dict[str, Spec]:
        return {part: spec.inside("time") for part, spec in parts_of(self.field).items()}

    def needs(self) -> tuple[KeySpec, ...]:
        return tuple(source for sources in self._sources.values() for source in sources)

    def build(self, parsed: Columns) -> Nest:
        timed = {spec: self._timed(parsed, spec) for spec in self._sources if not spec.shared}
        if not parsed.lazy and (ready := _as_parsed(self.field, *timed.values())) is not None:
            return ready
        lengths = self._lengths(parsed, timed)
        offsets = offsets_of(lengths)
        found = timed | {s: self._shared(parsed, s, lengths) for s in self._sources if s.shared}

        def per_step(spec: KeySpec) -> ValueLists:
            if spec.listed:  # A step holds no feature lists of its own.
                return ValueLists.of(None, np.full(offsets[-1], ABSENT))
            return _aligned(found[spec], lengths, offsets)

        unread = sum(stored.unread_size() for stored in timed.values()) if parsed.lazy else 0
        if parsed.lazy and offsets[-1] and (unread or not self._cheap):
            column = LazySteps(self.field, parsed, found, offsets).deferred(self._forms, unread)
        else:
            if parsed.lazy:  # There may be no steps, but an empty list is still unread.
                found = {spec: _read(stored) for spec, stored in found.items()}
            steps = Columns(
                parsed.name, parsed.records, int(offsets[-1]), functools.cache(per_step)
            )
            with as_steps_of_rows(offsets):
                column = self.field.build(steps)
        if isinstance(column, dict):
            return {name: RaggedArray(part, offsets.copy()) for name, part in column.items()}
        return RaggedArray(column, offsets)

    def _timed(self, parsed: Columns, spec: KeySpec) -> ValueLists:
        """Return a key as the steps of each row, however it is stored."""
        forms = [(source.listed, parsed.lists(source)) for source in self._sources[spec]]
        listed, stored = next((form for form in forms[::-1] if form[1].most >= 0), forms[0])
        if not listed:
            return _in_turn(stored, spec, parsed.key(spec))
        plain = forms[0][1]
        if plain.most >= 0 and (odd := (plain.counts >= 0) & (stored.counts < 0)).any():
            raise RowError(
                odd.argmax(),
                f"key {parsed.key(spec)!r} is a plain key here, but a feature list in other "
                "records. Open the two kinds of file apart, and concat them.",
            )
        return stored

    def _shared(self, parsed: Columns, spec: KeySpec, lengths: Ints) -> ValueLists:
        """Return a key that describes the values: one for all the steps, or one for each."""
        plain, lists = (parsed.lists(source) for source in self._sources[spec])
        if lists.most >= 0:
            if (idle := (lengths == 0) & (lists.counts > 0)).any():  # They describe no values.
                counts = np.where(idle, ABSENT, lists.counts)
                lists = ValueLists.of(lists[np.flatnonzero(~idle)].values, counts)
            _check_lengths(lists, lengths, parsed.key(spec), parsed.name)
            return lists
        steps = Unread.of(functools.partial(_shared_out, plain, spec.count, lengths), lengths, 0)
        return ValueLists.of(steps if parsed.lazy else steps.read(), lengths)

    def _lengths(self, parsed: Columns, timed: dict[KeySpec, ValueLists]) -> Ints:
        """Return the steps in each row, on which the keys that it has must agree."""
        counts = [stored.counts for stored in timed.values()]
        lengths: Ints = np.max(counts, axis=0).astype(np.int64)
        if min(stored.least for stored in timed.values()) < 0:
            if self.required and lengths.min() < 0:
                key = parsed.key(next(iter(timed)))
                raise RowError(
                    int(lengths.argmin()),
                    f"key {key!r} is absent. Check its spelling, or pass required=False.",
                )
            lengths = lengths.clip(0)
        if len(timed) > 1:
            for spec, stored in timed.items():
                longest = max(timed, key=lambda other: np.sum(timed[other].counts > stored.counts))
                _check_lengths(stored, lengths, parsed.key(spec), parsed.key(longest))
        return lengths


def _as_parsed(field: Field, stored: ValueLists, *_: ValueLists) -> RaggedArray | None:
    """Return steps of numbers that need only their shape. Ranking lists have hundreds of those."""
    if type(field) is not Fixed or (shape := field.shape.static) is None or stored.least < 0:
        return None
    steps: ValueLists = stored.values
    alike = isinstance(steps.values, np.ndarray) and steps.values.dtype == field.dtype
    if not alike or not steps.all_have(math.prod(shape)):
        return None
    return RaggedArray(steps.values.reshape(len(steps), *shape), stored.offsets())


def _read(lists: ValueLists) -> ValueLists:
    return replace(lists, values=lists.values.read())


def _shared_out(
    plain: ValueLists, count: int | None, lengths: Ints, rows: Ints, firsts: Ints, offsets: Ints
) -> ValueLists:
    """Return for some runs of steps their turns of a plain key, or else all of it for each."""
    steps, rows = runs(firsts, np.diff(offsets)), rows[owners_of(offsets)]
    in_turn = (plain.counts == lengths * (count or -1))[rows]
    starts = plain.offsets()[rows] + in_turn * steps * (count or 0)
    counts = np.where(in_turn, count or 0, plain.counts[rows])
    if isinstance(plain.values, Unread):
        return ValueLists.of(plain.values.runs(starts, counts), counts).read()
    values = None if plain.values is None else plain.values[runs(starts, counts.clip(0))]
    return ValueLists.of(values, counts)


def _check_lengths(stored: ValueLists, lengths: Ints, key: str, other: str) -> None:
    if len(rows := np.flatnonzero((stored.counts != lengths) & (stored.counts >= 0))):
        raise RowError(
            rows[0],
            f"key {key!r} has {stored.counts[rows[0]]} steps, but {other!r} has "
            f"{lengths[rows[0]]}. The lists of one field must be equally long.",
        )


def _in_turn(plain: ValueLists, spec: KeySpec, key: str) -> ValueLists:
    """Cut the values of a plain key into steps."""
    if not spec.count:
        if plain.most > 0:
            raise RowError(
                int(plain.counts.argmax()),
                f"key {key!r} is no feature list, so nothing says where its steps end. Give Steps "
                "a field of fixed size, or read the key without Steps.",
            )
        return ValueLists.of(ValueLists.of(plain.values, np.empty(0)), plain.counts)
    steps, rest = np.divmod(plain.counts, spec.count)
    if len(rows := np.flatnonzero((rest != 0) & (plain.counts > 0))):
        raise RowError(
            rows[0],
            f"key {key!r} has {plain.counts[rows[0]]} values, which is no multiple of the "
            f"{spec.count} in one step. Check the shape.",
        )
    if not isinstance(plain.values, Unread):
        return ValueLists.of(_in_steps(plain.values, spec.count), steps)
    fetch = functools.partial(_read_in_turn, plain, spec.count)
    return ValueLists.of(Unread.of(fetch, steps, plain.values.item_size * spec.count), steps)


def _read_in_turn(
    plain: ValueLists, count: int, rows: Ints, firsts: Ints, offsets: Ints
) -> ValueLists:
    wanted = plain.values.runs(plain.offsets()[rows] + count * firsts, count * np.diff(offsets))
    try:
        return _in_steps(wanted.read(), count)
    except RowError as error:
        raise RowError(error.row // count, error.problem) from None


def _in_steps(values: Any, count: int) -> ValueLists:
    return ValueLists(values, np.full(len(values) // count, count, np.int32), count, count)


def _aligned(lists: ValueLists, lengths: Ints, offsets: Ints) -> ValueLists:
    """Return the steps of `lists`. Where a row lacks the key, each of its steps lacks it."""
    steps: ValueLists = lists.values
    if len(steps) == offsets[-1]:
        return steps
    counts, present = np.full(offsets[-1], ABSENT, np.int32), lists.counts >= 0
    counts[runs(offsets[:-1][present], lengths[present])] = steps.counts
    return ValueLists.of(steps.values, counts)
