"""The index of one ArrayRecord file: its groups, in blocks that are read whole.

The footer lists the groups too, but not their checksums, by which a fingerprint knows the content.
So every header is read, and the footer serves as a check, and to get past a damaged one.
"""

from collections.abc import Iterator

import numpy as np

from feedline.core.threads import Tick
from feedline.core.types import Array
from feedline.formats.arrayrecord import faults
from feedline.formats.arrayrecord.decoding import BLOCK
from feedline.formats.arrayrecord.footer import Footer, find_footer, is_footer
from feedline.formats.arrayrecord.framing import GROUP, HEADER, SIGNATURE, are_too_large
from feedline.formats.arrayrecord.walking import File, blocks_of, opened
from feedline.formats.tfrecord.framing import FRAME, framing_error
from feedline.storage.cached_objects import CachedObject
from feedline.storage.remote import AnyPath
from feedline.storage.shared_arrays import Writer, shared_arrays, stretches

VERSION = 1

_GROUPS_PER_CALL = 16384
_LOST = -1  # The kind of a group whose header is damaged, and of a gap.
_LARGEST_GAP = 0xFFFFFFFF


def build_index(
    path: AnyPath, tick: Tick, *, skip: bool = False, cached: CachedObject | None = None
) -> Array:
    """Return the blocks of a file. With `skip`, each stretch that is lost is one of no records."""

    def make(out: Writer) -> None:
        out.append("", np.empty(0, BLOCK))
        done = 0
        with opened(path, cached) as file:
            for blocks in walk(file, skip):
                out.append("", blocks)
                tick((reached := max(done, int(blocks["offset"][-1]))) - done)
                done = reached
            tick(file.size - done)

    return shared_arrays(None, make)[""]


def load_index(stored: bytes | memoryview, size: int, gaps: bool) -> Array | None:
    """Return a stored index, unless it fits no file of `size` bytes."""
    if len(stored) % BLOCK.itemsize:
        return None
    blocks = np.frombuffer(stored, BLOCK)
    for part in stretches(len(blocks)):
        own = blocks[part]
        counts, offsets, spans = own["count"], own["offset"], own["stored"].astype(np.int64)
        inside = (offsets >= 0) & (offsets <= size - spans)
        fitting = inside & (counts <= own["size"] // FRAME) & (counts <= spans)
        if not np.where(counts > 0, fitting, gaps).all():
            return None
    return blocks


def walk(file: File, skip: bool) -> Iterator[Array]:
    """Yield a file's blocks, some at a time. Unless `skip` is set, a fault then ends it."""
    waiting, record = np.empty(0, GROUP), 0
    for groups in _groups(file):
        if not skip and len(lost := np.flatnonzero(groups["kind"] == _LOST)):
            if len(waiting := np.concatenate([waiting, groups[: lost[0]]])):
                yield blocks_of(waiting)[0]
            record += int(groups["count"][: lost[0]].sum())
            offset, fault = groups[lost[0]][["offset", "hash"]].tolist()
            raise framing_error(file.path, record, offset, -fault)
        record += int(groups["count"].sum())
        blocks, last = blocks_of(waiting := np.concatenate([waiting, groups]))
        if last:
            yield blocks[:-1]
        waiting = waiting[last:]
    if len(waiting):
        yield blocks_of(waiting)[0]


def _groups(file: File) -> Iterator[Array]:
    """Yield the groups of the user's records, and a lost one for each fault."""
    footer = find_footer(file)
    if (start := file.read(0, len(SIGNATURE))[: len(SIGNATURE)].tobytes()) != SIGNATURE:
        cut = start == SIGNATURE[: file.size].ljust(len(SIGNATURE), b"\0")
        yield _lost(0, 0, faults.CUT if cut else faults.BAD_START, 0, 0 if footer else file.size)
        if cut or not (footer or len(file.headers(len(SIGNATURE), file.size, 1)[0])):
            return
    held, count, whole = np.empty(0, GROUP), 0, True
    for groups in _stretches(file, footer):
        count += int(groups["count"].sum())
        if (large := are_too_large(groups) & (groups["count"] > 0)).any():
            # A gap's bytes stand for its rows, so what such a group claims does not count.
            usual = groups[~large]
            mean = FRAME + usual["decoded"].sum() / max(1, usual["count"].sum())
            groups["decoded"][large] = np.minimum(groups["count"][large] * mean, _LARGEST_GAP)
            for name, value in ("kind", _LOST), ("count", 0), ("hash", -faults.TOO_LARGE):
                groups[name][large] = value
        whole &= bool(groups["count"].all())
        held = np.concatenate([held, groups])
        yield held[:-3]  # A footer, a postscript and a cut in its padding may be the last.
        held = held[-3:]
    if footer:
        yield held
        if footer.count is None or (whole and footer.count != count):
            yield _lost(footer.offset, footer.offset, faults.BAD_FOOTER)
        return
    own = next((i for i in range(len(held)) if is_footer(file, held[i : i + 1])), len(held))
    yield held[:own]
    if own < len(held):
        yield _lost(offset := int(held["offset"][own]), offset, faults.NO_FOOTER)
    elif ".riegeli" not in file.path.name.lower() and -faults.CUT not in held["hash"]:
        yield _lost(file.size, file.size, faults.NO_FOOTER)


def _stretches(file: File, footer: Footer | None) -> Iterator[Array]:
    """Yield the groups before the footer, with a lost one wherever no header can be read."""
    offset, end = len(SIGNATURE), footer.offset if footer else file.size
    size = stored = HEADER  # Their ratio turns the bytes of a gap into those of its records.
    while offset < end:
        groups, offset, fault = file.headers(offset, end, _GROUPS_PER_CALL)
        usual = groups[~are_too_large(groups)]
        size += int(usual["decoded"].sum() + FRAME * usual["count"].sum())
        stored += int((usual["end"] - usual["offset"]).sum())
        yield groups
        if not fault:
            continue
        count, decoded, resumed = 0, 0, end
        if footer and footer.count is not None:
            count, decoded, resumed = footer.group_at(offset)
        elif fault == faults.BAD_HEADER:
            resumed = file.next_group(offset, end)
        if fault == faults.CUT:
            count, fault = 0, faults.MALFORMED if footer else fault
        if not count and not (footer and footer.count is not None):
            decoded = (resumed - offset) * size // stored
        yield _lost(offset, resumed, fault, count, decoded)
        offset = resumed


def _lost(offset: int, end: int, fault: int, count: int = 0, decoded: int = 0) -> Array:
    """Return a group that cannot be read. If its records are known, they keep their rows."""
    group = np.zeros(1, GROUP)
    group[["offset", "end", "kind", "hash"]] = offset, end, _LOST, -fault
    group[["count", "decoded"]] = count, decoded if count else min(decoded, _LARGEST_GAP)
    return group
