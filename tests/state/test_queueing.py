import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import feedline as fl


def inputs(lengths):
    return ({"key": "k", "sequences": {"x": np.arange(length)}} for length in lengths)


@given(
    st.lists(st.integers(1, 12), max_size=12), st.integers(1, 4), st.integers(1, 5), st.booleans()
)
def test_a_batch_is_the_oldest_unfinished_inputs(lengths, unroll, batch_size, small):
    left, expected = {n: -(-length // unroll) for n, length in enumerate(lengths)}, []
    while len(oldest := list(left)[:batch_size]) >= (1 if small else batch_size):
        expected.append(oldest)
        left = {n: rest for n, count in left.items() if (rest := count - (n in oldest))}
    batches = fl.batch_sequences_with_states(
        inputs(lengths), {}, unroll, batch_size, allow_small_batch=small
    )
    assert [[i + 2**63 for i in batch.insertion_index.tolist()] for batch in batches] == expected


def test_endless_inputs_are_taken_only_as_rows_come_free():
    source = itertools.count(4)
    batches = fl.batch_sequences_with_states(inputs(source), {}, 2, 3)
    assert [batch.sequence.tolist() for batch in itertools.islice(batches, 3)] == [
        [0] * 3,
        [1] * 3,
        [2, 2, 0],
    ]
    assert next(source) == 8


def test_a_length_that_is_no_multiple():
    text = r"should be a multiple of: 3, but saw value: 4\. Consider setting pad=True\."
    with pytest.raises(fl.Error, match=text):
        next(fl.batch_sequences_with_states(inputs([4]), {}, 3, 1, pad=False))


def test_states_must_be_saved_as_they_were_declared():
    batches = fl.batch_sequences_with_states(inputs([4]), {"s": np.zeros(2, "f4")}, 2, 1)
    batch = next(batches)
    with pytest.raises(KeyError, match="no state 't'"):
        batch.save_state("t", np.zeros((1, 2), "f4"))
    with pytest.raises(fl.ArgumentError, match="float32, not float64"):
        batch.save_state("s", np.zeros((1, 2)))
    with pytest.raises(fl.ArgumentError, match="shape"):
        batch.save_state("s", np.zeros(2, "f4"))
    with pytest.raises(fl.Error, match="'s' was not saved"):
        next(batches)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"length": 4}, "length 4"),
        ({"length": -1}, "length -1"),
        ({"sequences": {"x": np.ones((3, 2))}}, "Make them alike"),
        ({"sequences": {"y": np.arange(3)}}, "has the names"),
        ({"sequences": {"x:0": np.arange(3)}}, "no colon"),
        (
            {"sequences": {"x": fl.SparseArray(np.array([[3]]), np.ones(1), (3,))}},
            "inside its dense shape",
        ),
        ({"key": None}, "must be a dict with"),
    ],
)
def test_bad_inputs(change, message):
    good, other = inputs([3, 3])
    with pytest.raises(fl.Error, match=message):
        list(fl.batch_sequences_with_states([good, other | change], {}, 2, 2))
