"""Each workload through tf.data, at its best: batch first, and parse whole batches."""

import functools
import math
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


_LABELLED = {"image": Fixed((), tf.string), "label": Fixed((), tf.int64)}


def mnist(records, batch_size, parallel_map):
    def parse(batch):
        row, count = tf.io.parse_example(batch, _LABELLED), tf.shape(batch)[0]
        # An op for each picture is a fifth quicker than `map_fn`, so the last batch is filled up.
        files = tf.gather(row["image"], tf.minimum(tf.range(batch_size), count - 1))
        images = tf.stack([tf.io.decode_png(file, 1) for file in tf.unstack(files, batch_size)])
        images = tf.ensure_shape(images[:count], (None, 28, 28, 1))
        images = tf.compat.v1.image.resize_bilinear(images, (32, 32)) * (2 / 255) - 1
        images = tf.image.grayscale_to_rgb(images)
        return {"image": images, "label": tf.one_hot(row["label"], 10)}

    return parallel_map(records.batch(batch_size), parse)


def _crop_window(size, shares=(0.08, 1)):
    """Return the first of ten random windows that fits, drawn as feedline and DALI draw them."""
    size = tf.cast(size, tf.float32)
    area = tf.reduce_prod(size) * tf.random.uniform((10, 1), *shares)
    ratio = tf.exp(tf.random.uniform((10, 1), -math.log(4 / 3), math.log(4 / 3)) * [-1.0, 1.0])
    tries = tf.concat([tf.round(tf.sqrt(area * ratio)), [size]], 0)
    extent = tries[tf.argmax(tf.reduce_all(tries <= size, 1))]
    return tf.cast(tf.concat([tf.random.uniform([2]) * (size - extent), extent], 0), tf.int32)


def jpeg(records, batch_size, parallel_map):
    def parse(record):
        row = tf.io.parse_single_example(record, _LABELLED)
        window = _crop_window(tf.io.extract_jpeg_shape(row["image"])[:2])
        image = tf.io.decode_and_crop_jpeg(row["image"], window, 3, dct_method="INTEGER_FAST")
        image = tf.cast(tf.image.resize(image, (224, 224)), tf.uint8)
        return row | {"image": tf.image.random_flip_left_right(image)}

    return parallel_map(records, parse).batch(batch_size)


def sequences(records, batch_size, parallel_map):
    Steps = tf.io.FixedLenSequenceFeature
    lists = {"x": Steps((16,), tf.float32), "y": Steps((), tf.int64)}

    def parse(batch):
        context, steps, lengths = tf.io.parse_sequence_example(
            batch, {"label": Fixed((), tf.int64)}, lists
        )
        return steps | {"id": context["label"], "_lengths": lengths["x"]}

    return parallel_map(records.batch(batch_size), parse)


def video(records, batch_size, parallel_map):
    sides = [f"bbox/{side}" for side in ("ymin", "xmin", "ymax", "xmax")]
    lists = dict.fromkeys(sides, tf.io.RaggedFeature(tf.float32))
    lists["image"] = tf.io.FixedLenSequenceFeature((), tf.string)

    def decode(frame):
        image = tf.io.decode_jpeg(frame, 3, ratio=2, dct_method="INTEGER_FAST")
        return tf.cast(tf.image.resize(image, (256, 256)), tf.uint8)

    def parse(record):
        _, steps = tf.io.parse_single_sequence_example(record, None, lists)
        boxes = tf.stack([steps[side].to_tensor(shape=(20, 5)) for side in sides], -1)
        images = tf.map_fn(decode, steps["image"], fn_output_signature=tf.uint8)
        return {"image": images, "objects/bbox": boxes}

    return parallel_map(records, parse).batch(batch_size)


def episodes(records, batch_size, parallel_map):
    Steps = functools.partial(tf.io.FixedLenSequenceFeature, allow_missing=True)
    spec = {
        "steps/observation/front": Steps((), tf.string),
        "steps/action": Steps((7,), tf.float32),
    }

    def windows(record):
        episode = tf.io.parse_single_example(record, spec)
        frames, actions = (episode[key] for key in spec)
        steps = tf.range(last := tf.shape(frames)[0])[:, None]
        images = tf.gather(frames, tf.maximum(steps + tf.range(-1, 1), 0))
        return {
            "image": images,
            "action": tf.gather(actions, tf.minimum(steps + tf.range(16), last - 1)),
        }

    def decode(row):
        frames = [tf.io.decode_jpeg(row["image"][i], 3, dct_method="INTEGER_FAST") for i in (0, 1)]
        return row | {"image": tf.stack(frames)}

    return parallel_map(parallel_map(records, windows).unbatch().shuffle(25_000), decode).batch(
        batch_size
    )


def _ragged_tokens(batch):
    return tf.io.parse_example(batch, {"tokens": tf.io.RaggedFeature(tf.int64)})["tokens"]


def packing(records, batch_size, parallel_map):
    def flatten(batch):
        tokens = _ragged_tokens(batch)
        positions = tf.ragged.range(tokens.row_lengths()).values
        return {"tokens": tokens.values, "_segment": tokens.value_rowids(), "_position": positions}

    def rows(batch):
        return {name: tf.reshape(column, (batch_size, 2048)) for name, column in batch.items()}

    stream = parallel_map(records.batch(1024), flatten)
    return stream.rebatch(batch_size * 2048, drop_remainder=True).map(rows)


def buckets(records, batch_size, parallel_map):
    def by_length(window):  # A record's size stands in for its tokens, which spares a gather.
        return tf.gather(window, tf.argsort(tf.strings.length(window)))

    ordered = records.batch(32 * batch_size).map(by_length).rebatch(batch_size).shuffle(32)
    spec = {"tokens": tf.io.FixedLenSequenceFeature((), tf.int64, allow_missing=True)}
    return parallel_map(ordered, lambda batch: tf.io.parse_example(batch, spec))


# Records in the shuffle buffer. A small one is the quicker, and large records get one.
_BUFFERS = {"segmentation": 64, "jpeg": 512, "sequences": 2048, "video": 4, "episodes": 1}


def _calls(autotune):
    return tf.data.AUTOTUNE if autotune else len(os.sched_getaffinity(0))


def read(files, autotune, parallel_reads):
    """Return the records of the files, which are taken in a random order."""
    return tf.data.TFRecordDataset(
        tf.data.Dataset.from_tensor_slices(files).shuffle(len(files)),
        compression_type="GZIP" if Path(files[0]).parent.name.endswith("_gz") else "",
        buffer_size=1 << 20,
        num_parallel_reads=_calls(autotune) if parallel_reads else None,
    )


def mapper(autotune):
    """Return `parallel_map(dataset, function)`."""
    return functools.partial(
        tf.data.Dataset.map, num_parallel_calls=_calls(autotune), deterministic=False
    )


def finish(dataset, autotune):
    options = tf.data.Options()
    options.autotune.enabled, options.deterministic = autotune, False
    return dataset.prefetch(tf.data.AUTOTUNE if autotune else 4).with_options(options)


def batches(pipeline, files, batch_size, autotune, parallel_reads):
    records = read(files, autotune, parallel_reads).shuffle(_BUFFERS.get(pipeline, 10_000))
    return finish(globals()[pipeline](records, batch_size, mapper(autotune)), autotune)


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
