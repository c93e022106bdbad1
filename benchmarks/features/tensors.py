"""Serialized tensors, ragged raw arrays and writing by fields, in rows a second:"""

import numpy as np
import tensorflow as tf

import feedline as fl
from benchmarks.features.case import (
    RANDOM,
    Case,
    Fixed,
    mapped,
    ragged,
    records,
    stepping,
    unchanged,
)
from benchmarks.measure import drain

BYTES = {"x": Fixed((), tf.string)}


def cases(folder):
    for label, rows, longest, width in ("small", 8000, 4, 4), ("large", 1000, 200, 80):
        dense = RANDOM.random((rows, longest, width), np.float32)
        varying = ragged(rows, longest, lambda n, w=width: RANDOM.random((n, w), np.float32))
        yield from reading(folder / label, label, dense, varying)
        yield from writing(str(folder / "written"), label, dense[: rows // 4], varying[: rows // 4])


def reading(folder, label, dense, varying):
    width = dense.shape[2]

    def case(name, field, column, theirs):
        with fl.Writer(folder / name, {"x": field}, shards=4) as writer:
            writer.write_batch({"x": column})
        paths = list(map(str, writer.paths))
        dataset = fl.open(paths, {"x": field})
        return stepping(f"{name}, {label}", dataset, unchanged, 64, theirs(paths))

    def tensors(spec, bare=False):
        """A loop within each batch is up to three times as quick as a map over the rows."""

        def one(value):
            return tf.ensure_shape(tf.io.parse_tensor(value, spec.dtype), spec.shape)

        def parse(batch):
            values = batch if bare else tf.io.parse_example(batch, BYTES)["x"]
            return tf.map_fn(one, values, fn_output_signature=spec)

        return lambda paths: mapped(records(paths).batch(64), parse)

    def raw(batch):
        values = tf.io.parse_example(batch, BYTES)["x"]
        flat = tf.io.decode_raw(tf.strings.reduce_join(values), tf.float32)
        lengths = tf.strings.length(values) // (4 * width)
        return tf.reshape(flat, (-1, width)), lengths

    spec = tf.TensorSpec(shape := dense.shape[1:])
    yield case("Tensor", fl.Tensor("float32", shape), dense, tensors(spec))
    field = fl.Tensor("float32", shape, fl.Payload())
    yield case("Tensor, bare", field, dense, tensors(spec, bare=True))
    spec = tf.RaggedTensorSpec((None, width), ragged_rank=0)
    yield case("Tensor, ragged", fl.Tensor("float32", (-1, width)), varying, tensors(spec))
    spec, words = tf.TensorSpec([width], tf.string), np.char.mod(b"%.4f", dense[:, 0]).astype("O")
    yield case("Tensor of strings", fl.Tensor("bytes", width), words, tensors(spec))
    field = fl.Raw("float32", (-1, width), ragged=True)
    yield case("Raw, ragged", field, varying, lambda p: mapped(records(p).batch(64), raw))


def writing(path, label, dense, varying):
    def ours(field, column, batch):
        with fl.Writer(path, {"x": field}) as writer:
            if batch:
                writer.write_batch({"n": np.arange(len(column)), "x": column})
            else:
                drain(writer.write({"n": n, "x": value}) for n, value in enumerate(column))

    def theirs(encode, column):
        with tf.io.TFRecordWriter(path) as writer:
            drain(writer.write(encode(n, value)) for n, value in enumerate(column))

    def tensor(n, value):
        feature = (example := tf.train.Example()).features.feature
        feature["n"].int64_list.value.append(n)
        # This is quicker than the op tf.io.serialize_tensor.
        feature["x"].bytes_list.value.append(tf.make_tensor_proto(value).SerializeToString())
        return example.SerializeToString()

    def sequence(kind):
        def encode(n, steps):
            example = tf.train.SequenceExample()
            example.context.feature["n"].int64_list.value.append(n)
            add = example.feature_lists.feature_list["x"].feature.add
            for step in steps.tolist() if isinstance(steps, np.ndarray) else steps:
                getattr(add(), kind).value.extend(step)
            return example.SerializeToString()

        return encode

    width, rows = dense.shape[2], list(varying)
    ids = [
        [step[: n % width] for n, step in enumerate((999 * row).astype(int).tolist())]
        for row in rows
    ]
    frames = [[[step.tobytes()] for step in row] for row in rows]
    for name, field, listed, column, encode in [
        ("Tensor", fl.Tensor("float32", (-1, width)), rows, varying, tensor),
        (
            "Steps of floats",
            fl.Steps(fl.Fixed("float32", width)),
            rows,
            varying,
            sequence("float_list"),
        ),
        ("Steps of lists", fl.Steps(fl.Ragged("int64")), ids, ids, sequence("int64_list")),
        ("Steps of bytes", fl.Steps(fl.Ragged("bytes")), frames, frames, sequence("bytes_list")),
    ]:
        for call, given in ("write", listed), ("write_batch", column):
            yield Case(
                f"{call}, {name}, {label}",
                len(rows),
                lambda f=field, c=given, b=call != "write": ours(f, c, b),
                lambda e=encode, c=listed: theirs(e, c),
            )
