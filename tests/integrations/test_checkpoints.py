"""States go through each checkpoint library as they are, and into the state of a fresh object."""

import io
import json

import numpy as np
import pytest

import feedline as fl
from tests.support.states import KINDS, advanced, carry, following, fresh

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is:UserWarning")


def through_json(states, templates, folder):
    return json.loads(json.dumps(states))


def through_torch_load(states, templates, folder):
    torch = pytest.importorskip("torch")
    torch.save(states, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True)


def through_distributed_checkpoint(states, templates, folder):
    pytest.importorskip("torch", "2.4")  # Before, it loaded into objects but not into plain dicts.
    checkpoint = pytest.importorskip("torch.distributed.checkpoint")
    checkpoint.save(states, checkpoint_id=folder)
    checkpoint.load(templates, checkpoint_id=folder)
    return templates


def through_orbax(states, templates, folder):
    with pytest.importorskip("orbax.checkpoint").StandardCheckpointer() as checkpointer:
        checkpointer.save(folder / "saved", states)
        checkpointer.wait_until_finished()
        return checkpointer.restore(folder / "saved", templates)


def through_orbax_without_a_target(states, templates, folder):
    return through_orbax(states, None, folder)


WAYS = [
    through_torch_load,
    through_distributed_checkpoint,
    through_orbax,
    through_orbax_without_a_target,
]


@pytest.mark.parametrize("through", [through_json, *WAYS])
def test_every_kind_of_loader_resumes_on_other_ranks(through, tmp_path):
    loaders = {kind: advanced(kind) for kind in KINDS}
    states = {kind: loader.state_dict() for kind, loader in loaders.items()}
    restored = through(states, {kind: fresh(kind, 1, 2).state_dict() for kind in KINDS}, tmp_path)
    for kind, loader in loaders.items():
        ranks = [fresh(kind, rank, 2) for rank in range(2)]
        for rank in ranks:
            rank.load_state_dict(restored[kind])
            assert rank.state_dict() == states[kind]
        assert following(*ranks) == following(loader)


@pytest.mark.parametrize("through", WAYS)
@pytest.mark.parametrize("library", ["numpy", "torch", "jax.numpy"])
@pytest.mark.parametrize("steps", [0, 3])
def test_carried_states_of_four_ranks_resume_on_two(through, library, steps, tmp_path):
    library = pytest.importorskip(library)

    initial = library.zeros(3, dtype=getattr(library, "bfloat16", "f2"))

    def new():
        return fl.CarriedState(h=initial)

    states = {}
    for rank in range(4):
        carry(loader := fresh("segments", rank, 4), carried := new(), steps)
        states |= {"loader": loader.state_dict(), f"rank {rank}": carried.state_dict()}
    templates = {name: new().state_dict() for name in states}
    restored = through(states, templates | {"loader": fresh("segments").state_dict()}, tmp_path)
    for rank in range(2):
        (loader := fresh("segments", rank, 2)).load_state_dict(restored["loader"])
        (carried := new()).load_state_dict(*(restored[f"rank {n}"] for n in range(4)))
        h = carried.read(loader.batch_at(steps))["h"]
        assert (type(h), h.dtype) == (type(initial), initial.dtype)
        carry(loader, carried, 4)


def test_a_carried_state_keeps_the_dtype_in_which_it_was_saved(tmp_path):
    first, second = (fresh("segments").batch_at(step) for step in range(2))
    (carried := fl.CarriedState(h=0)).save(first, h=np.full(4, 0.5))
    restored = fl.CarriedState(h=0)
    restored.load_state_dict(through_orbax(carried.state_dict(), restored.state_dict(), tmp_path))
    assert restored.read(second)["h"].tolist() == (0.5 * (second["_offset"] > 0)).tolist()


@pytest.mark.parametrize("saving", ["save", "async_save"])
def test_a_distributed_checkpoint_takes_the_objects_themselves(saving, tmp_path):
    checkpoint = pytest.importorskip("torch.distributed.checkpoint")
    # In 2.3, saving in the background needs a process group.
    torch = pytest.importorskip("torch", "2.4" if saving == "async_save" else None)
    old, new = (
        {"data": fl.for_torch(fresh("segments")), "carried": fl.CarriedState(h=torch.zeros(2))}
        for _ in range(2)
    )
    carry(*old.values(), 3)
    written = getattr(checkpoint, saving)(old, checkpoint_id=tmp_path)
    if saving == "async_save":
        written.result()
    checkpoint.load(new, checkpoint_id=tmp_path)
    assert new["data"].state_dict()["position"] == 3
    carry(*new.values(), 3)


def test_a_state_survives_being_put_on_a_jax_device():
    jax = pytest.importorskip("jax")
    state = advanced("mixed segments").state_dict()
    (loader := fresh("mixed segments")).load_state_dict(jax.device_put(state))
    assert loader.state_dict() == state
