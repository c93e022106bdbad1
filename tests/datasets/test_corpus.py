"""Real files against what TensorFlow reads from them."""

import hashlib
import struct

import pytest

import feedline as fl
from tests.support.corpus import CORPUS, EXPECTED, needs_corpus

pytestmark = needs_corpus
DTYPES = {"bytes": "bytes", "float": "float32", "int64": "int64", None: "bytes"}


def leaves(column):
    while isinstance(column, fl.RaggedArray):
        column = column.values
    return column.reshape(-1)


def summary(batches, name):
    digest, count = hashlib.sha256(), 0
    for batch in batches:
        values = leaves(batch[name])
        count += len(values)
        if values.dtype == object:
            digest.update(b"".join(struct.pack("<Q", len(value)) + value for value in values))
        else:
            digest.update(values.tobytes())
    return count, digest.hexdigest()


@pytest.mark.parametrize("name", EXPECTED)
def test_payloads(name):
    dataset = fl.open(CORPUS / name, {"record": fl.Payload(), "row": fl.RowId()})
    batches = fl.Loader(dataset, 50, shuffle=True)
    shuffled = sorted(pair for b in batches for pair in zip(b["row"], b["record"], strict=True))
    for records in [record for _, record in shuffled], list(fl.read_records(CORPUS / name)):
        assert len(records) == EXPECTED[name]["records"]
        assert hashlib.sha256(b"".join(records)).hexdigest() == EXPECTED[name]["sha256"]


@pytest.mark.parametrize("declare", [False, True])
@pytest.mark.parametrize("name", [n for n, entry in EXPECTED.items() if entry["kind"] != "other"])
def test_values(tmp_path, name, declare):
    (path := tmp_path / "alone").symlink_to(CORPUS / name)  # Away from any TFDS metadata.
    entry = EXPECTED[name]
    plain, lists = entry.get("features") or entry["context"], entry.get("feature_lists", {})
    fields = {key: fl.Ragged(DTYPES[found["type"]]) for key, found in plain.items()}
    fields |= {key: fl.Steps(fl.Ragged(DTYPES[found["type"]])) for key, found in lists.items()}
    dataset = fl.open(path, fields if declare else None)
    assert declare or len(dataset.fields) == entry["key_count"]
    batches = list(fl.Loader(dataset, 37))
    for key, found in (plain | lists).items():
        assert summary(batches, key) == (found["total_values"], found["sha256"]), key
    for key, found in lists.items():
        assert sum(batch[key].lengths.sum() for batch in batches) == found["total_steps"]
