import itertools

import numpy as np
import pytest

import feedline as fl
from feedline.recipes import glyphs

PATCH = np.arange(12, dtype=np.float32).reshape(3, 4)


@pytest.fixture
def source(tmp_path):
    (tmp_path / "a-empty").touch()
    with fl.Writer(tmp_path / "b") as writer:
        for n in range(1000):
            writer.write(
                {"height": 3, "width": 4, "patch": PATCH, "label": n % 20, "label_weight": 2.0}
            )
    return tmp_path


def test_evaluation_is_one_plain_pass(source):
    batches = list(glyphs.batches(source, training=False, batch_size=600))
    assert [len(labels) for _, labels in batches] == [600, 400]
    features, labels = batches[0]
    assert (features["patch"] == PATCH).all()
    assert labels.tolist() == list(range(20)) * 30
    assert features["weight"].dtype == np.float32
    assert features["weight"][:3].tolist() == [1, 0.5, 1]


def test_given_weights_replace_the_default(source):
    options = {"label_weights": "CLEF_TREBLE=3,UNKNOWN_TYPE=0", "use_included_label_weight": True}
    features, _ = next(glyphs.batches(source, training=False, **options))
    assert features["weight"][:3].tolist() == [0, 2, 6]


@pytest.mark.parametrize("text", ["NONE=1,NONE=2", "NOTE=1", "NONE", "NONE=x", "NONE=1, FLAT=2"])
def test_bad_weights(text):
    with pytest.raises(fl.ArgumentError, match="label_weights"):
        glyphs.parse_label_weights(text)


def test_training_repeats_the_same_limited_rows_with_a_short_batch_each_epoch(source):
    batches = [
        labels for _, labels in itertools.islice(glyphs.batches(source, limit=10, batch_size=8), 4)
    ]
    assert list(map(len, batches)) == [8, 2, 8, 2]
    first, second = np.concatenate(batches).reshape(2, 10).tolist()
    assert sorted(first) == sorted(second) == list(range(10))
    assert first != second


def test_shifts_repeat_the_edge(source):
    features, _ = next(glyphs.batches(source, batch_size=1000, max_rotation_degrees=0))
    rows, counts = np.unique(features["patch"][:, 0], axis=0, return_counts=True)
    assert rows.tolist() == [[0, 0, 1, 2], [0, 1, 2, 3], [1, 2, 3, 3]]
    assert counts.tolist() == pytest.approx([250, 500, 250], abs=50)


def test_rotation_is_small_and_differs_by_row(source):
    features, _ = next(glyphs.batches(source, x_shift_probability=0))
    assert 0.01 < np.abs(features["patch"] - PATCH).max() < 1
    assert len(np.unique(features["patch"], axis=0)) == 32


def test_bad_data(source):
    with fl.Writer(source / "c") as writer:
        writer.write({"patch": PATCH, "label": 20})
    with pytest.raises(fl.DataError, match=r"c, record 0 .*'label' is 20"):
        list(glyphs.batches(source, training=False))
    for name in "a-empty", "c":
        with pytest.raises(fl.DataError, match="'height' and 'width'"):
            glyphs.patch_size(source / name)
