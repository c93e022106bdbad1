"""The indexes of many files as one. A long one is made once a machine, and lies in the cache."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from feedline.arrays.runs import offsets_of
from feedline.core.options import GIB
from feedline.core.threads import Tick, no_tick, usable_cores
from feedline.core.types import Array
from feedline.formats.tfrecord.first_pass import FirstPass
from feedline.formats.tfrecord.index import BLOCK, BLOCK_SIZE
from feedline.formats.tfrecord.shard import Shard
from feedline.storage.chunks import TABLE_ENTRY
from feedline.storage.paths import map_waiting
from feedline.storage.remote import AnyPath
from feedline.storage.shared_arrays import Writer, is_few, key_of, stretches

T = TypeVar("T")

_IN_LAYOUT = "size", "count"  # The other fields of an index are a block's place.
_USUAL_INFLATION = 4
_LOADED_TOGETHER = 64 * GIB  # The index of so many bytes takes 20 MiB.


def join_indexes(indexes: Iterable[Array], out: Writer, dtype: np.dtype[Any] = BLOCK) -> None:
    """Write a layout's `starts`, `sizes` and `shards`, and each block's `places` and the `gaps`.

    Each gap is its file's number, and then its record's number, offset, lost bytes and fault.
    """
    out.append("starts", np.zeros(1, np.int64))
    out.append("gaps", np.empty((0, 5), np.int64))
    waiting: list[bytes] = []  # Small indexes are written together.
    counts, rows, pending = [], 0, 0
    place = np.dtype([(name, dtype[name]) for name in dtype.names or () if name not in _IN_LAYOUT])

    def write() -> int:
        blocks = np.frombuffer(b"".join(waiting), dtype)
        records = blocks["count"].astype(np.int64)
        out.append("places", blocks[list(place.names or ())].astype(place))
        out.append("sizes", blocks["size"] + TABLE_ENTRY * records)
        out.append("starts", rows + np.cumsum(records))
        waiting.clear()
        return rows + int(records.sum())

    for number, index in enumerate(indexes):
        counts.append(0)
        for blocks in _without_gaps(index, number, out):
            waiting.append(blocks.tobytes())
            counts[-1] += len(blocks)
            if not is_few(pending := pending + len(blocks)):
                rows, pending = write(), 0
    write()
    out.append("shards", offsets_of(counts))


def _without_gaps(index: Array, number: int, out: Writer) -> Iterator[Array]:
    """Yield a file's blocks a stretch at a time, and write its gaps."""
    if np.count_nonzero(index["count"]) == len(index):
        yield from (index[part] for part in stretches(len(index)))
        return
    records = np.zeros(1, np.int64)
    for part in stretches(len(index)):
        blocks = index[part]
        records = records[-1] + offsets_of(np.maximum(blocks["count"], 1))
        gaps = blocks[lost := np.flatnonzero(blocks["count"] == 0)]
        columns = records[lost], gaps["offset"], gaps["size"], -gaps["digest"].astype(np.int64)
        out.append("gaps", np.stack([np.full(len(lost), number), *columns], axis=1))
        yield blocks[blocks["count"] > 0]


def key_of_joined(shards: Sequence[Shard], shared: AnyPath | None) -> str | None:
    """Return what the joined index is kept under, or None if it is better made at each open."""
    size = sum(shard.size * (_USUAL_INFLATION if shard.compression else 1) for shard in shards)
    if is_few(len(shards) + size // BLOCK_SIZE) or not all(shard.reuses_index for shard in shards):
        return None
    names = "".join(shard.index_name for shard in shards)
    return key_of("joined index 1", names, [shard.skips for shard in shards], str(shared))


def indexes_of(shards: Sequence[Shard], folders: list[AnyPath], label: str) -> Iterator[Array]:
    """Yield the index of each file. Those that no folder has are made first, side by side."""

    def load(shard: Shard) -> Array | None:
        return shard.stored_index(folders)

    stored = _in_order(load, shards, folders)
    done = 0
    while done < len(shards) and (found := next(stored)) is not None:
        yield found
        done += 1
    if not (rest := shards[done:]):
        return
    new, kept, blocks = [rest[0]], dict[Shard, Array](), 0

    def keep(shard: Shard, index: Array) -> None:
        """Hold a few indexes until their turn. The others are loaded again."""
        nonlocal blocks
        if is_few(blocks := blocks + len(index)) or not shard.reuses_index:
            kept[shard] = index

    def build(shard: Shard, tick: Tick) -> Array:
        return shard.build_index(folders, tick)

    def again(shard: Shard) -> Array:
        index = kept.pop(shard) if shard in kept else load(shard)
        return build(shard, no_tick) if index is None else index

    for shard, found in zip(rest[1:], stored, strict=True):
        if found is None:
            new.append(shard)
        else:
            keep(shard, found)
    # Indexing plain files mostly waits for the disk, so threads outnumber cores.
    threads = min(32, usable_cores() * (1 if any(shard.is_copied for shard in new) else 4))
    work = FirstPass(label, lambda shard: shard.index_name, load, build, keep, new[0].is_derived)
    work.run(new, folders, threads)
    yield from _in_order(again, rest, folders)


def _in_order(
    load: Callable[[Shard], T], shards: Sequence[Shard], folders: list[AnyPath]
) -> Iterator[T]:
    """Yield what `load` gives for each file. From a remote folder, many come at a time."""
    if all(isinstance(folder, Path) for folder in folders):
        yield from map(load, shards)
        return
    turns = offsets_of([shard.size for shard in shards])[:-1] // _LOADED_TOGETHER
    for numbers in np.split(np.arange(len(shards)), np.flatnonzero(np.diff(turns)) + 1):
        yield from map_waiting(load, [shards[number] for number in numbers.tolist()], folders)
