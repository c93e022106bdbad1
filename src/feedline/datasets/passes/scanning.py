"""Passes over all rows that keep one small column: done once a machine, and cached."""

import contextlib
import copy
import functools
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np

from feedline.arrays.batches import as_ragged, columns_of, need_dict
from feedline.arrays.deferred import resolved
from feedline.arrays.ragged import RaggedArray
from feedline.arrays.types import Batch, Column
from feedline.core import damage
from feedline.core.errors import ArgumentError
from feedline.core.types import Array, Ints
from feedline.datasets.passes.column_format import StoredColumn, steps_of_version_1, write_column
from feedline.datasets.passes.reading import Reading
from feedline.datasets.table import Table, View, digest
from feedline.datasets.views.concatenation import Concatenation, pick
from feedline.datasets.views.mapped import Mapped
from feedline.datasets.views.selection import Selection
from feedline.datasets.views.timing import timed_columns
from feedline.media.audio.spectra import Analysis
from feedline.storage.cache import cache_folder
from feedline.storage.numbers import (
    Numbers,
    NumberWriter,
    as_numbers,
    end_to_end,
    numbers_in,
    pieces_of,
)
from feedline.storage.shared_arrays import Writer, is_few, key_of, shared_arrays, stretches
from feedline.transforms.spectrogram import Spectrogram

T = TypeVar("T")
_Reduce: TypeAlias = Callable[[Batch], Column]

_EDITION = "2"  # It rises when a field comes to give other values, or to refuse some records.


def column_of(table: Table, name: str) -> Column:
    """Return one column for all the rows. Do not write to it."""
    column: Column = stored_column(table, name)[:]
    return column


def stored_column(table: Table, name: str) -> StoredColumn:
    """Return one column for all the rows, without loading it."""
    if not isinstance(name, str):
        raise ArgumentError(f"Expected the name of one column, not {name!r:.80}.")
    if (found := table.scanned.get(what := f"values of {name}")) is None:
        narrow, rest = table.only([name]), list[Column]()
        arrays = _stored(
            narrow,
            what,
            lambda batch: resolved(pick(batch, [name])[name]),
            None,
            lambda out, pieces: rest.extend(write_column(out, pieces)),
        )
        found = StoredColumn(arrays, rest, what)
        # What the cache cannot keep stays with the table, unless that would take much memory.
        if is_few(len(table)) if rest else _key(narrow, what) is None:
            table.scanned[what] = found
    return found


def own_column(table: Table, name: str, stored: StoredColumn) -> Any:
    """Return all of what `stored_column` gave, in a form that may be written to.

    One that the table does not hold is mapped for this caller alone, so it needs no copy.
    """
    held = table.scanned.get(f"values of {name}") is stored
    return copy.deepcopy(stored[:]) if held else stored.given_away()


def summary_of(
    table: Table,
    what: str,
    name: str,
    reduce: _Reduce,
    write: Callable[[Writer, Iterable[Column]], None],
) -> dict[str, Array]:
    """Return the few arrays that `write` makes of one column, in its stored order."""
    if what not in table.scanned:
        table.scanned[what] = _stored(table.only([name]), what, reduce, None, write, ordered=False)
    found: dict[str, Array] = table.scanned[what]
    return found


