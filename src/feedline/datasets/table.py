"""The protocol behind every dataset, and how a request becomes finished batches."""

import contextlib
import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import TypeAlias

import numpy as np

from feedline.core.batches import cut
from feedline.core.deferred import resolved
from feedline.core.errors import ArgumentError, DataError, RowError, renumbering
from feedline.core.layout import Layout
from feedline.core.request import Request
from feedline.core.types import Batch, Ints
from feedline.fields.base import Fields
from feedline.tfrecord.reader import Reader

Job: TypeAlias = Callable[[], list[Batch]]
"""Decodes a request, once. It returns all the rows as one piece, or a piece for each batch."""


class Table(ABC):
    """Rows that are decoded on demand. A view is a table that rewrites requests for another."""

    fields: Fields
    known_columns = False
    """Whether the columns are sure to be those of `fields`, masks of padding aside."""
    parts = 1
    """How many tables a request is shared among."""
    transforms = 0
    """How many transforms a row has passed, which keeps the next one's draws apart from theirs."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def layout(self) -> Layout:
        """Return which rows are stored together."""

    @abstractmethod
    def fingerprint(self) -> str:
        """Return a digest of the rows' stored content and order."""

    @abstractmethod
    def prepare(self, request: Request, reader: Reader) -> Job:
        """Claim the bytes that `request` needs. This is quick, and the job runs on any thread."""

    @abstractmethod
    def describe(self, row: int) -> str:
        """Return where `row` is stored, for an error."""

    @contextlib.contextmanager
    def locating_errors(self, rows: Ints) -> Iterator[None]:
        """Turn an error in a row of a batch into one that says where the row is stored."""
        try:
            yield
        except RowError as error:
            if not 0 <= error.row < len(rows):  # It is about some array of a user's function.
                raise
            raise DataError(f"{self.describe(int(rows[error.row]))}: {error.problem}") from None


def batches_of(pieces: list[Batch], request: Request) -> list[Batch]:
    """Return a job's pieces as a piece for each batch."""
    return cut(pieces[0], request.bounds) if len(pieces) == 1 else pieces


def decode(table: Table, request: Request, job: Job | None = None) -> list[Batch]:
    """Return the finished batches of `request`. With no job, they are read past any cache."""
    with table.locating_errors(request.rows):
        pieces = (job or table.prepare(request, Reader()))()
        for i, start in enumerate(request.bounds[: len(pieces)]):
            with renumbering(range(start, len(request))):
                pieces[i] = resolved(pieces[i])
    batches = batches_of(pieces, request)
    if not request.extras:
        return batches
    if not isinstance(batches[0], dict):
        raise ArgumentError(
            f"A batch must be a dict to take {', '.join(request.extras)}, but it is a "
            f"{type(batches[0]).__name__}. Put a dict at the top."
        )
    return [a | b for a, b in zip(batches, cut(request.extras, request.bounds), strict=True)]


def decode_until_error(
    table: Table, request: Request, job: Job | None = None
) -> tuple[list[Batch], Exception | None]:
    """Return the batches before the first that fails, and its error, to raise at its own step."""
    try:
        return decode(table, request, job), None
    except Exception as error:
        if len(request.bounds) == 2:
            return [], error
    batches = []
    for start, stop in itertools.pairwise(request.bounds):
        try:
            batches += decode(table, request.select(np.arange(start, stop)))
        except Exception as error:
            return batches, error
    return batches, None
