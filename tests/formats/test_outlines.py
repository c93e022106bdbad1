"""A step of a large episode costs its own bytes, whatever holds them, and has the same values."""

import os
import pickle
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import feedline as fl
from tests.support.messages import SequenceExample, example, sequence_example
from tests.support.records import flip_bit, unframed

LENGTHS = [40, 56, 32, 48]
SHAPE = (40, 50)
COUNT = 2000
STEPS = [(n, t) for n, length in enumerate(LENGTHS) for t in range(length)]


def floats(n, t):
    return np.random.default_rng([n, t]).random(COUNT, np.float32)


def pixels(n, t):
    return np.random.default_rng([n, t]).integers(0, 256, COUNT)


def wide(n, t):
    return np.random.default_rng([n, t]).integers(-(1 << 63), 1 << 63, COUNT) >> t


def frame(n, t):
    return floats(n, t).tobytes()


def points(n, t):
    return floats(n, t)[: 4 * ((t * 97 + n) % 500)]


def words(n, t):
    return [b"%d" % value for value in pixels(n, t)[:900]]


class Sum:
    def __init__(self, key):
        self.spec = fl.KeySpec(key, "float32", COUNT)

    def needs(self):
        return (self.spec,)

    def build(self, parsed):
        return np.stack([values.sum() for values in parsed[self.spec]])


class Ends(Sum):
    def build(self, parsed):
        values = parsed[self.spec].to_dense()
        return {"first": values[:, 0], "last": values[:, -1]}


WORDS = [b"%d" % value for value in range(256)]
# What is stored for a step, whether in a feature list, the field, and the columns that it gives.
KINDS = {
    "floats": (floats, False, fl.Fixed("float32", COUNT), floats),
    "bytes as varints": (pixels, False, fl.Fixed("uint8", COUNT), pixels),
    "long varints": (wide, False, fl.Fixed("int64", COUNT), wide),
    "listed floats": (floats, True, fl.Fixed("float32", COUNT), floats),
    "listed varints": (wide, True, fl.Fixed("int64", -1), wide),
    "listed bytes": (frame, True, fl.Raw("float32", COUNT), floats),
    "bytes": (lambda n, t: [frame(n, t)], False, fl.Fixed("bytes"), frame),
    "ragged": (points, True, fl.Ragged("float32"), points),
    "lookup": (words, False, fl.Lookup(fl.Fixed("bytes", 900), WORDS), lambda *s: pixels(*s)[:900]),
    "first of": (
        floats,
        False,
        fl.FirstOf(fl.Fixed("float32", COUNT, key="none"), fl.Fixed("float32", COUNT)),
        floats,
    ),
    "picture": (
        pixels,
        False,
        fl.Image(fl.Fixed("uint8", SHAPE)),
        lambda n, t: pixels(n, t).reshape(SHAPE),
    ),
    "boxes": (points, True, fl.Boxes(key="x"), lambda *s: {"x/bbox": points(*s).reshape(-1, 4)}),
    "own": (floats, False, Sum("x"), lambda n, t: floats(n, t).sum()),
    "own parts": (
        floats,
        False,
        Ends("x"),
        lambda n, t: {"x/first": floats(n, t)[0], "x/last": floats(n, t)[-1]},
    ),
}
PLACE = {"place": fl.Steps(fl.Fixed("int64", 2))}
DEPTH = {"x": fl.Steps(fl.Fixed("float32", COUNT))}


def write(path, step=floats, listed=False, lengths=LENGTHS, **options):
    with fl.Writer(path, **options) as writer:
        for n, length in enumerate(lengths):
            steps = [step(n, t) for t in range(length)]
            context = {"place": [[n, t] for t in range(length)], "n": n}
            if listed:
                writer.write(sequence_example(context, {"x": steps}))
            elif isinstance(steps[0], list):
                writer.write(example(context, x=[value for own in steps for value in own]))
            else:
                writer.write(context | {"x": np.concatenate(steps)})
    return path


def bytes_read(work):
    """Return the bytes that the system hands over during `work`, once its kernels are loaded."""
    if not (counters := Path("/proc/self/io")).exists():
        pytest.skip("this system does not count the bytes that a process reads")
    work()
    before = int(re.search(r"rchar: (\d+)", counters.read_text())[1])
    work()
    return int(re.search(r"rchar: (\d+)", counters.read_text())[1]) - before


