"""Makes the data, with TensorFlow's own writer. Run in the peers' environment."""

import io
import sys
from pathlib import Path

import numpy as np
import tensorflow as tf
from PIL import Image, ImageDraw, ImageFilter

from benchmarks import photographs
from benchmarks.tabular import tabular_columns
from benchmarks.workloads import RECORDS, SHARDS


def fill(feature, values):
    if isinstance(values, bytes):
        feature.bytes_list.value.append(values)
    else:
        values = np.asarray(values).reshape(-1)
        kind = feature.float_list if values.dtype.kind == "f" else feature.int64_list
        kind.value.extend(values.tolist())


def example(**features):
    message = tf.train.Example()
    for key, values in features.items():
        fill(message.features.feature[key], values)
    return message


def sequence_example(label, **lists):
    message = tf.train.SequenceExample()
    fill(message.context.feature["label"], label)
    for key, steps in lists.items():
        for values in steps:
            fill(message.feature_lists.feature_list[key].feature.add(), values)
    return message


def encode(picture, kind, **options):
    picture.save(buffer := io.BytesIO(), kind, **options)
    return buffer.getvalue()


def patches(random, count):
    for _ in range(count):
        yield example(patch=random.random(270), label=random.integers(20), weight=random.random())


def tabular(random, count):
    columns = tabular_columns(random, count)
    for row in range(count):
        yield example(**{key: column[row] for key, column in columns.items()})


def tokens(random, count):
    for _ in range(count):
        yield example(tokens=random.integers(0, 50_000, random.integers(32, 1025)))


def segmentation(random, count):
    for row in range(count):
        image = random.random((256, 256), np.float32)
        yield example(
            image=image.tobytes(), label=(image > 0.5).astype("<i4").tobytes(), id=b"%d" % row
        )


def mnist(random, count):
    for _ in range(count):
        picture = Image.new("L", (28, 28))
        ImageDraw.Draw(picture).line(random.integers(5, 23, 8).tolist(), 255, 2)
        yield example(
            image=encode(picture.filter(ImageFilter.BoxBlur(0.4)), "PNG"), label=random.integers(10)
        )


def jpeg(random, count):
    for _ in range(count):
        height, width = random.integers((333, 450), (418, 551))
        yield example(image=photographs.jpeg(random, height, width), label=random.integers(1000))


def sequences(random, count):
    for _ in range(count):
        steps = random.integers(20, 301)
        x, y = random.random((steps, 16)), random.integers(0, 1000, steps)
        yield sequence_example(random.integers(10), x=x, y=y)


def video(random, count):
    for _ in range(count):
        corners = [np.sort(random.random((2, 2, random.integers(1, 6))), axis=0) for _ in range(20)]
        yield sequence_example(
            random.integers(10),
            image=[photographs.jpeg(random, 720, 1280) for _ in corners],
            **{
                f"bbox/{side}": [boxes.reshape(4, -1)[i] for boxes in corners]
                for i, side in enumerate(["ymin", "xmin", "ymax", "xmax"])
            },
        )


def episodes(random, count):
    frames = [photographs.jpeg(random, 256, 256) for _ in range(500)]
    half = random.integers(0, 101, count // 2)
    for steps in [*(200 + half), *(200 - half), *[200] * (count % 2)]:
        message = example(**{"steps/action": random.random((steps, 7))})
        for camera in "front", "wrist":
            values = message.features.feature[f"steps/observation/{camera}"].bytes_list.value
            values.extend(frames[i] for i in random.integers(0, len(frames), steps))
        yield message


def write(name, folder):
    """Write the shards, and beside each plain one the index that DALI needs."""
    make, compression = globals()[name.removesuffix("_gz")], "GZIP" if name.endswith("_gz") else ""
    for shard in range(SHARDS):
        path, lines, offset = folder / f"{shard}.tfrecord", [], 0
        with tf.io.TFRecordWriter(str(path), compression) as writer:
            for message in make(np.random.default_rng(shard), RECORDS[name] // SHARDS):
                writer.write(payload := message.SerializeToString())
                lines.append(f"{offset} {len(payload) + 16}\n")
                offset += len(payload) + 16
        path.with_suffix(".idx").write_text("".join(lines))


if __name__ == "__main__":
    write(sys.argv[1], Path(sys.argv[2]))
