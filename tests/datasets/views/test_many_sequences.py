"""`windows` and `pack` keep what they know of many rows in the cache, and give the same rows."""

import hashlib
import pickle

import numpy as np
import pytest

import feedline as fl
from feedline.loader.state import State
from tests.datasets.views.test_long_rows import peak_of
from tests.support.stretches import as_if_large

FIELDS = {name: fl.Steps(fl.Fixed("int64")) for name in ("x", "y")}
VIEWS = {
    "split": lambda d: d.select("x").pack(7, end=1),
    "split without end": lambda d: d.select("x").pack(2),
    "whole": lambda d: d.select("x").pack(6, split=False),
    "truncated": lambda d: d.select("x").pack(3, end=1, split=False, overflow="truncate"),
    "apart": lambda d: d.pack({"x": 4, "y": 3}, end={"y": 1}, overflow="truncate"),
    "windows": lambda d: d.select("x").windows({"x": [-1, 0]}),
    "but the last": lambda d: d.select("x").windows(steps=slice(None, -1), positions=True),
    "strided": lambda d: d.select("x").windows({"x": "future"}, steps=slice(-4, 9, 2)),
}
# Of the fingerprint and a shuffled epoch, from when each view held its arrays in memory.
DIGESTS = {
    "split": "3451548d5255",
    "split without end": "dc312bafdfe2",
    "whole": "20a271d8d383",
    "truncated": "195a4a5478aa",
    "apart": "848a4760736b",
    "windows": "106bcc9645d0",
    "but the last": "159c1e7d3b77",
    "strided": "368ac5fc44c6",
}


def opened(path, rows=700):
    lengths = np.arange(rows) ** 2 % 1009 % 7
    columns = {"x": lengths, "y": lengths[::-1] // 2}
    with fl.Writer(path / "t", shards=1) as writer:
        writer.write_batch(
            {n: fl.RaggedArray.from_lengths(np.arange(c.sum()), c) for n, c in columns.items()}
            | {"padding": np.zeros((rows, 200 * (rows < 1000) + 1), np.float32)}
        )
    return fl.open(path, FIELDS)


def digest_of(view):
    loader = fl.Loader(view, 50, shuffle=True, shuffle_pool="200KiB")
    hashed = hashlib.sha256(State.from_dict(loader.state_dict()).data.encode())
    for batch in loader:
        for name in sorted(batch):
            hashed.update(batch[name].tobytes())
    return hashed.hexdigest()[:12]


@pytest.mark.parametrize("large", [False, True])
@pytest.mark.parametrize("name", VIEWS)
def test_fingerprints_and_orders_stay_as_they_were(tmp_path, monkeypatch, name, large):
    dataset = opened(tmp_path / "a")
    if large:
        as_if_large(monkeypatch, 37)
    assert digest_of(pickle.loads(pickle.dumps(VIEWS[name](dataset)))) == DIGESTS[name]


@pytest.mark.parametrize("name", ["split", "apart", "strided"])
def test_a_view_is_made_in_little_memory_and_only_once(tmp_path, cache, monkeypatch, name):
    as_if_large(monkeypatch, 2000)
    dataset = opened(tmp_path / "a", rows := 150_000)
    VIEWS[name](dataset)  # This counts the tokens.
    stored = {path: path.stat().st_ino for path in cache.glob("arrays/*")}
    assert peak_of(lambda: VIEWS[name](fl.open(tmp_path / "a", FIELDS))) < 2 * rows
    assert {path: path.stat().st_ino for path in cache.glob("arrays/*")} == stored

    lengths, tokens = iter([9, 10]), dataset.select("x")
    other = {
        "split": lambda: tokens.pack(next(lengths)),
        "apart": lambda: dataset.pack({"x": next(lengths), "y": 9}),
        "strided": lambda: dataset.windows(steps=slice(next(lengths) - 8, None)),
    }
    assert peak_of(other[name]) < 6 * rows


@pytest.mark.parametrize(
    ("options", "message"),
    [({}, r"record 300 .*3 tokens and 'y' has 2"), ({"split": False}, r"record 200 .*9 tokens")],
)
def test_an_error_names_its_document_in_a_later_stretch(tmp_path, monkeypatch, options, message):
    as_if_large(monkeypatch)
    with fl.Writer(tmp_path / "a") as writer:
        for n in range(400):
            x = [1] * (9 if n == 200 else 3)
            writer.write({"x": x, "y": x[n == 300 :]})
    with pytest.raises(fl.Error, match=message):
        fl.open(tmp_path / "a", FIELDS).pack(8, **options)
