"""After each fault a run gives the right batches or a clear error, and the next run works."""

import signal
import sys
import time
import zlib

import pytest

import feedline as fl
from tests.support.messages import example
from tests.support.numbered import FIELDS, flat, numbers, write_numbered
from tests.support.pictures import raw_png
from tests.support.processes import PEAK_MEMORY, output_of, run_script, start_script
from tests.support.records import framed, header, write_records

SUM = 'print(sum(int(b["n"].sum()) for b in fl.Loader(fl.open(sys.argv[1]), 64, shuffle=True)))'
linux = pytest.mark.skipif(sys.platform != "linux", reason="it needs /proc and Linux's limits")

# The process signals itself just before it would publish a file whose name has this in it.
STAGES = {
    "inflating": "inflated",
    "indexing": "index1",
    "inferring": "keys1",
    "compiling": "kernel",
}


@pytest.mark.parametrize("stage", STAGES)
@pytest.mark.parametrize("sign", [signal.SIGKILL, signal.SIGINT])
def test_a_process_that_is_stopped_at_any_stage(tmp_path, stage, sign):
    data = write_numbered(tmp_path / "data", 3000, compression="gzip")
    script = f"""
        import os, signal
        signal.signal(signal.SIGINT, signal.default_int_handler)
        def watch(event, arguments):
            if event == "os.rename" and {STAGES[stage]!r} in str(arguments[1]):
                os.kill(os.getpid(), {int(sign)})
        sys.addaudithook(watch)
    """
    work, expected, variables = SUM, str(sum(range(3000))), {}
    if stage == "compiling":  # One small kernel stands for them all.
        work, expected = "print(fl.RaggedArray.from_lengths([1], [1]).measured()[1])", "1"
        variables = {"NUMBA_CACHE_DIR": str(tmp_path / "kernels")}
    output_of(start_script(f"{script}    {work}", data, **variables), -sign)
    assert run_script(work, data, **variables).strip() == expected


@linux
def test_a_full_disk_under_the_cache(tmp_path):
    script = """
        import resource, signal
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (10, 10))
    """
    plain = write_numbered(tmp_path / "plain", 3000)
    packed = write_numbered(tmp_path / "packed", 3000, compression="gzip")
    assert int(run_script(f"{script}    {SUM}", plain)) == sum(range(3000))
    assert "Free some space" in output_of(start_script(f"{script}    {SUM}", packed), 1)
    assert int(run_script(SUM, packed)) == sum(range(3000))


@pytest.mark.parametrize("fault", ["cut", "replaced", "removed"])
def test_a_file_that_goes_wrong_in_mid_epoch(tmp_path, fault):
    dataset, seen = fl.open(write_numbered(tmp_path, 60_000, padding=100), FIELDS), []
    batches, last = iter(fl.Loader(dataset, 10, memory="1MiB")), tmp_path / "part-0002"
    seen += next(batches)["n"].tolist()
    if fault == "removed":
        last.unlink()
    else:
        last.write_bytes(
            last.read_bytes()[:100_000] if fault == "cut" else (tmp_path / "part-0001").read_bytes()
        )
    with pytest.raises(fl.DataError, match=r"part-0002, record \d+ "):
        seen.extend(n for batch in batches for n in batch["n"].tolist())
    assert seen == list(range(len(seen)))
    assert len(seen) >= 40_000
    write_numbered(tmp_path, 60_000, padding=100)
    assert flat(numbers(fl.Loader(fl.open(tmp_path, FIELDS), 5000))) == list(range(60_000))


def test_twenty_thousand_shards_under_a_limit_of_256_open_files(tmp_path):
    for n in range(20_000):
        (tmp_path / f"{n:05}").write_bytes(framed([example(n=n)]))
    limit = "import resource; resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))\n"
    assert int(run_script(limit + SUM, tmp_path)) == sum(range(20_000))


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_children_use_a_dataset_while_the_parent_is_in_mid_pass(tmp_path, method):
    script = """
        import multiprocessing, operator
        dataset = fl.open(sys.argv[1])
        next(batches := iter(fl.Loader(dataset, 2, epochs=None)))
        with multiprocessing.get_context(sys.argv[2]).Pool(2) as pool:
            passes = pool.map(list, [fl.Loader(dataset[n::2], 500) for n in range(2)])
        print([sum(int(batch["n"].sum()) for batch in own) for own in passes], next(batches)["n"])
    """
    data = write_numbered(tmp_path, 1000, compression="gzip")
    assert run_script(script, data, method) == "[249500, 250000] [2 3]\n"


def test_exit_with_threads_at_work(tmp_path):
    script = """
        import time
        slow = fl.open(sys.argv[1]).map(lambda batch: time.sleep(0.2) or batch)
        next(batches := iter(fl.Loader(slow, 2, epochs=None)))
        next(batches)
        print(time.time())
    """
    assert -float(run_script(script, write_numbered(tmp_path, 1000))) + time.time() < 15


@linux
def test_input_past_a_limit_is_refused_in_little_memory_and_time(tmp_path):
    (tmp_path / "record").write_bytes(header(1 << 31) + bytes(99))
    write_records(tmp_path / "pixels", [example(x=raw_png(20_000, 20_000, 8, 2, bytes(99)))])
    write_records(tmp_path / "nesting", [example(x=b"") + b"\x7b" * 1_000_000])
    (tmp_path / "inflation").write_bytes(zlib.compress(framed([bytes(1000)]) * 200_000, 1))
    (tmp_path / "text").write_text("a {" * 100_000)
    with (tmp_path / "metadata").open("wb") as file:
        file.truncate(1 << 33)
    script = """
        import resource, time
        resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
        resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30))
        for name in "record", "pixels", "nesting", "inflation", "text", "metadata":
            try:
                path = f"{sys.argv[1]}/{name}"
                if name in ("text", "metadata"):
                    fl.read_pbtxt(path)
                fl.open(path, {"x": fl.Image()})[0]
            except fl.Error as error:
                print(error)
    """
    lines = run_script(script, tmp_path, FEEDLINE_CACHE_SIZE="10MiB").splitlines()
    words = ["2 GiB", "268,435,456", "malformed", "FEEDLINE_CACHE_SIZE", "nest", "256MiB"]
    assert [word for word, line in zip(words, lines, strict=True) if word not in line] == []


@linux
def test_memory_stays_within_the_budget_for_pictures_and_a_consumer_that_stalls(tmp_path):
    with fl.Writer(tmp_path / "a") as writer:
        writer.write_batch({"x": [raw_png(500, 500, 8, 2, bytes(1501 * 500))] * 1500})
    script = """
import time
dataset = fl.open(sys.argv[1], {"x": fl.Image(shape=(500, 500, 3))})
list(fl.Loader(dataset[:1], 1, shuffle=True))
before = peak_memory()
for step, _ in enumerate(fl.Loader(dataset, 16, shuffle=True, memory="96MiB", threads=8)):
    time.sleep(1.0 * (step == 20))
print(peak_memory() - before)
"""
    run_script(PEAK_MEMORY + script, tmp_path)  # Compiling takes memory of its own.
    assert int(run_script(PEAK_MEMORY + script, tmp_path)) <= (96 + 32) << 20