def as_columns(value):
    return value if isinstance(value, dict) else {"x": value}


@pytest.mark.parametrize("kind", KINDS)
def test_steps_have_their_values_and_cost_their_own_bytes(tmp_path, kind):
    step, listed, field, expected = KINDS[kind]
    dataset = fl.open(path := write(tmp_path / "a", step, listed), PLACE | {"x": fl.Steps(field)})
    windows, seen = pickle.loads(pickle.dumps(dataset.windows())), []
    for batch in fl.Loader(windows, 16, shuffle=True):
        for row, place in enumerate(batch["place"].tolist()):
            seen.append(tuple(place))
            for name, value in as_columns(expected(*place)).items():
                assert np.array_equal(batch[name][row], value)
    assert sorted(seen) == STEPS
    step_size = path.stat().st_size / len(STEPS)
    assert bytes_read(lambda: windows[70]) < 3 * step_size + 16_000 < 30 * step_size
    behind_a_function = dataset.map(lambda batch: batch | {"more": batch["place"]}).windows()
    for name, value in as_columns(expected(1, 30)).items():
        assert np.array_equal(behind_a_function[70][name], value)


@pytest.mark.parametrize("kind", KINDS)
def test_batches_are_those_of_whole_records(tmp_path, monkeypatch, kind):
    step, listed, field, expected = KINDS[kind]
    path, names = write(tmp_path / "a", step, listed), list(as_columns(expected(0, 0)))

    def batches():
        dataset = fl.open(path, PLACE | {"x": fl.Steps(field)})
        windows = dataset.windows(dict.fromkeys(names, (-3, 0, 1)))
        return repr_of(
            [
                next(iter(fl.Loader(windows, 9))),
                next(iter(fl.Loader(windows[30:], 20))),
                *fl.Loader(dataset, 3, batching=fl.Segments(13)),
                {name: dataset.map(lambda batch: batch).column(name) for name in names},
            ]
        )

    ours = batches()
    monkeypatch.setattr("feedline.formats.tfrecord.source.outlines_of", lambda _: None)
    assert ours == batches()


def repr_of(item):
    """Return plain values that tell all of a batch: types, shapes and bytes."""
    if isinstance(item, fl.RaggedArray):
        return "ragged", repr_of(item.values), item.offsets.tolist(), item.width
    if isinstance(item, np.ndarray):
        return item.dtype.str, item.shape, item.tolist() if item.dtype == object else item.tobytes()
    if isinstance(item, dict):
        return {name: repr_of(column) for name, column in item.items()}
    return [repr_of(part) for part in item]


@pytest.mark.parametrize("kind", ["floats", "bytes as varints", "listed floats", "bytes", "own"])
def test_a_damaged_step_is_an_error_at_its_own_row(tmp_path, kind):
    step, listed, field, expected = KINDS[kind]
    path = write(tmp_path / "a", step, listed)
    windows = fl.open(path, {"x": fl.Steps(field)}).windows()
    middle = example(x=step(1, 20) if kind == "bytes" else step(1, 20)[:1000])[-40:]
    flip_bit(path, path.read_bytes().index(middle))
    for t in set(range(LENGTHS[1])) - {20}:
        assert np.array_equal(windows[LENGTHS[0] + t]["x"], expected(1, t))
    with pytest.raises(fl.DataError, match=r"record 1 .*window of step 20: .*damaged"):
        list(fl.Loader(windows, 32, shuffle=True))


def test_only_the_damaged_step_is_skipped(tmp_path, caplog):
    path = write(tmp_path / "a", lengths=[300, 300, 300, 300])
    windows = fl.open(path, PLACE | DEPTH, on_error="skip").windows()
    flip_bit(path, path.read_bytes().index(frame(1, 20)) + 4000)
    batches = list(fl.Loader(windows, 100, shuffle=True))
    assert "window of step 20" in caplog.text
    seen = {tuple(place) for batch in batches for place in batch["place"].tolist()}
    assert seen == {(n, t) for n in range(4) for t in range(300)} - {(1, 20)}


