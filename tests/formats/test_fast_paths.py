"""Each shortcut in checking and parsing records is taken: its fallback is broken here."""

import os
import struct

import numpy as np
import pytest

import feedline as fl
from feedline.formats.protos import encoding, example, parser, varints
from feedline.formats.protos.wire import MALFORMED
from feedline.formats.tfrecord import chunk
from feedline.jit.kernel import helper
from feedline.jit.native import SLACK
from feedline.storage import crc, posix
from feedline.writing import encoding as writing
from tests.support import messages
from tests.support.kernels import needs_processor, uncached, with_replaced
from tests.support.records import masked_crc, unframed, write_records


@needs_processor("SSE42", "ASIMDDP")
def test_checksums_use_the_processors_instruction():
    advance = with_replaced(crc.advance, _BY_BYTE=np.zeros((8, 256), np.uint32))
    checksum = with_replaced(crc.word_checksum, uncached, advance=advance)
    assert struct.pack("<I", checksum(12345)) == masked_crc(struct.pack("<q", 12345))


def test_a_run_of_varints_is_decoded_a_window_at_a_time():
    fail = helper(lambda data, start, stop: (0, MALFORMED))
    read = with_replaced(varints.read_varints, uncached, read_varint=fail)
    assert read_pairs(read) == list(range(128, 528))


@needs_processor("AVX512VBMI2")
def test_varints_are_decoded_by_vector_instructions():
    # The plain loop takes only the last values, for which a whole vector has no room.
    skip = helper(lambda data, start, stop, values, count: True)
    values = read_pairs(with_replaced(varints.read_varints, uncached, _read_short_varints=skip))
    assert values[:320] == list(range(128, 448))


def read_pairs(read):
    packed = b"".join(bytes([n & 127 | 128, n >> 7]) for n in range(128, 528))
    data, values = np.frombuffer(packed + bytes(SLACK), np.uint8), np.zeros(400, np.int64)
    assert read(data, 0, len(packed), values.ctypes.data, 400) == 400
    return values.tolist()


def test_records_of_single_numbers_in_one_order_are_parsed_side_by_side(monkeypatch):
    records = [one_order(n) for n in range(100)]
    nothing_left = helper(
        lambda data, done, table, lists, places, row, others: done == len(data) - SLACK
    )
    parse = with_replaced(
        example.parse_records,
        uncached,
        find_values=nothing_left,
        _decode_column=helper(lambda tile, places, column, counts: (MALFORMED, 0)),
    )
    monkeypatch.setattr(parser, "parse_records", parse)
    batch = fl.parse(records, {"a": fl.Fixed("int64"), "b": fl.Fixed("float32")})
    assert batch["a"].tolist() == batch["b"].tolist() == list(range(100))


def one_order(n):
    message = messages.SequenceExample.FromString(messages.example(a=n, b=float(n)))
    return message.SerializeToString(deterministic=True)


def test_single_numbers_are_written_in_whole_words(tmp_path, monkeypatch):
    nothing = helper(lambda data, position, source, address, count, size: position)
    put = with_replaced(encoding.put_example, _put_entry=nothing)
    monkeypatch.setattr(
        writing, "_encode", with_replaced(writing._encode, uncached, put_example=put)
    )
    with fl.Writer(tmp_path / "a") as writer:
        writer.write_batch({"a": np.arange(9), "b": np.arange(9, dtype=np.float32)})
    written = map(messages.SequenceExample.FromString, unframed((tmp_path / "a").read_bytes()))
    assert list(written) == [messages.SequenceExample.FromString(one_order(n)) for n in range(9)]


@pytest.mark.skipif(not hasattr(os, "RWF_NOWAIT"), reason="only Linux reads without waiting")
@pytest.mark.parametrize("cached", [True, False])
def test_the_disk_is_advised_only_when_a_read_would_wait(tmp_path, monkeypatch, cached):
    dataset = fl.open(path := write_records(tmp_path / "a", [one_order(n) for n in range(99)]))
    with path.open("rb") as file:
        try:
            os.preadv(file.fileno(), [bytearray(1)], 0, os.RWF_NOWAIT)
        except OSError:
            pytest.skip("this file system cannot read without waiting")
    if not cached:
        monkeypatch.setattr(posix, "_PREADV2", 0)
    advised = []
    monkeypatch.setattr(chunk, "advise", lambda *given: advised.append(given))
    assert len(next(iter(fl.Loader(dataset, 99)))["a"]) == 99
    assert bool(advised) != cached
