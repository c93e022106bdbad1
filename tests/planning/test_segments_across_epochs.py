"""Under `Segments`, a finished row goes on into the next epoch."""

import itertools
import json
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import feedline as fl
from feedline.planning import mixed_schedule
from tests.support.sequences import in_memory, same_batches, together, write_sequences
from tests.support.stretches import as_if_large

LENGTHS = [61, 3, 17, 8, 21, 12, 1, 26, 9]
SEGMENTS = fl.Segments(5, overlap=1)


def drawing(dataset):
    return dataset.map(lambda batch, rng: batch | {"u": rng.integers(1, 1 << 40)})


def sequences(lengths=LENGTHS, mixed=False):
    dataset = in_memory(lengths)
    return drawing(fl.mix([dataset[:1], dataset[1:]], [1, 3], size=6) if mixed else dataset)


def whole_runs(batches):
    """Put the segments of each row together again. No row may idle before its last sequence."""
    runs = []
    for lane in range(len(batches[0]["x"])):
        idle, steps = False, []
        for batch in batches:
            assert not idle or batch["_sequence"][lane] < 0
            idle = batch["_sequence"][lane] < 0
            assert batch["_first"][lane] == (not idle and not steps)
            steps += [
                (*x, batch["u"][lane]) for x in batch["x"][lane][batch["_new"][lane]].tolist()
            ]
            if batch["_last"][lane]:
                runs.append(steps)
                steps = []
        assert not steps
    return sorted(runs)


def whole_rows(dataset, **options):
    """Return the same from a loader that cuts nothing."""
    return sorted(
        [(*x, u) for x in steps.tolist()]
        for batch in fl.Loader(dataset, 64, **options)
        for steps, u in zip(batch["x"], batch["u"], strict=True)
    )


@settings(max_examples=25)
@given(
    st.lists(st.integers(1, 12) | st.integers(1, 60), min_size=2, max_size=8),
    st.integers(1, 4),
    st.integers(1, 3),
    st.integers(1, 5),
    st.integers(1, 2),
    st.booleans(),
    st.booleans(),
)
def test_a_pass_has_the_sequences_and_draws_of_its_epochs(
    lengths, batch_size, world, epochs, repeats, shuffle, mixed
):
    dataset = sequences(lengths, mixed)
    options = {"shuffle": shuffle, "epochs": epochs, "repeats": repeats}
    ranks = [
        fl.Loader(dataset, batch_size, shard=(r, world), batching=SEGMENTS, **options)
        for r in range(world)
    ]
    single = fl.Loader(dataset, batch_size * world, batching=SEGMENTS, threads=1, **options)
    steps = {len(rank) for rank in [*ranks, single]}
    assert whole_runs(batches := together(ranks)) == whole_rows(dataset, **options)
    assert steps == {len(batches)}
    assert batches[-1]["_mask"].any()
    assert same_batches(batches[::3], map(single.batch_at, range(0, len(batches), 3)))
    assert {rank.epoch for rank in ranks} == {epochs}


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("mixed", [False, True])
def test_no_row_of_an_endless_pass_idles(shuffle, mixed):
    dataset = sequences([400] + [40] * 11, mixed)
    loader = fl.Loader(dataset, 16, shuffle=shuffle, epochs=None, batching=fl.Segments(4))
    batches = list(itertools.islice(loader, 400))
    assert min(batch["_sequence"].min() for batch in batches) >= 0
    starts = Counter(n for batch in batches for n in batch["_sequence"][batch["_first"]].tolist())
    assert abs(starts[0] - loader.epoch * (2 if mixed else 1)) <= 16
    assert abs(starts.total() / len(dataset) - loader.epoch) <= 8


def test_a_long_pass_idles_no_more_than_one_epoch_does():
    lengths = np.random.default_rng(0).pareto(1, 40).clip(0, 50).astype(int) * 4 + 4
    for shuffle, epochs in itertools.product([False, True], [1, 7, 100]):
        options = {"shuffle": shuffle, "epochs": epochs, "batching": fl.Segments(4)}
        loader = fl.Loader(in_memory(lengths.tolist()), 16, **options)
        assert 0 <= len(loader) - epochs * lengths.sum() / 4 / 16 <= lengths.max() / 4