def test_a_record_that_was_damaged_while_it_was_indexed_is_read_once_restored(tmp_path):
    path = write(tmp_path / "a")
    sound, place = path.read_bytes(), path.read_bytes().index(frame(1, 20))
    flip_bit(path, place)
    dataset = fl.open(path, {"n": fl.Fixed("int64")}, on_error="skip")
    assert dataset[:1].column("n").tolist() == [0]
    with pytest.raises(fl.DataError, match="record 1 "):
        dataset[:2].column("n")
    path.write_bytes(sound)
    assert dataset.column("n").tolist() == [0, 1, 2, 3]


def test_unread_keys_and_small_columns_cost_only_the_outlines(tmp_path):
    dataset = fl.open(path := write(tmp_path / "a"), PLACE | {"n": fl.Fixed("int64")})
    assert [tuple(row["place"]) for row in dataset.windows()] == STEPS
    for work in (
        lambda: list(fl.Loader(dataset.windows(), 16, shuffle=True)),
        lambda: list(fl.Loader(dataset, 2, batching=fl.Segments(8))),
        lambda: dataset.map(lambda batch: batch).column("n"),
    ):
        assert bytes_read(work) < path.stat().st_size / 20


@pytest.mark.parametrize("field", [fl.Ragged("float32"), Sum("x")])
def test_counting_the_steps_reads_none(tmp_path, cache, field):
    path = write(tmp_path / "a", floats, listed=True)
    dataset = fl.open(path, {"x": fl.Steps(field)})  # It learns what a user's field gives, once.

    def count():
        for column in cache.rglob("*column*"):
            column.unlink()
        assert len(dataset[:].windows()) == len(STEPS)

    assert bytes_read(count) < path.stat().st_size / 10


def test_the_first_segments_cost_their_own_steps(tmp_path):
    path = write(tmp_path / "a", floats, listed=True, lengths=[1500])
    dataset = fl.open(path, {"x": fl.Steps(fl.Ragged("float32"))})

    def first():
        batches = iter(fl.Loader(dataset, 1, batching=fl.Segments(2), threads=1, memory="8MiB"))
        assert np.array_equal(next(batches)["x"].to_dense()[0], [floats(0, 0), floats(0, 1)])
        batches.close()

    assert bytes_read(first) < path.stat().st_size / 2


def test_long_sequences_of_small_steps(tmp_path):
    def step(n, t):
        return [n + 0.5, t]

    path = write(tmp_path / "a", step, listed=True, lengths=[9000, 12000])
    dataset = fl.open(path, PLACE | {"x": fl.Steps(fl.Fixed("float32", 2))})
    windows = dataset.windows({"x": range(-1, 1)})
    assert windows[15000]["x"].tolist() == [step(1, 5999), step(1, 6000)]
    assert bytes_read(lambda: windows[15000]) < 12_000
    segments = list(fl.Loader(dataset, 2, batching=fl.Segments(3000)))
    assert np.array_equal(segments[2]["x"], segments[2]["place"] + [0.5, 0])
    assert segments[2]["place"][:, -1].tolist() == [[0, 8999], [1, 8999]]


def test_a_window_with_gaps_reads_only_its_own_steps(tmp_path):
    windows = fl.open(write(tmp_path / "a"), DEPTH).windows({"x": [-30, 0]})
    assert np.array_equal(windows[35]["x"], [floats(0, 5), floats(0, 35)])
    assert bytes_read(lambda: windows[35]) < 6 * 4 * COUNT


def test_fields_of_the_whole_record(tmp_path):
    path = write(tmp_path / "a", lengths=[1, 2, 40, 1, 56])
    payloads = unframed(path.read_bytes())
    offsets = np.cumsum([0] + [16 + len(payload) for payload in payloads])
    located = fl.open(path, PLACE | DEPTH | {"where": fl.Location(), "id": fl.RowId()}).windows()
    for batch in fl.Loader(located, 16, shuffle=True):
        assert batch["where"].tolist() == [f"{path}:{offsets[n]}".encode() for n in batch["id"]]
    assert bytes_read(lambda: located[70]) < 4 * 4 * COUNT
    for row in fl.open(path, PLACE | {"all": fl.Payload(), "sum": Sum("x")}).windows()[::7]:
        n = row["place"][0]
        assert row["all"] == payloads[n]
        steps = [floats(n, t) for t in range([1, 2, 40, 1, 56][n])]
        assert row["sum"] == np.concatenate(steps).sum()


