"""Stored outlines of each version still serve. Never regenerate these files."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest

import feedline as fl
from tests.formats.orders import open_episodes

HERE = Path(__file__).parent
FIELDS = {
    "depth": fl.Steps(fl.Fixed("float32", 5000)),
    "pixels": fl.Steps(fl.Fixed("int64", 2000)),
    "frame": fl.Steps(fl.Raw("uint8", 1000)),
    "cloud": fl.Steps(fl.Ragged("float32")),
    "n": fl.Fixed("int64"),
}


def copied(stored, tmp_path):
    shutil.copytree(HERE / stored, folder := tmp_path / "copy")
    os.utime(folder / "episodes.gz", ns=(0, 0))  # Git keeps no times, and a name depends on one.
    return folder


def outlines_in(*folders):
    found = (path for folder in folders for path in folder.rglob("*outline?"))
    return {path: path.stat().st_mtime_ns for path in found}


def test_version_2_serves_without_a_pass_over_the_data(tmp_path, cache):
    folder = copied("v2/outlines", tmp_path)
    stored = outlines_in(folder)
    windows = fl.open(folder / "episodes.gz", FIELDS, index=folder / "index").windows()
    assert not list(cache.glob("inflated/*"))
    for row, (n, t) in zip(windows, np.ndindex(2, 8), strict=True):
        assert row["n"] == n
        assert np.array_equal(row["depth"], np.full(5000, 10 * n + t + 0.5))
        assert np.array_equal(row["pixels"], np.arange(2000) % 4 * 100 + 10 * n + t)
        assert np.array_equal(row["frame"], np.full(1000, 10 * n + t))
        assert np.array_equal(row["cloud"], np.full(100 * t, n))
    assert outlines_in(folder, cache) == stored


@pytest.mark.parametrize("lose", [Path.unlink, lambda path: path.write_bytes(bytes(1177))])
def test_records_stand_in_for_outlines_of_version_1_that_are_lost(tmp_path, lose):
    folder = copied("v1/steps", tmp_path)
    windows = open_episodes(folder, folder / "index").windows()
    (outlines,) = outlines_in(folder)
    assert outlines.name.endswith("outline1")
    lose(outlines)
    assert [row["frame"][-1] == row["t"] for row in windows] == [True] * 27


def test_outlines_of_version_1_that_hold_large_lists_are_replaced(tmp_path):
    folder = copied("v1/float_steps", tmp_path)
    fields = {"depth": FIELDS["depth"]}
    windows = fl.open(folder / "episodes.gz", fields, index=folder / "index").windows()
    assert [row["depth"][-1] for row in windows] == list(range(4))
    assert sorted(path.name[-8:] for path in outlines_in(folder)) == ["outline1", "outline2"]


def test_fine_outlines_of_version_2_serve(tmp_path, cache):
    folder = copied("v2/fine_outlines", tmp_path)
    (outlines,) = stored = outlines_in(folder)
    assert outlines.suffix == ".feedline-fine-outline2"
    fields = {"sensor17": fl.Steps(fl.Fixed("float32", 100))}  # For all 24, records are read whole.

    def read():
        windows = fl.open(folder / "episodes.gz", fields, index=folder / "index").windows()
        for row, (n, t) in zip(windows, np.ndindex(2, 8), strict=True):
            assert np.array_equal(row["sensor17"], np.full(100, 1700 + 10 * n + t))

    read()
    assert outlines_in(folder, cache) == stored
    # That they were read shows in that damage is noticed, and they are made again.
    outlines.write_bytes(spoilt := bytes(outlines.stat().st_size))
    read()
    assert outlines.read_bytes() != spoilt
