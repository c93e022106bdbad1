"""Decoding several stretches of one JPEG's Huffman code at once, to tokens.

Each lookup waits for the one before, which leaves most of a processor idle. So a few lanes take
turns, each on its own stretch of the data, and no branch depends on where a block ends. Nothing
marks where a symbol starts, so a lane starts at a guess. A Huffman code soon falls into step by
itself. The lane before runs on until both are at the same bit and the same place of an MCU, which
proves that all the later tokens are right.

A token is an entry of `huffman_tables`, with values, and with places counted from the MCU's start.
"""

import numpy as np

from feedline.core.types import Array, Bytes, Struct, i64
from feedline.jit.kernel import helper, inline
from feedline.jit.native import array_at, load32, load64, shift_right, swap_bytes, unlikely
from feedline.media.images.huffman_tables import (
    BOTH_PLACES,
    PAIRED_ADVANCE,
    PEEK,
    PLACE,
    long_entry,
    with_value,
)

LANES = 4
MOST_BLOCKS = 10  # In an MCU. libjpeg refuses more.
SPAN = 128
"""The places for each block. Those from 63 on end it."""
# Two more places: that of a bad code, and that of the token after a lane's last.
BAD, OVER = MOST_BLOCKS * SPAN, MOST_BLOCKS * SPAN + 1

_TURNS = 16  # Of two tokens for each lane, between two looks at how far the lanes are.
OVERRUN = 256
"""The bytes that may be read after the data: more than those turns consume."""
_ROOM = (1 << 15) + 72  # Tokens of a lane. Not a power of two, or lanes would share cache sets.
_LEAST, _MOST = 8 * 192, 8 * 8192  # The bits of a stretch.
_OVERLAP = 8 * 96  # The bits between two tries at meeting the next lane. The first mostly does.

_Progress = tuple[int, int, int]
_LANE = np.dtype(
    [
        ("position", "i8"),  # In bits.
        ("place", "i8"),  # That of the last token.
        ("next", "i8"),  # The address of the next token.
        ("limit", "i8"),  # And of the last that a round of turns may start at.
        ("stop", "i8"),  # The position at which it may be done.
        ("end", "i8"),  # The position at which its restart interval ends.
        ("first", "i8"),  # The address of the first token that may be right,
        ("start", "i8"),  # and the position of that.
        ("fresh", "i8"),  # Whether it starts a restart interval, or the scan.
    ]
)
READER = np.dtype(
    [
        # For the place of a token: what the next one's places count from, and its table.
        ("steps", "i8", (OVER + 1, 2)),
        ("data", "i8"),  # Each restart interval follows its size, in four bytes. A 0 ends them.
        ("size", "i8"),
        ("wanted", "i8"),  # A guess at the bits that will be needed.
        ("count", "i8"),  # The lanes whose tokens are right,
        ("current", "i8"),  # and the one that is being read.
        ("running", "i8", LANES),  # A lane that is done gives its turns to a spare one, the last.
        ("lanes", _LANE, LANES + 1),
        ("spare_tokens", "i8", 2 * _TURNS),
        ("tokens", "i8", (LANES, _ROOM)),
    ]
)


@helper
def set_block(reader: Struct, block: int, following: int, singles: int, next_dc: int) -> None:
    """Give a block of the MCU its table of AC symbols, and the block that follows its DC table."""
    steps = reader["steps"]
    for k in range(SPAN):
        place, ended = block * SPAN + k, k >= 63
        steps[place, 0] = (following * SPAN if ended else place) * BOTH_PLACES
        # After a symbol that fills the block, the next is of another table.
        steps[place, 1] = next_dc if ended else singles + (k + PAIRED_ADVANCE < 63) * (8 << PEEK)
    steps[BAD, 0], steps[BAD, 1] = following * SPAN * BOTH_PLACES, next_dc


@helper
def start_reading(reader: Struct, data: Bytes, wanted: int) -> None:
    """Begin on a scan, once all blocks are set. The next lane is then its first."""
    reader["data"], reader["size"], reader["wanted"] = data.ctypes.data, len(data), wanted
    reader["count"], reader["current"] = 1, 0
    lane = reader["lanes"][0]
    lane["position"] = lane["end"] = 0


@helper
def next_lane(reader: Struct) -> tuple[int, bool]:
    """Return where the next tokens are, or 0 at the end, and whether they start an interval."""
    reader["current"] += 1
    if reader["current"] >= reader["count"]:
        data = array_at(reader["data"], reader["size"] + OVERRUN, np.uint8)
        reader["count"], reader["current"] = _share_out(reader, data), 0
        if reader["count"] == 0:
            return 0, True
        _run(reader, data)
    lane = reader["lanes"][reader["current"]]
    return lane["first"], lane["fresh"] != 0


