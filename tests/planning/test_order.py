"""The promises about which rows make which batch."""

import functools
import itertools
import json

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import feedline as fl
from tests.support.numbered import FIELDS, flat, numbers, write_numbered


@pytest.fixture(scope="module")
def datasets(tmp_path_factory):
    """Several records to a block, in some 30 blocks; a record to a block; and arrays."""
    small = write_numbered(tmp_path_factory.mktemp("small"), 500, padding=4000, shards=5)
    large = write_numbered(tmp_path_factory.mktemp("large"), 90, padding=40_000)
    index = tmp_path_factory.mktemp("index")
    files = [fl.open(folder, FIELDS, index=index) for folder in (small, large)]
    return [*files, fl.from_arrays({"n": np.arange(333)})]


OPTIONS = st.fixed_dictionaries(
    {
        "shuffle": st.sampled_from([True, True, False]),
        "seed": st.integers(0, 1 << 64),
        "epochs": st.integers(1, 2),
        "last": st.sampled_from(["short", "drop", "pad"]),
        "shuffle_pool": st.sampled_from(["1KB", "300KB", "700KB", "1GB"]),
        "shuffle_group": st.sampled_from([None, "1MB"]),
    }
)


def make_ranks(dataset, size, world, **options):
    tail = len(dataset) * options.get("epochs", 1) % size
    assume(options.get("last") != "short" or not 0 < tail < world)
    return [fl.Loader(dataset, size // world, shard=(r, world), **options) for r in range(world)]


def real_rows(batch):
    return (batch["n"][batch["_valid"]] if "_valid" in batch else batch["n"]).tolist()


def global_batches(ranks):
    return [sorted(flat(map(real_rows, step))) for step in zip(*ranks, strict=True)]


@given(st.integers(0, 2), st.integers(1, 8), st.integers(1, 12), st.integers(1, 4), OPTIONS)
def test_each_row_comes_once_in_the_same_step_on_any_world(
    datasets, which, world, batch_size, threads, options
):
    dataset, size = datasets[which], world * batch_size
    ranks = make_ranks(dataset, size, world, threads=threads, **options)
    steps = global_batches(ranks)
    assert steps == global_batches(make_ranks(dataset, size, 1, threads=1, **options))
    assert {len(rank) for rank in ranks} == {len(steps)}
    counts = np.bincount(flat(steps), minlength=len(dataset))
    total = len(dataset) * options["epochs"]
    assert counts.max() <= options["epochs"]
    assert counts.sum() == total - (total % size if options["last"] == "drop" else 0)


@settings(max_examples=20)
@given(st.integers(0, 2), st.sampled_from([1, 2, 3, 8]), st.sampled_from([1, 4, 6]), OPTIONS)
def test_resuming_from_every_step_on_another_world(datasets, which, before, after, options):
    dataset = datasets[which]
    ranks = make_ranks(dataset, 72, before, threads=1, **options)
    steps, states = [], [json.dumps(ranks[0].state_dict())]
    for _ in range(2):
        for step in zip(*ranks, strict=True):
            steps.append(sorted(flat(map(real_rows, step))))
            (state,) = {json.dumps(rank.state_dict()) for rank in ranks}
            states.append(state)
    for done, state in enumerate(states[: len(ranks[0]) + 1]):
        resumed = make_ranks(dataset, 72, after, threads=3, **options)
        for rank in resumed:
            rank.load_state_dict(json.loads(state))
        rest = global_batches(resumed)
        assert len(rest) == len(ranks[0]) - done % max(1, len(ranks[0]))
        assert rest == steps[done : done + len(rest)]


@given(st.integers(0, 2), st.integers(1, 60), st.integers(1, 60), OPTIONS)
def test_resuming_with_another_batch_size_loses_no_row(datasets, which, first, second, options):
    make = functools.partial(fl.Loader, datasets[which], **options | {"last": "short"})
    loader, resumed = make(first), make(second)
    head = numbers(itertools.islice(loader, 1))
    resumed.load_state_dict(loader.state_dict())
    expected = sorted([*range(len(datasets[which]))] * options["epochs"])
    assert sorted(flat(head + numbers(resumed))) == expected


@settings(max_examples=30)
@given(st.integers(0, 2), OPTIONS)
def test_a_batch_is_the_same_whatever_the_memory_or_the_way_to_it(datasets, which, options):
    make = functools.partial(
        fl.Loader, datasets[which], 9, shard=(1, 2), **options | {"last": "pad"}
    )
    batches = numbers(make())
    assert numbers(make(memory="3MB")) == batches
    assert numbers(map(make().batch_at, range(len(batches)))) == batches


def test_seeds_and_epochs_give_unrelated_orders(datasets):
    loaders = [fl.Loader(datasets[0], 500, shuffle=True, seed=seed) for seed in range(3)]
    orders = [flat(numbers(loader)) for loader in loaders for _ in range(3)]
    assert np.abs(np.corrcoef([*orders, range(500)]) - np.eye(10)).max() < 0.2


def test_data_that_fits_the_pool_is_shuffled_uniformly(datasets):
    loader = fl.Loader(datasets[0][14:18], 4, shuffle=True, epochs=2400)
    orders, counts = np.unique(numbers(loader), axis=0, return_counts=True)
    assert len(orders) == 24
    assert np.sum((counts - 100) ** 2 / 100) < 50  # Chi-squared with 23 degrees of freedom.


def test_sorted_classes_mix_and_ranks_read_only_their_share(tmp_path):
    dataset = fl.open(write_numbered(tmp_path, 200_000, padding=600, shards=8), FIELDS)
    size = sum(path.stat().st_size for path in tmp_path.iterdir())
    assert size > 3 * (32 << 20)
    options = {"shuffle": True, "shuffle_pool": "32MiB", "last": "drop"}
    ranks = [fl.Loader(dataset, 64, shard=(rank, 4), **options) for rank in range(4)]
    classes = [len({n // 200 for n in step}) for step in global_batches(ranks)]
    assert np.mean(classes) >= 0.9 * 1000 * (1 - 0.999**256)
    assert max(rank.stats()["bytes_read"] for rank in ranks) < 1.15 * size / 4
