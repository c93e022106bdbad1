"""Tables that rewrite requests for other tables: selections, maps and concatenations."""

import functools
import hashlib
import itertools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from feedline.core.batches import interleave
from feedline.core.errors import ArgumentError, renumbering
from feedline.core.layout import Layout
from feedline.core.ragged import offsets_of, owner_of
from feedline.core.request import Request
from feedline.core.types import Batch, Ints
from feedline.datasets.table import Job, Table, batches_of
from feedline.fields.base import Fields
from feedline.fields.roles import roles_of
from feedline.fields.schema import Schema
from feedline.tfrecord.reader import Reader
from feedline.transforms.base import Step, Transform
from feedline.transforms.draws import Draws


class Selection(Table):
    """Some rows of a table, in any order."""

    def __init__(self, table: Table, rows: range | Ints) -> None:
        self._table, self._rows = table, rows
        self.fields, self.transforms = table.fields, table.transforms
        self.known_columns, self.parts = table.known_columns, table.parts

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

    def __init__(self, table: Table, step: Step) -> None:
        self._table, self._step, self._roles = table, step, roles_of(table.fields)
        self.known_columns = table.known_columns and isinstance(step, Transform)
        if (
            isinstance(step, Transform)
            and self.known_columns
            and not any(name.startswith("_") for name in step.on or ())
        ):
            step.targets(self._roles, self._roles)  # Refuse a wrong `on` now.
        self.fields, self.transforms, self.parts = table.fields, table.transforms + 1, table.parts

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
        pieces = batches_of(job(), request) if self._step.per_batch else job()
        bounds = request.bounds if len(pieces) > 1 else [0, len(request)]
        changed = []
        for piece, (start, stop) in zip(pieces, itertools.pairwise(bounds), strict=True):
            with renumbering(range(start, len(request))):
                draws = Draws(request.keys[start:stop], self.transforms)
                changed.append(self._step(piece, self._roles, draws))
        return changed


class Concatenation(Table):
    """Tables end to end."""

    def __init__(self, tables: Sequence[Table]) -> None:
        self._tables = list(tables)
        self._starts = offsets_of([len(table) for table in tables])
        filled = [table for table in tables if len(table)] or tables
        self.fields, self.transforms = filled[0].fields, max(table.transforms for table in tables)
        self.parts = sum(table.parts for table in tables)
        # What a function returns is only known from its batches.
        plain = [table for table in filled if table.known_columns and not table.transforms]
        distinct = list({id(table.fields): table.fields for table in plain}.values())
        for fields in distinct[1:]:
            _check_alike(distinct[0], fields)

    def __len__(self) -> int:
        return int(self._starts[-1])

    def layout(self) -> Layout:
        return Layout.concatenate([table.layout() for table in self._tables])

    def fingerprint(self) -> str:
        return _digest(*(table.fingerprint() for table in self._tables))

    def prepare(self, request: Request, reader: Reader) -> Job:
        owners = np.searchsorted(self._starts, request.rows, "right") - 1
        order, parts = np.argsort(owners, kind="stable"), []
        for which in np.split(order, np.flatnonzero(np.diff(owners[order])) + 1):
            table = self._tables[number := owners[which[0]]]
            part = request.select(which)
            part = replace(part, rows=part.rows - self._starts[number])
            parts.append((table, part, which, table.prepare(part, reader)))
        return parts[0][-1] if len(parts) == 1 else functools.partial(_merge, parts, request)

    def describe(self, row: int) -> str:
        number = owner_of(row, self._starts)
        return self._tables[number].describe(row - int(self._starts[number]))


def _check_alike(first: Fields, second: Fields) -> None:
    ours, theirs = (Schema(fields).column_kinds() for fields in (first, second))
    for name in sorted(ours.keys() | theirs.keys()):
        if ours.get(name) != theirs.get(name):
            raise ArgumentError(
                f"{name!r} is {ours.get(name, 'absent')} in one dataset and "
                f"{theirs.get(name, 'absent')} in another. Open them with the same fields."
            )


def _merge(parts: list[tuple[Table, Request, Ints, Job]], request: Request) -> list[Batch]:
    results = []
    for table, part, _, job in parts:
        with table.locating_errors(part.rows):
            results.append(job())
    if all(len(pieces) == 1 for pieces in results):
        return [
            interleave([(pieces[0], part[2]) for pieces, part in zip(results, parts, strict=True)])
        ]
    shares: list[list[tuple[Batch, Ints]]] = [[] for _ in request.bounds[1:]]
    for pieces, (_, part, which, _) in zip(results, parts, strict=True):
        for piece, mine in zip(
            batches_of(pieces, part), np.split(which, part.bounds[1:-1]), strict=True
        ):
            shares[owner_of(mine[0], np.array(request.bounds))].append((piece, mine))
    return list(map(interleave, shares))


def _digest(*parts: str | Ints) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part.encode() if isinstance(part, str) else part.data)
    return digest.hexdigest()
