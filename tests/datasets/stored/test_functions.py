"""`map_sequences` and `flat_map`, against plain loops."""

import os
import random

import numpy as np
import pytest

import feedline as fl
from feedline.workers.pool import ProcessPool
from tests.support.episodes import write_episodes
from tests.support.numbered import FIELDS, write_numbered
from tests.support.pictures import encode
from tests.support.stored import batches, bytes_in, bytes_read, counts_reads, plain, results_in


@pytest.fixture
def episodes(tmp_path):
    write_episodes(tmp_path / "robot")
    names = {"steps/observation/image": "front", "steps/action": "action"}
    return (
        fl.open(tmp_path / "robot", split="train")
        .rename(names)
        .select(["front", "action", "success", "task"])
    )


def standardise(episode):
    action = episode["action"]
    return {
        "action": action[:, :3] * 2,
        "speed": np.abs(action).sum(axis=1),
        "goal": fl.PerSequence(action[-1]),
        "steps": len(action),
        "words": ["go"] * len(action),
        "_keep": action.any(axis=1) & (len(action) != 28),
    }


def by_hand(episodes):
    rows = list(episodes)
    keeps = [standardise(row)["_keep"] for row in rows]

    def kept(get):
        parts = [get(row)[keep] for row, keep in zip(rows, keeps, strict=True)]
        return fl.RaggedArray.from_lengths(np.concatenate(parts), list(map(len, parts)))

    return fl.from_arrays(
        {
            "front": kept(lambda row: row["front"]),
            "action": kept(lambda row: row["action"][:, :3] * 2),
            "speed": kept(lambda row: np.abs(row["action"]).sum(axis=1)),
            "words": kept(lambda row: np.full(len(row["action"]), "go", object)),
            "goal": np.stack([row["action"][-1] for row in rows]),
            "steps": np.array([len(row["action"]) for row in rows]),
            **{name: episodes.column(name) for name in ("success", "task")},
        }
    )


def test_dropped_steps_leave_every_timed_column_under_every_view(episodes):
    mapped, expected = episodes.map_sequences(standardise, reads="action"), by_hand(episodes)
    assert mapped.columns["front"] == episodes.columns["front"]
    assert {name: repr(mapped.columns[name]) for name in ("action", "speed", "goal", "steps")} == {
        "action": "float32 [time, 3]",
        "speed": "float32 [time]",
        "goal": "float32 [7]",
        "steps": "int64",
    }
    windows = {"front": [-3, 0], "action": range(6), "speed": "last"}
    for view in (
        lambda d: d,
        lambda d: d.windows(windows),
        lambda d: d.windows(windows, steps=slice(2, -1, 2)).select(["front", "goal"]),
        lambda d: d.select(["speed", "steps"]).windows(),
        lambda d: d.filter(lambda columns: columns["steps"] > 24, "steps").windows(windows),
        lambda d: fl.concat([d[5:], d[:2]]).windows(windows),
    ):
        assert batches(view(mapped), 8) == batches(view(expected), 8)
    segments = [batches(d[3:], 2, batching=fl.Segments(5)) for d in (mapped, expected)]
    assert segments[0] == segments[1]
    shuffled = [
        batch["speed"]
        for rank in (0, 1)
        for batch in fl.Loader(mapped.windows(), 1, shuffle=True, shard=(rank, 2))
    ]
    assert sorted(np.concatenate(shuffled)) == sorted(expected.column("speed").values)


def test_without_reads_pictures_are_kept_and_the_rest_is_replaced(episodes):
    def function(episode):
        return {
            "given": " ".join(sorted(episode)),
            "label": episode["task"],
            "a": episode["action"],
        }

    mapped = episodes.map_sequences(function)
    assert list(mapped.columns) == ["front", "given", "label", "a"]
    assert mapped.class_names("label") == ("pick", "place")
    assert mapped[3]["given"] == "action success task"
    assert plain(mapped[3]["front"]) == plain(episodes[3]["front"])
    again = mapped.map_sequences(lambda e: {"_keep": np.arange(len(e["a"])) % 2 > 0}, reads="a")
    again = again.map_sequences(lambda e: {"name": e["given"][:6]}, reads="given")
    assert plain(again.windows()[2]["front"]) == plain(episodes[0]["front"][5])
    assert again.windows()[2]["name"] == "action"


@counts_reads
def test_frames_stay_where_they_lie_and_a_window_reads_only_its_own(tmp_path, cache):
    frames = np.random.default_rng(0).integers(0, 256, (200, 48, 48, 3), np.uint8)
    with fl.Writer(tmp_path / "data") as writer:
        for _ in range(3):
            writer.write({"frame": list(map(encode, frames)), "t": np.arange(200)})
    fields = {"frame": fl.Steps(fl.Image()), "t": fl.Steps(fl.Fixed("int64"))}
    mapped = fl.open(tmp_path / "data", fields).map_sequences(
        lambda e: {"_keep": e["t"] % 100 < 2}, reads="t"
    )
    assert bytes_in(cache / "stored") < 10_000
    windows = mapped.windows({"frame": [0, 1]})
    windows[0], (before := bytes_read())
    assert np.array_equal(windows[5]["frame"], frames[[1, 100]])
    assert bytes_read() - before < 8 * frames[0].nbytes


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda e: {"mean": e["action"].mean(axis=0)}, r"7 entries .* 20 steps.*PerSequence"),
        (lambda e: {"_keep": np.ones(len(e["action"]))}, "_keep must be a boolean"),
        (lambda e: [e], "must return a dict"),
        (lambda e, rng: e, "random step"),
        (lambda e: {"x": random.random()}, "random step"),
        (
            lambda e: {"x": e["action"] if len(e["action"]) != 24 else 0.0},
            "Treat every sequence alike",
        ),
    ],
)
def test_a_bad_function_of_sequences_is_refused(episodes, function, message, cache):
    with pytest.raises(fl.ArgumentError, match=message):
        episodes.map_sequences(function)
    assert not results_in(cache)