def test_steps_under_either_of_two_keys(tmp_path):
    with fl.Writer(tmp_path / "a") as writer:
        for n, length in enumerate(LENGTHS):
            writer.write({"ab"[n % 2]: np.stack([floats(n, t) for t in range(length)])})
    either = fl.FirstOf(*(fl.Steps(fl.Fixed("float32", COUNT, key=key)) for key in "ab"))
    windows = fl.open(tmp_path / "a", {"x": either}).windows().take([3, 70])
    assert np.array_equal(next(iter(fl.Loader(windows, 2)))["x"], [floats(0, 3), floats(1, 30)])
    assert bytes_read(lambda: list(fl.Loader(windows, 2))) < 5 * 4 * COUNT


@pytest.mark.parametrize("after", [False, True])
def test_boxes_follow_their_pictures_even_where_some_episodes_have_none(tmp_path, after):
    with fl.Writer(tmp_path / "a") as writer:
        for n, length in enumerate(LENGTHS):
            lists = {"x": [pixels(n, t) for t in range(length)]}
            if n != 1:
                lists["box"] = [[0.0, 0.125, 0.5, 0.25] * (t + 20) for t in range(length)]
            writer.write(sequence_example({"unread": np.zeros(40_000, "f4")}, lists))
    fields = {"x": fl.Steps(fl.Image(fl.Fixed("uint8", SHAPE))), "o": fl.Steps(fl.Boxes(key="box"))}
    dataset, flip = fl.open(tmp_path / "a", fields), fl.RandomFlip(1)
    windows = dataset.windows().map(flip) if after else dataset.map(flip).windows()
    (batch,) = fl.Loader(windows, len(STEPS))
    for row, (n, t) in enumerate(STEPS):
        assert np.array_equal(batch["x"][row], pixels(n, t).reshape(SHAPE)[:, ::-1])
        assert batch["o/bbox"][row].tolist() == [[0, 0.75, 0.5, 0.875]] * (t + 20) * (n != 1)


