"""The view that packs documents of tokens into rows of one length."""

import functools
import itertools
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np

from feedline.arrays.batches import need_dict
from feedline.arrays.deferred import resolved
from feedline.arrays.ragged import RaggedArray, as_bytes, filler
from feedline.arrays.runs import offsets_of, runs
from feedline.arrays.specs import Spec, Specs
from feedline.arrays.types import Batch
from feedline.core.errors import ArgumentError, DataError, RowError
from feedline.core.options import one_of, whole_number
from feedline.core.types import Ints
from feedline.datasets.passes.repeating import check_repeatable
from feedline.datasets.passes.scanning import lengths_of_all
from feedline.datasets.table import Job, Table, View, digest
from feedline.datasets.views.cutting import as_steps, in_pieces
from feedline.datasets.views.pieces import clear_ends, copy_pieces, mark
from feedline.datasets.views.placing import Documents, Placement
from feedline.jit import memory
from feedline.planning.request import Request, Times
from feedline.storage import view_layouts
from feedline.storage.blocks import BlockCache
from feedline.storage.layout import Layout
from feedline.storage.numbers import Numbers

_LARGE_PIECE = 32  # Tokens. Its place then takes a small part of its memory.
_AT_ONCE = 1 << 20  # Tokens of documents that are decoded together, or twice those of a request.
_CHECKED = 4096  # At most so many documents are read twice, to see that a function repeats.
_LONG = 4096  # Of a document with more tokens, and over two rows, only the wanted piece is read.
_MARKS = {"_segment": np.int32, "_position": np.int32, "_mask": bool}


@dataclass(frozen=True, eq=False)
class _Line:
    """Columns whose documents lie at the same places, on a line that is cut into rows."""

    names: list[str]
    suffix: str
    """What follows `_segment` and the other marks."""
    length: int

    def pieces(self, places: Ints, sizes: Ints, owners: Ints, rows: Ints) -> Ints:
        """Return for some documents their owner, their start there and in themselves, and size."""
        places = places - rows[owners] * self.length
        skips = (-places).clip(0)
        sizes = np.minimum(sizes + places, self.length) - places - skips
        return np.stack([owners, places + skips, skips, sizes], axis=1)


@dataclass(frozen=True, eq=False)
class _Part:
    """Documents that are decoded together, or just the wanted tokens of each."""

    documents: Ints
    job: Job
    own: Ints | slice
    """The pieces of the request that it fills."""
    members: Ints
    """The row of the job that each of those is taken from."""
    cut: tuple[_Line, Ints] | None = None
    """If the job gives just the pieces of one line, that line and the tokens of each."""


