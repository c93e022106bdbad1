"""Each workload through tf.data, at its best: batch first, and parse whole batches."""

import functools
import os
from pathlib import Path

import tensorflow as tf

from benchmarks.tabular import FLOATS, INTEGERS

Fixed = tf.io.FixedLenFeature


def patches(records, batch_size, parallel_map):
    spec = {"patch": Fixed((18, 15), tf.float32), "label": Fixed((), tf.int64)}
    spec["weight"] = Fixed((), tf.float32)
    return parallel_map(records.batch(batch_size), lambda batch: tf.io.parse_example(batch, spec))


def tabular(records, batch_size, parallel_map):
    spec = {key: Fixed((), tf.float32 if key in FLOATS else tf.int64) for key in FLOATS + INTEGERS}
    return parallel_map(records.batch(batch_size), lambda batch: tf.io.parse_example(batch, spec))


def tokens(records, batch_size, parallel_map):
    spec = {"tokens": tf.io.FixedLenSequenceFeature((), tf.int64, allow_missing=True)}
    return parallel_map(records.batch(batch_size), lambda batch: tf.io.parse_example(batch, spec))


def segmentation(records, batch_size, parallel_map):
    def parse(batch):
        row = tf.io.parse_example(
            batch, dict.fromkeys(["image", "label", "id"], Fixed((), tf.string))
        )
        for key, dtype in ("image", tf.float32), ("label", tf.int32):
            row[key] = tf.reshape(tf.io.decode_raw(row[key], dtype), (-1, 256, 256))
        return row

    return parallel_map(records.batch(batch_size), parse)


# Records in the shuffle buffer. A small one is the quicker, and large records get one.
_BUFFERS = {"segmentation": 64, "jpeg": 512, "sequences": 2048, "video": 4}


def batches(pipeline, files, batch_size, autotune, parallel_reads):
    calls = tf.data.AUTOTUNE if autotune else len(os.sched_getaffinity(0))
    records = tf.data.TFRecordDataset(
        tf.data.Dataset.from_tensor_slices(files).shuffle(len(files)),
        compression_type="GZIP" if Path(files[0]).parent.name.endswith("_gz") else "",
        buffer_size=1 << 20,
        num_parallel_reads=calls if parallel_reads else None,
    ).shuffle(_BUFFERS.get(pipeline, 10_000))
    parallel_map = functools.partial(
        tf.data.Dataset.map, num_parallel_calls=calls, deterministic=False
    )
    dataset = globals()[pipeline](records, batch_size, parallel_map)
    options = tf.data.Options()
    options.autotune.enabled, options.deterministic = autotune, False
    return dataset.prefetch(tf.data.AUTOTUNE if autotune else 4).with_options(options)


def to_numpy(column):
    return column.numpy()


def write(path, columns, batch_size):
    example = tf.train.Example()
    features = example.features.feature
    lists = [features[key].float_list.value for key in FLOATS]
    lists += [features[key].int64_list.value for key in INTEGERS]
    for values in lists:
        values.append(0)
    with tf.io.TFRecordWriter(str(path)) as writer:
        for row in zip(*(columns[key].tolist() for key in FLOATS + INTEGERS), strict=True):
            for values, value in zip(lists, row, strict=False):
                values[0] = value
            writer.write(example.SerializeToString())
