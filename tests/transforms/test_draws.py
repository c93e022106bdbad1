import numpy as np
import pytest

import feedline as fl

ROWS = fl.from_arrays({"n": np.arange(4000)})


def noisy(batch, rng):
    return batch | {f"u{len(batch)}": rng.uniform(-1, 3, (2,))}


def by_row(*loaders, name="u1"):
    batches = [batch for loader in loaders for batch in loader]
    order = np.argsort(np.concatenate([batch["n"] for batch in batches]))
    return np.concatenate([batch[name] for batch in batches])[order]


def test_draws_belong_to_the_row_the_epoch_and_the_seed():
    dataset = ROWS.map(noisy)
    loader = fl.Loader(dataset, 100, threads=1)
    first = by_row(loader)
    ranks = [fl.Loader(dataset, 8, shuffle=True, shard=(r, 2), threads=3) for r in range(2)]
    assert np.array_equal(by_row(*ranks), first)
    for other in by_row(loader), by_row(fl.Loader(dataset, 100, seed=1)):
        assert abs(np.corrcoef(first.ravel(), other.ravel())[0, 1]) < 0.05


@pytest.mark.parametrize(("a", "b"), [(0.2, 0.2), (1, 1), (2, 7.5), (0.01, 3), (400, 300)])
def test_beta_draws_are_distributed_as_numpys(a, b):
    (batch,) = fl.Loader(ROWS.map(lambda _, rng: {"x": rng.beta(a, b, 5)}), 4000)
    theirs = np.sort(np.random.default_rng(0).beta(a, b, 200_000))
    places = np.searchsorted(theirs, np.sort(batch["x"].ravel())) / len(theirs)
    assert np.abs(places - np.linspace(0, 1, len(places))).max() < 0.015


def test_a_function_listed_twice_draws_twice():
    (batch,) = fl.Loader(ROWS.map(noisy, noisy), 4000)
    assert abs(np.corrcoef(batch["u1"].ravel(), batch["u2"].ravel())[0, 1]) < 0.05


def test_outside_a_loader_each_access_draws_afresh():
    dataset = ROWS.map(noisy)
    assert dataset[0]["u1"][0] != dataset[0]["u1"][0]


def test_distributions():
    def draw(batch, rng):
        return {"u": rng.uniform(-1, 3), "i": rng.integers(2, 6), "z": rng.normal(5, 2)}

    (batch,) = fl.Loader(ROWS.map(draw), 4000)
    assert np.histogram(batch["u"], 4, (-1, 3))[0] == pytest.approx([1000] * 4, rel=0.1)
    assert np.bincount(batch["i"]) == pytest.approx([0, 0, *[1000] * 4], rel=0.1)
    assert (batch["z"].mean(), batch["z"].std()) == pytest.approx((5, 2), rel=0.05)


def test_bounds_that_differ_by_row_must_say_so():
    def draw(axes):
        return ROWS[:4].map(lambda b, rng: {"i": rng.integers(b["n"][axes], b["n"][axes] + 1, 4)})

    assert next(iter(fl.Loader(draw(np.s_[:, None]), 4)))["i"].tolist() == [
        [n] * 4 for n in range(4)
    ]
    with pytest.raises(fl.ArgumentError, match="all 2 axes"):
        list(fl.Loader(draw(np.s_[:]), 4))
