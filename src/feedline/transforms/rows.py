"""Running a user's function on each row of a batch, in worker processes or here."""

import contextlib
import contextvars
import copy
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from feedline.arrays.batches import map_columns, size_in_memory
from feedline.arrays.deferred import innermost, resolved
from feedline.arrays.ragged import RaggedArray
from feedline.arrays.specs import Specs, named_columns
from feedline.arrays.types import Nest
from feedline.core.errors import ArgumentError, mark_as_users, renumbering
from feedline.core.metering import Spending
from feedline.core.types import Ints
from feedline.jit.quota import holding, pieces_wanted
from feedline.storage.waiting import check_wanted
from feedline.transforms import seeding
from feedline.transforms.row_calls import RowCalls, TorchImportedError, with_heirs
from feedline.transforms.stacking import (
    Stacker,
    ragged_names,
    varying_names,
)
from feedline.workers.pickling import dump_function
from feedline.workers.pool import PART_SIZE, current_pool
from feedline.workers.process import WorkerError

_WATCHED = 64  # The first rows, after each of which the global generators are compared.
_no_draws = contextvars.ContextVar("no_draws", default=False)


@contextlib.contextmanager
def expecting_no_draws() -> Iterator[None]:
    """Have this thread's runners seed no row, and become `random` by a draw on any."""
    token = _no_draws.set(True)
    try:
        yield
    finally:
        _no_draws.reset(token)


class RowRunner:
    """Runs a function of a row in the pool that serves this thread, or with none in this process.

    Rows are decoded and sent a few at a time, so that large ones take little memory.
    """

    def __init__(self, function: Callable[..., Any], caller: str = "map_rows") -> None:
        if not callable(function) or isinstance(function, type):
            raise ArgumentError(f"{caller} takes a function of a row, not {function!r:.200}.")
        self._calls = RowCalls(function)
        self.name = str(self._calls)
        self.random = self._calls.takes_rng
        """Whether it takes `rng`, or has drawn from a global generator on a watched row."""
        self._watched = 0
        self._row_size: float | None = None

    @property
    def watched(self) -> bool:
        """Whether it has run on all the first rows, which decide `random`."""
        return self._watched >= _WATCHED

    def can_travel(self) -> bool:
        """Return whether the function can be pickled for worker processes."""
        try:
            return bool(dump_function(self._calls))
        except Exception:
            return False

    def results(self, batch: Nest, keys: Ints) -> list[Any]:
        """Return what the function gives for each row. Its next call must not change that.

        `keys` decide the rows' draws. A `RowError` has the number of its row in `batch`.
        """
        results: list[Any] = []
        self._run(batch, keys, None, lambda reply, *_: results.extend(reply))
        return results

    def stacked(self, batch: Nest, keys: Ints, given: Specs) -> tuple[Nest, dict[str, str]]:
        """Return the results as a batch, and the old name of each column that was handed on."""
        stacker, found = Stacker(len(keys)), []

        listed: set[str] = set()

        def add(reply: tuple[Nest, dict[str, str]], part: Nest, rows: int) -> None:
            listed.update(n for n, c in named_columns(part) if isinstance(innermost(c), list))
            stacker.add(reply[0], rows)
            found.append(reply[1].items())

        self._run(batch, keys, ragged_names(given), add)
        origins = dict(set(found[0]).intersection(*found))
        result = stacker.batch(with_heirs(varying_names(given) | listed, origins))
        for name, old in origins.items():
            result[name] = _like(result[name], batch[old], old in listed)
        return result, origins

    def _run(
        self, batch: Nest, keys: Ints, ragged: set[str] | None, take: Callable[..., None]
    ) -> None:
        pool, seeds, start = current_pool(), seeding.seeds_of(keys), 0
        while start < len(keys):
            check_wanted()
            room = pool.part_size if pool else PART_SIZE
            left, most = len(keys) - start, max(1, int(room / (self._row_size or room)))
            count = -(-left // -(-left // min(most, -(-len(keys) // pieces_wanted()))))
            rows = slice(start, start + count)
            watch = 0 if self.random else max(0, _WATCHED - self._watched)
            with renumbering(range(len(keys))[rows]):
                part = resolved(map_columns(lambda column: column[rows], batch))  # noqa: B023
            arguments = part, seeds[rows], start, None if _no_draws.get() else watch, ragged
            given = size_in_memory(part)
            # A loader has set aside enough for the two copies of a part of the usual size.
            copies = holding(2 * max(0, given - room, int(count * (self._row_size or 0)) - room))
            try:
                if pool and pool.count:
                    calling = pool.calling(self._calls, *arguments)
                    with copies, Spending("function"), calling as (reply, drew):
                        take(reply, part, count)
                else:
                    with copies, Spending("function"), seeding.borrowing_generators():
                        reply, drew = self._calls(copy.deepcopy(part), *arguments[1:], None)
                    take(reply, part, count)
            except TorchImportedError:
                continue
            except WorkerError as error:
                error.args = (f"{error} It was running {self.name}.",)
                mark_as_users(error, error.progress if error.progress >= 0 else None)
                raise
            sample = reply[0] if ragged is not None else reply[:: 1 + count // 8]
            size = size_in_memory(sample) / (count if ragged is not None else len(sample))
            size += given / count + 256
            self._row_size = max(size, 0.8 * (self._row_size or 0))
            self._watched, start = self._watched + count, start + count
            del part, arguments, reply, sample
            if drew:
                self.random = True


def _like(column: Nest, old: Nest, listed: bool) -> Nest:
    """Return a column that was handed on in the form that it came in."""
    if isinstance(column, RaggedArray) and isinstance(old, RaggedArray):
        return RaggedArray(_like(column.values, old.values, listed), column.offsets, old.width)
    return list(column) if listed and isinstance(column, np.ndarray) else column
