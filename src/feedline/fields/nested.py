"""The field of a key that lies in several repeated fields of a message."""

from collections.abc import Sequence

from numpy.typing import DTypeLike

from feedline.arrays.ragged import RaggedArray
from feedline.arrays.specs import Spec
from feedline.core.calls import call_text
from feedline.fields.arrays import Ragged
from feedline.fields.base import Columns, KeySpec
from feedline.fields.cache_keys import keyed_by_repr
from feedline.fields.dtypes import dtype_name


@keyed_by_repr
class Nested:
    """A key as a `RaggedArray` of others. `lengths` has the key of each level, outermost first."""

    def __init__(self, dtype: DTypeLike, lengths: Sequence[str], *, key: str) -> None:
        self._flat, self.lengths, self.key = Ragged(dtype, key=key), tuple(lengths), key
        self._levels = [KeySpec(name, "int64") for name in lengths]

    def __repr__(self) -> str:
        return call_text(self, dtype_name(self._flat.dtype), self.lengths, key=self.key)

    def specs(self) -> Spec:
        spec = self._flat.specs()
        for _ in self._levels[1:]:
            spec = spec.inside(None)
        return spec

    def needs(self) -> tuple[KeySpec, ...]:
        return (*self._flat.needs(), *self._levels)

    def build(self, parsed: Columns) -> RaggedArray:
        column = self._flat.build(parsed).values
        for level in reversed(self._levels):
            column = RaggedArray.from_lengths(column, parsed.lists(level).values)
        return column  # type: ignore[no-any-return]
