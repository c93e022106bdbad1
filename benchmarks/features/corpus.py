"""Other projects' records, repeated to 24 MiB, with every key parsed, in rows a second:"""

import sys

import tensorflow as tf

import feedline as fl
from benchmarks.features.case import Fixed, loading, mapped, records, written
from benchmarks.features.pictures import decoded, exact_jpeg
from tests.support.corpus import CORPUS, EXPECTED

_SIZE = 24 << 20


def spec_of(field):
    inner = field.field if isinstance(field, fl.Steps) else field
    dtype = tf.string if inner.dtype.hasobject else tf.as_dtype(inner.dtype)
    if isinstance(inner, fl.Ragged):
        return tf.io.RaggedFeature(dtype)
    return (Fixed if inner is field else tf.io.FixedLenSequenceFeature)(inner.shape.sizes, dtype)


def repeated(name, path, payloads):
    size = sum(map(len, payloads)) / len(payloads)
    paths = written(path, rows=payloads, count=min(50_000, int(_SIZE / size)))
    dataset, batch_size = fl.open(paths), int(min(128, max(2, 2e6 / size)))
    plain, lists = (
        {
            f.needs()[0].key: spec_of(f)
            for f in dataset.fields.values()
            if isinstance(f, fl.Steps) == steps
        }
        for steps in (False, True)
    )

    def parse(batch):
        if lists:
            return tf.io.parse_sequence_example(batch, plain, lists)
        return tf.io.parse_example(batch, plain)

    theirs = mapped(records(paths, 10 * batch_size).batch(batch_size), parse)
    return loading(name, dataset, batch_size, theirs)


def cases(folder):
    if not EXPECTED:
        print("The corpus is absent: set FEEDLINE_CORPUS.", file=sys.stderr)
        return
    largest = {}
    for name in sorted(EXPECTED, key=lambda name: (CORPUS / name).stat().st_size):
        if EXPECTED[name]["kind"] != "other" and EXPECTED[name].get("key_count"):
            largest[name.partition("/")[0]] = name
    for project, name in sorted(largest.items()):
        yield repeated(project, folder / project, list(fl.read_records(CORPUS / name)))

    rows = [{"x": path.read_bytes()} for path in sorted(CORPUS.glob("photos/*_640.jpg"))]
    paths = written(folder / "photos", rows=rows, count=200)

    def resized(data):
        return tf.cast(tf.image.resize(exact_jpeg(data), (224, 224), antialias=True), tf.uint8)

    dataset = fl.open(paths, {"x": fl.Image(channels=0)}).map(fl.Resize((224, 224)), fl.ToRGB())
    yield loading("photographs, resized", dataset, 1, decoded(paths, resized))
