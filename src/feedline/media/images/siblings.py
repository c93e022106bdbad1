"""Columns that show the same encoded pictures, and so run their first stages together."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline.arrays.deferred import Deferred
from feedline.arrays.specs import Spec
from feedline.arrays.types import Column
from feedline.core.copies import replaced
from feedline.core.errors import renumbering
from feedline.core.types import Flags, Ints
from feedline.media.images.pictures import Pictures, naming
from feedline.media.images.pixels import BLANK, PICTURE, Pixels
from feedline.media.images.render import Render, render_together


def decoded_together(columns: Sequence[Any]) -> list[Any]:
    """Return the columns, of which those with encoded pictures now decode each once for them all.

    Nothing is decoded until one of them is needed, and then only the rows that it still has.
    """
    members = {}
    for number, own in enumerate(columns):
        drawn = type(own) is Pictures and own.stages and type(own.stages[0]) is Render
        if drawn and (own.pixels.table["format"] > BLANK).any():
            members[number] = own
    family = _Family(members)
    return [
        _Sibling(family, number, np.arange(len(column)))
        if number in members and len(members) > 1
        else column
        for number, column in enumerate(columns)
    ]


def apart(column: Column) -> Column:
    """Return a column outside its family, if it has one, so that it can join another."""
    return column.pictures() if isinstance(column, _Sibling) else column


class _Family:
    """Some columns of pictures, and what the first stage of each has made of them so far."""

    def __init__(self, members: dict[int, Pictures]) -> None:
        self.members = members
        self._drawn = {number: np.empty(len(own), PICTURE) for number, own in members.items()}
        self._waiting = {number: np.ones(len(own), bool) for number, own in members.items()}
        self._buffers: dict[int, list[Any]] = {number: [] for number in members}

    def after_first_stage(self, number: int, rows: Ints) -> Pictures:
        """Return some rows of a member, with the stages that are left."""
        own = self.members[number]
        if len(missing := rows[self._waiting[number][rows]]):
            self._draw(number, missing, np.flatnonzero(self._waiting[number][rows]))
        pixels = Pixels(self._drawn[number].take(rows), tuple(self._buffers[number]))
        rest = replaced(own, stages=own.stages[1:], parameters=own.parameters[1:])
        return replaced(rest[rows], pixels=pixels)

    def _draw(self, number: int, rows: Ints, positions: Ints) -> None:
        """Draw some rows of a member, and all that any member shows of the same pictures."""
        addresses, wanted = self.members[number].pixels.table["address"][rows], {number: rows}
        shown: dict[bytes, Flags] = {}
        for other in self.members.keys() - {number}:
            theirs = self.members[other].pixels.table["address"]
            if (key := theirs.tobytes()) not in shown:  # Views mostly have the same pictures.
                shown[key] = np.isin(theirs, addresses)
            if len(own := np.flatnonzero(shown[key] & self._waiting[other])):
                wanted[other] = own
        jobs: list[Any] = []
        for other, own in wanted.items():
            member = self.members[other]
            pixels = Pixels(member.pixels.table.take(own), member.pixels.owner)
            jobs.append((member.stages[0], pixels, member.parameters[0].take(own, axis=0)))
        with naming(self.members[number].key), renumbering(positions):
            results = render_together(jobs)
        for (other, own), drawn in zip(wanted.items(), results, strict=True):
            self._drawn[other][own], self._waiting[other][own] = drawn.table, False
            self._buffers[other].append(drawn.owner)


@dataclass(frozen=True, eq=False)
class _Sibling(Deferred):
    """Some rows of one member of a family."""

    family: _Family
    number: int
    rows: Ints

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, rows: Any) -> "_Sibling":
        return replaced(self, rows=self.rows[rows])

    def pictures(self) -> Pictures:
        """Return the same rows, apart from the family."""
        return self.family.members[self.number][self.rows]

    def size_in_memory(self) -> int:
        return self.pictures().size_in_memory() // len(self.family.members)

    def spec(self) -> Spec:
        return self.pictures().spec()

    def loaded(self) -> Pictures:
        return self.family.after_first_stage(self.number, self.rows)

    def resolve(self) -> Column:
        return self.loaded().resolve()
