"""The view with a row for each time step of another's sequences."""

import functools
import operator
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from feedline.arrays.ragged import RaggedArray, take
from feedline.arrays.specs import Spec, Specs, cast_text, flags_like
from feedline.arrays.types import Batch, Column
from feedline.core.errors import ArgumentError
from feedline.core.options import whole_number
from feedline.core.types import Ints
from feedline.datasets.decoding import change_pieces
from feedline.datasets.passes.scanning import steps_of
from feedline.datasets.table import Job, Table, View, digest
from feedline.datasets.views.cutting import in_pieces
from feedline.jit.hashing import mix_all
from feedline.planning.request import Request, Times
from feedline.storage import view_layouts
from feedline.storage.blocks import BlockCache
from feedline.storage.layout import Layout
from feedline.storage.numbers import Numbers, NumberWriter, shared_numbers
from feedline.storage.shared_arrays import key_of

_SINGLE_STEPS = ("first", "last", "future")
_ENDLESS = 1 << 62
_FUTURE_DRAW = -1  # Transforms take a row's draws from 0 on.


@dataclass(frozen=True)
class Future:
    """A window of one random later step, for `Dataset.windows`. The last step gets itself.

    Examples:
        >>> episodes = fl.from_arrays({"goal": fl.RaggedArray.from_lengths(np.arange(4), [4])})
        >>> [int(row["goal"]) for row in episodes.windows({"goal": fl.Future(within=1)})]
        [1, 2, 3, 3]

    Args:
        within: The most steps that it lies ahead. All distances from 1 up to this that stay inside
            the sequence are equally likely.
    """

    within: int

    def __post_init__(self) -> None:
        whole_number("within", self.within, least=1)


WindowLike: TypeAlias = Iterable[Any] | str | Future


@dataclass(frozen=True, eq=False)
class _Window:
    """The steps that one name takes: those at some distances, or one of `_SINGLE_STEPS`."""

    name: str
    distances: Ints | None = None
    single: str = ""
    within: int = _ENDLESS

    def single_step(self, now: Ints, lengths: Ints, keys: Ints) -> Ints:
        """Return the step that `single` names for each row."""
        if self.single == "future":
            draws = mix_all(keys, _FUTURE_DRAW) & (1 << 62) - 1
            reach = np.minimum(lengths - 1 - now, self.within)
            return np.asarray(now + reach - draws % np.maximum(1, reach))
        return (lengths - 1) * (self.single == "last")


