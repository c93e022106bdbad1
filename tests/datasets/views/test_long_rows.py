"""A window or a packed piece costs its own bytes, however long its row, and those are verified."""

import os
import pickle
import tracemalloc

import numpy as np
import pytest

import feedline as fl
from feedline.formats.tfrecord import pieces
from feedline.storage import posix
from tests.formats.test_outlines import bytes_read
from tests.support.messages import sequence_example
from tests.support.records import flip_bit

WIDTH, END = 256, 7
LONG = [150_000, 3, 0, 90_001, 700]
FEW_LONG = [*[4000] * 40, 60_000, *[4000] * 40, 20_000, 5]
TOKENS = {"x": fl.Ragged("int32")}


def tokens(n, length):
    """Return numbers of one to four bytes as varints."""
    random = np.random.default_rng(n)
    return random.integers(0, 1 << 28, length) >> random.integers(0, 28, length)


def write(path, lengths, **options):
    with fl.Writer(path, **options) as writer:
        for n, length in enumerate(lengths):
            own = tokens(n, length)
            writer.write({"x": own, "y": own.astype("f4"), "half": own[::2], "n": n})
    return path


def stream_of(lengths):
    stream = np.concatenate([np.append(tokens(n, size), END) for n, size in enumerate(lengths)])
    return np.pad(stream, (0, -len(stream) % WIDTH)).reshape(-1, WIDTH)


def check_rows(packed, expected, name="x"):
    order = np.random.default_rng(0).permutation(len(expected))
    assert len(packed) == len(expected)
    found = np.concatenate([batch[name] for batch in fl.Loader(packed.take(order), 200)])
    assert np.array_equal(found, expected[order].astype(found.dtype))


def peak_of(work):
    work()
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def _cut_in_two(path):
    whole = fl.open(path, TOKENS)
    return fl.concat([whole[:2], whole[2:]])