@pytest.mark.parametrize("mixed", [False, True])
@pytest.mark.parametrize("epochs", [3, None])
def test_resuming_from_every_step_with_carried_state_on_other_ranks(monkeypatch, mixed, epochs):
    monkeypatch.setattr(mixed_schedule, "_EPOCHS_IN_ROUND", 1)
    dataset = sequences([21, 9, 14], mixed)  # So few that one runs in several rows at once.
    options = {"shuffle": True, "epochs": epochs, "batching": SEGMENTS, "threads": 1}
    loader, batches, states = fl.Loader(dataset, 6, **options), [], []
    loader.set_epoch(5)
    carried = fl.CarriedState(h=0)
    for batch in itertools.islice(loader, 16 if epochs else 7):
        before = carried.read(batch)["h"]
        carried.save(batch, h=before + batch["u"])
        batches.append(batch | {"h": before})
        states.append((json.dumps(loader.state_dict()), carried.state_dict()))
    for done, (state, saved) in enumerate(states[:-1], 1):
        for rank in range(2):
            resumed = fl.Loader(dataset, 3, shard=(rank, 2), **options)
            resumed.load_state_dict(json.loads(state))
            (carried := fl.CarriedState(h=0)).load_state_dict(saved)
            assert resumed.steps_left == (epochs and len(batches) - done)
            batch = next(iter(resumed))
            expected = {name: column[3 * rank :][:3] for name, column in batches[done].items()}
            assert same_batches([batch | carried.read(batch)], [expected])
            assert json.dumps(resumed.state_dict()) == states[done][0]


def test_a_far_step_needs_no_earlier_one():
    loader = fl.Loader(sequences(), 4, shuffle=True, epochs=None, batching=SEGMENTS)
    loader.set_epoch(2, step=10**15)
    first = next(iter(loader))
    (
        resumed := fl.Loader(sequences(), 4, shuffle=True, epochs=None, batching=SEGMENTS)
    ).load_state_dict(loader.state_dict())
    second = next(iter(resumed))
    going_on = ~first["_last"]
    assert going_on.any()
    assert np.array_equal(second["u"] == first["u"], going_on)
    assert np.array_equal(second["_offset"], (first["_offset"] + 4) * going_on)


def test_a_mixture_resumes_without_scheduling_its_past(monkeypatch):
    def new():
        return fl.Loader(sequences(mixed=True), 4, shuffle=True, epochs=None, batching=SEGMENTS)

    (loader := new()).set_epoch(0, step=1000)
    state, expected, asked = loader.state_dict(), loader.batch_at(1000), []
    picks = mixed_schedule.picks_of_pass
    monkeypatch.setattr(
        mixed_schedule, "picks_of_pass", lambda *given: asked.append(given[2]) or picks(*given)
    )
    (resumed := new()).load_state_dict(state)
    assert same_batches([next(iter(resumed))], [expected])
    assert min(asked) > 300
    assert same_batches([resumed.batch_at(7)], [loader.batch_at(7)])
    for damage in [1, 2], [1, 0, 0, 0, 5000], [1, 0, 0, 0, -1]:
        with pytest.raises(fl.ArgumentError, match="no valid 'checkpoint'"):
            resumed.load_state_dict(state | {"batching": state["batching"][:-5] + damage})