@dataclass(frozen=True)
class _Slice:
    """The steps that are kept of each sequence. A negative edge counts from its end."""

    start: int = 0
    stop: int = _ENDLESS
    stride: int = 1

    @classmethod
    def of(cls, steps: slice) -> "_Slice":
        try:
            stride = range(0)[steps].step
        except (TypeError, ValueError, IndexError):
            stride = 0
        if not 0 < stride < 1 << 31:
            raise ArgumentError(
                f"steps must be a forward slice, as slice(None, -1) is, not {steps!r}."
            )
        edges = steps.start or 0, _ENDLESS if steps.stop is None else steps.stop
        start, stop = (max(-_ENDLESS, min(operator.index(edge), _ENDLESS)) for edge in edges)
        return cls(start, stop, stride)

    def within(self, lengths: Ints) -> tuple[Ints, Ints]:
        """Return the first step that it keeps of each sequence, and how many."""
        firsts, stops = (
            np.maximum(lengths + edge, 0) if edge < 0 else np.minimum(lengths, edge)
            for edge in (self.start, self.stop)
        )
        counts = np.maximum(stops - firsts, 0)
        return firsts, counts if self.stride == 1 else -(-counts // self.stride)

    def of_all(self, lengths: Numbers) -> tuple[Numbers, Numbers | None]:
        """Return the offsets of the kept steps, and the first of each sequence if steps move."""
        if self == _Slice():
            return lengths.offsets(), None

        def make(out: NumberWriter) -> None:
            for piece in lengths.pieces():
                out.append_offsets("offsets", self.within(piece)[1])
            if self.stride > 1 or any(self.within(piece)[0].any() for piece in lengths.pieces()):
                for piece in lengths.pieces():
                    out.append("firsts", self.within(piece)[0])

        found = shared_numbers(lambda: key_of("kept 1", lengths, self), make, items=len(lengths))
        return found["offsets"], found.get("firsts")


class Windows(View):
    """A named column has the steps of its window, and any other just the row's own."""

    def __init__(
        self, table: Table, windows: Mapping[str, WindowLike], steps: slice, positions: bool
    ) -> None:
        if not isinstance(windows, Mapping):
            raise ArgumentError(
                f'windows needs a dict such as {{"action": range(16)}}, not {windows!r}.'
            )
        self._stored_lengths, self._positions = steps_of(table), positions
        timed = {column: spec for column, spec in table.specs.items() if spec.timed}
        self._windows: dict[str, _Window] = {}  # By column.
        for name, given in windows.items():
            columns = [column for column, spec in timed.items() if name in (column, spec.field)]
            if not columns and len(table):
                spec = table.specs.get(name, Spec()).item().inside("time")
                cure = f" If it runs over time, add {cast_text(name, spec)}." * (
                    name in table.specs
                )
                raise ArgumentError(f"{name!r} is no Steps field. Those are {list(timed)}.{cure}")
            self._windows |= dict.fromkeys(columns, _window(name, given))
        self._kept, self._timed = _Slice.of(steps), list(timed)
        self._offsets, self._moved = self._kept.of_all(self._stored_lengths)
        self._length = self._offsets[-1]
        super().__init__(in_pieces(table))

    @functools.cached_property
    def specs(self) -> Specs:
        specs = dict(self.table.specs)
        if self._positions:
            specs |= {name: Spec(dtype=np.int64, field=name) for name in ("_position", "_length")}
        specs |= {name: specs[name].item() for name in self._timed if name in specs}
        for column, window in self._windows.items():
            if window.distances is None and self._positions:
                specs[f"_step/{window.name}"] = Spec(dtype=np.int64, field=f"_step/{window.name}")
            if window.distances is not None and column in specs:
                for size in reversed(window.distances.shape):
                    specs[column] = specs[column].inside("time", size)
                specs[f"_mask/{window.name}"] = flags_like(specs[column], window.distances.ndim)
        return specs

    def cuts_steps(self) -> bool:
        return False

    def __len__(self) -> int:
        return self._length

    def layout(self) -> Layout:
        return view_layouts.of_steps(self.table.layout(), self._offsets)

    def fingerprint(self) -> str:
        moved = () if self._moved is None else (self._moved, str(self._kept.stride))
        return digest(self.table.fingerprint(), "windows", self._offsets, *moved)

    def prepare(self, request: Request, cache: BlockCache) -> Job:
        sequences = self._offsets.search(request.rows, "right") - 1
        now, stored = request.rows - self._offsets[sequences], self._stored_lengths[sequences]
        (firsts, lengths), stride = self._kept.within(stored), self._kept.stride
        added: Batch = {"_position": now, "_length": lengths} if self._positions else {}
        steps = {"": firsts + stride * now}  # By column, and counted as they are stored.
        for column, window in self._windows.items():
            if window.distances is None:
                steps[column] = window.single_step(steps[""], stored, request.row_keys())
                if self._positions:
                    added[f"_step/{window.name}"] = steps[column]
            else:
                wanted = np.add.outer(now, window.distances)
                nearest = wanted.T.clip(0, lengths - 1)
                steps[column] = (firsts + stride * nearest).T
                added[f"_mask/{window.name}"] = wanted == nearest.T

        spans = {}
        for column, own in steps.items():  # From here on, steps count from the start of a span.
            flat = own.reshape(len(now), -1)
            spans[column] = np.stack([flat.min(axis=1), flat.max(axis=1) + 1])
            steps[column] = (own.T - spans[column][0]).T
        times = Times(stored, spans)
        job = self.table.prepare(replace(request, rows=sequences, times=times), cache)

        def change(piece: Batch, rows: slice) -> Batch:
            windowed = self._windowed(piece, {column: steps[column][rows] for column in steps})
            return windowed | {name: column[rows] for name, column in added.items()}

        return lambda: change_pieces(job(), request, change)

    def describe(self, row: int) -> str:
        sequence = int(self._offsets.search(np.array([row]), "right")[0]) - 1
        (first,), _ = self._kept.within(self._stored_lengths[sequence : sequence + 1])
        step = first + (row - self._offsets[sequence]) * self._kept.stride
        return f"{self.table.describe(sequence)}, window of step {step}"

    def cache_key(self) -> str | None:
        windows = {
            column: f"{window.single} {window.within}"
            if window.distances is None
            else window.distances.tolist()
            for column, window in self._windows.items()
        }
        return (inner := self.table.cache_key()) and f"{inner} {windows} {self._positions}"

    def only(self, names: Collection[str]) -> Table:
        sources = {
            f"{prefix}/{window.name}": column
            for column, window in self._windows.items()
            for prefix in ("_mask", "_step")
        }
        if self._positions:  # Any column over time gives these.
            sources |= dict.fromkeys(["_position", "_length"], self._timed[0])
        return self.reading(self.table.only([sources.get(name, name) for name in names]))

    def is_random(self, names: Collection[str] | None) -> bool:
        drawn = {c: w.name for c, w in self._windows.items() if w.single == "future"}
        goals = {*drawn, *(f"_step/{name}" for name in drawn.values())}
        return bool(goals if names is None else goals & {*names}) or self.table.is_random(None)

    def known_steps(self, measure: Callable[[Table], Numbers]) -> Numbers:
        raise ArgumentError("Windows are steps already. Cut the sequences themselves, just once.")

    def _windowed(self, piece: dict[str, Any], steps: dict[str, Ints]) -> Batch:
        return piece | {
            name: _picked(piece[name], steps[name]) if name in steps else piece[name].values
            for name in self._timed
            if name in piece
        }


def _picked(column: RaggedArray, steps: Ints) -> Column:
    """Return some steps of each row, with the axes of `steps`."""
    values: Column = take(column.values, (steps.T + column.offsets[:-1]).T.reshape(-1))
    for width in steps.shape[:0:-1]:
        offsets = np.arange(0, len(values) + 1, width)
        values = RaggedArray(values, offsets, width).with_values(values)
    return values


def _window(name: str, given: WindowLike) -> _Window:
    if isinstance(given, Future):
        return _Window(name, single="future", within=given.within)
    if isinstance(given, str) and given in _SINGLE_STEPS:
        return _Window(name, single=given)
    try:
        array = np.array(list(given))
    except (TypeError, ValueError):
        array = np.array([])
    if array.dtype.kind != "i" or not array.size or np.abs(array).max() > 1 << 40:
        raise ArgumentError(
            f"The window of {name!r} must be distances from the current step, such as "
            f"range(-2, 1), or one of {_SINGLE_STEPS}, not {given!r:.80}."
        )
    return _Window(name, array.astype(np.int64))
