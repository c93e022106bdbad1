"""What each key of some records holds: its presence, lengths, range and an example."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from feedline.core.errors import RowError
from feedline.core.runs import offsets_of
from feedline.core.spans import Spans
from feedline.core.types import Ints
from feedline.datasets.display import picture_text
from feedline.images.headers import read_headers
from feedline.protos.parser import Key, Parser
from feedline.protos.survey import Survey
from feedline.protos.wire import BYTES, KIND_NAMES

_CELLS = 1 << 22  # Keys times records that are parsed together.
_EXAMPLE_VALUES = 8


@dataclass(frozen=True)
class Values:
    """One key in some records."""

    key: Key
    kind: int
    first: int
    """The number of the first of these records."""
    counts: Ints
    """The values or, in a feature list, steps of each record. It is negative where absent."""
    values: Any
    offsets: Ints
    """Where each record's values start."""


def values_in(records: Spans, survey: Survey) -> Iterator[Values]:
    """Yield the values of every key of a survey of `records`."""
    keys = list(survey.keys)
    parser = Parser(keys, [survey.keys[key].kind or BYTES for key in keys], [None] * len(keys))
    for first in range(0, len(records) if keys else 0, step := _CELLS // (len(keys) + 1)):
        for key, stored in zip(keys, parser.parse(records[first : first + step]), strict=True):
            values, offsets = stored.values, offsets_of(stored.counts.clip(0))
            if key.listed:
                values, offsets = values.values, offsets_of(values.counts.clip(0))[offsets]
            yield Values(key, survey.keys[key].kind, first, stored.counts, values, offsets)


@dataclass
class KeyFacts:
    """What is known of one key so far."""

    key: Key
    kinds: dict[int, str] = field(default_factory=dict)
    """Each type that it has, and a file that shows it."""
    files: dict[str, int] = field(default_factory=dict)
    """The records that have it, in each file."""
    lengths: list[int] = field(default_factory=list)
    extremes: list[Any] = field(default_factory=list)
    """The least and the greatest number or, of bytes, size."""
    example: list[Any] = field(default_factory=list)
    pictures: bool | None = None

    def add(self, found: Values, file: str) -> None:
        if not len(counts := found.counts[found.counts >= 0]):
            return
        self.files[file] = self.files.get(file, 0) + len(counts)
        self.lengths = _extremes([*self.lengths, int(counts.min()), int(counts.max())])
        if not len(values := found.values):
            return
        self.kinds.setdefault(found.kind, file)
        numbers = values.sizes if found.kind == BYTES else values[~np.isnan(values)]
        if len(numbers):
            self.extremes = _extremes([*self.extremes, numbers.min(), numbers.max()])
        if not self.example:
            first = values[: min(_EXAMPLE_VALUES, found.offsets[found.offsets > 0][0])]
            self.example = list(first.to_objects() if found.kind == BYTES else first)
        self.pictures = self.pictures is not False and found.kind == BYTES and _are_pictures(values)

    def to_dict(self) -> dict[str, Any]:
        kind = " or ".join(KIND_NAMES[kind] for kind in self.kinds) or "empty"
        example = [value[:80] if isinstance(value, bytes) else value for value in self.example]
        return {
            "key": self.key.name,
            "feature_list": self.key.listed,
            "type": kind,
            "records": sum(self.files.values()),
            "lengths": self.lengths,
            "sizes" if kind == "bytes" else "range": self.extremes,
            "picture": picture_text(self.example[0]) if self.pictures else None,
            "example": [] if self.pictures else example,
        }


def _extremes(numbers: list[Any]) -> list[Any]:
    return [min(numbers), max(numbers)]


def _are_pictures(values: Spans) -> bool:
    try:
        read_headers(values, indices=False, narrow=True)
    except RowError:
        return False
    return True
