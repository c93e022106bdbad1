"""Long lists of whole numbers, such as lengths, offsets and chosen rows, as shared arrays.

    def make(out: NumberWriter) -> None:
        for part in stretches(len(lengths)):
            out.append("rows", part.start + np.flatnonzero(lengths[part]))
            out.append_offsets("offsets", lengths[part])

    found = shared_numbers(lambda: key_of("example 1", lengths), make, items=len(lengths))
    owners = found["offsets"].search(steps, "right") - 1
    firsts = found["offsets"][owners]

Each 64 numbers are kept as the least of them and their distances from that, in the narrowest dtype
that holds all distances. So the rows that a filter keeps take about a byte each, and offsets two.
Whatever is read from them is int64, and `digest` takes them as the int64 array that they stand for.
"""

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Literal, TypeVar, overload

import numpy as np

from feedline.core.types import Array, Ints
from feedline.jit.kernel import brief_kernel, lock_again, unlock_for
from feedline.storage.shared_arrays import (
    Key,
    Writer,
    is_few,
    key_of,
    shared_arrays,
    shared_copy,
    stretches,
)

_SHIFT = 6
_GROUP = 1 << _SHIFT


class Numbers:
    """Reads like an int64 array of one axis. `np.asarray` of it loads them all."""

    def __init__(self, distances: Array, bases: Ints | None = None) -> None:
        """With no `bases`, it stands for an int64 array as that is."""
        self._distances, self._bases = distances, bases
        if bases is not None and is_few(len(self)):
            self._distances, self._bases = self[:], None

    @classmethod
    def of(cls, key: Key, pieces: Callable[[], Iterable[Array]], items: int | None) -> "Numbers":
        """Return some pieces end to end. `key` and `items` are as for `shared_arrays`."""

        def make(out: NumberWriter) -> None:
            out.append("", np.empty(0, np.int64))
            for piece in pieces():
                out.append("", piece)

        return shared_numbers(key, make, items=items)[""]

    def __reduce__(self) -> tuple[Any, ...]:
        return _restored, (self._distances, self._bases)

    def __len__(self) -> int:
        return len(self._distances)

    @overload
    def __getitem__(self, which: int | np.integer[Any]) -> int: ...
    @overload
    def __getitem__(self, which: slice | Ints) -> Ints: ...
    def __getitem__(self, which: Any) -> Any:
        """Return one number, or an array. An array of indices must have no negative one."""
        if isinstance(which, int | np.integer):
            return int(self[np.array([range(len(self))[which]])][0])
        if self._bases is None:
            return self._distances[which]
        if not isinstance(which, slice):
            found = np.array(which, np.int64, order="C")
            if not _look_up(self._bases, self._distances, found.reshape(-1)):
                raise IndexError(f"An index is not within {len(self)} numbers.")
            return found
        start, stop, step = which.indices(len(self))
        if step != 1:
            return self[np.arange(start, stop, step)]
        distances, skipped = self._distances[which], start % _GROUP
        bases = self._bases[start >> _SHIFT : (stop >> _SHIFT) + 1].repeat(_GROUP)
        return bases[skipped : skipped + len(distances)] + distances

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self[:], dtype, copy=copy)

    @functools.cached_property
    def key(self) -> str:
        """A digest of the numbers for `key_of`, which is known without reading them."""
        return key_of(self._distances, self._bases)

    def pieces(self) -> Iterator[Ints]:
        """Yield all the numbers, a stretch at a time."""
        return (self[part] for part in stretches(len(self)))

    def search(self, values: Ints, side: Literal["left", "right"] = "left") -> Ints:
        """Do what `np.searchsorted` does for an array of values. The numbers must not fall."""
        if self._bases is None:
            return np.searchsorted(self._distances, values, side)
        found = np.add(values, side == "right", dtype=np.int64, order="C")
        _count_less(self._bases, self._distances, found.reshape(-1))
        return found

    def offsets(self) -> "Numbers":
        """Return where runs of these lengths start when laid end to end, and then their total."""

        def make(out: NumberWriter) -> None:
            for piece in self.pieces():
                out.append_offsets("", piece)

        return shared_numbers(lambda: key_of("offsets", self), make, items=len(self))[""]

    def differences(self) -> "Numbers":
        """Return the lengths of the runs that have these offsets."""
        parts = (slice(part.start, part.stop + 1) for part in stretches(len(self) - 1))
        pieces = (np.diff(self[part]) for part in parts)
        return Numbers.of(lambda: key_of("differences", self), lambda: pieces, len(self))


Values = TypeVar("Values", bound=Numbers | Array)


def as_numbers(numbers: Numbers | Ints) -> Numbers:
    """Return `Numbers` as they are, and an array as `Numbers` that hold it."""
    return numbers if isinstance(numbers, Numbers) else Numbers(np.asarray(numbers, np.int64))


