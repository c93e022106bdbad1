"""The view with a row for each time step of another's sequences."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace

import numpy as np

from feedline.core.errors import ArgumentError
from feedline.core.layout import Layout
from feedline.core.ragged import RaggedArray, take
from feedline.core.request import Request, Times
from feedline.core.runs import offsets_of, owner_of
from feedline.core.types import Batch, Ints
from feedline.datasets.decoding import change_pieces
from feedline.datasets.scanning import steps_of
from feedline.datasets.table import Job, Table, View, digest
from feedline.datasets.timing import timed_columns
from feedline.tfrecord.reader import Reader


class Windows(View):
    """A named column has the steps at some distances from the row's, and another just the row's."""

    def __init__(self, table: Table, windows: Mapping[str, Iterable[int]]) -> None:
        if not isinstance(windows, Mapping):
            raise ArgumentError(
                f'windows needs a dict such as {{"action": range(16)}}, not {windows!r}.'
            )
        self._windows: dict[str, tuple[str, Ints]] = {}  # By column: the name given, and distances.
        for name, distances in windows.items():
            columns = [
                c for c, role in table.roles.items() if name in (c, role.field) and role.timed
            ]
            if not columns and table.known_columns:
                timed = [column for column, role in table.roles.items() if role.timed]
                raise ArgumentError(f"{name!r} is no Steps field. Those are {timed}.")
            self._windows |= dict.fromkeys(columns or [name], (name, _distances(name, distances)))
        self._offsets = offsets_of(steps_of(table))
        super().__init__(table.by_steps())
        self.roles = {n: replace(role, timed=n in self._windows) for n, role in table.roles.items()}
        self.cuts_steps, self._narrowed = False, False

    def __len__(self) -> int:
        return int(self._offsets[-1])

    def layout(self) -> Layout:
        return self.table.layout().of_steps(self._offsets)

    def fingerprint(self) -> str:
        return digest(self.table.fingerprint(), "windows", self._offsets)

    def prepare(self, request: Request, reader: Reader) -> Job:
        sequences = np.searchsorted(self._offsets, request.rows, "right") - 1
        steps = request.rows - self._offsets[sequences]
        lengths = self._offsets[sequences + 1] - self._offsets[sequences]
        spans = {"": np.stack([steps, steps + 1])}
        for column, (_, distances) in self._windows.items():
            ends = np.add.outer([distances.min(), distances.max()], steps).clip(0, lengths - 1)
            spans[column] = ends + np.array([[0], [1]])
        job = self.table.prepare(
            replace(request, rows=sequences, times=Times(lengths, spans)), reader
        )

        def change(piece: Batch, rows: slice) -> Batch:
            return self._windowed(piece, steps[rows], Times(lengths, spans)[rows])

        return lambda: change_pieces(job(), request, change)

    def describe(self, row: int) -> str:
        sequence = owner_of(row, self._offsets)
        return f"{self.table.describe(sequence)}, window of step {row - self._offsets[sequence]}"

    def recipe(self) -> str | None:
        windows = {column: distances.tolist() for column, (_, distances) in self._windows.items()}
        return (inner := self.table.recipe()) and f"{inner} {windows}"

    def only(self, names: Collection[str]) -> Table:
        masks = {f"_mask/{name}": column for column, (name, _) in self._windows.items()}
        view = self.over(self.table.only([masks.get(name, name) for name in names]))
        view._narrowed |= view is not self
        return view

    def known_steps(self, measure: Callable[[Table], Ints]) -> Ints:
        raise ArgumentError("Windows are steps already. Cut the sequences themselves, just once.")

    def _windowed(self, piece: Batch, steps: Ints, times: Times) -> Batch:
        timed = timed_columns(piece, self.table.roles)
        if (missing := self._windows.keys() - timed) and not self._narrowed:
            raise ArgumentError(f"{min(missing)!r} does not run over time. Only {timed} do.")
        batch = dict(piece)
        for column in timed:
            batch[column] = piece[column].values
            if column in self._windows:
                name, distances = self._windows[column]
                wanted = steps[:, None] + distances
                nearest = wanted.clip(0, times.lengths[:, None] - 1)
                items = nearest + (piece[column].offsets[:-1] - times.spans[column][0])[:, None]
                values, width = take(batch[column], items.reshape(-1)), len(distances)
                batch[column] = RaggedArray(
                    values, np.arange(len(steps) + 1) * width, width
                ).with_values(values)
                batch[f"_mask/{name}"] = wanted == nearest
        return batch


def _distances(name: str, distances: Iterable[int]) -> Ints:
    listed = list(distances) if isinstance(distances, Iterable) else [None]
    array = np.array(listed if all(map(np.isscalar, listed)) else None)
    if array.ndim != 1 or array.dtype.kind != "i" or np.abs(array).max() > 1 << 40:
        raise ArgumentError(
            f"The window of {name!r} must be distances from the current step, such as "
            f"range(-2, 1), not {distances!r:.80}."
        )
    return array.astype(np.int64)
