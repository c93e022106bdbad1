import numpy as np
import pytest

import feedline as fl
from feedline.recipes import rnn

ROWS = [
    {"x": np.ones((n, 2), "f4"), "y": np.arange(n), "city": n, "name": f"row {n}"} for n in (3, 1)
]
OPTIONS = {"sequence_columns": ["x"], "num_units": [4, 5], "num_unroll": 2, "batch_size": 2}


def test_training_takes_labels_context_and_a_key():
    more = {"context_columns": ["city"], "label_column": "y", "key_column": "name"}
    batch = next(rnn.read_batch(ROWS, **OPTIONS, **more))
    assert batch.sequences["__labels__"].tolist() == [[0, 1], [0, 0]]
    assert batch.context["city"].tolist() == [3, 1]
    assert batch.key.tolist() == [b"00000_of_00002:row 3", b"00000_of_00001:row 1"]
    assert (
        batch.state("rnn_cell_state_1_h").shape == batch.state("rnn_cell_state_1_c").shape == (2, 5)
    )


def test_prediction_takes_no_labels_and_makes_keys_unique():
    batch = next(
        rnn.read_batch(ROWS, **OPTIONS, mode="predict", label_column="absent", cell="plain")
    )
    assert list(batch.sequences) == ["x"]
    assert len({key.partition(b":")[2] for key in batch.key}) == 2
    np.testing.assert_array_equal(
        batch.state("rnn_cell_state_0"), np.zeros((2, 4), "f4"), strict=True
    )


@pytest.mark.parametrize("more", [{}, {"label_column": "z"}, {"label_column": "y", "mode": "fit"}])
def test_a_missing_column_or_mode(more):
    with pytest.raises(fl.ArgumentError, match="column"):
        next(rnn.read_batch(ROWS, **OPTIONS, **more))
