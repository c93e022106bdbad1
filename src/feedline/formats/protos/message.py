"""Records that are any protobuf message, read as keys.

A plain key has all of a record's values for a path, end to end. As a feature list, its steps are
the items of the outermost repeated message on the path.
"""

import functools
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from feedline.arrays.lists import ABSENT, ValueLists
from feedline.arrays.spans import Spans
from feedline.core.errors import ArgumentError, renumbering
from feedline.core.types import Array
from feedline.formats.keys import Key, KeySpec, Summary, Survey
from feedline.formats.protos.descriptors import MessageType
from feedline.formats.protos.paths import Path, all_paths, find_path
from feedline.formats.protos.survey import Surveying, merge_surveys
from feedline.formats.protos.tree import Found, Tree, summed
from feedline.formats.protos.wire import KINDS
from feedline.jit import memory

_CELLS = 1 << 22  # Keys times records that are surveyed together.


class KeyParser(Protocol):
    """Parses some keys out of records. It pickles, and threads may share it."""

    def parse(self, records: Spans) -> list[ValueLists]:
        """Return the values of each key. Bytes point into `records`."""


class Message(Protocol):
    """What records are, if they are no Examples."""

    @property
    def name(self) -> str: ...

    @property
    def digest(self) -> str:
        """What changes whenever a record would be read otherwise."""

    def parser(self, keys: Sequence[KeySpec]) -> KeyParser:
        """Return a parser of some keys, each of which has a name."""

    def surveyor(self) -> Surveying:
        """Return what surveys such records, and has seen none yet."""


class Described:
    """Messages of a type that a descriptor gives."""

    def __init__(self, type_: MessageType) -> None:
        self.type, self.name, self.digest = type_, type_.name, type_.digest

    def parser(self, keys: Sequence[KeySpec]) -> "PathParser":
        return _path_parser(self.type, tuple(keys))

    def surveyor(self) -> "_PathSurveyor":
        return _PathSurveyor(self._all_keys)

    @functools.cached_property
    def _all_keys(self) -> "PathParser":
        paths = ((path, len(path.levels) > 1) for path in all_paths(self.type))
        return self.parser([KeySpec(p.key, p.stored, None, n, optional=not n) for p, n in paths])


class PathParser:
    """Parses some paths out of messages."""

    def __init__(self, message: MessageType, keys: Sequence[KeySpec]) -> None:
        self._message, self.keys = message, list(keys)
        paths = [find_path(message, str(spec.key)) for spec in keys]
        self._tree = Tree(message, [path.members for path in paths])
        plain = {spec.key for spec in keys if not spec.listed}
        self._readers = []
        for spec, path in zip(keys, paths, strict=True):
            self._readers.append(reader := _Reader(self._tree, path, spec))
            if spec.dtype != path.stored:
                raise ArgumentError(
                    f"The key {spec.key!r} of {message.name} holds {path.dtype} values, but its "
                    f'field reads {spec.dtype}. Declare it with the dtype "{path.dtype}".'
                )
            if spec.listed and not reader.has_steps and spec.key not in plain:
                raise ArgumentError(
                    f"The key {spec.key!r} of {message.name} lies in no repeated message, so it is "
                    "no feature list. Leave out listed=True."
                )

    def __reduce__(self) -> tuple[Any, ...]:
        return PathParser, (self._message, self.keys)  # The tree holds addresses.

    def parse(self, records: Spans) -> list[ValueLists]:
        found, taken = self._tree.parse(records), set[int]()
        return [reader.read(found, len(records), taken) for reader in self._readers]


_path_parser = functools.lru_cache(16)(PathParser)  # Making one costs more than a small `parse`.


class _PathSurveyor:
    def __init__(self, parser: PathParser) -> None:
        self._parser, self._survey = parser, Survey(0, {})

    def add(self, records: Spans) -> Survey:
        specs = self._parser.keys
        for first in range(0, len(records), step := _CELLS // (len(specs) + 1)):
            with renumbering(range(first, len(records))):
                parsed = self._parser.parse(part := records[first : first + step])
            keys = {}
            for spec, lists in zip(specs, parsed, strict=True):
                own = lists.values if spec.listed else lists
                keys[Key(str(spec.key), spec.listed)] = Summary(
                    KINDS[spec.dtype], own.least, own.most
                )
            self._survey = merge_surveys([self._survey, Survey(len(part), keys)])
        return self._survey


class _Reader:
    """Makes the lists of one key from the nodes on its path."""

    def __init__(self, tree: Tree, path: Path, spec: KeySpec) -> None:
        self._asks, self._listed, self._node = path.asks, spec.listed, tree.nodes[path.members]
        self._levels = [tree.nodes[level.members] for level in path.levels]
        self.has_steps = bool(self._levels) and self._levels[0] != self._node
        self._presence = None
        """The node that is unset wherever the key is absent."""
        if spec.optional and not spec.shared and not path.asks and len(self._levels) == spec.listed:
            for n, member in enumerate(path.members, 1):
                if member.presence or member.repeated:
                    self._presence = tree.nodes[path.members[:n]] if member.presence else None

    def read(self, found: Found, rows: int, taken: set[int]) -> ValueLists:
        """`taken` has the nodes whose values are part of another key's lists already."""
        if self._listed and not self.has_steps:
            return ValueLists.of(ValueLists.of(None, np.empty(0)), np.full(rows, ABSENT))
        values: Any = found.values[self._node]
        if self._asks:
            values = memory.copied(found.counts[self._node], np.int64)
        elif self._node in taken:
            values = memory.copied(values)
        else:
            taken.add(self._node)
        counts: Array
        if levels := [found.counts[k] for k in self._levels[self._listed :]]:
            counts = functools.reduce(summed, levels[::-1])
        elif self._presence is None or (present := found.counts[self._presence] > 0).all():
            counts = np.ones(len(values), np.int32)
        else:
            values, counts = values[present], np.where(present, 1, ABSENT)
        lists = ValueLists.of(Spans(values, found.owner) if values.ndim == 2 else values, counts)
        return ValueLists.of(lists, found.counts[self._levels[0]]) if self._listed else lists