SPELLINGS = {
    "integers": lambda path: fl.open(path, TOKENS),
    "floats": lambda path: fl.open(path, {"x": fl.Ragged("float32", key="y")}),
    "steps": lambda path: fl.open(path, {"x": fl.Steps(fl.Fixed("int64"))}),
    "two columns": lambda path: fl.open(path, TOKENS | {"y": fl.Ragged("float32")}),
    "renamed": lambda path: fl.open(path, {"t": fl.Ragged("int64", key="x")}).rename({"t": "x"}),
    "joined": _cut_in_two,
    "stored": lambda path: fl.open(path, TOKENS).map(lambda batch: batch).cache(),
    "flat_map": lambda path: fl.open(path, TOKENS).flat_map(lambda r: [{"x": r["x"].tolist()}]),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_packed_row_costs_its_own_tokens(tmp_path, spelling):
    dataset = SPELLINGS[spelling](write(tmp_path / "a", LONG))
    packed = pickle.loads(pickle.dumps(dataset.pack(WIDTH, end=END)))
    check_rows(packed, stream_of(LONG))
    assert bytes_read(lambda: packed[300]) < 50_000
    assert peak_of(lambda: packed[300]) < 100_000


@pytest.mark.parametrize("compression", [None, "gzip"])
def test_a_few_long_documents_among_short_ones(tmp_path, cache, compression):
    with fl.Writer(tmp_path / "a/t", shards=3, compression=compression) as writer:
        for n, length in enumerate(FEW_LONG):
            writer.write({"x": tokens(n, length)})
    dataset = fl.open(tmp_path / "a", TOKENS)
    order = np.argsort(np.arange(len(FEW_LONG)) % 3, kind="stable")
    packed = dataset.take(np.argsort(order)).pack(WIDTH, end=END)
    check_rows(packed, stream_of(FEW_LONG))
    assert bytes_read(lambda: packed[40 * 4001 // WIDTH + 100]) < 8000
    assert sum(path.stat().st_size for path in cache.rglob("*outline2")) < 4000


def test_pieces_of_a_mixture_keep_their_source_and_marks(tmp_path):
    parts = [fl.open(write(tmp_path / f"{n}", LONG[n:]), TOKENS) for n in (0, 3)]
    ours = fl.mix(parts, [1, 1]).pack(WIDTH, end=END)
    whole = fl.mix([part.map(lambda batch: batch) for part in parts], [1, 1]).pack(WIDTH, end=END)
    loaders = (fl.Loader(packed, 100, shuffle=True, shard=(1, 3)) for packed in (ours, whole))
    for batch, expected in zip(*loaders, strict=True):
        assert list(batch) == list(expected)
        assert all(np.array_equal(batch[name], expected[name]) for name in expected)
    assert bytes_read(lambda: ours[300]) < 50_000


@pytest.mark.parametrize("lengths", [WIDTH, {"x": WIDTH, "half": 100}])
def test_a_truncated_document_costs_what_is_kept(tmp_path, lengths):
    fields = TOKENS | ({} if lengths == WIDTH else {"half": fl.Ragged("int64")})
    dataset = fl.open(write(tmp_path / "a", [150_000, 90_000]), fields)
    packed = dataset.pack(lengths, end={"x": END}, split=False, overflow="truncate")
    for n, length in enumerate([150_000, 90_000]):
        assert packed[n]["x"].tolist() == [*tokens(n, length)[: WIDTH - 1], END]
        assert lengths == WIDTH or np.array_equal(packed[n]["half"], tokens(n, length)[:200:2])
    assert bytes_read(lambda: packed[1]) < 50_000


def test_items_of_several_numbers(tmp_path):
    path = write(tmp_path / "a", [150_000])
    packed = fl.open(path, {"x": fl.Ragged("int64", 3)}).pack(100)
    check_rows(packed, tokens(0, 150_000).reshape(-1, 100, 3))
    assert bytes_read(lambda: packed[300]) < 50_000


def test_long_arrays_in_memory_are_not_copied():
    packed = fl.from_arrays({"x": [tokens(n, size) for n, size in enumerate(LONG)]})
    check_rows(packed := packed.pack(WIDTH, end=END), stream_of(LONG))
    assert peak_of(lambda: packed[300]) < 100_000


@pytest.mark.parametrize("stored", [False, True])
def test_a_damaged_token_fails_only_rows_near_it(tmp_path, stored):
    dataset = fl.open(path := write(tmp_path / "a", [150_000]), {"y": fl.Ragged("float32")})
    if stored:
        dataset = dataset.cache(tmp_path / "stored")
        path = max((tmp_path / "stored").rglob("*"), key=lambda file: file.stat().st_size)
    packed, expected = dataset.pack(WIDTH), tokens(0, 150_000).astype("f4")
    flip_bit(path, path.read_bytes().index(expected[300 * WIDTH + 9 :][:8].tobytes()))
    with pytest.raises(fl.DataError, match=r"record 0 .*damaged"):
        packed[300]
    for row in 0, 294, 306:
        assert np.array_equal(packed[row]["y"], expected[row * WIDTH :][:WIDTH])


def test_long_remote_documents(tmp_path, proxy, monkeypatch):
    from tests.support import s3

    monkeypatch.setenv("FEEDLINE_CACHE_REMOTE", "0")
    client, name = s3.client(proxy.target), os.urandom(8).hex()
    body = write(tmp_path / "a", LONG).read_bytes()
    client.put_object(Bucket="private", Key=name, Body=body)
    client.close()
    packed = fl.open(f"s3://private/{name}", TOKENS).pack(WIDTH, end=END)
    proxy.sizes.clear()
    assert np.array_equal(packed[300]["x"], stream_of(LONG)[300])
    assert sum(proxy.sizes) < 8000


SERIES = {
    "floats": (lambda x: {"x": x.astype("f4")}, fl.Fixed("float32", 2)),
    "integers": (lambda x: {"x": x}, fl.Fixed("int64", 2)),
    "feature list": (lambda x: sequence_example({}, {"x": x.tolist()}), fl.Fixed("int64", 2)),
}
SIZES = {"long": [60_000, 9], "medium": [9000, 7000, 3], "a few": [*[1500] * 12, 9000, 1500]}


@pytest.mark.parametrize("sizes", SIZES)
@pytest.mark.parametrize("kind", SERIES)
def test_a_window_costs_its_own_steps(tmp_path, kind, sizes):
    (record, field), lengths = SERIES[kind], SIZES[sizes]
    series = [tokens(n, 2 * length).reshape(-1, 2) for n, length in enumerate(lengths)]
    with fl.Writer(tmp_path / "a") as writer:
        for steps in series:
            writer.write(record(steps))
    windows = fl.open(tmp_path / "a", {"x": fl.Steps(field)}).windows({"x": range(-1, 2)})
    edged = [np.pad(steps, [(1, 1), (0, 0)], "edge") for steps in series]
    check_rows(windows, np.concatenate([np.stack([s[:-2], s[1:-1], s[2:]], 1) for s in edged]))
    row = sum(lengths[: np.argmax(lengths)]) + 5000
    assert bytes_read(lambda: windows[row]) < 10_000
    assert peak_of(lambda: windows[row]) < 60_000


def test_scattered_windows_hold_little_more_than_their_steps(tmp_path):
    series = np.random.default_rng(0).random(3_000_000, np.float32)
    with fl.Writer(tmp_path / "a") as writer:
        writer.write({"x": series})
    windows = fl.open(tmp_path / "a", {"x": fl.Steps(fl.Fixed("float32"))}).windows()
    rows = np.random.default_rng(0).permutation(np.arange(0, len(series), 3600))
    found = []
    assert peak_of(lambda: found.extend(fl.Loader(windows.take(rows), len(rows)))) < 4 << 20
    assert np.array_equal(found[0]["x"], series[rows])
    flip_bit(tmp_path / "a", (tmp_path / "a").stat().st_size - 4 * (len(series) - 3600 * 800))
    with pytest.raises(fl.DataError, match=f"window of step {3600 * 800}: .*damaged"):
        list(fl.Loader(windows.take(rows), len(rows)))


def write_channels(path, names, length):
    """Write two series with a list for each name, and return them as `[names, steps]`."""
    values = np.random.default_rng(0).integers(0, 1 << 20, (len(names), 2 * length))
    with fl.Writer(path) as writer:
        for half in np.split(values, 2, axis=1):
            writer.write(dict(zip(names, half, strict=True)))
    return values


@pytest.mark.parametrize(("channels", "length"), [(200, 1700), (80, 400)])
def test_a_window_of_a_few_among_many_lists_costs_its_own_steps(tmp_path, channels, length):
    names = [*map(str, range(channels)), "long name" * 100]
    values = write_channels(tmp_path / "a", names, length)
    fields = {"x": fl.Steps(fl.Fixed("int64", key="7")), names[-1]: fl.Steps(fl.Fixed("int64"))}
    for _ in "made", "found":
        windows = fl.open(tmp_path / "a", fields).windows()
        check_rows(windows, values[7])
        check_rows(windows, values[-1], names[-1])
        assert bytes_read(lambda w=windows: w[500]) < (tmp_path / "a").stat().st_size // 6


@pytest.mark.parametrize(("channels", "length"), [(8, 2000), (200, 6500)])
def test_a_record_is_read_once_if_all_of_its_many_lists_are_wanted(tmp_path, channels, length):
    values = write_channels(tmp_path / "a", names := ["x", *map(str, range(1, channels))], length)
    dataset = fl.open(tmp_path / "a", dict.fromkeys(names, fl.Steps(fl.Fixed("int64"))))
    loader = fl.Loader(dataset.windows(steps=slice(0, None, 100)), 4, shuffle=True)
    assert sorted(x for batch in loader for x in batch["x"]) == sorted(values[0, ::100])
    assert loader.stats()["bytes_read"] == (tmp_path / "a").stat().st_size


@pytest.mark.parametrize("cached", [False, True])
def test_the_disk_is_advised_only_of_pieces_that_need_it(tmp_path, monkeypatch, cached):
    packed, advised = fl.open(write(tmp_path / "a", LONG), TOKENS).pack(WIDTH, end=END), []
    with (tmp_path / "a").open("rb") as file:
        try:
            os.preadv(file.fileno(), [bytearray(1)], 0, os.RWF_NOWAIT)
        except (AttributeError, OSError):
            pytest.skip("This file system cannot say what is in the page cache.")
    if not cached:
        monkeypatch.setattr(posix, "_PREADV2", 0)
    monkeypatch.setattr(pieces, "advise", lambda ranges, _: advised.append(len(ranges)))
    assert np.array_equal(packed[300]["x"], stream_of(LONG)[300])
    assert advised == ([] if cached else [1])
