"""Reading records front to back, with no index."""

import functools
import itertools
from collections.abc import Iterable, Iterator

import numpy as np

from feedline.arrays.spans import Spans
from feedline.core.options import MIB
from feedline.core.types import Bytes, Ints
from feedline.formats.arrayrecord.framing import is_riegeli
from feedline.formats.arrayrecord.stream import read_groups
from feedline.formats.tfrecord import framing
from feedline.formats.tfrecord.framing import FRAME, HEADER, check_records
from feedline.jit.kernel import kernel
from feedline.jit.native import SLACK
from feedline.storage.compression import inflate
from feedline.storage.paths import Paths, find_files, storage_error
from feedline.storage.remote import AnyPath


def read_records(source: Paths) -> Iterator[bytes]:
    """Yield the bytes of each record in order, with its checksums verified.

    Examples:
        >>> with fl.Writer("words") as writer:
        ...     writer.write(b"hello")
        >>> list(fl.read_records("words"))
        [b'hello']

    This needs no index and no cache.

    Args:
        source: The files to read, in any form that `fl.open` takes.

    Raises:
        ArgumentError: `source` names no file.
        DataError: A record is damaged. Every record before it is yielded first.
    """
    return itertools.chain.from_iterable(map(_read_file, find_files(source)))


def _read_file(path: AnyPath) -> Iterator[bytes]:
    try:
        with path.open("rb") as file:
            if is_riegeli(file.peek(HEADER)):
                yield from read_groups(path)
                return
            compression = framing.sniff(file.peek(HEADER)[:HEADER])
            plain = iter(functools.partial(file.read, MIB), b"")
            yield from _split(path, inflate(file, compression) if compression else plain)
    except OSError as error:
        raise storage_error("read", path, error) from None


def _split(path: AnyPath, pieces: Iterable[bytes]) -> Iterator[bytes]:
    record = offset = 0
    held: list[bytes] = []
    lacking = HEADER  # Pieces gather until the next record is whole: a length allocates nothing.
    for piece in pieces:
        held.append(piece)
        if (lacking := lacking - len(piece)) > 0:
            continue
        data = b"".join([*held, bytes(SLACK)])
        table = np.empty((min(len(data), 2 * MIB) // FRAME + 1, 2), np.int64)
        count, used = _check(np.frombuffer(data, np.uint8), table)
        damaged = np.flatnonzero(table[:count, 1] < 0)
        good = Spans(table[: damaged[0] if len(damaged) else count], data)
        yield from good.to_objects().tolist()
        record += len(good)
        offset += good.total + FRAME * len(good)
        if len(damaged):
            raise framing.framing_error(path, record, offset, framing.BAD_PAYLOAD)
        held = [data[used:-SLACK]]
        length = framing.first_length(held[0])
        if length < 0 and length != framing.CUT:
            raise framing.framing_error(path, record, offset, length)
        lacking = (HEADER if length < 0 else FRAME + length) - len(held[0])
    if any(held):
        raise framing.framing_error(path, record, offset, framing.CUT)


@kernel
def _check(data: Bytes, table: Ints) -> tuple[int, int]:
    count, used, _ = check_records(data, 0, len(data) - SLACK, table)
    return count, used
