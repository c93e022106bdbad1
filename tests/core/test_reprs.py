"""A repr reads like the call that makes the object, and changes no key of stored things."""

import copy
import inspect
import pickle
import threading
from pathlib import Path

import numpy as np
import pytest

import feedline as fl
from feedline.datasets.stored.keys import key_of
from feedline.fields.cache_keys import cache_key_of
from feedline.loader.state import State
from feedline.transforms.op import Op

PUBLIC = {name: getattr(fl, name) for name in fl.__all__}


class Reading(fl.Transform):
    def __init__(self, place, *, on=None):
        super().__init__(on)

    def changes(self, batch, targets, draws):
        return {}


@pytest.mark.parametrize(
    "text",
    [
        "ChannelsFirst()",
        "RandomFlip(p=0.25, on=['left', 'right'])",
        "Resize((48, 64), mode='bicubic')",
        "Normalize([0.5, 0.25], 2, scale=1)",
        "Mixup(alpha=0.2, labels='label')",
        "RandomApply(0.5, Grayscale(), Solarize(threshold=100))",
        "OneOf([ToRGB(), RandomRot90()], ToRGB(), weights=(1, 2))",
        "Views({'small': [RandomCrop(16), RandomFlip()]})",
        "RandomClip(8, stride=2)",
        "RandomChoice(['a', 'b'], to='c')",
        "FilterObjects(len)",
        "Pad(None, on='it\\x1b[31m')",
        "Segments(4)",
        "Segments(4, overlap=1)",
        "Buckets('ids')",
        "Steps(Fixed('int64', (2,), default=[1, 2], key='a\\nb'), required=True)",
        "Lookup(Ragged('bytes'), {b'cat': 0, b'dog': 1}, buckets=3)",
        "Boxes(prefix='box/', mask=Mask())",
    ],
)
def test_a_repr_is_the_call_and_survives_copying(text):
    made = eval(text, dict(PUBLIC))
    assert repr(made) == repr(copy.copy(made)) == repr(pickle.loads(pickle.dumps(made))) == text


def test_every_transform_and_field_has_a_repr():
    kinds = [k for k in PUBLIC.values() if inspect.isclass(k) and issubclass(k, Op | fl.Field)]
    assert [kind for kind in kinds if kind.__repr__ is object.__repr__] == [fl.Field]


def test_defaults_are_left_out_even_if_they_were_given():
    made = fl.RandomResizedCrop(size=8, area=[0.08, 1.0], dtype=None, record=False)
    assert repr(made) == "RandomResizedCrop(8)"


def test_a_loader_shows_its_options_without_running_the_dataset():
    rows = fl.from_arrays({"n": np.arange(2000)}).map(lambda batch: 1 / 0)
    loader = fl.Loader(rows, np.int64(8), shuffle=True, seed=0)
    assert repr(loader) == "Loader(<Dataset of 2,000 rows>, 8, shuffle=True)"


def test_large_tables_are_shortened():
    lookup = fl.Steps(fl.Lookup(fl.Fixed("bytes"), [f"w{n}" for n in range(5000)]))
    assert repr(lookup).endswith("{b'w0': 0, b'w1': 1, b'w2': 2, <4,997 more>}))")
    normalize = fl.Normalize(np.zeros((64, 64), "f4"), [1] * 64, scale=1)
    assert repr(normalize) == (
        "Normalize(<float32 array of shape (64, 64)>, [1, 1, 1, <61 more>], scale=1)"
    )


@pytest.mark.parametrize("kind", [str, Path, str.encode, lambda url: {"from": [url]}])
@pytest.mark.parametrize(
    "url",
    [
        "https://me:SECRET@example.com/words",
        "https://example.com/words?sig=SECRET",
        "https://example.com/words?user=a@b&sig=SECRET",
        "s3://me:SECRET/and?SECRET@bucket/train@2",
        "s3://me:SECRET@SECRET@bucket/train@2",
    ],
)
def test_no_credential_of_a_url_is_shown(url, kind):
    assert "SECRET" not in repr(Reading(kind(url)))


def test_a_users_transform_neither_keeps_nor_prints_what_it_was_given():
    assert repr(pickle.loads(pickle.dumps(Reading(threading.Lock())))) == "Reading(<lock>)"
    assert repr(Reading("s3://bucket/train@2")) == "Reading('s3://bucket/train@2')"


def test_keys_of_fields_are_those_that_were_released_and_are_never_shortened():
    values = list(range(30))
    field = fl.Steps(fl.Fixed("int64", 30, default=values))
    assert cache_key_of(field) == f"Steps(Fixed('int64', (30,), default={values}))"
    assert cache_key_of(fl.Lookup(fl.Fixed("bytes"), ["cat", "dog"])) == (
        "Lookup(Fixed('bytes'), <2 words, d79e3bf7fe0d0b50>)"
    )


def test_keys_of_stored_results_are_those_from_before_transforms_had_reprs():
    assert key_of(fl.Lookup(fl.Fixed("bytes"), ["cat", "dog"]), 0).startswith("49365ab1")
    assert key_of(fl.RandomChoice(["a"], to="b"), 0).startswith("b1ba935d")


def test_a_users_key_that_is_made_of_reprs_tells_large_tables_apart(tmp_path):
    class Wrapped:
        def __init__(self, last):
            self.inner = fl.Lookup(fl.Fixed("int64"), dict.fromkeys(range(30), 0) | {30: last})
            self.needs, self.build = self.inner.needs, self.inner.build

        def cache_key(self):
            return repr(self.inner)

    with fl.Writer(tmp_path / "rows") as writer:
        writer.write({"n": 30})
    for last in 1, 2:
        assert fl.open(tmp_path / "rows", {"n": Wrapped(last)}).column("n").tolist() == [last]


def test_a_stored_result_does_not_depend_on_how_a_call_was_spelled(tmp_path):
    rows = fl.from_arrays({"n": np.arange(3)})
    rows.map(fl.Normalize(0, 1, scale=2, on="n")).cache(tmp_path)
    stored = sorted(tmp_path.iterdir())
    rows.map(fl.Normalize([0.0], [1.0], scale=2.0, on=["n"])).cache(tmp_path)
    assert sorted(tmp_path.iterdir()) == stored


def test_states_name_their_batching_as_they_always_have():
    rows = fl.from_arrays({"x": [[1, 2, 3], [4]]})
    buckets, segments = (
        State.from_dict(fl.Loader(rows, 1, batching=batching).state_dict()).batching
        for batching in (fl.Buckets("x"), fl.Segments(2))
    )
    assert buckets == "Buckets(by='x')"
    assert segments.startswith("Segments(steps=2, overlap=0) in ")
