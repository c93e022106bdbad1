"""Stored states of version 3, and older ones in checkpoints. Never regenerate these files."""

import itertools
import json
from pathlib import Path

import numpy as np
import pytest

import feedline as fl
from tests.formats.segment_orders import cells, loader
from tests.formats.test_segment_states import STORED
from tests.support.states import KINDS, advanced, carry, following, fresh

FOLDER = Path(__file__).parent / "v3"
STATES = json.loads((FOLDER / "states.json").read_text())


@pytest.mark.parametrize("kind", KINDS)
def test_the_same_state_is_written_and_the_same_rows_follow_it(kind):
    assert advanced(kind).state_dict() == STATES[kind]["state"]
    (resumed := fresh(kind)).load_state_dict(STATES[kind]["state"])
    assert following(resumed) == STATES[kind]["rest"]


def test_a_stored_carried_state_goes_on_and_a_damaged_one_is_refused():
    state = {"version": 3, "states": np.fromfile(FOLDER / "carried", np.uint8), "stride": 4}
    (resumed := fresh("segments")).set_epoch(0, step=3)
    (carried := fl.CarriedState(h=np.zeros(2, "f4"))).load_state_dict(state)
    carry(resumed, carried, 3)
    for states in state["states"][:-1], state["states"][1:], None, {}:
        with pytest.raises(fl.ArgumentError, match="damaged"):
            carried.load_state_dict(state | {"states": states})


@pytest.mark.filterwarnings("ignore:torch.distributed is:UserWarning")
def test_a_distributed_checkpoint_of_version_1_loads_in_place(tmp_path):
    checkpoint = pytest.importorskip("torch.distributed.checkpoint")
    case, resumed = STORED["v1"]["endless"], loader("endless", 0, 1)
    checkpoint.save({"data": case["state"]}, checkpoint_id=tmp_path)
    checkpoint.load({"data": resumed}, checkpoint_id=tmp_path)
    assert list(map(cells, itertools.islice(resumed, 3))) == case["rest"][:3]


def test_a_state_of_version_2_that_has_lost_its_own_keys_is_refused():
    resumed, state = loader("one epoch", 0, 1), STORED["v2"]["one epoch"]["state"]
    with pytest.raises(fl.ArgumentError, match="no valid"):
        resumed.load_state_dict({name: state[name] for name in resumed.state_dict()})