def test_flat_map_repeats_the_columns_that_it_does_not_read(episodes, cache):
    def peaks(episode):
        for step in np.flatnonzero(episode["action"][:, 0] > 3.5):
            yield {"step": step, "action": episode["action"][step], "before": list(range(step % 3))}

    rows = episodes.flat_map(peaks, reads="action")
    expected = [row | peak for row in episodes for peak in peaks(row)]
    assert len(rows) == len(expected) > len(episodes)
    for row, wanted in zip(rows, expected, strict=True):
        assert plain(row) == plain(wanted | {"before": np.array(wanted["before"], np.int64)})
    assert repr(rows.columns["action"]) == "float32 [7]"
    assert bytes_in(cache / "stored") < 10_000
    steps = rows.windows({"front": "first"})
    assert len(steps) == sum(len(row["front"]) for row in expected)
    shuffled = np.concatenate([b["step"] for b in fl.Loader(rows, 1, shuffle=True)])
    assert sorted(shuffled) == sorted(row["step"] for row in expected)


def test_flat_map_replaces_rows_on_each_source_of_a_mixture():
    def copies(row):
        return [{"n": row["n"], "copy": k} for k in range(2 * (row["n"] % 50 == 33))]

    sources = [fl.from_arrays({"n": np.arange(start, start + 100)}) for start in (0, 100)]
    batch = next(iter(fl.Loader(fl.mix(sources, [1, 1]).flat_map(copies), 8)))
    assert sorted(zip(batch["n"], batch["copy"], strict=True)) == [
        (n, copy) for n in (33, 83, 133, 183) for copy in (0, 1)
    ]
    assert np.array_equal(batch["_source"], batch["n"] // 100)
    with pytest.raises(fl.ArgumentError, match="no rows at all"):
        sources[0].flat_map(lambda row: [])
    with pytest.raises(fl.ArgumentError, match="must yield rows"):
        sources[0].flat_map(lambda row: row)


def test_an_exception_keeps_its_type_and_names_its_record(tmp_path, cache):
    def failing(row):
        return [{"x": 1 // (int(row["n"]) - 57)}]

    with pytest.raises(ZeroDivisionError) as raised:
        fl.open(write_numbered(tmp_path, 100), FIELDS).flat_map(failing)
    assert "part-0001, record 23" in "".join(raised.value.__notes__)
    assert "in failing" in str(raised.getrepr(style="native"))
    assert not results_in(cache)


def test_a_row_error_is_located_and_can_be_skipped(tmp_path):
    def picky(row):
        if row["n"] in (0, 57):
            raise fl.RowError(0, "it is unwelcome.")
        return [{"twice": 2 * row["n"]}]

    write_numbered(tmp_path, 100)
    with pytest.raises(fl.DataError, match=r"part-0000, record 0 .*unwelcome"):
        fl.open(tmp_path, FIELDS).flat_map(picky)
    for _ in range(2):
        rows = fl.open(tmp_path, FIELDS, on_error="skip").flat_map(picky, reads="n")
        batch = next(iter(fl.Loader(rows, 98)))
        assert batch["n"].tolist() == [n for n in range(1, 100) if n != 57]
        assert np.array_equal(batch["twice"], 2 * batch["n"])
        assert len(rows.damage) == 2
        assert "part-0001, record 23" in rows.damage[1]


def test_a_killed_worker_is_an_error_that_leaves_nothing_to_read(tmp_path, cache):
    def dying(row):
        if row["n"] == 57:
            os._exit(1)
        return [row]

    with pytest.raises(fl.Error, match=r"(?s)worker.*part-0001, record 23"):
        fl.open(write_numbered(tmp_path, 100), FIELDS).flat_map(dying)
    assert not results_in(cache)
    assert not list(cache.rglob("*.partial"))


def test_workers_start_without_numba():
    caller = os.getpid()

    def noted(row):
        import sys

        if os.getpid() != caller and "numba" in sys.modules:
            raise ImportError("A worker has imported Numba.")
        return {"x": row["x"] + 1}

    rows = fl.from_arrays({"x": fl.RaggedArray.from_lengths(np.arange(6.0), [1, 0, 5])})
    with ProcessPool(1) as fresh, fresh.serving():
        for made in rows.map_sequences(noted), rows.flat_map(lambda row: [noted(row)]):
            assert made.column("x").values.tolist() == [1, 2, 3, 4, 5, 6]


def test_a_ragged_result_may_be_overwritten_by_the_next_call():
    def refilled(row):
        scratch = fl.RaggedArray.from_lengths(np.zeros(3), [1, 2])
        for number in range(2):
            scratch.values[:] = 2 * row["n"] + number
            yield {"x": scratch}

    made = fl.from_arrays({"n": np.arange(4)}).flat_map(refilled)
    assert [row["x"].values.tolist() for row in made] == [[n] * 3 for n in range(8)]
