"""Knowing a container by its first bytes, and checking it before FFmpeg sees it.

FFmpeg never chooses the format: some that it knows, such as playlists, are lists of other files.
"""

from collections.abc import Iterator
from typing import NamedTuple

from feedline.core.magic import by_signature
from feedline.media.video.limits import ENCODE, damaged, refusal

HEAD = 16
"""The bytes by which a container is known."""


class Container(NamedTuple):
    name: str
    demuxer: str


MP4, AVI = Container("MP4", "mov"), Container("AVI", "avi")
MATROSKA = Container("Matroska or WebM", "matroska")

_CONTAINERS = {
    # Brands of pictures and of sound are left out. A box's size starts with a byte no text has.
    rb"\0\0..ftyp(?!avi[fs]|hei[cxms]|m[is]f1|M4[ABP] |crx )": MP4,
    rb"[\0-\x08]...(?:moov|mdat|wide|free)": MP4,
    rb"\x1a\x45\xdf\xa3": MATROSKA,
    rb"RIFF....AVI ": AVI,
}
_OTHERS = {
    rb"FLV\x01": "FLV",
    rb"OggS\0": "Ogg",
    rb"DKIF\0": "IVF",
    rb"\0\0\x01\xba": "an MPEG program stream",
    rb"(?:G.{187}){3}": "an MPEG transport stream",
    rb"\0?\0\0\x01[\x06\x09\x27\x40\x46\x47\x67\xb0\xb3]": "a stream with no container",
}

_NESTING = {b"moov", b"trak", b"mdia", b"minf", b"stbl", b"edts", b"moof", b"traf", b"mvex"}
_NESTING |= {b"dinf", b"udta", b"tref", b"wave", b"sinf", b"schi"}
_COUNT_AT = {b"stsz": 8, b"stz2": 8, b"trun": 4, b"elst": 4}
_DEEPEST, _MOST_BOXES, _MOST_SAMPLES = 12, 1 << 20, 1 << 24


def container_of(data: bytes) -> Container | None:
    """Return the container that some bytes start, of which `HEAD` are enough."""
    return by_signature(_CONTAINERS, data)


def known_container(data: bytes) -> Container:
    """Return the container of a video, or raise if it is none that is read."""
    if container := container_of(data):
        return container
    if name := by_signature(_OTHERS, data):
        raise refusal(f"{name}, but video must be MP4, MOV, WebM, Matroska or AVI. {ENCODE}")
    raise refusal(
        f"{len(data)} bytes that are no MP4, MOV, WebM, Matroska or AVI. To see what they are, "
        "run feedline inspect."
    )


def check_whole(container: Container, data: bytes) -> None:
    """Raise if a file is shorter than it says. FFmpeg would give the frames that are left."""
    end = 0
    if container is AVI:
        end = 8 + int.from_bytes(data[4:8], "little")
        end = 0 if end > 1 << 32 else end  # It was written to a pipe.
    elif container is MATROSKA:
        for _ in range(2):  # The header, and then the segment.
            width = 9 - (data[end + 4 : end + 5] or b"\1")[0].bit_length()
            unknown = (1 << 7 * width) - 1
            size = int.from_bytes(data[end + 4 : end + 4 + width]) & unknown
            end += 4 + width + size * (size != unknown)
    if end > len(data):
        raise damaged(container.name, "it is cut short")


def count_edits(data: bytes) -> int:
    """Return the entries of an MP4's longest edit list, or raise if its index would be huge.

    A few bytes can claim millions of samples, and FFmpeg lists each again for every edit.
    """
    samples = edits = 0
    for number, (kind, start) in enumerate(boxes(data)):
        if kind == b"cmov":
            raise refusal(f"a MOV whose header is compressed, which is not read. {ENCODE}")
        if number > _MOST_BOXES:
            raise damaged(MP4.name, f"it has more than {_MOST_BOXES:,} boxes")
        if at := _COUNT_AT.get(kind):
            count = int.from_bytes(data[start + at : start + at + 4])
            edits, samples = (
                (max(edits, count), samples) if kind == b"elst" else (edits, samples + count)
            )
    if samples > len(data) or samples * (edits - 1) > _MOST_SAMPLES:
        raise damaged(MP4.name, f"it claims {samples * max(edits, 1):,} samples")
    return edits


def boxes(data: bytes) -> Iterator[tuple[bytes, int]]:
    """Yield the type of each box of an MP4, and where its content starts."""
    return _boxes(data, 0, len(data), 0)


def _boxes(data: bytes, start: int, end: int, depth: int) -> Iterator[tuple[bytes, int]]:
    while start + 8 <= end and depth < _DEEPEST:
        size, kind, header = int.from_bytes(data[start : start + 4]), data[start + 4 : start + 8], 8
        if size == 1:
            size, header = int.from_bytes(data[start + 8 : start + 16]), 16
        if (size := size or end - start) < header:
            return
        if not depth and start + size > end and kind in (b"moov", b"moof", b"mdat"):
            raise damaged(MP4.name, "it is cut short")
        yield kind, start + header
        if kind in _NESTING:
            yield from _boxes(data, start + header, min(end, start + size), depth + 1)
        start += size
