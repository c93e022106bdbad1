"""Tables that rewrite requests for other tables: selections, maps and concatenations."""

import functools
import hashlib
import itertools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from feedline.core.batches import join, map_columns
from feedline.core.errors import ArgumentError
from feedline.core.layout import Layout
from feedline.core.ragged import offsets_of, owner_of, take
from feedline.core.request import Request
from feedline.core.types import Batch, Ints
from feedline.datasets.table import Job, Table, batches_of
from feedline.tfrecord.reader import Reader
from feedline.transforms.base import Function, Transform
from feedline.transforms.draws import Draws


class Selection(Table):
    """Some rows of a table, in any order."""

    def __init__(self, table: Table, rows: range | Ints) -> None:
        self._table, self._rows = table, rows
        self.fields, self.transforms = table.fields, table.transforms

    def __len__(self) -> int:
        return len(self._rows)

    def layout(self) -> Layout:
        return self._table.layout().select(self._rows)

    def fingerprint(self) -> str:
        rows = self._rows
        return _digest(self._table.fingerprint(), repr(rows) if isinstance(rows, range) else rows)

    def prepare(self, request: Request, reader: Reader) -> Job:
        mine = self._rows
        rows = (
            mine.start + mine.step * request.rows if isinstance(mine, range) else mine[request.rows]
        )
        return self._table.prepare(replace(request, rows=rows), reader)

    def describe(self, row: int) -> str:
        return self._table.describe(int(self._rows[row]))


class Mapped(Table):
    """The rows of a table after a transform or a user's function."""

    def __init__(self, table: Table, step: Transform | Function) -> None:
        self._table, self._step = table, step
        self.fields, self.transforms = table.fields, table.transforms + 1

    def __len__(self) -> int:
        return len(self._table)

    def layout(self) -> Layout:
        return self._table.layout()

    def fingerprint(self) -> str:
        return self._table.fingerprint()

    def prepare(self, request: Request, reader: Reader) -> Job:
        return functools.partial(self._apply, self._table.prepare(request, reader), request)

    def describe(self, row: int) -> str:
        return self._table.describe(row)

    def _apply(self, job: Job, request: Request) -> list[Batch]:
        step, salt, pieces = self._step, self.transforms, job()
        if isinstance(step, Function):  # It may look across rows, so it sees true batches.
            pieces = batches_of(pieces, request)
        bounds = request.bounds if len(pieces) > 1 else [0, len(request)]
        keys = (request.keys[start:stop] for start, stop in itertools.pairwise(bounds))
        return [
            step(piece, own, salt)
            if isinstance(step, Function)
            else step.apply(piece, self.fields, Draws(own, salt))
            for piece, own in zip(pieces, keys, strict=True)
        ]


class Concatenation(Table):
    """Tables end to end."""

    def __init__(self, tables: Sequence[Table]) -> None:
        self._tables = list(tables)
        self._starts = offsets_of([len(table) for table in tables])
        filled = [table for table in tables if len(table)] or tables
        self.fields, self.transforms = filled[0].fields, max(table.transforms for table in tables)
        # What a function returns is only known from its batches.
        names = [table.fields.keys() for table in filled if not table.transforms]
        for other in names:
            if other != names[0]:
                raise ArgumentError(
                    f"Only some of the datasets have the fields {sorted(other ^ names[0])}. Open "
                    "them with the same fields."
                )

    def __len__(self) -> int:
        return int(self._starts[-1])

    def layout(self) -> Layout:
        return Layout.concatenate([table.layout() for table in self._tables])

    def fingerprint(self) -> str:
        return _digest(*(table.fingerprint() for table in self._tables))

    def prepare(self, request: Request, reader: Reader) -> Job:
        owners = np.searchsorted(self._starts, request.rows, "right") - 1
        parts = []
        for number in np.unique(owners):
            table, which = self._tables[number], np.flatnonzero(owners == number)
            part = request.select(which)
            part = replace(part, rows=part.rows - self._starts[number])
            parts.append((table, part, which, table.prepare(part, reader)))
        return parts[0][-1] if len(parts) == 1 else functools.partial(_merge, parts, request)

    def describe(self, row: int) -> str:
        number = owner_of(row, self._starts)
        return self._tables[number].describe(row - int(self._starts[number]))


def _merge(parts: list[tuple[Table, Request, Ints, Job]], request: Request) -> list[Batch]:
    results = []
    for table, part, _, job in parts:
        with table.locating_errors(part.rows):
            results.append(job())
    if all(len(pieces) == 1 for pieces in results):
        return [
            _interleave([(pieces[0], part[2]) for pieces, part in zip(results, parts, strict=True)])
        ]
    shares: list[list[tuple[Batch, Ints]]] = [[] for _ in request.bounds[1:]]
    for pieces, (_, part, which, _) in zip(results, parts, strict=True):
        for piece, mine in zip(
            batches_of(pieces, part), np.split(which, part.bounds[1:-1]), strict=True
        ):
            shares[owner_of(mine[0], np.array(request.bounds))].append((piece, mine))
    return list(map(_interleave, shares))


def _interleave(shares: list[tuple[Batch, Ints]]) -> Batch:
    """Return one batch from pieces of it, each with the positions of its rows."""
    pieces, positions = zip(*shares, strict=True)
    order = np.argsort(np.concatenate(positions), kind="stable")
    return map_columns(lambda *columns: take(join(*columns), order), *pieces)


def _digest(*parts: str | Ints) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part.encode() if isinstance(part, str) else part.data)
    return digest.hexdigest()
