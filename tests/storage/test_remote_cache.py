"""What the disk cache keeps of remote objects, and how machines divide the indexing."""

import contextlib
import errno
import json
import os
import pickle
import shutil
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import feedline as fl
from feedline.cli.main import main
from feedline.formats.tfrecord import first_pass
from feedline.formats.tfrecord.shard import Shard
from feedline.loader.ahead import Ahead
from feedline.storage import cache as cache_module
from feedline.storage import cached_objects
from tests.support import s3
from tests.support.array_records import write_array_record
from tests.support.numbered import FIELDS, flat, numbers, write_numbered
from tests.support.records import flip_bit, write_records

FIXTURE = Path(__file__).parents[1] / "formats/v1/half.feedline-remote1"


@pytest.fixture
def upload(proxy):
    def upload(folder, url=None):
        url = url or f"s3://private/{uuid.uuid4().hex}"
        with contextlib.closing(s3.client(proxy.target)) as client:
            for path in folder.iterdir():
                client.put_object(
                    Bucket="private", Key=f"{url[13:]}/{path.name}", Body=path.read_bytes()
                )
        return url

    return upload


@pytest.fixture
def fetched(proxy):
    """Returns the bytes that the server has sent since the last call."""

    def fetched():
        sizes, proxy.sizes = proxy.sizes, []
        return sum(sizes)

    return fetched


def size_of(folder):
    return sum(path.stat().st_size for path in folder.iterdir())


def epoch(dataset, **options):
    return flat(numbers(fl.Loader(dataset, 50, shuffle=True, shuffle_pool="1MiB", **options)))


def records(folder, upload):
    return fl.open(upload(write_numbered(folder, 1500, padding=1000)), FIELDS, on_error="skip")


def groups(folder, upload):
    payloads = list(fl.read_records(write_numbered(folder / "plain", 1500, padding=1000)))
    (folder / "grouped").mkdir()
    write_array_record(folder / "grouped/0", payloads, "group_size:4,uncompressed")
    return fl.open(upload(folder / "grouped"), FIELDS, on_error="skip")


def outlines(folder, upload):
    with fl.Writer(folder / "episodes") as writer:
        for first in range(0, 60, 20):
            writer.write(
                {"x": [np.float32([n] * 5000).tobytes() for n in range(first, first + 20)]}
            )
    steps = fl.open(upload(folder), {"x": fl.Steps(fl.Raw("float32", 5000))}).windows()
    return steps.map(lambda batch: {"n": batch["x"].mean(axis=1)})


def stored(folder, upload):
    given = fl.from_arrays({"x": np.arange(30).repeat(10_000).reshape(30, -1)})
    return given.cache(upload(folder)).map(lambda batch: {"n": batch["x"].mean(axis=1)})