def lengths_of(table: Table, name: str, *, to_sort: bool = False) -> Numbers | Array:
    """Return the length of a ragged column in each row, or the value of one of single numbers.

    Where an op has padded the column or left it out, that is what it was before the op. Single
    numbers that are not int64 come as a shared array of their own dtype. Lengths `to_sort` by
    are worked out from those of a spectrogram's sound, which are cached and need no decoding.
    """
    spec, own = table.specs.get(name), not (to_sort and _is_framed(table, name))
    if own and spec and (0 in spec.ragged or not (spec.axes or spec.dtype_name == "bytes")):
        what, reduce = f"lengths of {name}", functools.partial(_lengths, name)
        if 0 in spec.ragged or spec.dtype == np.int64:
            return _numbers(table, what, [name], reduce, 1)[0]
        return _held(table, what, [name], reduce, 1, _write_values, lambda arrays: arrays[""])
    if isinstance(table, Mapped) and len(former := table.op.former_names(name)) == 1:
        before = lengths_of(table.table, *former, to_sort=to_sort)
        if isinstance(table.op, Spectrogram) and table.op.frames_rows_of(name, table.given):
            return _in_frames(as_numbers(before), table.op.analysis)
        return before
    if isinstance(table, Selection):
        return table.chosen(lengths_of(table.table, name, to_sort=to_sort))
    if isinstance(table, Concatenation):
        return end_to_end([lengths_of(p, name, to_sort=to_sort) for p in table.inputs if len(p)])
    if isinstance(table, View) and (spec, len(table)) == (
        table.table.specs.get(name),
        len(table.table),
    ):
        return lengths_of(table.table, name, to_sort=to_sort)
    pick(dict.fromkeys(table.specs), [name])
    raise ArgumentError(f"{name!r} is neither ragged nor one number. Choose another.")


def _in_frames(samples: Numbers, analysis: Analysis) -> Numbers:
    framing = f"frames {analysis.hop} {analysis.pad} {len(analysis.window)}"
    frames = map(analysis.frames_in, samples.pieces())
    return Numbers.of(lambda: key_of(framing, samples), lambda: frames, len(samples))


def _is_framed(table: Table, name: str) -> bool:
    """Return whether a column is a spectrogram whose lengths nothing can have changed since."""
    if isinstance(table, Selection | Concatenation):
        return all(_is_framed(part, name) for part in table.inputs)
    if not isinstance(table, Mapped) or table.op.cuts_steps:
        return False
    inputs, former = table.op.inputs(table.given), table.op.former_names(name)
    if inputs is None or len(former) != 1 or not table.given.keys() >= set(former):
        return False
    if isinstance(table.op, Spectrogram) and table.op.frames_rows_of(name, table.given):
        return True
    return (table.op.keeps_lengths or name not in inputs) and _is_framed(table.table, *former)


def lengths_of_all(table: Table, names: Sequence[str]) -> list[Numbers]:
    """Return the lengths of each of some ragged columns, from one pass."""
    if len(names) == 1:
        return [as_numbers(lengths_of(table, names[0]))]

    def lengths(batch: Batch) -> Ints:
        return np.stack([_lengths(name, batch) for name in names], axis=1)

    return _numbers(table, f"lengths of {list(names)}", names, lengths, None)


def _lengths(name: str, batch: Batch) -> Ints:
    column = batch[name]
    return np.asarray(column.lengths if isinstance(column, RaggedArray) else resolved(column))


def steps_of(table: Table) -> Numbers:
    """Return the steps in each row: those of its longest list."""
    if not len(table):
        return _count_steps(table)
    timed_columns(table.specs)  # This refuses columns that cannot be cut.
    return table.known_steps(_count_steps)


def _count_steps(table: Table) -> Numbers:
    if not len(table):
        return Numbers(np.empty(0, np.int64))
    timed = timed_columns(table.specs)

    def longest(batch: Batch) -> Array:
        need_dict(batch, "be cut in time")
        return np.asarray(np.max([as_ragged(batch[name]).lengths for name in timed], axis=0))

    return _numbers(table, "steps", timed, longest, 1)[0]


class _Sound(Selection):
    """The rows that a pass could parse."""

    def __init__(self, table: Table, rows: range | Numbers, lost: list[damage.Loss]) -> None:
        super().__init__(table, rows, rising=True)
        self._lost = lost

    def losses(self) -> list[damage.Loss]:
        return [*super().losses(), *self._lost]


def _may_have_damage(table: Table) -> bool:
    if isinstance(table, _Sound) or not table.skips:
        return False
    return not table.inputs or any(map(_may_have_damage, table.inputs))


