"""The source whose records, in any container, are other messages than Examples."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np

from feedline.arrays.spans import Spans
from feedline.core.errors import DataError, RowError
from feedline.core.progress import progress
from feedline.core.threads import Tick, usable_cores
from feedline.core.types import Ints
from feedline.formats.keys import Key, KeySpec, Survey
from feedline.formats.protos.message import KeyParser, Message
from feedline.formats.protos.survey import merge_surveys, two_types
from feedline.formats.source import Messages, Source
from feedline.jit.memory import Recycler
from feedline.storage import cache
from feedline.storage.blocks import BlockCache
from feedline.storage.chunks import CHUNK_SIZE
from feedline.storage.layout import Layout
from feedline.storage.waiting import map_stoppably

T = TypeVar("T")


class MessageSource(Source):
    """The records of another source, which only frames and verifies them. They are read whole."""

    def __init__(self, container: Source, message: Message) -> None:
        self.container, self.message = container, message
        self.remote, self.skips, self.losses = container.remote, container.skips, container.losses
        self._no_keys = container.compile([])

    def is_on_disk(self) -> bool:
        return self.container.is_on_disk()

    def layout(self) -> Layout:
        return self.container.layout()

    def fingerprint(self) -> str:
        return _digest(self.container.fingerprint(), self.message.digest)

    def describe(self, row: int) -> str:
        return self.container.describe(row)

    def stamps(self) -> list[str] | None:
        return self.container.stamps()

    def compile(self, keys: Sequence[KeySpec]) -> KeyParser | None:
        return self.message.parser(keys) if keys else None

    def locate(self, rows: Ints, cache: BlockCache) -> Any:
        return self.container.locate(rows, cache)

    def read(self, rows: Ints, located: Any, keys: KeyParser | None) -> Messages:
        read = self.container.read(rows, located, self._no_keys)
        assert isinstance(read, Messages)
        records = read.records
        return Messages(records, lambda at: keys.parse(records.fetch(at)) if keys else [])

    def survey(self) -> Survey:
        """Return what keys the records hold. That reads each of them, once."""
        folders = [cache.cache_folder("indexes")]
        name = f"{_digest(self.fingerprint(), *self.stamps() or ())[:32]}.feedline-keys1"
        if (survey := Survey.loads(cache.load_entry(folders, name))) is not None:
            return survey
        layout, threads = self.layout(), usable_cores()
        firsts = np.unique((np.cumsum(layout.sizes) - 1) // CHUNK_SIZE, return_index=True)[1]
        edges = [*layout.starts[firsts].tolist(), len(layout)]
        recycler, faults = Recycler(2 * threads * CHUNK_SIZE), list[str]()

        def work(rows: range, tick: Tick) -> list[tuple[int, Survey]]:
            surveys = []
            with recycler.serving():
                for row, found in _past_faults(self._survey_rows, np.arange(rows.start, rows.stop)):
                    if isinstance(found, Survey):
                        surveys.append((rows[row], found))
                        continue
                    faults.append(fault := f"{self.describe(rows[row])}: {found.problem}")
                    if not self.skips:
                        raise DataError(fault)
            tick(layout.size * len(rows) // len(layout))
            return surveys

        with progress("Inferring fields", layout.size) as report:
            runs = [rows for rows in map(range, edges, edges[1:]) if rows]
            surveys = [own for part in map_stoppably(work, runs, threads, report) for own in part]
        if faults and not surveys:
            raise DataError(min(faults))
        survey = self._merged(surveys)
        if not faults:  # Else it would hide the damage from an open that raises.
            cache.save_entry(folders, name, survey.dumps())
        return survey

    def _survey_rows(self, rows: Ints) -> Survey:
        records: Spans = self.read(rows, self.locate(rows, BlockCache()), None).records.payloads
        return self.message.surveyor().add(records)

    def _merged(self, surveys: list[tuple[int, Survey]]) -> Survey:
        seen: dict[Key, tuple[int, int]] = {}
        for row, survey in surveys:
            for key, summary in survey.keys.items():
                if (
                    summary.kind
                    and (first := seen.setdefault(key, (summary.kind, row)))[0] != summary.kind
                ):
                    problem = two_types(key, summary.kind, first[0], "earlier records")
                    raise DataError(f"From {self.describe(row)} on: {problem}")
        return merge_surveys([survey for _, survey in surveys])


def _past_faults(work: Callable[[Any], T], items: Any) -> Iterator[tuple[int, T | RowError]]:
    """Yield what `work` makes of each run of sound items, and the error of each other, in order.

    With each comes the position of its first item.
    """
    waiting: list[tuple[int, int | RowError]] = [(0, len(items))]
    while waiting:
        start, stop = waiting.pop()
        if isinstance(stop, RowError):
            yield start, stop
        elif start < stop:
            try:
                result = work(items[start:stop])
            except RowError as error:
                # Halves keep the work on a run of faults from growing with its square.
                bad, middle = start + error.row, (start + error.row + 1 + stop) // 2
                waiting += [(middle, stop), (bad + 1, middle), (bad, error), (start, bad)]
            else:
                yield start, result


def _digest(*texts: str) -> str:
    return hashlib.sha256("\0".join(texts).encode()).hexdigest()
