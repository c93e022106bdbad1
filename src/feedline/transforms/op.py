"""The one protocol of all that changes a batch and keeps its rows."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping
from typing import Literal, Self, TypeAlias

from feedline.arrays.specs import Specs
from feedline.arrays.types import Batch
from feedline.transforms.draws import Draws

Scope: TypeAlias = Literal["step", "row", "batch"]
FirstRow: TypeAlias = Callable[[Callable[[Batch], Specs]], Specs]
"""Calls its argument with a batch of the first row on which that meets no damage."""


class Op(ABC):
    """A transform, a user's function, or a view of columns."""

    scope: Scope = "row"
    """What it must see whole. An op of `"step"` may be given just some steps of each sequence, one
    of `"row"` the rows of several batches at once, and one of `"batch"` gets each batch alone."""
    random = True
    """Whether it may use its draws."""
    function: str | None = None
    """The name of the user's function that it runs, if any."""
    needs_keys = False
    """Whether it gets its rows' draws even if it is not `random`, since it cannot tell yet."""
    needs_specs = True
    """Whether it looks at the specs that it is called with. If not, they are not worked out."""
    takes_stream = True
    """Whether it has a stream of draws of its own, and so moves later ops on to the next."""
    takes_deferred = False
    """Whether it takes pictures still encoded. Otherwise taking a column decodes it."""
    needs_pixels = False
    """Whether it decodes them itself, though it `takes_deferred`."""
    mixes_rows = False
    """Whether a row's result holds values of the other rows in its batch."""
    cuts_steps = False
    """Whether it keeps only some steps of each sequence, so that the others need not be read."""
    makes_steps = False
    """Whether its sequences have other steps than it was given, as frames of samples are."""
    keeps_lengths = False
    """Whether it is known not to change how many frames a ragged spectrogram has."""
    in_processes = False
    """Whether it runs in the pool of worker processes that serves the thread."""

    @abstractmethod
    def specs(self, given: Specs, first_row: FirstRow) -> Specs:
        """Return the specs of the result, or raise if the op cannot work on these columns."""

    @abstractmethod
    def __call__(self, batch: Batch, given: Specs, draws: Draws) -> Batch:
        """Return the changed batch. It may lack columns that nobody wants, by `inputs`."""

    def seen_to_be_random(self) -> bool:
        """Return `random`, as far as that is known without running anything."""
        return self.random

    def inputs(self, given: Specs) -> Mapping[str, Collection[str]] | None:
        """Return for each new or changed column those that it takes, or None if that is unknown."""
        return None

    def used(self) -> Collection[str] | None:
        """Return the given columns that it takes or passes on, or None for all of them."""
        return None

    def former_names(self, name: str) -> Collection[str]:
        """Return the given columns whose rows and steps a column of the result has."""
        return (name,)

    def cache_key(self) -> str | None:
        """Return a text that stands for all that it does, or None if there is none."""
        return None

    def for_another_table(self) -> Self:
        """Return the same op, without anything that it has learnt of its input."""
        return self
