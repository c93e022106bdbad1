"""The transform that takes a clip of each sequence, and what it finds out about the columns."""

import copy
import itertools
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Self, TypeAlias

import numpy as np

from feedline.arrays.batches import as_ragged
from feedline.arrays.specs import (
    PICTURES,
    Spec,
    Specs,
    UnknownSpecs,
    cast_text,
    check_flat,
    may_be_absent,
    owner_of_companion,
)
from feedline.arrays.types import Batch
from feedline.core.calls import ShownAsCall
from feedline.core.errors import ArgumentError
from feedline.core.options import one_of, whole_number
from feedline.core.types import Ints
from feedline.transforms.base import On, names_in
from feedline.transforms.clipping import Clip, Span
from feedline.transforms.draws import Draws
from feedline.transforms.naming import columns_named
from feedline.transforms.op import FirstRow, Op

Lengths: TypeAlias = Mapping[str, Ints]
"""The steps that some columns have in the same rows."""
Survey: TypeAlias = Callable[[str, list[str]], Iterable[Lengths]]
"""Given the leading column and all to cut, yields their lengths in every row, as far as known."""

_MOST_STEPS = 1 << 30


class RandomClip(Op, ShownAsCall):
    """Keeps a fixed number of time steps of each sequence, from a random start.

    Examples:
        >>> walks = fl.from_arrays({"t": fl.RaggedArray.from_lengths(np.arange(5), [5])})
        >>> walks.map(fl.RandomClip(3, stride=2))[0]
        {'t': array([0, 2, 4])}

    Only those steps are read and decoded, and they come as dense arrays.

    Args:
        length: The number of time steps in the clip.
        stride: The distance between those steps. With 1 they are consecutive.
        short: What follows the end of a sequence that is too short. `"repeat"` starts it again,
            `"edge"` repeats its last step, `"pad"` gives zeros and adds `_mask/<name>`, and
            `"raise"` is an error.
        on: The columns to cut, by default all that run over time. Steps are counted in the first,
            or by default in the first with pictures. A column of another length, such as the sound,
            gets the same fraction of itself, with no stride. It is dense if that is known to be
            equally long in every row, and otherwise ragged.
    """

    takes_deferred = cuts_steps = True
    _learnt: Clip

    def __init__(
        self, length: int, *, stride: int = 1, short: str = "repeat", on: On = None
    ) -> None:
        length = whole_number("length", length, least=1, most=_MOST_STEPS)
        self.span = Span(
            length,
            whole_number("stride", stride, least=1, most=_MOST_STEPS // length),
            one_of("short", short, ["repeat", "edge", "pad", "raise"]),
        )
        self.on = names_in(on)

    def for_another_table(self) -> Self:
        vars(copied := copy.copy(self)).pop("_learnt", None)
        return copied

    def specs(self, given: Specs, first_row: FirstRow) -> Specs:
        if (clip := self.clip_for(given, first_row)) is None:
            return UnknownSpecs()
        self._learnt = clip
        return clip.specs(given, first_row)

    def __call__(self, batch: Batch, given: Specs, draws: Draws) -> Batch:
        return self._learnt(batch, given, draws)

    def inputs(self, given: Specs) -> Mapping[str, Collection[str]]:
        return self._learnt.inputs(given)

    def clip_for(
        self, given: Specs, first_row: FirstRow, survey: Survey = lambda *_: ()
    ) -> Clip | None:
        """Return the op for these columns, or None if there is no row to tell their lengths."""
        names = self._targets(given)
        own = [name for name in names if owner_of_companion(name) is None] or names
        pictures = [name for name in own if given[name].kind in PICTURES and self.on is None]
        lead = (pictures or own)[0]
        if len({given[name].field for name in names}) == 1:
            return Clip(self.span, lead, tuple(names), {})
        first: dict[str, Ints] = {}

        def measure(batch: Batch) -> Specs:
            first.update({name: as_ragged(batch[name]).lengths for name in names})
            return given

        if isinstance(first_row(measure), UnknownSpecs):
            return None
        others = self._other_lengths(given, lead, first, survey(lead, names))
        if others and not (pictures or self.on):
            raise ArgumentError(
                f"{lead!r} and {next(iter(others))!r} differ in length, so a clip needs to know "
                f"whose steps to count. Name that column first, as in on={own}."
            )
        return Clip(self.span, lead, tuple(name for name in names if name not in others), others)

    def _other_lengths(
        self, given: Specs, lead: str, first: Lengths, surveyed: Iterable[Lengths]
    ) -> dict[str, int | None]:
        """Return the columns that differ from `lead`, with a clip's steps if those never vary."""
        differ, counts = set(), {name: set[int]() for name in first}
        unseen: set[str] | None = None
        for lengths in itertools.chain([first], surveyed):
            if lengths is not first:
                unseen = (unseen or set()) | first.keys() - lengths.keys()
            for name, own in lengths.items():
                some = lengths[lead] > 0
                own, totals = own[some], lengths[lead][some]
                if ((own != totals) & ((own > 0) | (not may_be_absent(name, given)))).any():
                    differ.add(name)
                counts[name].update(np.unique(self.span.shares(own, totals))[:2].tolist())
        if unseen is None:
            unseen = set(first)
        return {
            name: min(own) or None if len(own) == 1 and name not in unseen else None
            for name, own in counts.items()
            if name in differ
        }

    def _targets(self, given: Specs) -> list[str]:
        check_flat(given, given, "A clip")
        asked = list(given) if self.on is None else columns_named(self.on, given, "A clip")
        fields = {given[name].field for name in asked}
        names = list(dict.fromkeys([*asked, *(n for n in given if given[n].field in fields)]))
        for name in names:
            spec = given[name]
            if "time" in spec.padded:
                raise ArgumentError(
                    f"{name!r} is padded in time, so a clip would count padding as steps. Leave "
                    'that Pad out, and pass short="pad".'
                )
            if "steps" in spec.doubts:
                raise ArgumentError(
                    f"A function has changed the number of steps in {name!r}. If it still runs "
                    f"over time, add {_as_steps(name, spec)}, and if not, {cast_text(name, spec)}."
                )
        timed = [name for name in names if given[name].timed]
        wrong = [n for n in self.on or () if all(n not in (t, given[t].field) for t in timed)]
        if wrong or not timed:
            name = wrong[0] if wrong else max(given, key=lambda name: len(given[name].axes))
            raise ArgumentError(
                f"A clip needs columns that run over time, and {name!r} does not. Read it with "
                f"Steps, or add {_as_steps(name, given.get(name, Spec()))}."
            )
        return timed


def _as_steps(name: str, spec: Spec) -> str:
    return cast_text(name, spec.item().inside("time"))
