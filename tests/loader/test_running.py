"""Errors, threads and memory while a pass runs."""

import itertools
import re
import signal
import sys
import threading
import time
import weakref

import numpy as np
import pytest

import feedline as fl
from feedline.arrays.owners import owner_of_memory
from feedline.loader import budget, pipeline
from tests.support.numbered import FIELDS, flat, numbers, write_numbered
from tests.support.processes import (
    PEAK_MEMORY,
    assert_interrupted,
    run_script,
    start_script,
)
from tests.support.records import flip_bit


@pytest.mark.parametrize("shuffle", [False, True])
def test_damage_surfaces_at_its_own_step(tmp_path, shuffle):
    dataset = fl.open(write_numbered(tmp_path, 5000, padding=100, shards=1), FIELDS)
    good = numbers(fl.Loader(dataset, 10, shuffle=shuffle))
    place = fl.open(tmp_path, {"at": fl.Location()})[good[300][4]]["at"]
    offset = int(place.rpartition(b":")[2])
    flip_bit(tmp_path / "part-0000", offset + 40)
    loader, seen = fl.Loader(dataset, 10, shuffle=shuffle), []
    with pytest.raises(fl.DataError, match=rf"record {good[300][4]} \(byte offset {offset}\)"):
        seen.extend(batch["n"].tolist() for batch in loader)
    assert seen == good[:300]
    assert loader.state_dict()["position"] == 3000


@pytest.mark.parametrize("kind", [KeyError, StopIteration])
def test_a_functions_error_reaches_the_loop_at_its_step(kind):
    def fail(batch):
        if 700 in batch["n"]:
            raise kind("mine")
        return batch

    seen = []
    with pytest.raises((KeyError, RuntimeError)):
        seen.extend(fl.Loader(fl.from_arrays({"n": np.arange(1000)}).map(fail), 10))
    assert len(seen) == 70


def test_a_batch_that_is_kept_is_never_overwritten(tmp_path):
    values = np.arange(8_000_000, dtype=np.float32).reshape(4000, -1)
    with fl.Writer(tmp_path / "a") as writer:
        writer.write_batch({"n": np.arange(4000), "x": values})
    loader = fl.Loader(fl.open(tmp_path), 50, shuffle=True, epochs=3, shuffle_pool="4MB")
    kept = [(batch["n"], batch["x"][:, 5:]) for i, batch in enumerate(loader) if i % 7 == 0]
    for rows, x in kept:
        assert np.array_equal(x, values[rows, 5:])


def test_threads_end_when_a_pass_is_left(tmp_path):
    before = set(threading.enumerate())
    next(iter(fl.Loader(fl.open(write_numbered(tmp_path, 5000)), 2, epochs=None)))
    for thread in set(threading.enumerate()) - before:
        thread.join(10)
        assert not thread.is_alive()


def test_a_function_that_is_running_ends_before_a_break_returns(monkeypatch):
    monkeypatch.setattr(pipeline, "_GRACE", 60)
    begun, ended = threading.Event(), []

    def slow(batch):
        if batch["n"][0] == 1:
            begun.set()
            time.sleep(0.2)
            ended.append(1)
        return batch

    for _ in fl.Loader(fl.from_arrays({"n": np.arange(2)}).map(slow), 1, threads=2):
        assert begun.wait(60)
        break
    assert ended == [1]


@pytest.mark.parametrize("threads", [2, 16])
def test_small_batches_travel_many_mebibytes_at_a_time_on_any_number_of_threads(
    threads, monkeypatch
):
    monkeypatch.setattr(budget, "_REQUEST_WORK", 60)
    monkeypatch.setattr(budget, "_REQUEST_TIME", 60)
    dataset = fl.from_arrays({"x": np.zeros((1024, 1 << 14), np.uint8)})
    endless = fl.Loader(fl.concat([dataset] * 8), 8, epochs=None, threads=threads)
    shared = [owner_of_memory(batch["x"]).nbytes for batch in itertools.islice(endless, 1500)]
    assert 24 << 20 < max(shared) <= 48 << 20


def test_too_little_memory_is_refused_with_a_figure_that_works(tmp_path):
    dataset = fl.open(write_numbered(tmp_path, 2000, padding=4000))
    with pytest.raises(ValueError, match="cannot hold") as caught:
        list(fl.Loader(dataset, 100, shuffle=True, memory="1MiB"))
    enough = re.search(r"Pass memory='(\w+)'", str(caught.value))[1]
    loader = fl.Loader(dataset, 100, shuffle=True, memory=enough)
    assert sorted(flat(numbers(loader))) == list(range(2000))


