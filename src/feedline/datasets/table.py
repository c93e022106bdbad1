"""The protocol behind every dataset."""

import contextlib
import copy
import functools
import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, Self, TypeAlias

from feedline.arrays.specs import Specs
from feedline.arrays.types import Batch
from feedline.core.damage import Loss
from feedline.core.errors import DataError, RowError
from feedline.core.types import Array, Ints
from feedline.fields.base import Fields
from feedline.formats.source import Source
from feedline.planning.request import Request
from feedline.storage.blocks import BlockCache
from feedline.storage.layout import Layout
from feedline.storage.mapping import known_checksum
from feedline.storage.numbers import Numbers
from feedline.storage.shared_arrays import is_few, key_of, remembered
from feedline.transforms.op import Scope

Job: TypeAlias = Callable[[], list[Batch]]
"""Decodes a request, once. It returns all the rows as one piece, or a piece for each batch."""


class _Scanned(dict[str, Any]):
    """Is empty after pickling, which would otherwise copy whole columns."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _Scanned, ()


class Table(ABC):
    """Rows that are decoded on demand. A view is a table that rewrites requests for others.

    What holds of a whole dataset, such as whether it is remote, is gathered from the tables in it.
    """

    fields: Fields
    inputs: "Sequence[Table]" = ()
    """The tables that it reads."""

    @property
    @abstractmethod
    def specs(self) -> Specs:
        """What each column is. After `only`, it may list columns that are left out."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def layout(self) -> Layout:
        """Return which rows are stored together."""

    @abstractmethod
    def fingerprint(self) -> str:
        """Return a digest of the rows' stored content and order."""

    @abstractmethod
    def prepare(self, request: Request, cache: BlockCache) -> Job:
        """Claim the bytes that `request` needs. This is quick, and the job runs on any thread."""

    @abstractmethod
    def describe(self, row: int) -> str:
        """Return where `row` is stored, for an error."""

    def cache_key(self) -> str | None:
        """Return a text for all that decides the columns besides the fingerprint, or else None."""
        return None

    def only(self, names: Collection[str]) -> "Table":
        """Return the same rows with these columns, and as few others as may be."""
        return self

    def by_steps(self) -> "Table":
        """Return the same rows, from an index inside the records if that spares reading them."""
        return self

    def cuts_steps(self) -> bool:
        """Return whether a few steps of a row cost little more than their own bytes."""
        return False

    def is_random(self, names: Collection[str] | None) -> bool:
        """Return whether these columns, or with None any, may depend on random draws."""
        return any(table.is_random(names) for table in self.inputs)

    def uses_processes(self) -> bool:
        """Return whether some op in it runs on worker processes."""
        return any(table.uses_processes() for table in self.inputs)

    def known_steps(self, measure: Callable[["Table"], Numbers]) -> Numbers:
        """Return the steps in each row. `measure` counts them by a pass over a table."""
        return measure(self)

    def losses(self) -> list[Loss]:
        """Return the damage that was left out of the rows."""
        return list(dict.fromkeys(loss for table in self.inputs for loss in table.losses()))

    def streams(self) -> int:
        """Return how many streams of draws its ops have taken. A further op takes the next."""
        return max((table.streams() for table in self.inputs), default=0)

    @functools.cached_property
    def sources(self) -> list[Source]:
        """The sources beneath it."""
        return [source for table in self.inputs for source in table.sources]

    def parts(self) -> int:
        """Return how many reads a request takes: one a source, or one a field fetched in pieces."""
        return sum(table.parts() for table in self.inputs)

    @functools.cached_property
    def scopes(self) -> frozenset[Scope]:
        """The scopes of the ops in it. With `"batch"`, the grouping of rows matters."""
        return frozenset().union(*(table.scopes for table in self.inputs))

    @functools.cached_property
    def scanned(self) -> dict[str, Any]:
        """The columns that passes over all its rows have found, by what they are."""
        return _Scanned()

    @property
    def remote(self) -> bool:
        """Whether some bytes come over the network."""
        return any(source.remote for source in self.sources)

    @property
    def skips(self) -> bool:
        """Whether damage is passed over."""
        return any(source.skips for source in self.sources)

    def reading(self, *inputs: "Table") -> Self:
        """Return this view of other tables, which have the same rows as its own."""
        if all(new is old for new, old in zip(inputs, self.inputs, strict=True)):
            return self
        view = copy.copy(self)
        for name in "sources", "scopes", "scanned":
            vars(view).pop(name, None)
        view.inputs = inputs
        return view

    def located(self, error: Exception, rows: Ints) -> Exception:
        """Return `error`, or for one in a row of a batch one that says where that is stored."""
        # A row outside the batch is one of some array of a user's function.
        if isinstance(error, RowError) and 0 <= error.row < len(rows):
            return DataError(f"{self.describe(int(rows[error.row]))}: {error.problem}")
        return error

    @contextlib.contextmanager
    def locating_errors(self, rows: Ints) -> Iterator[None]:
        """Raise an error in one of these rows as `located` gives it."""
        try:
            yield
        except RowError as error:
            raise self.located(error, rows) from None


class View(Table):
    """A table over one other, which it is like unless it says otherwise."""

    def __init__(self, table: Table) -> None:
        self.inputs, self.fields = (table,), table.fields

    @property
    def table(self) -> Table:
        return self.inputs[0]

    @property
    def specs(self) -> Specs:
        return self.table.specs

    def __len__(self) -> int:
        return len(self.table)

    def layout(self) -> Layout:
        return self.table.layout()

    def fingerprint(self) -> str:
        return self.table.fingerprint()

    def describe(self, row: int) -> str:
        return self.table.describe(row)

    def cache_key(self) -> str | None:
        return self.table.cache_key()

    def only(self, names: Collection[str]) -> Table:
        return self.reading(self.table.only(names))

    def by_steps(self) -> Table:
        return self.reading(self.table.by_steps())

    def cuts_steps(self) -> bool:
        return self.table.cuts_steps()


def digest(*parts: str | Array | Numbers) -> str:
    """Return a fingerprint of fingerprints, words and numbers. Many numbers are read only once."""

    def compute() -> str:
        hashed = hashlib.sha256()
        for part in parts:
            for piece in part.pieces() if isinstance(part, Numbers) else [part]:
                hashed.update(piece.encode() if isinstance(piece, str) else piece.data)
        return hashed.hexdigest()

    arrays = (part for part in parts if not isinstance(part, str))
    if is_few(sum(len(a) for a in arrays if isinstance(a, Numbers) or known_checksum(a))):
        return compute()
    return remembered(key_of("digest", *parts), compute)
