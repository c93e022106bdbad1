"""The keys of records, in any message format: those that are wanted, and those that were found."""

import json
from dataclasses import dataclass, field
from typing import NamedTuple, Self

from feedline.core.errors import ArgumentError
from feedline.core.options import one_of

DTYPES = "bytes", "float32", "int64"
"""The types in which values are stored."""

UNDECODED = 'To get records undecoded, use the fields {"record": Payload()}.'
OTHER_MESSAGES = (
    'For other protobuf messages, give open their class as message=, or message="example_list" for '
    f"TF-Ranking's lists. {UNDECODED} If each is a bare picture or the like, `feedline inspect` "
    "prints its field, such as Image(Payload())."
)
"""The advice for records that are no Examples."""


@dataclass(frozen=True)
class KeySpec:
    """Names a stored key that a field of your own reads. `Field.needs` returns these.

    Examples:
        >>> fl.KeySpec("image/height", "int64", count=1).key
        'image/height'

    Args:
        key: The stored key. None stands for the name that the field is given.
        dtype: The stored type: `"int64"`, `"float32"` or `"bytes"`.
        count: The number of values that a row should have, or None if that varies.
        listed: Whether the key is a feature list of a SequenceExample.
        shared: Whether the key only describes the values, as a height does, so that under `Steps`
            one value may serve all steps.
        optional: For other messages than Examples, whether a field that is not set counts as
            absent. Otherwise it has protobuf's default.
    """

    key: str | None
    """None stands for the field's name."""
    dtype: str
    """The stored type: `"int64"`, `"float32"` or `"bytes"`."""
    count: int | None = None
    """The values that a row should have, if that is fixed."""
    listed: bool = False
    """Whether the key is a feature list of a SequenceExample."""
    shared: bool = False
    """Whether the key only describes the values, so that under `Steps` one may serve all steps."""
    optional: bool = field(default=False, compare=False)
    """Whether a message's unset field is absent, where it would have protobuf's default."""

    def __post_init__(self) -> None:
        one_of("The dtype of a KeySpec", self.dtype, DTYPES)
        if not isinstance(self.key, str | None):
            raise ArgumentError(f"A key must be a string, not {self.key!r}.")


class Key(NamedTuple):
    """A key in a record's features, or, if `listed`, in its feature lists."""

    name: str
    listed: bool = False


class SharedName(str):
    """A name that is known to belong to both a feature and a feature list.

    A record that has only the one then simply lacks the other.
    """

    __slots__ = ()


class Summary(NamedTuple):
    """One key in many records."""

    kind: int
    """Its place in `DTYPES`, counted from 1, or 0 if no record gives it a type."""
    least: int
    most: int
    """The extremes of its count in a record or, for a feature list, in a step."""

    @property
    def dtype(self) -> str:
        """The stored type. A key that never has one has no values, and counts as bytes."""
        return DTYPES[max(self.kind, 1) - 1]


@dataclass
class Survey:
    """A summary of each key of some records."""

    records: int
    keys: dict[Key, Summary]

    def dumps(self) -> bytes:
        """Return the survey as JSON."""
        return json.dumps([self.records, [[*k, *v] for k, v in self.keys.items()]]).encode()

    @classmethod
    def loads(cls, stored: bytes | None) -> Self | None:
        """Return the survey that `dumps` gave, or None if `stored` is something else."""
        try:
            records, rows = json.loads(stored or b"")
            typed = all(list(map(type, row)) == [str, bool, int, int, int] for row in rows)
            if typed and type(records) is int:
                return cls(records, {Key(*row[:2]): Summary(*row[2:]) for row in rows})
        except (ValueError, TypeError):
            pass
        return None