@pytest.mark.parametrize("mixed", [False, True])
@pytest.mark.parametrize(("before", "after"), [(1, 3), (2, 4), (None, 2), (3, 1)])
def test_a_state_of_other_epochs_goes_on_exactly_or_is_refused(mixed, before, after):
    dataset, options = sequences(mixed=mixed), {"shuffle": True, "batching": SEGMENTS}
    loader, outcomes = fl.Loader(dataset, 2, epochs=before, **options), set()
    batches, expected = [], whole_rows(dataset, shuffle=True, epochs=after)
    for batch in itertools.islice(loader, min(60, loader.steps_left or 61) - 1):
        batches.append(batch)
        if len(batches) % 6 != 1:
            continue
        resumed, refusal = fl.Loader(dataset, 2, epochs=after, **options), ""
        try:
            resumed.load_state_dict(loader.state_dict())
        except fl.ArgumentError as error:
            refusal = str(error)
        outcomes.add(not refusal)
        if refusal:
            assert f"Resume with epochs={before}" in refusal
            continue
        steps = [*batches, *resumed]
        busy = [[b for b in steps if b["_sequence"][lane] >= 0] for lane in range(2)]
        runs = [
            whole_runs([{k: v[n : n + 1] for k, v in b.items()} for b in busy[n]]) for n in (0, 1)
        ]
        assert sorted(runs[0] + runs[1]) == expected
    assert True in outcomes
    assert False in outcomes or (before or 9) < after


def test_a_mixture_of_files_gives_each_sequence_its_source(tmp_path):
    parts = write_sequences(tmp_path / "a", [9, 2]), write_sequences(tmp_path / "b", [4, 13, 6])
    unused = write_sequences(tmp_path / "c", [0])
    loader = fl.Loader(fl.mix([*parts, unused], [3, 1, 0], size=8), 3, batching=SEGMENTS)
    for epoch in range(2):
        steps, batches = len(loader), list(loader)
        firsts = [
            (int(batch["_source"][row]), int(batch["id"][row]), int(batch["_sequence"][row]))
            for batch in batches
            for row in np.flatnonzero(batch["_first"])
        ]
        others = [(1, n % 3, 2 + n % 3) for n in (2 * epoch, 2 * epoch + 1)]
        assert sorted(firsts) == sorted([(0, 0, 0), (0, 1, 1)] * 3 + others)
        assert steps == len(batches)
    with pytest.raises(fl.DataError, match=r"/c, record 0 .*sequence is empty"):
        fl.Loader(fl.mix([*parts, unused], [1, 1, 1]), 3, batching=SEGMENTS)


def test_only_an_endless_pass_takes_a_vast_mixture():
    vast = fl.mix([in_memory([3]), in_memory([9, 9])], [1, 1], size=10**12)
    batch = next(iter(fl.Loader(vast, 4, epochs=None, batching=SEGMENTS)))
    assert batch["_source"].tolist() == [0, 1, 0, 1]
    with pytest.raises(fl.ArgumentError, match="epochs=None"):
        fl.Loader(vast, 4, batching=SEGMENTS)


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("mixed", [False, True])
def test_large_schedules_lie_in_the_cache_and_are_the_same(monkeypatch, cache, shuffle, mixed):
    def batches(seed=0):
        dataset = sequences([n % 7 + 1 for n in range(30)], mixed)
        options = {"shuffle": shuffle, "epochs": 8 if mixed else 2, "repeats": 2, "seed": seed}
        return list(fl.Loader(dataset, 9, batching=SEGMENTS, **options))

    expected, other = batches(), batches(1)
    assert not list(cache.glob("arrays/*"))
    as_if_large(monkeypatch)
    assert same_batches(batches(), expected)
    made = {path: path.stat().st_ino for path in cache.glob("arrays/*/*")}
    assert made
    assert same_batches(batches(), expected)
    assert made == {path: path.stat().st_ino for path in cache.glob("arrays/*/*")}
    assert same_batches(batches(1), other)


def test_a_state_may_be_loaded_before_the_processes_start(monkeypatch):
    options = {"shuffle": True, "epochs": 2, "batching": SEGMENTS}
    loader = fl.Loader(sequences(), 2, shard=(1, 2), **options)
    batches = iter(loader)
    list(itertools.islice(batches, 12))
    early, alone = (fl.Loader(sequences(), 2, shard="auto", **options) for _ in range(2))
    for each in early, alone:
        each.load_state_dict(loader.state_dict())
        assert each.state_dict() == loader.state_dict()
    with pytest.raises(fl.ArgumentError, match="global batches of 4"):
        next(iter(alone))
    alone.set_epoch(9)
    assert len(list(alone)) == len(fl.Loader(sequences(), 2, **options))
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert same_batches(early, batches)