class Packed(View):
    """With one length, all ragged columns share a line. With one for each, each has its own."""

    def __init__(
        self, table: Table, length: int | Mapping[str, int], end: Any, split: bool, overflow: str
    ) -> None:
        apart = isinstance(length, Mapping)
        self._names = _ragged_columns(table, list(length) if isinstance(length, Mapping) else None)
        super().__init__(table.only([*self._names, *{"_source"} & table.specs.keys()]))
        given = length.values() if isinstance(length, Mapping) else [length]
        widths = [whole_number("length", n, least=1, most=1 << 31) for n in given]
        ends = end if isinstance(end, Mapping) else dict.fromkeys(self._names, end or 0)
        if ends.keys() - self._names or not all(isinstance(e, Real) for e in ends.values()):
            raise ArgumentError(
                f"end must be a number, or one for each of {self._names}, not {end!r}."
            )
        self._ends = dict.fromkeys(self._names, 0) | dict(ends)
        # Where columns have a length each, one that `end` does not name gets no token.
        self._ended = {n: end is not None and (n in ends or not apart) for n in self._names}
        self._truncates = one_of("overflow", overflow, ["raise", "truncate"]) == "truncate"
        lengths = dict(zip(self._names, lengths_of_all(table, self._names), strict=True))
        ended = list(self._ended.values())[: len(widths)]
        self._given = Documents(lengths, widths, ended, self._truncates)
        self._placed = placed = Placement(self._given, split and not apart, table.describe)
        if split and not apart:
            first = placed.documents[:_CHECKED][placed.places[0][:_CHECKED] < _AT_ONCE]
            check_repeatable(table, self._names, first, "pack would lose and repeat tokens")
        named = [([n], f"/{n}") for n in self._names] if apart else [(self._names, "")]
        self._lines = [_Line(*names, width) for names, width in zip(named, widths, strict=True)]
        self._long, self._stepped = max(_LONG, 2 * max(widths)), list[Table]()
        if placed.longest > self._long:
            self._read_pieces()

    def _read_pieces(self) -> None:
        """Find for each line a table that gives a document's tokens in part, if there is one."""

        def stepped(table: Table) -> list[Table]:
            source = {"_source"} & table.specs.keys()
            found = (as_steps(table.only([*own.names, *source]), own.names) for own in self._lines)
            return [table for table in found if table is not None]

        if len(stepped(self.table)) == len(self._lines):
            table = in_pieces(self.table)
            if any(source.reads_steps for source in table.sources):
                self.inputs, self._stepped = (table,), stepped(table)

    @functools.cached_property
    def specs(self) -> Specs:
        given, specs = self.table.specs, dict[str, Spec]()
        for line in self._lines:
            items = {name: given[name].item() for name in line.names}
            for name, dtype in _MARKS.items():
                items[name + line.suffix] = Spec(dtype=dtype, field=line.suffix[1:] or name)
            specs |= {name: item.inside("token", line.length) for name, item in items.items()}
        return specs | {name: given[name] for name in {"_source"} & given.keys()}

    def cuts_steps(self) -> bool:
        return False

    def __len__(self) -> int:
        return int(self._placed.rows)

    def layout(self) -> Layout:
        return view_layouts.of_runs(self.table.layout(), self._placed.leads, self._placed.counts)

    def fingerprint(self) -> str:
        lines: list[str | Numbers] = []
        for line, places in zip(self._lines, self._placed.places, strict=True):
            lines += f"packed {line.length}", places
        return digest(self.table.fingerprint(), *lines, self._placed.documents)

    def prepare(self, request: Request, cache: BlockCache) -> Job:
        which, owners = self._in_rows(rows := request.rows)
        pieces = Request(self._placed.documents[which], request.keys[owners], [0, len(which)])
        tokens, parts, short = self._given.tokens(pieces.rows), list[_Part](), None
        # Many requests wait at once, so the places of small pieces are worked out only when due.
        large = len(which) * _LARGE_PIECE < len(rows) * self._lines[0].length
        layouts = self._layouts(rows, which, owners, tokens) if large or self._stepped else {}
        known = layouts if large else None
        if self._stepped and (long := tokens.max(axis=1) > self._long).any():
            own, short = np.flatnonzero(long), np.flatnonzero(~long)
            for k, layout in enumerate(layouts.values()):
                cut = self._cut(k, layout[own], tokens[own, k], own, pieces.select(own), cache)
                parts.append(cut)
            pieces, tokens = pieces.select(short), tokens[short]
        at_once = max(_AT_ONCE, 2 * len(rows) * sum(line.length for line in self._lines))
        for group, wanted, members in _groups(pieces, tokens, at_once) if len(pieces) else ():
            inner = Request(pieces.rows[wanted], pieces.keys[wanted], [0, len(wanted)])
            job = self.table.prepare(inner, cache)
            parts.append(_Part(inner.rows, job, group if short is None else short[group], members))
        return lambda: [self._pack(parts, known or self._all_layouts(rows), len(rows))]

    def _in_rows(self, rows: Ints) -> tuple[Ints, Ints]:
        """Return for each piece of some rows its number among the placed documents, and its row."""
        firsts, counts = self._placed.in_rows(rows)
        return runs(firsts, counts), np.repeat(np.arange(len(rows)), counts)

    def _all_layouts(self, rows: Ints) -> dict[_Line, Ints]:
        which, owners = self._in_rows(rows)
        return self._layouts(rows, which, owners, self._given.tokens(self._placed.documents[which]))

    def _layouts(self, rows: Ints, which: Ints, owners: Ints, tokens: Ints) -> dict[_Line, Ints]:
        sizes = self._given.sizes(tokens)
        return {
            line: line.pieces(self._placed.places[k][which], sizes[:, k], owners, rows)
            for k, line in enumerate(self._lines)
        }

    def _cut(
        self, k: int, pieces: Ints, lengths: Ints, own: Ints, request: Request, cache: BlockCache
    ) -> _Part:
        """Return the part that reads just some pieces of long documents, for line `k`."""
        line, table = self._lines[k], self._stepped[k]
        kept = np.minimum(lengths, self._most(line, line.names[0]))
        spans = np.minimum(np.stack([pieces[:, 2], pieces[:, 2] + pieces[:, 3]]), kept)
        job = table.prepare(replace(request, times=Times(lengths, {"": spans})), cache)
        return _Part(request.rows, job, own, np.arange(len(own)), (line, spans[1] - spans[0]))

    def describe(self, row: int) -> str:
        first = self._placed.documents[self._placed.in_rows(np.array([row]))[0][0]]
        return f"the packed row that starts with {self.table.describe(int(first))}"

    def cache_key(self) -> None:
        return None

    def only(self, names: Collection[str]) -> Table:
        return self

    def by_steps(self) -> Table:
        return self

    def _pack(self, parts: list[_Part], layouts: dict[_Line, Ints], rows: int) -> Batch:
        packed: dict[str, Any] = {}
        while parts:
            part = parts.pop()
            if part.cut:
                lines, lengths = [part.cut[0]], dict.fromkeys(part.cut[0].names, part.cut[1])
            else:
                lines = self._lines
                lengths = {name: own[part.documents] for name, own in self._given.lengths.items()}
            with self.table.locating_errors(part.documents):
                (batch,) = part.job()
                need_dict(batch, "be packed")
                columns = {name: _checked(batch, name, own) for name, own in lengths.items()}
            members = part.members
            for line in lines:
                pieces = layouts[line][part.own]
                if part.cut:
                    pieces[:, 2] = 0
                for name in line.names:
                    values, offsets = columns[name].values, columns[name].checked_offsets()
                    item, dtype = values.shape[1:], self.specs[name].dtype
                    if name not in packed:
                        packed[name] = memory.empty((rows, line.length, *item), dtype)
                        flat = as_bytes(packed[name]).reshape(rows, -1)
                        clear_ends(layouts[line], line.length, flat)
                    if packed[name].shape[2:] != item or (len(values) and values.dtype != dtype):
                        raise DataError(f"{name!r} differs in type between rows. Declare it alike.")
                    ending = as_bytes(np.full(item, filler(self._ends[name], dtype)))
                    kept = np.minimum(np.diff(offsets), self._most(line, name))
                    source = as_bytes(values), offsets, kept, members
                    copy_pieces(*source, pieces, ending, line.length, as_bytes(packed[name]))
            if "_source" in batch and line is self._lines[-1]:
                firsts = pieces[:, 1] == 0  # It is that of a row's first document.
                sources = packed.setdefault("_source", np.empty(rows, np.int64))
                sources[pieces[firsts, 0]] = np.asarray(batch["_source"])[members[firsts]]
        for line, layout in layouts.items():
            marks = [memory.empty((rows, line.length), dtype) for dtype in _MARKS.values()]
            mark(layout, *marks)
            packed |= {name + line.suffix: own for name, own in zip(_MARKS, marks, strict=True)}
        return packed

    def _most(self, line: _Line, name: str) -> int:
        """Return how many of a document's own tokens are kept. A truncated one keeps its end."""
        return line.length - self._ended[name] if self._truncates else 1 << 62