@helper
def _share_out(reader: Struct, data: Bytes) -> int:
    """Give lanes the stretches after the last that was read, and return how many got one."""
    last = reader["lanes"][reader["count"] - 1]
    position, place, end = last["position"], last["place"], last["end"]
    left = reader["wanted"] - position
    left = left if left > 0 else min(8 * reader["size"] - position, 4 * LANES * _LEAST)
    length = max(_LEAST, left // (LANES * (left // (LANES * _MOST) + 1)))
    for i in range(LANES):
        lane = reader["lanes"][i]
        lane["fresh"] = position >= end
        if lane["fresh"]:
            position, place = end + 32, BAD
            end = position + 8 * load32(data, end >> 3)
            if position == end:
                return i
        lane["position"] = lane["start"] = position
        lane["next"] = lane["first"] = reader["tokens"][i].ctypes.data
        lane["place"], lane["end"] = place, end
        lane["limit"] = lane["first"] + 8 * (_ROOM - 2 * _TURNS - 1)
        position, place = position + length if position + length + _LEAST < end else end, BAD
        lane["stop"] = min(position + _OVERLAP, end)
    return LANES


@helper
def _run(reader: Struct, data: Bytes) -> None:
    """Decode until each lane meets the next. One that does not is the last that counts."""
    lanes, running, left = reader["lanes"], reader["running"], reader["count"]
    for i in range(LANES):
        running[i] = i if i < left else LANES
    while left:
        spare = lanes[LANES]
        spare["position"], spare["place"], spare["next"] = (
            0,
            BAD,
            reader["spare_tokens"].ctypes.data,
        )
        _take_turns(data, reader["steps"], lanes, running)
        for i in range(LANES):
            lane, last = lanes[i], i + 1 >= reader["count"]
            if running[i] == LANES:
                continue
            if lane["position"] >= lane["end"]:
                while lane["position"] > lane["end"]:
                    lane["next"] -= 8
                    lane["position"] -= _token_at(lane["next"]) & 0xFF
                lane["position"], met = lane["end"], last or lanes[i + 1]["fresh"] != 0
            else:
                met = lane["position"] >= lane["stop"] and (last or _meets(lane, lanes[i + 1]))
                if not met and lane["next"] <= lane["limit"]:
                    continue
            array_at(lane["next"], 1, np.int64)[0] = OVER * BOTH_PLACES
            running[i], left = LANES, left - 1
            if not met:
                reader["count"] = min(reader["count"], i + 1)


@inline
def _token_at(address: int) -> int:
    return i64(array_at(address, 1, np.int64)[0])


@inline
def _place_of(token: int) -> int:
    return int(shift_right(token & 0xFFFFFFFF, PLACE))


@helper
def _meets(lane: Struct, later: Struct) -> bool:
    """Drop the later lane's tokens before this one's position, and say if they agree there."""
    first, start, place = later["first"], later["start"], -1
    while start < lane["position"] and first < later["next"]:
        token = _token_at(first)
        first, start, place = first + 8, start + (token & 0xFF), _place_of(token)
    later["first"], later["start"] = first, start
    lane["stop"] = min(lane["position"] + _OVERLAP, lane["end"])
    return bool(start == lane["position"] and place == lane["place"])


@helper
def _take_turns(data: Bytes, steps: Array, lanes: Array, running: Array) -> None:
    """Advance all lanes. They are spelled out to stay in registers, which saves a third."""
    a, b = _load(lanes[running[0]]), _load(lanes[running[1]])
    c, d = _load(lanes[running[2]]), _load(lanes[running[3]])
    for at in range(0, 16 * _TURNS, 16):
        a, b = _turn(data, steps, a, at), _turn(data, steps, b, at)
        c, d = _turn(data, steps, c, at), _turn(data, steps, d, at)
    for i, (position, place, out) in enumerate((a, b, c, d)):
        lane = lanes[running[i]]
        lane["position"], lane["place"], lane["next"] = position, place, out + 16 * _TURNS


@inline
def _load(lane: Struct) -> _Progress:
    return lane["position"], lane["place"], lane["next"]


@inline
def _turn(data: Bytes, steps: Array, progress: _Progress, at: int) -> _Progress:
    position, place, out = progress
    tokens = array_at(out + at, 2, np.int64)
    bits = swap_bytes(load64(data, position >> 3)) << (position & 7)  # 57 or more.
    first = _token(steps, place, bits)
    tokens[0], bits = with_value(first, bits), bits << (first & 63)
    second = _token(steps, _place_of(first), bits)
    tokens[1] = with_value(second, bits)
    return position + (first + second & 0xFF), _place_of(second), out


@inline
def _token(steps: Array, place: int, bits: int) -> int:
    """Return the token that follows one at `place`, but for its value. It takes 27 bits at most."""
    step = np.uint64(place)
    entry = array_at(steps[step, 1], 1 << PEEK, np.int64)[np.uint64(shift_right(bits, 64 - PEEK))]
    if unlikely(entry & 0xFF == 0):
        entry = long_entry(entry, bits)
        if entry == 0:
            return 1 + BAD * BOTH_PLACES
    return int(entry + steps[step, 0])
