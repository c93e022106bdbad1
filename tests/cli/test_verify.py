import gzip
import zlib

import pytest

import feedline as fl
from tests.support.pictures import encode, scenery
from tests.support.records import flip_bit, framed, header, write_records

GOOD = framed([b"a" * 20, b"b" * 20, b"c" * 20])
PACKED = gzip.compress(GOOD)
DAMAGED = {
    "cut header": GOOD[:40],
    "cut data": GOOD[:55],
    "cut footer": GOOD[:-1],
    "trailing bytes": GOOD + b"\n",
    "trailing zeros": GOOD + bytes(64),
    "huge length": GOOD + header(1 << 60) + bytes(20),
    "no records": b"These are not records.",
    "cut gzip": PACKED[:-3],
    "gzip checksum": PACKED[:-8] + bytes(4) + PACKED[-4:],
    "after gzip": PACKED + b"more",
    "cut zlib": zlib.compress(GOOD)[:-2],
    "cut inside gzip": gzip.compress(GOOD[:-1]),
}


@pytest.mark.parametrize("kind", DAMAGED)
def test_each_kind_of_damage(run, tmp_path, kind):
    (tmp_path / "a").write_bytes(DAMAGED[kind])
    assert f"{tmp_path}/a," in run("verify", tmp_path, status=1)


def test_it_goes_on_and_lists_each_fault(run, tmp_path):
    for name in "ab":
        write_records(tmp_path / name, [bytes(20)] * 5000)
    assert "10,000 records in 2 files" in run("verify", tmp_path)
    places = [("a", 0, 0), ("a", 7, 9), ("a", 8, 15), ("a", 4000, 33), ("b", 4999, 2)]
    for name, record, byte in places:
        flip_bit(tmp_path / name, 36 * record + byte)
    (facts,) = run("verify", tmp_path, "--json", status=1)
    found = [(fault["file"], fault["record"], fault["offset"]) for fault in facts["faults"]]
    assert found == [(str(tmp_path / name), record, 36 * record) for name, record, _ in places]


def test_messages_and_pictures_only_when_asked(run, tmp_path):
    picture = encode(scenery(), "JPEG")
    write_records(tmp_path / "other", [b"\xff"] * 3)
    with fl.Writer(tmp_path / "a") as writer:
        writer.write({"frames": [picture, b"?" + picture]})
        for n in range(9):
            writer.write(
                b"\xff"
                if n == 2
                else {"frames": [b"", picture, picture[:700] if n == 5 else picture]}
            )
    assert "no faults" in run("verify", tmp_path)
    for option, records in ("--messages", [3]), ("--pictures", [0, 3, 6]):
        assert [
            fault["record"]
            for fault in run("verify", tmp_path, option, "--json", status=1)[0]["faults"]
        ] == records
