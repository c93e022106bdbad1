import re

import numpy as np
import pytest

import feedline as fl
from tests.golden.values import assert_same, load

CASES = "sqss.json"
NUMBERS = "sequence", "sequence_count", "length", "total_length"


def loaded(values):
    return {name: load(value) for name, value in values.items()}


def run(case):
    inputs = [
        given | {part: loaded(given[part]) for part in ("sequences", "context")}
        for given in case["inputs"]
    ]
    initial = loaded(case["initial_states"])
    for batch in fl.batch_sequences_with_states(inputs, initial, **case["params"]):
        yield batch
        for name in initial:
            batch.save_state(name, batch.state(name) + 1)


def check_keys(case, batch, expected, suffixes):
    for name in "key", "next_key":
        rows = zip(getattr(batch, name), expected[name], expected["insertion_order"], strict=True)
        for ours, theirs, number in rows:
            if case["params"]["make_keys_unique"]:
                stem = f"{theirs.partition(':')[0]}:{case['inputs'][number]['key']}"
                suffix = re.fullmatch(re.escape(stem) + r"(\d+)", ours.decode())[1]
                assert suffixes.setdefault(number, suffix) == suffix
            else:
                assert ours == theirs.encode()


def test_batches(case):
    if "error" in case:
        if case["error"]["kind"] == "duplicate_key":  # Keys need not be unique here.
            arrivals = {int(i) + 2**63 for batch in run(case) for i in batch.insertion_index}
            assert arrivals == set(range(len(case["inputs"])))
        else:
            with pytest.raises(fl.Error, match=f"input {case['error']['input']} "):
                list(run(case))
        return
    suffixes = {}
    for batch, expected in zip(run(case), case["batches"], strict=True):
        assert batch.batch_size == expected["batch_size"]
        check_keys(case, batch, expected, suffixes)
        for name in NUMBERS:
            assert_same(getattr(batch, name), np.array(expected[name], np.int32))
        assert [i + 2**63 for i in batch.insertion_index.tolist()] == expected["insertion_order"]
        states = {name: batch.state(name) for name in case["initial_states"]}
        for part, ours in (
            ("sequences", batch.sequences),
            ("context", batch.context),
            ("states", states),
        ):
            assert ours.keys() == expected[part].keys()
            for name, value in loaded(expected[part]).items():
                if isinstance(value, fl.SparseArray):
                    value.dense_shape = (batch.batch_size, *value.dense_shape[1:])
                assert_same(ours[name], value)
    assert len(set(suffixes.values())) == len(suffixes)