def without_damage(table: Table) -> Table:
    """Return a table that skips damage without the rows that a pass cannot parse."""
    if not _may_have_damage(table) or not len(table):
        return table

    def ones(batch: Batch) -> Ints:
        return np.ones(len(next(columns_of(batch))), np.int64)

    def good_rows() -> Iterator[Ints]:
        for part in stretches(len(table)):
            first, last = np.searchsorted(bad, [part.start, part.stop])
            yield np.delete(np.arange(part.start, part.stop), bad[first:last] - part.start)

    bad = _held(table, "good rows", [], ones, 0, _write_zeros, lambda arrays: arrays[""])
    losses = [
        damage.Loss(f"{table.describe(row)}: it is damaged, or does not fit the fields.")
        for row in bad.tolist()
    ]
    damage.accept(losses, len(table) - len(bad))
    if not len(bad):
        return _Sound(table, range(len(table)), losses)
    rows = Numbers.of(lambda: key_of("all but", bad, len(table)), good_rows, len(table))
    return _Sound(table, rows, losses)


def _write_values(out: Writer, pieces: Iterable[Any]) -> None:
    for piece in pieces:
        out.append("", piece)


def _write_zeros(out: Writer, pieces: Iterable[Any]) -> None:
    """Write the numbers of the rows that are zero."""
    start = 0
    for piece in pieces:
        out.append("", start + np.flatnonzero(piece == 0))
        start += len(piece)


def _numbers(
    table: Table, what: str, names: Collection[str], reduce: _Reduce, lost: int | None
) -> list[Numbers]:
    """Return each of the whole numbers that `reduce` gives for a row."""

    def write(arrays: Writer, pieces: Iterable[Any]) -> None:
        out = NumberWriter(arrays)
        for piece in pieces:
            for number, column in enumerate(piece.reshape(len(piece), -1).T):
                out.append(str(number), column)
        out.finish()

    return _held(table, what, names, reduce, lost, write, lambda a: [*numbers_in(a).values()])


def _held(
    table: Table,
    what: str,
    names: Collection[str],
    reduce: _Reduce,
    lost: int | None,
    write: Callable[[Writer, Iterable[Column]], None],
    read: Callable[[dict[str, Array]], T],
) -> T:
    """Return what `read` makes of the arrays of a pass, and keep that with the table."""
    if not table.skips:
        lost = None
    elif lost is not None:
        what += ", skipping"
    if what not in table.scanned:
        narrow = table.only(names) if names else table
        table.scanned[what] = read(_stored(narrow, what, reduce, lost, write))
    found: T = table.scanned[what]
    return found


def _stored(
    table: Table,
    what: str,
    reduce: _Reduce,
    lost: int | None,
    write: Callable[[Writer, Iterable[Column]], None],
    ordered: bool = True,
) -> dict[str, Array]:
    """Return the arrays that `write` makes of what `reduce` makes of every row.

    A damaged row that is skipped gets `lost`, and then the cache does not keep the result.
    """
    key = _key(table, what)

    def make(out: Writer) -> None:
        if key and what == "steps":
            old = steps_of_version_1(cache_folder("indexes") / f"{key}.feedline-column1")
            if old is not None:
                write(out, pieces_of(old))
                return
        reading = Reading(table.by_steps(), what, reduce, lost)
        with contextlib.closing(reading.in_order() if ordered else reading.as_stored()) as pieces:
            write(out, pieces)
        out.keep &= reading.sound

    return shared_arrays(key and f"column {key}", make)


def _key(table: Table, what: str) -> str | None:
    """Return a digest of all that decides a column, or None if a user's code has a part in it."""
    # A damaged copy has the fingerprint of a sound one, but other rows to skip.
    stamps = _stamps(table) if table.skips else []
    if (made_by := table.cache_key()) is None or stamps is None:
        return None
    edition = "" if what == "steps" else _EDITION  # Steps have always been counted alike.
    return digest(table.fingerprint(), made_by, what, edition, *stamps)[:32]


def _stamps(table: Table) -> list[str] | None:
    """Return what tells the files under a table from their copies, if all its rows are records."""
    parts = [source.stamps() for source in table.sources]
    return None if None in parts else [stamp for part in parts for stamp in part or ()]