@pytest.mark.parametrize("size", [5, 1000])
def test_large_and_small_episodes_go_together(tmp_path, size):
    def text(n, t):
        return b"%2d %2d" % (n, t) * (size // 5)

    for name, padding in ("large", 50_000), ("small", 1):
        with fl.Writer(tmp_path / name) as writer:
            for n in range(3):
                steps = {"x": [text(n, t) for t in range(8)], "place": [[n, t] for t in range(8)]}
                writer.write(steps | {"padding": np.zeros(padding, "f4")})
    fields = PLACE | {"x": fl.Steps(fl.Fixed("bytes"))}
    parts = [fl.open(tmp_path / name, fields) for name in ("large", "small")]
    both, windows = fl.concat(parts), {"x": [-1, 0], "place": [-1, 0]}
    for loader, rows in [
        (fl.Loader(both.windows(), 16, shuffle=True), 48),
        (fl.Loader(both.windows(windows), 16, shuffle=True), 96),
        (fl.Loader(fl.mix(parts, [1, 1]).windows(windows), 16), 96),
        (fl.Loader(both, 6, shuffle=True, batching=fl.Segments(4)), 48),
    ]:
        batches = list(loader)
        places = [place for batch in batches for place in batch["place"].reshape(-1, 2).tolist()]
        assert len(places) == rows
        assert [x for batch in batches for x in batch["x"].flat] == [text(*p) for p in places]
    assert len(both.filter(lambda c: c["x"].to_dense()[:, 0] == text(1, 0), "x")) == 2


def test_a_small_first_record_does_not_decide(tmp_path):
    with fl.Writer(tmp_path / "a") as writer:
        writer.write({"x": floats(0, 0)} | {f"key {k}": k for k in range(9000)})
        writer.write({"x": np.stack([floats(1, t) for t in range(90)])})
    windows = fl.open(tmp_path / "a", DEPTH).windows()
    assert np.array_equal(windows[50]["x"], floats(1, 49))
    assert bytes_read(lambda: windows[50]) < 4 * 4 * COUNT


def test_compressed_episodes_that_the_cache_cannot_hold(tmp_path, cache, monkeypatch):
    monkeypatch.setenv("FEEDLINE_CACHE_SIZE", "500KiB")
    write(tmp_path / "a/t", compression="gzip", shards=4)
    windows = fl.open(tmp_path / "a", PLACE | DEPTH).windows()
    for batch in fl.Loader(windows, 44, shuffle=True, shuffle_group=1, threads=2):
        assert np.array_equal(batch["x"], [floats(*place) for place in batch["place"]])
        shutil.rmtree(cache / "indexes", ignore_errors=True)
    assert bytes_read(lambda: windows[70]) < 4 * 4 * COUNT


def test_remote_episodes(tmp_path, proxy, monkeypatch):
    from tests.support import s3

    monkeypatch.setenv("FEEDLINE_CACHE_REMOTE", "0")
    client, name = s3.client(proxy.target), os.urandom(8).hex()
    client.put_object(Bucket="private", Key=name, Body=write(tmp_path / "a").read_bytes())
    client.close()
    windows = fl.open(f"s3://private/{name}", PLACE | DEPTH).windows()
    for batch in fl.Loader(windows, 44, shuffle=True):
        assert np.array_equal(batch["x"], [floats(*place) for place in batch["place"]])
    proxy.sizes.clear()
    assert np.array_equal(windows[70]["x"], floats(1, 30))
    assert 4 * COUNT < sum(proxy.sizes) < 3 * 4 * COUNT


def delimited(number, *parts):
    size, length = sum(map(len, parts)), b""
    while size > 127:
        size, length = size >> 7, length + bytes([size & 127 | 128])
    return bytes([number << 3 | 2]) + length + bytes([size]) + b"".join(parts)


RUN = np.arange(3000, dtype="<f4")
UNPACKED = b"".join(b"\x0d" + value.tobytes() for value in RUN + 0.5)
PACKED, SHORT = delimited(1, RUN.tobytes()), delimited(1, RUN[7:9].tobytes())
LISTS = st.sampled_from([[PACKED], [UNPACKED], [SHORT], [], [PACKED, SHORT], [UNPACKED, PACKED]])
FEATURES = st.lists(LISTS.map(lambda parts: delimited(2, *parts)), min_size=1, max_size=2)


@st.composite
def entries(draw):
    key = delimited(1, draw(st.sampled_from([b"x", b"x", b"y"])))
    values = [delimited(2, *lists) for lists in draw(st.lists(FEATURES, min_size=1, max_size=2))]
    return delimited(1, *([key, *values] if draw(st.booleans()) else [*values, key]))


@settings(max_examples=60)
@given(st.lists(st.lists(st.lists(entries(), max_size=2), max_size=2), min_size=1, max_size=3))
def test_every_way_of_encoding_a_list_reads_as_in_protobuf(tmp_path_factory, records):
    padding = example(padding=bytes(140_000), t=0)
    payloads = [padding + b"".join(delimited(1, *own) for own in record) for record in records]
    with fl.Writer(path := tmp_path_factory.mktemp("data") / "a") as writer:
        for payload in payloads:
            writer.write(payload)
    fields = {"x": fl.Ragged("float32"), "t": fl.Steps(fl.Fixed("int64"))}
    (batch,) = fl.Loader(fl.open(path, fields).windows(), len(payloads))
    for values, payload in zip(batch["x"], payloads, strict=True):
        feature = SequenceExample.FromString(payload).context.feature["x"]
        assert values.tolist() == list(feature.float_list.value)


@pytest.mark.parametrize("listed", [False, True])
def test_a_large_list_of_another_type_is_an_error(tmp_path, listed):
    dataset = fl.open(
        write(tmp_path / "a", listed=listed), {"x": fl.Steps(fl.Fixed("int64", COUNT))}
    )
    with pytest.raises(fl.DataError, match=r"record 0 .*'x' holds float32 values"):
        dataset.windows()[0]
