"""The view of a table's rows after an op."""

import functools
from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any

from feedline.arrays.owners import charge_for
from feedline.arrays.specs import Specs, UnknownSpecs
from feedline.arrays.types import Batch
from feedline.core.calls import in_full
from feedline.core.errors import ArgumentError, Error, is_users, renumbering, users_row
from feedline.core.types import Ints
from feedline.datasets.decoding import as_one, batches_of, change_pieces, on_first_row
from feedline.datasets.table import Job, Table, View
from feedline.datasets.views.timing import cut_steps
from feedline.planning.request import Request, Times
from feedline.storage.blocks import BlockCache
from feedline.storage.numbers import Numbers
from feedline.transforms.draws import Draws
from feedline.transforms.op import FirstRow, Op, Scope
from feedline.workers.process import WorkerError

_NAMED_ROWS = 64


class Mapped(View):
    """The op's scope decides whether it gets whole batches, whole rows or just the wanted steps."""

    def __init__(self, table: Table, op: Op) -> None:
        op, used = op.for_another_table(), op.used()
        table = table.by_steps() if op.cuts_steps else table
        super().__init__(
            table if used is None or len(used) == len(table.specs) else table.only(used)
        )
        self.op, self._stream, self._whole = op, table.streams() + op.takes_stream, table
        self._specs: Specs | None = None
        self._given: Specs = {}
        if op.needs_specs:
            self._given = table.specs
            self._specs = self.specs  # An op that cannot work is refused at once.

    @property
    def specs(self) -> Specs:
        if self._specs is None:
            given = self._whole.specs
            first_row: FirstRow = functools.partial(on_first_row, self._whole)
            first_row = first_row if len(self) else lambda _: UnknownSpecs()
            unknown = isinstance(given, UnknownSpecs)
            self._specs = given if unknown else self.op.specs(given, first_row)
        return self._specs

    @property
    def given(self) -> Specs:
        """The specs that its op is called with."""
        return self._given

    @functools.cached_property
    def scopes(self) -> frozenset[Scope]:
        return self.table.scopes | {self.op.scope}

    def prepare(self, request: Request, cache: BlockCache) -> Job:
        if not (times := request.times):
            return self._job(request, request, cache)
        if self.op.scope == "step":
            spans = {
                old: s for name, s in times.spans.items() for old in self.op.former_names(name)
            }
            return self._job(request, replace(request, times=Times(times.lengths, spans)), cache)
        if _mixes_rows(self):  # The sequences that meet here depend on how batches are grouped.
            raise ArgumentError(
                "Mixup and CutMix mix the rows of a delivered batch. Put them after windows and "
                "clips, and do not use them with Segments."
            )
        if self.op.scope == "batch" and not self.op.function and len(request.bounds) > 2:
            return self._batch_by_batch(request, cache)
        # It needs whole sequences. One that several rows take steps of goes through it once.
        firsts, places = request.distinct()
        whole = Request(request.rows[firsts], request.keys[firsts], [0, len(firsts)])
        lengths = Times(times.lengths[firsts]) if self._keeps_steps else None
        job = self._job(whole, replace(whole, times=lengths), cache)

        def cut() -> list[Batch]:
            with renumbering(firsts):
                (batch,) = job()
            return [cut_steps(batch, self.specs, times, places)]

        return cut

    def _batch_by_batch(self, request: Request, cache: BlockCache) -> Job:
        """Its result depends on the other rows, but must not on which batches travel together."""
        jobs: list[Any] = [self.prepare(single, cache) for single in request.single_batches()]

        def run(job: Any, _: slice) -> Batch:
            return as_one(job())

        return lambda: change_pieces(jobs.copy(), request, run)

    def _job(self, request: Request, inner: Request, cache: BlockCache) -> Job:
        op, job = self.op, self.table.prepare(inner, cache)

        def mapped() -> list[Batch]:
            keys = request.row_keys() if op.needs_keys or op.random else request.keys

            def change(piece: Batch, rows: slice) -> Batch:
                try:
                    changed = op(piece, self._given, Draws(keys[rows], self._stream))
                except Exception as error:
                    note_rows(error, self.table, request.rows[rows])
                    raise
                charge_for(changed)
                return changed

            pieces = list(batches_of(job(), request)) if op.scope == "batch" else job()
            return change_pieces(pieces, request, change)

        return mapped

    def cache_key(self) -> str | None:
        with in_full():  # A user's key may hold a repr of ours.
            own, inner = self.op.cache_key(), self.table.cache_key()
        return own and inner and f"{inner} {own}"

    def only(self, names: Collection[str]) -> Table:
        if not len(self) or (inputs := self.op.inputs(self._given)) is None:
            return self
        # A column that it adds without saying so takes all that any other takes.
        taken = {given for own in inputs.values() for given in own}
        inputs = {**dict.fromkeys(self.specs.keys() - self._given.keys(), taken), **inputs}
        if inputs.keys().isdisjoint(names):
            return self.table.only(names)
        needed = (given for name in names for given in inputs.get(name, [name]))
        return self.reading(self.table.only(dict.fromkeys(needed)))

    def cuts_steps(self) -> bool:
        return self.op.scope == "step" and self.table.cuts_steps()

    def is_random(self, names: Collection[str] | None) -> bool:
        return self.op.random or self.table.is_random(None)

    def known_steps(self, measure: Callable[[Table], Numbers]) -> Numbers:
        beneath = self._keeps_steps and not _left_time_out(self.table)
        return self.table.known_steps(measure) if beneath else measure(self)

    def uses_processes(self) -> bool:
        return self.op.in_processes or self.table.uses_processes()

    def streams(self) -> int:
        return self._stream

    @functools.cached_property
    def _keeps_steps(self) -> bool:
        """Whether its rows have the steps that they had beneath it."""
        timed = [name for name, spec in self._whole.specs.items() if spec.timed]
        ended = any(name in self.specs and not self.specs[name].timed for name in timed)
        changed = self.op.cuts_steps or self.op.makes_steps
        return bool(timed) and not changed and (self.op.scope == "step" or not ended)


def _left_time_out(table: Table) -> bool:
    """Return whether an op no longer reads the timed columns whose steps it would hand on.

    Any timed column above it then comes from a cast, and has steps of its own.
    """
    if not isinstance(table, Mapped) or not table._keeps_steps:
        return False
    return not any(s.timed for s in table.table.specs.values()) or _left_time_out(table.table)


def _mixes_rows(table: Table) -> bool:
    return (isinstance(table, Mapped) and table.op.mixes_rows) or any(
        map(_mixes_rows, table.inputs)
    )


def note_rows(error: Exception, table: Table, rows: Ints) -> None:
    """Add to an exception of a user's code where the rows that it was given are stored."""
    if is_users(error) or not isinstance(error, Error):
        rows = rows if (row := users_row(error)) is None else rows[row : row + 1]
        places = [f"  {table.describe(row)}" for row in rows[:_NAMED_ROWS].tolist()]
        more = [f"  and {len(rows) - _NAMED_ROWS:,} more"] * (len(rows) > _NAMED_ROWS)
        note = "\n".join(["feedline had given it these rows:", *places, *more])
        if isinstance(error, WorkerError):
            error.args = (f"{error}\n{note}",)
        else:
            error.add_note(note)
