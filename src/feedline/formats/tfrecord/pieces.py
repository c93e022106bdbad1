"""Reading parts of records, each piece of which has a checksum of its own."""

import functools

import numpy as np

from feedline.core.errors import RowError
from feedline.core.metering import Spending, byte_counter
from feedline.core.types import Array, Bytes, Ints
from feedline.formats.tfrecord.files import RecordFiles
from feedline.jit.kernel import kernel
from feedline.storage import posix
from feedline.storage.advice import advise
from feedline.storage.crc import checksum
from feedline.storage.download import Download
from feedline.storage.posix import read_at, read_cached, switch_file

PIECE = np.dtype([(name, "i8") for name in ("range", "place", "size", "checksum", "row")])
"""The range that holds it, its place in the buffer, and the row that an error in it names."""


def read_pieces(files: RecordFiles, ranges: Ints, pieces: Array, buffer: Bytes) -> None:
    """Fill `buffer`, and verify `pieces`, which cover the ranges in order.

    Each row of `ranges` is a shard, an offset in it, a size, and a place in `buffer`.
    """
    with Spending("read"):
        download = Download(files.objects, ranges).into(buffer) if files.remote else None
        byte_counter()(int(ranges[:, 2].sum()) - (download.size if download else 0))
        _read_and_verify(files, ranges, pieces, buffer, download)


def _read_and_verify(
    files: RecordFiles, ranges: Ints, pieces: Array, buffer: Bytes, download: Download | None
) -> None:
    paths, probe = download.wait() if download else files.plain_paths, posix.new_probe()
    # Advice about pieces that are in the page cache would cost two thirds of reading them.
    if (done := _read(ranges, pieces, 0, buffer, probe, paths.table)) == len(pieces):
        return
    if posix.CAN_ADVISE:
        advise(ranges[pieces[done]["range"] :], paths.table)
    while (done := _read(ranges, pieces, done, buffer, probe[:0], paths.table)) < len(pieces):
        if download and download.again():
            done, paths = 0, download.wait()
            continue
        shard, offset, _, place = ranges[pieces[done]["range"]].tolist()
        again = functools.partial(_read, ranges, pieces, done, buffer, probe[:0])
        if (reached := files.read_again(shard, done, again)) == done:
            raise RowError(
                pieces[done]["row"],
                f"its value at byte offset {offset + pieces[done]['place'] - place} is damaged, or "
                "the file was changed or removed after it was indexed. Check the file, and open it "
                "again.",
            )
        done, paths = reached, files.plain_paths


@kernel
def _read(ranges: Ints, pieces: Array, first: int, buffer: Bytes, probe: Ints, paths: Ints) -> int:
    """Read from piece `first` on, and return the first that fails or else their number.

    Unless `probe` is empty, one that needs the disk fails too.
    """
    file, opened, filled, i = -1, -1, 0, first
    while i < len(pieces):
        start, length = pieces[i]["place"], pieces[i]["size"]
        if i == first or pieces[i]["range"] != pieces[i - 1]["range"]:
            shard, offset, size, place = ranges[pieces[i]["range"]]
            filled = place + size  # A downloaded range is there already.
            if paths[shard, 1] > 1:
                if shard != opened:
                    file, opened = switch_file(file, paths[shard, 0]), shard
                size, offset = filled - start, offset + start - place
                if not len(probe):
                    filled = start + read_at(file, buffer, start, size, offset)
                elif not read_cached(probe, file, buffer, start, size, offset):
                    break
        if start + length > filled or checksum(buffer, start, length) != pieces[i]["checksum"]:
            break
        i += 1
    switch_file(file, 0)
    return i
