"""A table from words, or from integers, to ids."""

import hashlib
import os
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np

from feedline.arrays.spans import Spans
from feedline.core.errors import ArgumentError, DataError, printable
from feedline.core.types import Array, Bytes, Ints, i64
from feedline.fields.farmhash import farmhash64
from feedline.fields.label_files import read_vocabulary
from feedline.jit import memory
from feedline.jit.kernel import helper, kernel
from feedline.jit.native import SLACK, array_at, c_function, store8
from feedline.storage.paths import PathLike

VocabularyLike: TypeAlias = PathLike | Mapping[Any, int] | Iterable[Any]

_MOST_DIGITS = 20
_ZERO, _MINUS = b"0-"
_compare = c_function("memcmp", "int32", "intp", "intp", "intp")


class Vocabulary:
    """Matching is exact, on bytes. An integer is looked up as its decimal digits."""

    def __init__(self, entries: list[tuple[bytes, int]], default: int, buckets: int) -> None:
        self._arguments = entries, default, buckets
        self._words = Spans.of([word for word, _ in entries])
        self._ids = np.array([number for _, number in entries], np.int64)
        self._slots = np.full(4 << len(entries).bit_length(), -1, np.int32)
        self._unknown = int(self._ids.max(initial=-1)) + 1 if buckets else default, buckets
        _insert(self._words.table, self._slots)

    def __reduce__(self) -> tuple[Any, ...]:
        return Vocabulary, self._arguments  # The table holds addresses.

    def as_dict(self) -> dict[bytes, int]:
        """Return the id of each word."""
        return dict(self._arguments[0])

    def __repr__(self) -> str:
        digest = hashlib.sha256(repr(self._arguments).encode()).hexdigest()[:16]
        return f"<{len(self._ids):,} words, {digest}>"

    def ids(self, words: Spans | Array) -> Ints:
        """Return the id of each word."""
        if isinstance(words, np.ndarray):
            return self.ids(_as_words(words.reshape(-1))).reshape(words.shape)
        found = memory.empty(len(words), np.int64)
        _look_up(words.table, self._words.table, self._slots, self._ids, *self._unknown, found)
        return found


def fingerprints(words: Array) -> Ints:
    """Return the Fingerprint64 of each string."""
    try:
        spans = Spans.of(words.tolist())
    except TypeError:  # Some are not bytes.
        spans = _as_words(words)
    found = memory.empty(len(words), np.int64)
    _hash_all(spans.table, found)
    return found


def entries_of(vocabulary: VocabularyLike) -> list[tuple[bytes, int]]:
    """Return the words and ids of a list, a dict or a file. A repeated word is an error."""
    pairs: Iterable[tuple[Any, Any]]
    if stored := isinstance(vocabulary, str | os.PathLike):
        pairs = read_vocabulary(vocabulary)
    elif isinstance(vocabulary, Mapping):
        pairs = vocabulary.items()
    elif isinstance(vocabulary, Iterable) and not isinstance(vocabulary, bytes | set | frozenset):
        pairs = ((word, number) for number, word in enumerate(vocabulary))
    else:
        raise ArgumentError(f"A vocabulary is a list, a dict or a path, not {vocabulary!r:.80}.")
    entries: dict[bytes, int] = {}
    for word, number in pairs:
        if not isinstance(number, int | np.integer) or not -(1 << 63) <= number < 1 << 63:
            raise ArgumentError(
                f"A vocabulary maps words to int64 ids, not {word!r} to {number!r}."
            )
        if (key := _as_word(word)) in entries:
            raise (DataError if stored else ArgumentError)(
                f"{printable(vocabulary) if stored else 'The vocabulary'} has {word!r:.80} twice, "
                f"with the ids {entries[key]} and {number}. Rename or remove one."
            )
        entries[key] = int(number)
    return list(entries.items())


def _as_words(values: Array) -> Spans:
    if not np.can_cast(values.dtype, np.int64):
        return Spans.of(list(map(_as_word, values.tolist())))
    digits = memory.empty(_MOST_DIGITS * len(values) + SLACK)
    table = memory.empty((len(values), 2), np.int64)
    _spell(np.ascontiguousarray(values, np.int64), digits, table)
    return Spans(table, digits)


def _as_word(word: Any) -> bytes:
    if isinstance(word, int | np.integer):
        return b"%d" % word
    if not isinstance(word, str | bytes):
        raise ArgumentError(f"A vocabulary holds text or integers, not {word!r:.80}.")
    return word.encode(errors="surrogateescape") if isinstance(word, str) else word


@kernel
def _spell(numbers: Ints, digits: Bytes, table: Ints) -> None:
    """Write each number in decimal, from the end of `digits` backwards."""
    start, ten = _MOST_DIGITS * len(numbers), np.uint64(10)
    for i in range(len(numbers)):
        end, rest = start, np.uint64(numbers[i])
        rest = np.uint64(0) - rest if numbers[i] < 0 else rest
        while rest or start == end:
            start -= 1
            store8(digits, start, _ZERO + i64(rest % ten))
            rest //= ten
        if numbers[i] < 0:
            start -= 1
            store8(digits, start, _MINUS)
        table[i, 0], table[i, 1] = digits.ctypes.data + start, end - start


@helper
def _hash(table: Ints, i: int) -> int:
    return farmhash64(array_at(table[i, 0], table[i, 1], np.uint8))


@kernel
def _hash_all(words: Ints, found: Ints) -> None:
    for i in range(len(words)):
        found[i] = _hash(words, i)


@kernel
def _insert(words: Ints, slots: Array) -> None:
    for i in range(len(words)):
        place = _hash(words, i)
        while slots[place & (len(slots) - 1)] >= 0:
            place += 1
        slots[place & (len(slots) - 1)] = i


@kernel
def _look_up(
    asked: Ints, words: Ints, slots: Array, ids: Ints, unknown: int, buckets: int, found: Ints
) -> None:
    for i in range(len(asked)):
        place = hashed = _hash(asked, i)
        while True:
            k, size = slots[place & (len(slots) - 1)], asked[i, 1]
            if k < 0 or (words[k, 1] == size and _compare(words[k, 0], asked[i, 0], size) == 0):
                break
            place += 1
        if k >= 0:
            found[i] = ids[k]
        else:
            found[i] = unknown + (i64(np.uint64(hashed) % np.uint64(buckets)) if buckets else 0)
