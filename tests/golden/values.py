"""Arrays as the recorded cases spell them."""

import numpy as np

import feedline as fl


def load(value):
    if "indices" in value:
        indices = np.array(value["indices"], np.int64).reshape(-1, len(value["dense_shape"]))
        return fl.SparseArray(indices, load(value["values"]), tuple(value["dense_shape"]))
    if value["dtype"] == "bytes":
        return np.array([item.encode() for item in value["data"]], object).reshape(value["shape"])
    return np.array(value["data"], value["dtype"]).reshape(value["shape"])


def assert_same(actual, expected, atol=0):
    if isinstance(expected, fl.SparseArray):
        assert tuple(actual.dense_shape) == expected.dense_shape
        assert_same(actual.indices, expected.indices)
        actual, expected = actual.values, expected.values
    actual = np.asarray(actual, object if isinstance(actual, bytes) else None)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if atol and expected.dtype != object:
        np.testing.assert_allclose(actual.astype(float), expected.astype(float), rtol=0, atol=atol)
    else:
        np.testing.assert_array_equal(actual, expected)
