"""The field that turns another's words into ids."""

from dataclasses import replace
from typing import Any

import numpy as np

from feedline.arrays.lists import ValueLists
from feedline.arrays.ragged import RaggedArray
from feedline.arrays.sparse import SparseArray
from feedline.arrays.specs import Spec
from feedline.arrays.types import Column, Nest
from feedline.core.calls import call_text, is_in_full
from feedline.core.errors import ArgumentError
from feedline.core.options import whole_number
from feedline.core.types import Flags
from feedline.fields.arrays import Fixed, Ragged
from feedline.fields.base import Columns, Field, KeySpec, check_field
from feedline.fields.cache_keys import keyed_by_repr
from feedline.fields.declarations import parts_of
from feedline.fields.first_of import has_values
from feedline.fields.vocabulary import Vocabulary, VocabularyLike, entries_of


@keyed_by_repr
class Lookup:
    """A field that replaces each word or integer of another field by its int64 id.

    Examples:
        >>> with fl.Writer("pets") as writer:
        ...     writer.write({"words": ["dog", "newt", "cat"]})
        >>> fl.open("pets", {"words": fl.Lookup(fl.Ragged("bytes"), ["cat", "dog"])})[0]
        {'words': array([ 1, -1,  0])}

    Args:
        field: A field of bytes or integers. The result has its shape.
        vocabulary: A list of words, whose ids are their positions; a dict of words and ids; or the
            path of a file that `read_labels` reads. Matching is exact.
        default: The id of any other word, unless there are buckets.
        buckets: The number of further ids, after the largest, that other words are hashed into as
            TensorFlow hashes them. By default there are none.
    """

    def __init__(
        self, field: Field, vocabulary: VocabularyLike, *, default: int = -1, buckets: int = 0
    ) -> None:
        self.field = check_field(type(self).__name__, field)
        self.default = whole_number("default", default, least=-(1 << 63))
        self.buckets = whole_number("buckets", buckets)
        if parts_of(field).get("", Spec("boxes")).kind != "array":
            raise ArgumentError(
                f"{type(self).__name__} needs a field of bytes or integers, not {field!r:.200}."
            )
        self._vocabulary = Vocabulary(entries_of(vocabulary), self.default, self.buckets)
        # The same field for ids, which lets words be looked up where they lie.
        self._of_ids: Field | None = None
        if type(field) is Ragged and field.dtype.hasobject:
            self._of_ids = Ragged("int64", field.shape.sizes, key=field.key)
        elif type(field) is Fixed and field.dtype.hasobject:
            ids = None if field.default is None else self._vocabulary.ids(field.default)
            self._of_ids = Fixed("int64", field.shape.sizes, default=ids, key=field.key)

    def __repr__(self) -> str:
        if is_in_full():  # A digest stands for the words in a key.
            return f"Lookup({self.field!r}, {self._vocabulary!r})"
        default = None if self.default == -1 else self.default
        words = self._vocabulary.as_dict()
        return call_text(self, self.field, words, default=default, buckets=self.buckets or None)

    def specs(self) -> Spec:
        words = parts_of(self.field)[""]
        return replace(words, dtype=None if words.dtype is None else np.int64, class_names=None)

    def needs(self) -> tuple[KeySpec, ...]:
        return self.field.needs()

    def has_values(self, parsed: Columns) -> Flags:
        return has_values(self.field, parsed)

    def build(self, parsed: Columns) -> Nest:
        if self._of_ids is None:
            return self._ids(self.field.build(parsed))

        def stored(spec: KeySpec) -> ValueLists:
            if spec.shared:
                return parsed.lists(spec)
            words = parsed.lists(self.field.needs()[0])
            return replace(words, values=self._vocabulary.ids(words.values))

        return self._of_ids.build(Columns(parsed.name, parsed.records, parsed.rows, stored))

    def _ids(self, column: Column) -> Any:
        if isinstance(column, RaggedArray | SparseArray):
            return replace(column, values=self._ids(column.values))
        return self._vocabulary.ids(np.asarray(column))


@keyed_by_repr
class Hash(Lookup):
    """A field that hashes each word or integer of another field to an int64 id below `buckets`.

    Examples:
        >>> with fl.Writer("pets") as writer:
        ...     writer.write({"words": ["dog", "newt", "dog"]})
        >>> ids = fl.open("pets", {"words": fl.Hash(fl.Ragged("bytes"), 1000)})[0]["words"]
        >>> bool(ids[0] == ids[2] != ids[1])
        True

    The ids are those of `tf.strings.to_hash_bucket_fast` and of Keras's `Hashing`.

    Args:
        field: A field of bytes or integers. The result has its shape. An integer is hashed as its
            decimal digits.
        buckets: The number of ids.
    """

    def __init__(self, field: Field, buckets: int) -> None:
        super().__init__(field, [], buckets=whole_number("buckets", buckets, least=1))
        if getattr(parts_of(field)[""].dtype, "kind", "") == "f":
            raise ArgumentError(f"Hash needs a field of bytes or integers, not {field!r:.200}.")

    def __repr__(self) -> str:
        return call_text(self, self.field, self.buckets)
