"""The table at the bottom of every dataset, whose rows are those of a source."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Collection

import numpy as np

from feedline.arrays.batches import map_columns
from feedline.arrays.deferred import innermost, is_deferred, loaded
from feedline.arrays.ragged import RaggedArray, take
from feedline.arrays.specs import Spec, Specs
from feedline.arrays.types import Batch
from feedline.core.damage import Loss
from feedline.core.errors import DataError, RowError, renumbering
from feedline.datasets.decoding import on_first_row
from feedline.datasets.table import Job, Table
from feedline.datasets.views.timing import cut_steps
from feedline.fields.arrays import Fixed, Ragged
from feedline.fields.audio import with_rates
from feedline.fields.base import Field, Fields
from feedline.fields.cache_keys import cache_key_of_all
from feedline.fields.declarations import completed_specs, declared_specs
from feedline.fields.record import Location, Payload
from feedline.fields.schema import Schema
from feedline.fields.steps import Steps
from feedline.fields.unbuilt import LARGE_STEP
from feedline.formats.source import ColumnRows, Messages, Source
from feedline.planning.request import Request
from feedline.storage.blocks import BlockCache
from feedline.storage.layout import Layout
from feedline.storage.numbers import Numbers


class SourceTable(Table):
    """A source's messages as `fields` build them or, with no fields, its finished columns."""

    def __init__(
        self, source: Source, fields: Fields | None = None, counting: bool = False
    ) -> None:
        """`counting` says that only the lengths of its columns will be looked at."""
        if fields and len(source.layout()):
            first = functools.partial(_build_first, source)
            fields = {
                n: with_rates(f, functools.partial(first, n), lenient=True)
                for n, f in fields.items()
            }
        self.source, self.fields, self._counting = source, fields or {}, counting
        self._schema = None if fields is None else Schema(fields)
        self._keys = self._schema and source.compile(self._schema.keys)
        self._length = len(source.layout())
        self._cuts_steps = source.reads_steps and fields is None
        self._specs: Specs | None = None
        self.sources = [source]

    @property
    def specs(self) -> Specs:
        if self._specs is None:
            self._specs = self._field_specs() if self._schema else self.source.specs()
        return self._specs

    def __len__(self) -> int:
        return self._length

    def layout(self) -> Layout:
        return self.source.layout()

    def fingerprint(self) -> str:
        return self.source.fingerprint()

    def describe(self, row: int) -> str:
        return self.source.describe(row)

    def cache_key(self) -> str | None:
        return cache_key_of_all(self.fields) if self._schema else self.source.cache_key()

    def cuts_steps(self) -> bool:
        return self._cuts_steps

    def parts(self) -> int:
        return max(1, len(self.fields) * self.source.reads_steps)

    def losses(self) -> list[Loss]:
        return list(self.source.losses)

    def prepare(self, request: Request, cache: BlockCache) -> Job:
        rows, times = request.rows, request.times
        firsts = places = None
        if times and self._schema:  # Many rows may want steps of one record, which is parsed once.
            unique = np.unique(rows, return_index=True, return_inverse=True)
            if len(unique[0]) < len(rows):
                rows, firsts, places = unique
        located = self.source.locate(rows, cache)

        def job() -> list[Batch]:
            with renumbering(range(len(rows)) if firsts is None else firsts):
                read = self.source.read(rows, located, self._keys)
                if isinstance(read, ColumnRows):
                    return [self._take(read, request)]
                if not times:
                    return self._pieces(read, request.bounds)
                batch = self._build(read)
            return [self._load_small_steps(cut_steps(batch, self.specs, times, places))]

        return job

    def only(self, names: Collection[str]) -> Table:
        if not self._schema:
            source = self.source.only(names)
            return self if source is self.source else SourceTable(source, None, self._counting)
        specs: Specs = declared_specs(self.fields)
        if not specs.keys() >= {*names} and not (specs := self.specs).keys() >= {*names}:
            return self
        fields = {field: self.fields[field] for field in (specs[name].field for name in names)}
        table = SourceTable(self.source, fields, self._counting)
        table._cuts_steps = self._cuts_steps
        if self._specs is not None:
            table._specs = {n: spec for n, spec in self._specs.items() if spec.field in fields}
        return table

    def by_steps(self) -> Table:
        return self if self._by_steps is None else self._by_steps

    def in_pieces(self) -> Table:
        """Do what `by_steps` does, for a view that comes back to each row for a few more steps."""
        if any(isinstance(field, Payload | Location) for field in self.fields.values()):
            return self.by_steps()
        keys = len({spec.key for spec in self._schema.keys}) if self._schema else 0
        table = None if self._by_steps is not None else self._reading(self.source.in_pieces(keys))
        return self.by_steps() if table is None else table

    def as_steps(self, names: Collection[str]) -> Table:
        """Return the same rows, in which those of some ragged columns that can be run over time."""
        if not self._schema:
            return SourceTable(self.source.as_steps(names))
        fields = dict(self.fields)
        for name in fields.keys() & names:
            if type(field := fields[name]) is Ragged and field.shape.static is not None:
                item = Fixed(field.dtype, field.shape.static, key=field.key)
                fields[name] = Steps(item, listed=False)
        return SourceTable(self.source, fields)

    def known_steps(self, measure: Callable[[Table], Numbers]) -> Numbers:
        return measure(self.unloaded())

    def unloaded(self) -> "SourceTable":
        """Return the same rows with even small steps unread, for a view that cuts them itself."""
        return self if self._counting else self._counter

    @functools.cached_property
    def _by_steps(self) -> "SourceTable | None":
        return self._reading(self.source.by_steps())

    def _reading(self, source: Source) -> "SourceTable | None":
        """Return the same fields from a source that reads steps, unless that is its own."""
        if source is self.source:
            return None
        table = SourceTable(source, self.fields if self._schema else None, self._counting)
        table._specs = self.specs
        if self._schema and not self._counting:
            table._cuts_steps |= table._has_large_steps()
        return table

    @functools.cached_property
    def _counter(self) -> "SourceTable":
        table = SourceTable(self.source, self.fields if self._schema else None, counting=True)
        table._specs = self.specs
        return table

    def _field_specs(self) -> Specs:
        """Return what the fields declare. A first row is read only for what they cannot know."""
        specs: dict[str, Spec] = {}
        for name, field in self.fields.items():
            declared: Specs = declared_specs({name: field})
            if len(self) and any(spec.dtype is None for spec in declared.values()):
                alone = SourceTable(self.source, {name: field})
                with contextlib.suppress(DataError):  # It is raised where a row is delivered.
                    declared = on_first_row(alone, functools.partial(completed_specs, name, field))
            specs |= declared
        return specs

    def _has_large_steps(self) -> bool:
        """Judge by the largest record. Small steps are cheaper to read once, and to hold."""
        schema = Schema({s.field: self.fields[s.field] for s in self.specs.values() if s.timed})
        if not schema.keys:
            return False
        source, layout = self.source, self.layout()
        row = layout.starts[[layout.sizes.argmax()]]
        try:
            read = source.read(row, source.locate(row, BlockCache()), source.compile(schema.keys))
            assert isinstance(read, Messages)
            batch = schema.decode(read.records, parsed := read.parse(slice(None)), lazy=True)
        except RowError:  # It is reported where the row is delivered.
            return True
        steps = max((len(c.values) for c in batch.values() if type(c) is RaggedArray), default=0)
        return sum(lists.unread_size() for lists in parsed) >= LARGE_STEP * steps

    def _take(self, read: ColumnRows, request: Request) -> Batch:
        columns, rows = read
        if request.times:
            return self._load_small_steps(cut_steps(columns, self.specs, request.times, rows))
        if rows is None:
            return self._load_small_steps(columns) if isinstance(columns, dict) else columns
        taken: Batch = map_columns(lambda column: take(column, rows), columns)
        return taken

    def _build(self, read: Messages, part: slice | None = None) -> Batch:
        assert self._schema, "A source of messages needs fields."
        records = read.records if part is None else read.records[part]
        return self._schema.decode(
            records, read.parse(part or slice(None)), self.source.reads_steps
        )

    def _pieces(self, read: Messages, bounds: list[int]) -> list[Batch]:
        """Build all batches as one or, if their rows do not go together, each by itself."""
        try:
            return [self._load_small_steps(self._build(read))]
        except RowError:
            if len(bounds) == 2:
                raise
        pieces = []
        for start, stop in itertools.pairwise(bounds):
            with renumbering(range(start, stop)):
                pieces.append(self._load_small_steps(self._build(read, slice(start, stop))))
        return pieces

    def _load_small_steps(self, batch: Batch) -> Batch:
        """Return a batch in which only large steps of a plain shape are still unread."""
        if self.source.reads_steps and not self._counting:
            for name, column in batch.items():
                if is_deferred(column) and not innermost(column).waits:
                    batch[name] = loaded(column)
        return batch


def _build_first(source: Source, name: str, field: Field, check: Callable[[], None]) -> None:
    """Build a field on the first row that is not damaged, and after which `check` passes."""

    def load(batch: Batch) -> None:
        map_columns(loaded, batch)
        check()

    on_first_row(SourceTable(source, {name: field}), load)