@pytest.mark.skipif(sys.platform != "linux", reason="peak memory is read from /proc")
@pytest.mark.parametrize("padding", [1000, 200_000])
def test_memory_stays_within_the_budget(tmp_path, padding):
    write_numbered(tmp_path, 250_000_000 // padding, padding=padding, shards=10)
    code = """
import time
dataset = fl.open(sys.argv[1], {"padding": fl.Ragged("float32")})
options = dict(shuffle=True, shuffle_pool="16MiB", memory="48MiB", threads=8)
for _ in fl.Loader(dataset[:len(dataset) // 10], 16, **options | {"memory": "24MiB"}):
    break
before = peak_memory()
for step, _ in enumerate(fl.Loader(dataset, 16, epochs=3, **options)):
    if step == 40:
        time.sleep(0.5)
print(peak_memory() - before)
"""
    assert int(run_script(PEAK_MEMORY + code, tmp_path)) < 48 << 20


def test_ctrl_c_ends_the_process(tmp_path):
    code = """
        import signal
        signal.signal(signal.SIGINT, signal.default_int_handler)
        for step, _ in enumerate(fl.Loader(fl.open(sys.argv[1]), 64, shuffle=True, epochs=None)):
            if step == 0:
                print(flush=True)
    """
    process = start_script(code, write_numbered(tmp_path, 5000))
    process.stdout.readline()
    time.sleep(0.1)
    process.send_signal(signal.SIGINT)
    assert_interrupted(process)


def test_stats_say_where_the_time_goes(tmp_path):
    dataset = fl.open(write_numbered(tmp_path, 100))
    loader = fl.Loader(
        dataset.map(lambda batch: time.sleep(0.02) or batch), 10, shuffle=True, threads=1
    )
    list(loader)
    stats = loader.stats()
    assert (stats["batches"], stats["rows"]) == (10, 100)
    assert stats["bytes_read"] == sum(path.stat().st_size for path in tmp_path.iterdir())
    assert min(stats["decode_seconds"], stats["seconds"]) >= 0.2


@pytest.mark.skipif(sys.platform != "linux", reason="peak memory is read from /proc")
def test_memory_stays_within_the_budget_when_rows_grow(tmp_path):
    lengths = np.repeat([1, 1000], [200_000, 30_000])
    with fl.Writer(tmp_path / "a") as writer:
        writer.write_batch(
            {"x": fl.RaggedArray.from_lengths(np.ones(lengths.sum(), "i1"), lengths)}
        )
    code = """
dataset = fl.open(sys.argv[1], {"x": fl.Ragged("int64")})
list(fl.Loader(dataset[-3:], 1))
before = peak_memory()
print(sum(len(batch["x"]) for batch in fl.Loader(dataset, 32, memory="64MiB", threads=2)))
print(peak_memory() - before)
"""
    rows, growth = map(int, run_script(PEAK_MEMORY + code, tmp_path).split())
    assert rows == 230_000
    assert growth < 64 << 20


def test_a_loader_outlives_the_main_thread(tmp_path):
    code = """
        import threading
        loader = fl.Loader(fl.open(sys.argv[1]), 10)
        def train():
            threading.main_thread().join()
            print(len(list(loader)))
        threading.Thread(target=train).start()
    """
    assert run_script(code, write_numbered(tmp_path, 500)) == "50\n"


def test_shapes_may_differ_between_batches(tmp_path):
    with fl.Writer(tmp_path / "a") as writer:
        writer.write_batch({"x": [[n] * (1 + n // 2 % 3) for n in range(600)]})
    batches = fl.Loader(fl.open(tmp_path, {"x": fl.Fixed("int64", -1)}), 2)
    assert [batch["x"].shape for batch in batches] == [(2, 1), (2, 2), (2, 3)] * 100


def test_what_an_adapter_has_delivered_is_not_kept(tmp_path):
    loader = fl.Loader(fl.open(write_numbered(tmp_path, 5000), FIELDS), 8)
    delivered = []
    for made in loader.iterate(lambda batch: np.zeros(1)):
        assert not any(earlier() is not None for earlier in delivered[-3:])
        delivered.append(weakref.ref(made))
    assert len(delivered) == len(loader)