def _groups(
    pieces: Request, tokens: Ints, at_once: int
) -> Iterator[tuple[Ints | slice, Ints, Ints]]:
    """Yield pieces to fill together, those whose documents to decode, and which each needs."""
    one_epoch = (pieces.keys == pieces.keys[0]).all()
    names = pieces.rows if one_epoch else pieces.row_keys()
    _, wanted, members = np.unique(names, return_index=True, return_inverse=True)
    if tokens.sum() <= at_once:
        yield slice(None), wanted, members
        return
    starts = offsets_of(tokens[wanted].sum(axis=1))[:-1]
    cuts = np.flatnonzero(np.diff(starts // at_once, prepend=-1))
    for first, last in itertools.pairwise([*cuts, len(wanted)]):
        own = np.flatnonzero((members >= first) & (members < last))
        yield own, wanted[first:last], members[own] - first


def _checked(batch: Batch, name: str, lengths: Ints) -> RaggedArray:
    column = resolved(batch[name])
    assert isinstance(column, RaggedArray)
    for row in np.flatnonzero(column.lengths != lengths)[:1]:
        raise RowError(
            row,
            f"{name!r} has {column.lengths[row]} tokens, where {lengths[row]} were counted. "
            "Give a row the same length in every epoch.",
        )
    return column


def _ragged_columns(table: Table, names: list[str] | None) -> list[str]:
    if not len(table):
        raise ArgumentError("The dataset has no rows, so there is nothing to pack.")
    ragged = {name: spec for name, spec in table.specs.items() if 0 in spec.ragged}
    names = list(ragged) if names is None else names
    numbers = [n for n, s in ragged.items() if None not in s.shape[1:] and s.dtype_name != "bytes"]
    if not names or not {*names} <= {*numbers}:
        raise ArgumentError(
            f"pack needs ragged columns of numbers, not {names}. Of {list(table.specs)}, those are "
            f'{numbers}. Open or select just the tokens, as {{"x": Ragged("int64")}}.'
        )
    return names