class NumberWriter:
    """Takes the numbers of one entry. A name exists once it has had a piece, even an empty one."""

    def __init__(self, arrays: Writer) -> None:
        self.arrays = arrays
        self._rests: dict[str, Ints] = {}
        self._totals: dict[str, int] = {}

    def append(self, name: str, piece: Array) -> None:
        """Add some numbers."""
        if name not in self._rests:
            self._rests[name] = np.empty(0, np.int64)
        for part in stretches(len(piece)):
            numbers = np.concatenate([self._rests[name], piece[part].astype(np.int64, copy=False)])
            whole = len(numbers) - len(numbers) % _GROUP
            self._write(name, numbers[:whole].reshape(-1, _GROUP))
            self._rests[name] = numbers[whole:].copy()

    def append_offsets(self, name: str, lengths: Array) -> None:
        """Add the ends of some more runs, to offsets that start with 0."""
        if name not in self._totals:
            self.append(name, np.zeros(1, np.int64))
        ends = self._totals.setdefault(name, 0) + np.cumsum(lengths, dtype=np.int64)
        self.append(name, ends)
        self._totals[name] = int(ends[-1]) if len(ends) else self._totals[name]

    def finish(self) -> None:
        """Write the groups that are not full."""
        for name, rest in self._rests.items():
            if len(rest):
                self._write(name, rest[None])

    def _write(self, name: str, groups: Ints) -> None:
        bases = groups.min(axis=1)
        distances = (groups - bases[:, None]).reshape(-1)
        largest = distances.view(np.uint64).max(initial=0)  # One that wraps around, wraps back.
        dtype = np.min_scalar_type(largest) if largest < 1 << 32 else np.dtype(np.int64)
        self.arrays.append(f"{name}/distances", distances.astype(dtype))
        self.arrays.append(f"{name}/bases", bases)


def shared_numbers(
    key: Key, make: Callable[[NumberWriter], object], *, items: int | None = None
) -> dict[str, Numbers]:
    """Do what `shared_arrays` does, for `Numbers`."""

    def write(arrays: Writer) -> None:
        make(out := NumberWriter(arrays))
        out.finish()

    return numbers_in(shared_arrays(key, write, items=items))


def numbers_in(arrays: dict[str, Array]) -> dict[str, Numbers]:
    """Return those that a `NumberWriter` wrote, perhaps among other arrays."""
    names = [name.removesuffix("/bases") for name in arrays if name.endswith("/bases")]
    return {name: Numbers(arrays[f"{name}/distances"], arrays[f"{name}/bases"]) for name in names}


def pieces_of(values: Numbers | Array | range) -> Iterator[Array]:
    """Yield some values as arrays, a stretch at a time."""
    for part in stretches(len(values)):
        piece = values[part]
        yield np.arange(piece.start, piece.stop, piece.step) if isinstance(piece, range) else piece


def shared_like(
    examples: Sequence[Numbers | Array], key: Key, pieces: Iterable[Array], items: int
) -> Any:
    """Return pieces end to end: as `Numbers` if the examples all are, or else as a shared array."""
    if all(isinstance(example, Numbers) for example in examples):
        return Numbers.of(key, lambda: pieces, items)

    def make(out: Writer) -> None:
        for piece in pieces:
            out.append("", piece)

    return shared_arrays(key, make, items=items)[""]


def end_to_end(parts: Sequence[Values]) -> Values:
    """Return several `Numbers`, or arrays, as one."""
    if len(parts) == 1:
        return parts[0]
    pieces = (piece for part in parts for piece in pieces_of(part))
    joined: Values = shared_like(
        parts, lambda: key_of("joined", *parts), pieces, sum(map(len, parts))
    )
    return joined


def _restored(distances: Array, bases: Ints | None) -> Numbers:
    return Numbers(shared_copy(distances), None if bases is None else shared_copy(bases))


@brief_kernel
def _count_less(bases: Ints, distances: Array, values: Ints) -> None:
    """Replace each value by how many numbers are less. A group's base is its first number."""
    state = unlock_for(len(values) << 3)  # It takes a hundred nanoseconds for each.
    for i in range(len(values)):
        group, size = 0, len(bases)
        while size > 1:
            half = size >> 1
            group, size = group + half * (bases[group + half] < values[i]), size - half
        at, wanted = group << _SHIFT, values[i] - bases[group]
        size = min(_GROUP, len(distances) - at)
        while size > 1:
            half = size >> 1
            at, size = at + half * (distances[at + half] < wanted), size - half
        values[i] = at + (distances[at] < wanted)
    lock_again(state)


@brief_kernel
def _look_up(bases: Ints, distances: Array, indices: Ints) -> bool:
    """Replace each index by its number. Returns whether all were in range."""
    state, fits = unlock_for(len(indices)), True
    for i in range(len(indices)):
        at = np.uint64(indices[i])
        if at < np.uint64(len(distances)):
            indices[i] = bases[at >> np.uint64(_SHIFT)] + distances[at]
        else:
            fits = False
    lock_again(state)
    return fits
