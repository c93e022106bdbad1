"""slim's item handlers, each spelled as the manual's porting table says."""

import base64

import numpy as np
import pytest

import feedline as fl
from tests.golden.values import assert_same, load

CASES = "handlers.json"


class Port:
    """Gives each handler a field, and a function that turns a row's value into slim's form."""

    def __init__(self, case):
        self.lists = case.get("sequence_features", {})
        self.specs = case["features"] | self.lists

    def __call__(self, kind, **arguments):
        return getattr(self, kind)(**arguments)

    def feature(self, key, shape=None):
        spec = self.specs[key]
        if spec["kind"] == "VarLen":
            field = fl.Ragged(spec["dtype"], key=key)
        else:
            default = spec.get("default") if spec["kind"] == "FixedLen" else None
            field = fl.Fixed(
                spec["dtype"], spec["shape"] if shape is None else shape, default=default, key=key
            )
        if key in self.lists or spec["kind"] == "FixedLenSequence":
            required = (
                spec["kind"] != "VarLen" and key in self.lists and not spec.get("allow_missing")
            )
            return fl.Steps(field, required=required, listed=key in self.lists)
        return field

    def Tensor(self, tensor_key, shape_keys=None, shape=None, default_value=0):
        spec = self.specs[tensor_key]
        shape = shape if shape_keys is None else shape_keys
        if tensor_key in self.lists or shape is None:
            return self.feature(tensor_key), lambda value: reshaped(
                dense(value, default_value), shape
            )
        if spec["kind"] == "FixedLen" and shape_keys is None and -1 not in shape:
            return self.feature(tensor_key, shape), keep
        if spec["kind"] == "VarLen" and shape_keys is None and shape[:1] == [-1]:
            return fl.Ragged(spec["dtype"], shape[1:], key=tensor_key), keep
        if spec.get("default") is not None:
            return self.feature(tensor_key), lambda value: reshaped(value, shape)
        return fl.Fixed(spec["dtype"], shape, key=tensor_key), keep

    def LookupTensor(self, tensor_key, table, shape_keys=None, shape=None, default_value=""):
        hole = (
            table["keys"].index(default_value)
            if default_value in table["keys"]
            else table["default"]
        )
        field, finish = self.Tensor(tensor_key, shape_keys, shape, hole)
        return fl.Lookup(field, table["keys"], default=table["default"]), finish

    def BackupHandler(self, handler, backup):
        (first, finish), (second, _) = self(**handler), self(**backup)
        return fl.FirstOf(first, second), finish

    def BoundingBox(self, keys=None, prefix=""):
        return fl.Boxes(prefix, key=keys), keep

    def BoundingBoxSequence(self, keys=None, prefix=None, return_dense=True, default_value=-1.0):
        return fl.Steps(fl.Boxes(prefix, key=keys)), padding(return_dense, default_value)

    def KeypointsSequence(self, keys=None, prefix=None, return_dense=True, default_value=-1.0):
        return fl.Steps(fl.Keypoints(prefix, key=keys)), padding(return_dense, default_value)

    def NumBoxesSequence(self, keys, check_consistency=True):
        keys = [keys] if isinstance(keys, str) else keys
        if check_consistency and all(self.specs[key]["dtype"] == "float32" for key in keys):
            return fl.Steps(fl.Boxes(key=(keys * 4)[:4])), lambda value: value.lengths
        return self.feature(keys[0]), lambda value: value.lengths

    def SparseTensor(
        self,
        indices_key="indices",
        values_key="values",
        shape_key=None,
        shape=None,
        densify=False,
        default_value=0,
    ):
        size = shape_key or shape or 1 << 30
        keys = {"index_key": indices_key, "value_key": values_key}
        field = fl.Sparse(self.specs[values_key]["dtype"], size, **keys, sort=False)
        return field, (lambda value: value.to_dense(default_value)) if densify else keep

    def Image(
        self,
        image_key="image/encoded",
        format_key="image/format",
        repeated=False,
        dct_method="",
        dtype="uint8",
        channels=3,
        shape=None,
    ):
        field = fl.Image(
            key=image_key,
            format_key=format_key,
            default_format=self.specs[format_key].get("default"),
            decode="fast" if dct_method == "INTEGER_FAST" else "exact",
            dtype=dtype,
            channels=channels,
            shape=shape,
        )
        if repeated:
            return fl.Steps(field, required=True), lambda value: dense(value, 0)
        return field, keep


def keep(value):
    return value


def dense(value, fill):
    if isinstance(value, list):  # Frames of several sizes.
        return fl.RaggedArray.from_lengths(value, [len(value)]).to_dense()[0]
    return (
        value.to_dense(fill.encode() if isinstance(fill, str) else fill)
        if isinstance(value, fl.RaggedArray)
        else value
    )


def reshaped(value, shape):
    return value if shape is None else np.reshape(value, shape)


def padding(return_dense, fill):
    def sparse(value):
        real = fl.RaggedArray(np.ones(value.values.shape, bool), value.offsets).to_dense()
        return fl.SparseArray(np.argwhere(real), value.values.reshape(-1), real.shape)

    return (lambda value: value.to_dense(fill)) if return_dense else sparse


def decode(case, records):
    """Return the items of each record, from one batch."""
    port = Port(case)
    items = {name: port(**handler) for name, handler in case["items"].items()}
    fl.parse(records, {key: port.feature(key) for key in port.specs})  # slim parses every spec.
    columns = {
        name: fl.parse(records, {"x": field}).popitem()[1] for name, (field, _) in items.items()
    }
    return [
        {name: items[name][1](column[i]) for name, column in columns.items()}
        for i in range(len(records))
    ]


def check(case, row, record):
    assert row.keys() == record["outputs"].keys()
    for name, value in record["outputs"].items():
        expected = load(value)
        if "sparse_shape_is_count" in case.get("quirks", []) and "indices" in value:
            expected.dense_shape = row[name].dense_shape
        assert_same(row[name], expected, case.get("atol", 0))


def test_each_record_alone(case):
    for record in case["records"]:
        serialized = [base64.b64decode(record["serialized"])]
        if "error" in record:
            with pytest.raises(fl.Error):
                decode(case, serialized)
        else:
            check(case, decode(case, serialized)[0], record)


def test_the_good_records_in_one_batch(case):
    good = [record for record in case["records"] if "outputs" in record]
    if any(
        "shape_key" in name or name == "shape" for item in case["items"].values() for name in item
    ):
        # The rows of one array share a shape.
        shapes = [
            [v.get("shape") or v.get("dense_shape") for v in r["outputs"].values()] for r in good
        ]
        good = [record for record, shape in zip(good, shapes, strict=True) if shape == shapes[0]]
    rows = decode(case, [base64.b64decode(record["serialized"]) for record in good])
    for row, record in zip(rows, good, strict=True):
        check(case, row, record)
