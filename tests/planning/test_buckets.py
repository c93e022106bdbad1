import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import feedline as fl
from tests.support.numbered import flat

LENGTHS = np.random.default_rng(0).integers(32, 1025, 3001)
TEXTS = fl.from_arrays(
    {
        "x": fl.RaggedArray.from_lengths(np.ones(LENGTHS.sum(), "u1"), LENGTHS),
        "n": np.arange(3001),
        "size": LENGTHS,
    }
)


def padding(loader):
    masks = [batch["_mask/x"] for batch in loader]
    return 1 - sum(mask.sum() for mask in masks) / sum(mask.size for mask in masks)


@pytest.mark.parametrize("dataset", [TEXTS, fl.mix([TEXTS[:1000], TEXTS[1000:]], [2, 1])])
@pytest.mark.parametrize("by", ["x", "size"])
def test_buckets_cut_the_padding_in_every_epoch(dataset, by):
    padded = dataset.map(fl.Pad(None, on="x"))
    options = {"shuffle": True, "epochs": 3}
    assert padding(fl.Loader(padded, 32, **options)) > 0.45
    assert padding(fl.Loader(padded, 32, batching=fl.Buckets(by), **options)) < 0.06


@settings(max_examples=25)
@given(st.integers(1, 40), st.integers(1, 3), st.integers(1, 60), st.integers(1, 2), st.booleans())
def test_each_row_comes_once_on_any_world_and_after_any_resume(
    batch_size, world, other, epochs, shuffle
):
    options = {"batching": fl.Buckets("x"), "shuffle": shuffle, "epochs": epochs, "last": "pad"}

    def rows(*loaders):
        return [
            sorted(flat(b["n"][b["_valid"]].tolist() for b in step))
            for step in zip(*loaders, strict=True)
        ]

    dataset = TEXTS[:700]
    steps = rows(fl.Loader(dataset, batch_size * world, **options))
    assert sorted(flat(steps)) == sorted([*range(700)] * epochs)
    assert (
        rows(*(fl.Loader(dataset, batch_size, shard=(r, world), **options) for r in range(world)))
        == steps
    )
    list(itertools.islice(stopped := fl.Loader(dataset, batch_size * world, **options), 4))
    for size in batch_size * world, other:
        (resumed := fl.Loader(dataset, size, **options)).load_state_dict(stopped.state_dict())
        rest = rows(resumed)
        assert (
            rest == steps[4:]
            if size == batch_size * world
            else sorted(flat(rest)) == sorted(flat(steps[4:]))
        )
