"""Several ops in turn, as one part of a transform that combines them."""

import functools
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, Self, TypeAlias

import numpy as np

from feedline.arrays.specs import Specs, UnknownSpecs
from feedline.arrays.types import Batch, Nest
from feedline.core.errors import ArgumentError
from feedline.transforms.draws import Draws
from feedline.transforms.function import Function
from feedline.transforms.op import FirstRow, Op

Part: TypeAlias = "Op | Callable[..., Nest] | Sequence[Part]"
"""A transform or a function of a batch, or a list of them that run in turn."""


class Combination(Op):
    """An op that is made of others, and needs what any of them needs.

    It remembers the specs that each part is given, so every table takes a copy of its own.
    """

    def __init__(self, parts: Iterable[Op]) -> None:
        self.parts = [part.for_another_table() for part in parts]
        scopes = {part.scope for part in self.parts}
        self.scope = "batch" if "batch" in scopes else "row" if "row" in scopes else "step"
        self.random = any(part.random for part in self.parts)
        self.cuts_steps = any(part.cuts_steps for part in self.parts)
        self.makes_steps = any(part.makes_steps for part in self.parts)
        self.keeps_lengths = all(part.keeps_lengths for part in self.parts)
        self.mixes_rows = any(part.mixes_rows for part in self.parts)
        self.takes_deferred = all(part.takes_deferred for part in self.parts)
        self.needs_pixels = any(part.needs_pixels for part in self.parts)
        self.function = next((part.function for part in self.parts if part.function), None)

    def for_another_table(self) -> Self:
        copied = object.__new__(type(self))
        options = {name: value for name, value in vars(self).items() if name != "_learnt"}
        vars(copied).update(options, parts=[part.for_another_table() for part in self.parts])
        return copied


class Chain(Combination):
    """Runs its parts in turn, each with draws of its own."""

    _learnt: list[Specs]  # What each part is given, and then the result.

    @classmethod
    def of(cls, part: Part, caller: str) -> Self:
        """Return the chain of what a user gave to `caller`."""
        return cls(_flattened(part, caller))

    def specs(self, given: Specs, first_row: FirstRow) -> Specs:
        self._learnt = [given]
        for number, part in enumerate(self.parts):
            if isinstance(self._learnt[-1], UnknownSpecs):
                break
            before = functools.partial(self._first_row_before, number, first_row)
            self._learnt.append(part.specs(self._learnt[-1], before))
        return self._learnt[-1]

    def __call__(self, batch: Batch, given: Specs, draws: Draws) -> Batch:
        return self.run(batch, draws, range(len(self.parts)))

    def run(self, batch: Batch, draws: Draws, numbers: range) -> Batch:
        """Return the batch after some of the parts."""
        for number in numbers:
            batch = self.parts[number](batch, self._learnt[number], draws.part(number))
        return batch

    def parts_without_pixels(self) -> int:
        """Return how many of the first parts leave pictures encoded."""
        lazy = [p.takes_deferred and not p.needs_pixels and p.scope != "batch" for p in self.parts]
        return [*lazy, False].index(False)

    def inputs(self, given: Specs) -> Mapping[str, Collection[str]] | None:
        pairs = zip(self.parts, self._learnt, strict=False)
        return all_from_all((part.inputs(specs) for part, specs in pairs), given, self._learnt[-1])

    def former_names(self, name: str) -> Collection[str]:
        names = {name}
        for part in reversed(self.parts):
            names = {former for own in names for former in part.former_names(own)}
        return names

    def _first_row_before(
        self, number: int, first_row: FirstRow, work: Callable[[Batch], Specs]
    ) -> Specs:
        draws = Draws(np.zeros(1, np.int64), 0)
        return first_row(lambda batch: work(self.run(batch, draws, range(number))))


def all_from_all(
    each: Iterable[Mapping[str, Collection[str]] | None], given: Specs, result: Specs
) -> dict[str, tuple[str, ...]] | None:
    """Return the `inputs` of several ops: whatever one changes takes all that any takes."""
    named: set[str] = set()
    for inputs in each:
        if inputs is None:
            return None
        named.update(inputs, *inputs.values())
    changed = [name for name in result if name in named or name not in given]
    return dict.fromkeys(changed, tuple(name for name in given if name in named))


def _flattened(part: Any, caller: str) -> list[Op]:
    if isinstance(part, list | tuple):
        return [op for inner in part for op in _flattened(inner, caller)]
    if isinstance(part, type) or not callable(part):
        raise ArgumentError(
            f"{caller} takes transforms such as RandomFlip(), or lists of them, not {part!r:.200}."
        )
    return [part if isinstance(part, Op) else Function(part)]
