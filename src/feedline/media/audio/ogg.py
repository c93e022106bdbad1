"""Checking the pages of an Ogg file. Its decoder would pass over a bad one, and lose time."""

from typing import Any

import numpy as np

from feedline.core.types import Bytes, Ints
from feedline.jit.kernel import helper
from feedline.jit.native import load8, load32, load64
from feedline.media.audio.codebooks import books_are_small
from feedline.media.audio.table import (
    CUT_SHORT,
    DAMAGED,
    FINE,
    NO_SOUND,
    OPUS,
    SEVERAL,
    UNKNOWN,
    UNREADABLE,
    VORBIS,
)
from feedline.media.audio.words import big32, mark

OGG = mark(b"OggS")
_VORBIS, _OPUS = mark(b"\1vorbis\0"), mark(b"OpusHead")
_FLAGS, _GRANULE, _SERIAL, _NUMBER, _CHECKSUM, _SEGMENTS, _LACING = 5, 6, 14, 18, 22, 26, 27
_CHANNELS, _RATE, _BLOCK_SIZES = 11, 12, 28  # In the first packet of Vorbis.
_FIRST_PAGE, _LAST_PAGE = 2, 4


def _crc_tables() -> Ints:
    """Return the checksum of each byte, with none to three zeros after it."""
    tables, values = [], np.arange(256) << 24
    for _ in range(4):
        for _ in range(8):
            values = (values << 1 ^ (values >> 31) * 0x04C11DB7) & 0xFFFFFFFF
        tables.append(values)
    return np.array(tables)


_CRC = _crc_tables()


@helper
def _crc(value: int, data: Bytes, position: int, stop: int) -> int:
    while position + 4 <= stop:
        word = value ^ big32(data, position)
        value = _CRC[3, word >> 24 & 255] ^ _CRC[2, word >> 16 & 255]
        value ^= _CRC[1, word >> 8 & 255] ^ _CRC[0, word & 255]
        position += 4
    for i in range(position, stop):
        value = (value << 8 & 0xFFFFFFFF) ^ _CRC[0, (value >> 24 ^ load8(data, i)) & 255]
    return value


@helper
def _is_whole(data: Bytes, start: int, stop: int) -> bool:
    """Return whether a page has its checksum, which is taken with zeros in its own place."""
    value = _crc(0, data, start, start + _CHECKSUM)
    for _ in range(4):
        value = (value << 8 & 0xFFFFFFFF) ^ _CRC[0, value >> 24 & 255]
    return bool(_crc(value, data, start + _SEGMENTS, stop) == load32(data, start + _CHECKSUM))


@helper
def read_ogg(data: Bytes, sound: Any, scratch: Bytes) -> int:
    """Check that `data` is one whole stream. `scratch` takes the start of a Vorbis setup."""
    body = _LACING + load8(data, _SEGMENTS) if len(data) > _LACING else len(data)
    codec = load64(data, body) if body + 8 <= len(data) else 0
    if codec != _VORBIS and codec != _OPUS:
        return NO_SOUND
    sound.format, sound.length = VORBIS if codec == _VORBIS else OPUS, UNKNOWN
    position = pages = packets = setup = claimed = 0
    ended = False
    while position < len(data):
        is_page = position + 4 <= len(data) and load32(data, position) == OGG
        if ended and not is_page:
            break
        if position + _LACING > len(data):
            return CUT_SHORT
        if not is_page:
            return DAMAGED
        stop = body = position + _LACING + load8(data, position + _SEGMENTS)
        for i in range(position + _LACING, min(body, len(data))):
            size = load8(data, i)
            if packets == 2 and stop + size <= len(data):
                for k in range(min(size, len(scratch) - setup)):
                    scratch[setup] = data[stop + k]
                    setup += 1
            stop, packets = stop + size, packets + (size < 255)
        if stop > len(data):
            return CUT_SHORT
        if not _is_whole(data, position, stop):
            return DAMAGED
        flags = load8(data, position + _FLAGS)
        if load32(data, position + _SERIAL) != load32(data, _SERIAL) or (
            pages and flags & _FIRST_PAGE
        ):
            return SEVERAL
        if load32(data, position + _NUMBER) != load32(data, _NUMBER) + pages:
            return DAMAGED
        claimed = load64(data, position + _GRANULE)
        position, pages, ended = stop, pages + 1, flags & _LAST_PAGE != 0
    if codec == _VORBIS and not books_are_small(scratch[:setup]):
        return UNREADABLE
    sure = _last_sure_step(data[:position], codec == _OPUS)
    sound.size, sound.uncounted = position, sure == UNKNOWN
    # The decoder of Opus never quite forgets, so a seek changes the samples.
    sound.seeks_to = max(0, sure) if codec == _VORBIS else 0
    if codec == _VORBIS and ended and sure != UNKNOWN and claimed > 0:
        # To open it just for these would take half as long as to decode a short sound.
        first = _LACING + load8(data, _SEGMENTS)
        sound.channels, sound.rate = load8(data, first + _CHANNELS), load32(data, first + _RATE)
        sound.length = claimed
    return FINE


@helper
def _last_sure_step(data: Bytes, opus: bool) -> int:
    """Return how far libsndfile may seek in whole pages, or `UNKNOWN` if they misstate their steps.

    It goes by the step at which each page claims to end. The sizes of Vorbis's packets are taken to
    follow libvorbis's modes, and a file with others will seem to misstate them. The last page may
    end early, and a seek that lands in it is off by as much.
    """
    sizes_at = _LACING + load8(data, _SEGMENTS) + _BLOCK_SIZES
    sizes = load8(data, sizes_at) if sizes_at < len(data) else 0
    position = packets = steps = block = former = sure = latest = 0
    continued = False
    while True:
        stop = position + _LACING + load8(data, position + _SEGMENTS)
        for i in range(position + _LACING, stop):
            size = load8(data, i)
            if size and not continued:
                vorbis = 1 << (sizes >> 4 if load8(data, stop) & 2 else sizes & 15)
                block = _opus_steps(data[stop : stop + size]) if opus else vorbis
            stop, continued = stop + size, size == 255
            if not continued:
                packets += 1
                steps += block * (packets > 2) if opus else (former + block) // 4 * (packets > 4)
                former = block
        claimed = load64(data, position + _GRANULE)
        if stop >= len(data):
            return sure if latest <= claimed <= steps else UNKNOWN
        if claimed == steps:
            sure, latest = latest, claimed
        elif claimed != -1:  # That is for a page in which no packet ends.
            return UNKNOWN
        position = stop


@helper
def _opus_steps(packet: Bytes) -> int:
    """Return the steps of a packet at 48 kHz, which its first two bytes tell."""
    mode, code = load8(packet, 0) >> 3, load8(packet, 0) & 3
    frames = load8(packet, 1) & 63 if code == 3 and len(packet) > 1 else 2 if code else 1
    if mode < 12:
        return int(frames * max(480, 960 * (mode & 3)))
    return int(frames * (480 << (mode & 1) if mode < 16 else 120 << (mode & 3)))