def flip(path):
    for offset in range(5, path.stat().st_size * 9 // 10, 100_003):
        flip_bit(path, offset)


def tear(path):
    """The map has reached the disk, and the pages have not."""
    with path.open("r+b") as file:
        file.write(bytes(path.stat().st_size // 4097 * 4096))


@pytest.mark.parametrize("source", [records, groups, outlines, stored])
def test_later_epochs_come_from_the_cache_which_mends_itself(
    source, tmp_path, upload, fetched, cache, monkeypatch
):
    dataset = source(tmp_path, upload)
    fetched()
    expected = epoch(dataset)
    assert sorted(expected) == list(range(len(dataset)))
    assert source is stored or fetched() < 100  # Indexing has left it all.
    for harm in flip, tear, Path.unlink, lambda path: os.truncate(path, 10_000):
        for path in (cache / "remote").iterdir():
            harm(path)
        fetched()
        assert (
            flat(numbers(loader := fl.Loader(dataset, 50, shuffle=True, shuffle_pool="1MiB")))
            == expected
        )
        assert loader.damage == []
        assert fetched() > 10_000
        assert epoch(dataset) == expected
        assert fetched() < 100


def test_the_order_is_that_of_remote_data_without_a_cache(tmp_path, upload, cache, monkeypatch):
    url = upload(write_numbered(tmp_path, 3000, padding=1000))
    cached = fl.open(url, FIELDS)
    orders = [flat(numbers(fl.Loader(cached, 50, shuffle=True, shuffle_pool="16MiB")))]
    orders.append(epoch(cached, shard=(1, 2)))
    shutil.rmtree(cache)
    monkeypatch.setenv("FEEDLINE_CACHE_REMOTE", "0")
    plain = fl.open(url, FIELDS)
    assert orders[0] == flat(numbers(fl.Loader(plain, 50, shuffle=True, shuffle_pool="16MiB")))
    assert orders[1] == epoch(plain, shard=(1, 2))
    assert not list(cache.glob("remote/*"))
    monkeypatch.setenv("FEEDLINE_CACHE_REMOTE", "off")
    with pytest.raises(fl.Error, match="FEEDLINE_CACHE_REMOTE must be one of"):
        fl.open(url, FIELDS)


def test_ranks_share_what_each_has_fetched(tmp_path, upload, fetched, cache):
    url = upload(write_numbered(tmp_path / "d", 3000, padding=1000))
    local = write_numbered(tmp_path / "local", 10, compression="gzip")
    dataset = fl.open([url, local], FIELDS)
    shutil.rmtree(cache / "remote")
    fetched()
    epoch(pickle.loads(pickle.dumps(dataset)), shard=(0, 2))
    assert fetched() > 0.45 * (size := size_of(tmp_path / "d"))
    assert sorted(epoch(fl.open([url, local], FIELDS))) == sorted([*range(3000), *range(10)])
    assert 0.2 * size < fetched() < 0.6 * size


@pytest.mark.parametrize("shuffle", [False, True])
def test_a_pass_claims_ahead_only_once_the_cache_fails_it(
    shuffle, tmp_path, upload, cache, monkeypatch
):
    dataset = fl.open(upload(write_numbered(tmp_path, 12_000, padding=1000, shards=20)), FIELDS)
    options = {"shuffle": shuffle, "shuffle_pool": "1MiB", "threads": 1, "memory": "16MiB"}
    steps, keep_up = [], Ahead.keep_up
    monkeypatch.setattr(Ahead, "keep_up", lambda *given: (steps.append(given[1]), keep_up(*given)))
    expected = numbers(fl.Loader(dataset, 100, **options))
    assert steps == []
    rows, head = [], (tmp_path / "part-0003").read_bytes()[:4096]
    next(p for p in cache.glob("remote/*") if p.read_bytes().startswith(head)).unlink()
    for batch in fl.Loader(dataset, 100, **options):
        rows.append(batch["n"].tolist())
        if len(rows) == 30:  # Chunks that are claimed then lose their files.
            shutil.rmtree(cache / "remote", ignore_errors=True)
    assert rows == expected
    assert min(steps) > 0


def test_damage_in_the_object_itself_is_reported(tmp_path, upload):
    flip_bit(write_numbered(tmp_path, 500, padding=1000, shards=1) / "part-0000", 300_000)
    url = upload(tmp_path)
    with pytest.raises(fl.DataError, match=f"{url}/part-0000, record 2"):
        epoch(fl.open(url, FIELDS))
    list(loader := fl.Loader(fl.open(url, FIELDS, on_error="skip"), 50))
    assert len(loader.damage) == 1


def test_a_changed_object_gives_no_batch_from_the_cache(tmp_path, upload):
    url = upload(write_numbered(tmp_path, 100, shards=1))
    list(loader := fl.Loader(dataset := fl.open(url, FIELDS, on_error="skip"), 10))
    with fl.Writer(tmp_path / "part-0000") as writer:
        writer.write_batch({"n": np.arange(100)[::-1], "padding": np.ones((100, 0), "f4")})
    upload(tmp_path, url)
    for read in lambda: next(iter(loader)), lambda: dataset[0], lambda: dataset.column("n"):
        with pytest.raises(fl.Error, match="changed after it was opened"):
            read()
    assert fl.open(url, FIELDS)[0]["n"] == 99


def test_an_object_with_no_version_is_not_kept(tmp_path, proxy, cache):
    key = uuid.uuid4().hex
    with contextlib.closing(s3.client(proxy.target)) as client:
        body = (write_numbered(tmp_path, 9, shards=1) / "part-0000").read_bytes()
        client.put_object(Bucket="public", Key=key, Body=body)
    for proxy.hidden, kept in (["etag", "last-modified"], 0), ([], 1):
        assert len(epoch(fl.open(f"http://127.0.0.1:{proxy.port}/public/{key}", FIELDS))) == 9
        assert len(list(cache.glob("remote/*"))) == kept


def test_more_data_than_room(tmp_path, upload, fetched, cache, monkeypatch):
    monkeypatch.setenv("FEEDLINE_CACHE_SIZE", "1500KB")
    monkeypatch.setattr(cached_objects, "_PAUSE", 0)
    monkeypatch.setattr(cached_objects, "_IDLE_AFTER", -1)
    result = fl.from_arrays({"n": np.arange(1000)}).cache()
    url = upload(write_numbered(tmp_path / "a", 2400, padding=1000, shards=6))
    dataset = fl.open(url, FIELDS)
    kept = set(cache.glob("remote/*"))
    assert len(kept) == 3
    fetched()
    for _ in range(2):
        assert sorted(epoch(dataset)) == list(range(2400))
        assert set(cache.glob("remote/*")) == kept
        assert fetched() < 0.55 * size_of(tmp_path / "a")

    other = upload(write_numbered(tmp_path / "b", 500, padding=1000, shards=1))
    epoch(fl.open(other, FIELDS))
    assert set(cache.glob("remote/*")) == kept  # They are open here.
    monkeypatch.setattr(cached_objects, "_open_objects", set())
    monkeypatch.setattr(cached_objects, "_IDLE_AFTER", 600)
    epoch(fl.open(other, FIELDS))
    assert set(cache.glob("remote/*")) == kept  # Another process has used them lately.
    for path in kept:
        os.utime(path, (0, 0))
    epoch(fl.open(other, FIELDS))
    assert len(set(cache.glob("remote/*")) - kept) == 1
    assert size_of(cache / "remote") < 1_500_000

    del result  # Remote data gives way to a new result, before an older result does.
    fl.from_arrays({"n": np.zeros((100, 600))}).cache()
    assert len(list(cache.glob("stored/*"))) == 2
    assert size_of(cache / "remote") < 1_000_000


@pytest.mark.parametrize("known", [True, False])
def test_a_full_disk(known, tmp_path, upload, fetched, cache, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    if known:
        usage = shutil.disk_usage(cache)._replace(free=100_000)
        monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    else:
        monkeypatch.setattr(os, "pwrite", refuse)
    dataset = fl.open(upload(write_numbered(tmp_path, 600, padding=1000)), FIELDS)
    fetched()
    assert sorted(epoch(dataset)) == list(range(600))
    assert fetched() == size_of(tmp_path)


def test_the_command_and_version_1(tmp_path, upload, fetched, cache, capsys):
    """The fixture holds the pages of the first of two records."""
    payloads = [bytes([n]) * 33_000 for n in (1, 2)]
    write_records(tmp_path / "two", payloads)
    dataset = fl.open(upload(tmp_path), {"record": fl.Payload()})
    (path,) = cache.glob("remote/*.feedline-remote1")
    shutil.copy(FIXTURE, path)
    fetched()
    assert (dataset[0]["record"], fetched()) == (payloads[0], 1)
    assert (dataset[1]["record"], fetched()) == (payloads[1], 2 * 33_016 - 8 * 4096)
    assert path.read_bytes() == (tmp_path / "two").read_bytes().ljust(17 * 4096, b"\0") + b"\1" * 17

    assert main(["cache", "--json"]) == main(["cache", "clear"]) == 0
    facts, text = capsys.readouterr().out.split("\n", 1)
    assert json.loads(facts)["remote"] == {"objects": 1, "bytes": 17 * 4097, "room": 17 * 4097}
    assert "remote: 1 object" in text
    assert not path.exists()


def test_a_long_download_is_announced(tmp_path, upload, caplog, monkeypatch, cache):
    monkeypatch.setattr(first_pass, "_WORTH_A_WARNING", 500_000)
    url = upload(write_numbered(tmp_path, 600, padding=1000))
    for _ in range(2):
        fl.open(url), fl.open(tmp_path)
    (message,) = [message for message in caplog.messages if "download" in message]
    assert f"Indexing: feedline downloads up to {-(-size_of(tmp_path) // 1024)}KiB" in message


@pytest.mark.parametrize("place", ["bucket", "folder"])
def test_machines_divide_the_indexing(place, tmp_path, upload, monkeypatch):
    url = upload(write_numbered(tmp_path / "data", 600, padding=1000, shards=12))
    index = f"{url}-index" if place == "bucket" else tmp_path / "index"
    monkeypatch.setattr(first_pass, "_WORTH_A_CLAIM", 0)
    monkeypatch.setattr(cache_module, "one_at_a_time", lambda *_: contextlib.nullcontext())
    built, build, together = [], Shard.build_index, threading.Barrier(3)

    def slowly(shard, *arguments):
        built.append(shard.path.name)
        time.sleep(0.2)
        return build(shard, *arguments)

    def machine(_):
        together.wait()
        return epoch(fl.open(url, index=index))

    monkeypatch.setattr(Shard, "build_index", slowly)
    with ThreadPoolExecutor(3) as machines:
        orders = list(machines.map(machine, range(3)))
    assert sorted(built) == [f"part-{n:04d}" for n in range(12)]
    assert orders == [epoch(fl.open(url, FIELDS))] * 3
    assert not list(tmp_path.glob("index/.*"))


def test_the_files_of_a_machine_that_died_are_taken_over(tmp_path, upload, monkeypatch):
    url = upload(write_numbered(tmp_path / "data", 1100, padding=1000, shards=1))
    fl.open(url, FIELDS, index=tmp_path / "index")
    (entry,) = (tmp_path / "index").iterdir()
    entry.rename(entry.with_name(f".{entry.name}.claim0"))
    shutil.rmtree(os.environ["FEEDLINE_CACHE_DIR"])
    monkeypatch.setenv("FEEDLINE_NETWORK_TIMEOUT", "0.5")
    assert len(fl.open(url, FIELDS, index=upload(tmp_path / "index"))) == 1100
