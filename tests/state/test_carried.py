import itertools
import pickle

import numpy as np
import pytest

import feedline as fl
from tests.support.sequences import in_memory

LENGTHS = [9, 31, 4, 17, 1, 26, 12, 8, 20]
SEQUENCES = in_memory(LENGTHS)


def loaders(world, batch_size, **options):
    options |= {"batching": fl.Segments(4), "shuffle": True}
    return [fl.Loader(SEQUENCES, batch_size, shard=(r, world), **options) for r in range(world)]


@pytest.fixture(scope="module")
def lstm():
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    model = torch.nn.LSTM(2, 5, batch_first=True)

    def run(x, h=None, c=None):
        state = None if h is None else (h[None], c[None])
        outputs, (h, c) = model(torch.tensor(x).float() / 10, state)
        return outputs.detach().numpy(), {"h": h[0], "c": c[0]}

    return run, lambda: fl.CarriedState(h=torch.zeros(5), c=torch.zeros(5))


def run_ranks(run, ranks, states, outputs, steps=None):
    for loader, carried in zip(ranks, states, strict=True):
        for batch in itertools.islice(loader, steps):
            before = carried.read(batch)
            assert not before["h"].requires_grad
            found, after = run(batch["x"], **before)
            carried.save(batch, **after)
            outputs.update(
                zip(map(tuple, batch["x"][batch["_mask"]]), found[batch["_mask"]], strict=True)
            )


def assert_whole(run, outputs):
    for n, length in enumerate(LENGTHS):
        expected = run(SEQUENCES[n]["x"][None])[0][0]
        np.testing.assert_allclose([outputs[n, t] for t in range(length)], expected, atol=1e-6)


@pytest.mark.parametrize("world", [1, 3])
def test_an_lstm_over_segments_equals_one_over_whole_sequences(lstm, world):
    (run, new_state), outputs = lstm, {}
    run_ranks(run, loaders(world, 2), [new_state() for _ in range(world)], outputs)
    assert_whole(run, outputs)


def test_a_save_on_four_ranks_resumes_on_two(lstm):
    (run, new_state), outputs = lstm, {}
    run_ranks(run, ranks := loaders(4, 1), states := [new_state() for _ in range(4)], outputs, 3)
    saved = pickle.loads(pickle.dumps([state.state_dict() for state in states]))
    resumed, states = loaders(2, 2), [new_state() for _ in range(2)]
    for loader, state in zip(resumed, states, strict=True):
        loader.load_state_dict(ranks[0].state_dict())
        state.load_state_dict(*saved)
    run_ranks(run, resumed, states, outputs)
    assert_whole(run, outputs)


@pytest.mark.parametrize("library", ["numpy", "jax.numpy", "torch"])
def test_states_stay_in_their_framework(library):
    library = pytest.importorskip(library)
    carried = fl.CarriedState(count=np.float32(10))
    for number, batch in enumerate(loaders(1, 3, epochs=2)[0]):
        count = carried.read(batch)["count"]
        assert count.tolist() == (10 + batch["_offset"] // 4).tolist()
        assert isinstance(count, type(library.ones(1)) if number else np.ndarray)
        carried.save(batch, count=library.asarray(count) + 1)
        carried.load_state_dict(carried.state_dict())


def test_a_state_that_was_not_saved_is_an_error():
    first, second, third = itertools.islice(
        fl.Loader(SEQUENCES[1:2], 1, batching=fl.Segments(4)), 3
    )
    carried = fl.CarriedState(h=np.zeros(2), c=np.zeros(2))
    carried.save(first, h=np.ones((1, 2)))
    with pytest.raises(fl.Error, match="'c' was not saved"):
        carried.read(second)
    carried.save(first, c=(reused := np.ones((1, 2))))
    reused[:] = 5
    assert carried.read(second)["c"].tolist() == [[1, 1]]
    with pytest.raises(fl.Error, match="step 8, but the state 'h' was not saved"):
        carried.read(third)
    with pytest.raises(fl.ArgumentError, match=r"shape \(1, 2\)"):
        carried.save(second, h=np.ones(2))
    with pytest.raises(KeyError, match="no state 'g'"):
        carried.save(second, g=np.ones((1, 2)))
    with pytest.raises(fl.ArgumentError, match="same shape"):
        fl.CarriedState(h=np.zeros(3), c=np.zeros(2)).load_state_dict(carried.state_dict())
