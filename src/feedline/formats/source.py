"""The protocol of stored rows. Nothing above a source knows what container they lie in."""

from abc import abstractmethod
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from feedline.arrays.lists import ValueLists
from feedline.arrays.spans import Spans
from feedline.arrays.specs import Specs
from feedline.arrays.types import Batch
from feedline.core.damage import Loss
from feedline.core.types import Array, Ints
from feedline.formats.keys import KeySpec
from feedline.storage.blocks import BlockCache
from feedline.storage.layout import Layout


@dataclass(frozen=True, eq=False)
class Records:
    """The records of a batch. Their bytes and places are fetched only if a field asks."""

    ids: Ints
    """Each record's number in its source."""
    fetch: Callable[[Any], Spans]
    """Returns the undecoded records at some positions, which are a slice or an array."""
    locate: Callable[[Any], Array] | None = None
    """Returns the `path:offset` of the records at some positions, if they lie in files."""

    @property
    def payloads(self) -> Spans:
        """The undecoded records."""
        return self.fetch(slice(None))

    def __getitem__(self, rows: slice | Ints) -> "Records":
        def within(get: Callable[[Any], Any]) -> Callable[[Any], Any]:
            return lambda which: get(np.arange(len(self.ids))[rows][which])

        return Records(self.ids[rows], within(self.fetch), self.locate and within(self.locate))


class Messages(NamedTuple):
    """Rows that are records with keys, from which fields build the columns."""

    records: Records
    parse: Callable[[slice], list[ValueLists]]
    """Returns the values of each wanted key in some of the rows, in new arrays at each call."""


class ColumnRows(NamedTuple):
    """Rows that are stored as finished columns. The table copies out the rows, or their steps."""

    columns: Batch
    rows: Ints | None
    """Where each wanted row lies in the columns. With None, they are new and just those rows."""


class Source(Protocol):
    """Rows in some container. A subclass needs only the abstract methods, and must pickle."""

    remote: bool = False
    """Whether some bytes come over the network."""
    skips: bool = False
    """Whether damage is passed over."""
    losses: Sequence[Loss] = ()
    """The damage that was left out of the rows."""
    reads_steps: bool = False
    """Whether some steps of a row can be had without the rest. Values may then be `Unread`."""

    def is_on_disk(self) -> bool:
        """Return whether a pass that starts now would download next to nothing."""
        return not self.remote

    @abstractmethod
    def layout(self) -> Layout:
        """Return which rows are stored together. Its length is the number of rows."""

    @abstractmethod
    def fingerprint(self) -> str:
        """Return a digest of the rows' content and order, wherever they lie."""

    @abstractmethod
    def describe(self, row: int) -> str:
        """Return where `row` is stored, for an error."""

    @abstractmethod
    def read(self, rows: Ints, located: Any, keys: Any) -> Messages | ColumnRows:
        """Return some rows, given what `locate` and `compile` gave. Threads call this at once.

        A bad row is a `RowError` with its position in `rows`.
        """

    def locate(self, rows: Ints, cache: BlockCache) -> Any:
        """Claim the blocks of some rows, which a loader then budgets and fetches ahead.

        This runs on the planning thread, so it reads nothing. The result serves one `read`.
        """
        return None

    def compile(self, keys: Sequence[KeySpec]) -> Any:
        """Return the keys that a table's fields want, in the form that `read` takes, once."""
        return keys

    def specs(self) -> Specs:
        """Return what its finished columns are. A source of messages has none."""
        return {}

    def only(self, names: Collection[str]) -> "Source":
        """Return the same rows with these finished columns, and as few others as may be."""
        return self

    def by_steps(self) -> "Source":
        """Return the same rows and layout from a source that `reads_steps`, if that pays."""
        return self

    def in_pieces(self, keys: int) -> "Source":
        """Do what `by_steps` does, for a view that keeps coming back for steps of so many keys."""
        return self.by_steps()

    def as_steps(self, names: Collection[str]) -> "Source":
        """Return the same rows with these ragged finished columns as ones over time, if it can."""
        return self

    def cache_key(self) -> str | None:
        """Return a text if what passes compute from its finished columns is to be kept on disk."""
        return None

    def stamps(self) -> list[str] | None:
        """Return what tells its files from copies that may have other damage, if anything does."""
        return None
