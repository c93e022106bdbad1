import importlib.util
import json

import numpy as np
import pytest

import feedline as fl
from tests.support.numbered import FIELDS, numbers, write_numbered
from tests.support.processes import output_of, start_ranks
from tests.support.states import carry, fresh


@pytest.mark.skipif(not importlib.util.find_spec("accelerate"), reason="it is not installed")
@pytest.mark.filterwarnings("ignore:torch.distributed is:UserWarning")
def test_two_processes_train_validate_and_resume_as_one_would(tmp_path):
    dataset = fl.open(write_numbered(tmp_path / "data", 53), FIELDS)
    loader, weight = fl.Loader(dataset, 12, shuffle=True, last="drop"), 0
    expected = [sorted(rows) for _ in range(2) for rows in numbers(loader)]
    for x in np.array(expected) / 50:
        weight -= 0.1 * (2 * (weight * x - 1) * x).mean()
    ranks = start_ranks(2, "-m", "tests.integrations.jobs.accelerated", tmp_path)
    try:
        for rank in ranks:
            whole, within, at_the_end = json.loads(output_of(rank).splitlines()[-1])
            assert whole == [expected, [list(range(53))] * 2, pytest.approx(weight)]
            assert within == [expected[3:], [list(range(53))], whole[2]]
            assert at_the_end == [expected[4:], [list(range(53))], whole[2]]
    finally:
        for rank in ranks:
            rank.kill()

    import torch.distributed.checkpoint

    segments, carried = fl.for_torch(fresh("segments")), fl.CarriedState(h=torch.zeros(2))
    states = {f"carried {rank}": carried.state_dict() for rank in range(2)}
    everything = {"data": segments, **states}
    torch.distributed.checkpoint.load(everything, checkpoint_id=tmp_path / "distributed")
    carried.load_state_dict(*states.values())
    assert segments.state_dict()["position"] == 3
    carry(segments, carried, 4)
