"""Other protobuf messages and ranking lists, in rows a second:"""

import numpy as np
import tensorflow as tf

import feedline as fl
from benchmarks.features.case import RANDOM, Fixed, Peer, interfaces, mapped, records, written
from benchmarks.pipelines.messages import SIDES
from benchmarks.pipelines.messages.schemas import FILES, Frame, List


def cases(folder):
    for label, items, count, size in ("small", 2, 10_000, 100), ("large", 300, 200, 8):
        yield from nested(folder / f"nested {label}", f"nested, {label}", items, count, size)
        yield from ranking(folder / f"lists {label}", f"ranking, {label}", items, count, size)


def nested(path, name, items, count, size):
    labels = [{"box": dict.fromkeys(SIDES, n / 7), "type": n % 5} for n in range(items)]
    rows = [Frame(timestamp=n, labels=labels[n:]).SerializeToString() for n in range(2)]
    paths = written(path, rows=rows, count=count)

    def parse(some):
        frames = list(map(Frame.FromString, some))
        labels = [label for frame in frames for label in frame.labels]
        return (
            np.array([(frame.timestamp, len(frame.labels)) for frame in frames]),
            np.array([(label.type, getattr(label.box, SIDES[0])) for label in labels]),
        )

    stored = list(fl.read_records(paths))
    theirs = Peer("protobuf", lambda: [parse(stored[:size]) for _ in stored[::size]])
    fields = {"timestamp": "timestamp", "type": "labels/type", "side": f"labels/box/{SIDES[0]}"}
    yield from interfaces(name, paths, fields, size, theirs, parse, message=Frame)


def ranking(path, name, items, count, size):
    def example(key, values):
        feature = {key: {"float_list": {"value": values}}}
        return tf.train.Example(features={"feature": feature}).SerializeToString()

    examples = [example("x", scores) for scores in RANDOM.random((items, 8))]
    rows = [List(examples=examples[n:], context=example("q", [n])) for n in range(2)]
    paths = written(path, rows=[row.SerializeToString() for row in rows], count=count)
    source = b"bytes://" + FILES.SerializeToString()

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string)])
    def parse(some):
        sizes, (contexts, examples) = tf.io.decode_proto(
            some, "List", ["context", "examples"], [tf.string] * 2, descriptor_source=source
        )
        examples = tf.boolean_mask(examples, tf.sequence_mask(sizes[:, 1]))
        context = tf.io.parse_example(contexts[:, 0], {"q": Fixed((), tf.float32)})
        return context | tf.io.parse_example(examples, {"x": Fixed(8, tf.float32)}), sizes

    fields = {"q": fl.Fixed("float32"), "x": fl.Steps(fl.Fixed("float32", 8))}
    theirs = mapped(records(paths).batch(size), parse)
    yield from interfaces(name, paths, fields, size, theirs, parse, message="example_list")
