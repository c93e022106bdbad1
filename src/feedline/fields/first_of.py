"""The field that chooses among others, record by record."""

from dataclasses import replace

import numpy as np

from feedline.arrays.batches import interleave
from feedline.arrays.specs import Spec, common_spec
from feedline.arrays.types import Nest
from feedline.core.calls import call_text
from feedline.core.errors import ArgumentError, renumbering
from feedline.core.types import Flags
from feedline.fields.base import Columns, Field, KeySpec, check_field
from feedline.fields.cache_keys import keyed_by_repr
from feedline.fields.declarations import parts_of


@keyed_by_repr
class FirstOf:
    """A field that takes, in each record, the first of several fields that has any values.

    Examples:
        >>> with fl.Writer("mixed") as writer:
        ...     writer.write({"tokens": [1, 2]})
        ...     writer.write({"ids": [3]})
        >>> either = fl.FirstOf(fl.Ragged("int64", key="ids"), fl.Ragged("int64", key="tokens"))
        >>> [row["x"].tolist() for row in fl.open("mixed", {"x": either})]
        [[1, 2], [3]]

    Args:
        *fields: Fields that give the same kind of column, in order of preference. A default counts
            as a value. If none has any values, the last is used.
    """

    def __init__(self, *fields: Field) -> None:
        self.fields = [check_field("FirstOf", field) for field in fields]
        if not fields:
            raise ArgumentError("FirstOf needs at least one field.")

    def __repr__(self) -> str:
        return call_text(self, *self.fields)

    def specs(self) -> dict[str, Spec]:
        first, *others = map(parts_of, self.fields)
        for parts in others:
            for part in first.keys() & parts.keys():
                first[part] = common_spec(first[part], parts[part]) or first[part]
        return first

    def needs(self) -> tuple[KeySpec, ...]:
        *others, last = (field.needs() for field in self.fields)
        return (*(replace(spec, optional=True) for specs in others for spec in specs), *last)

    def has_values(self, parsed: Columns) -> Flags:
        return np.asarray(np.any([has_values(field, parsed) for field in self.fields], axis=0))

    def build(self, parsed: Columns) -> Nest:
        shares, left = [], np.arange(parsed.rows)
        for number, field in enumerate(self.fields, 1):
            taken = has_values(field, parsed)[left] | (number == len(self.fields))
            rows, left = left[taken], left[~taken]
            if len(rows) == parsed.rows:
                return field.build(parsed)
            if len(rows):
                with renumbering(rows):
                    shares.append(({parsed.name: field.build(parsed.select(rows))}, rows))
        return interleave(shares)[parsed.name]


def has_values(field: Field, parsed: Columns) -> Flags:
    """Return the rows in which `field` has any values."""
    if own := getattr(field, "has_values", None):
        return own(parsed)  # type: ignore[no-any-return]
    found = [parsed.lists(spec).counts > 0 for spec in field.needs() if not spec.shared]
    return np.any(found, axis=0) if found else np.ones(parsed.rows, bool)
