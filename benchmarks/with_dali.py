"""Each workload through NVIDIA DALI on the CPU. Its reader verifies no checksums."""

import os
from pathlib import Path

import numpy as np
from nvidia.dali import Pipeline, fn, tfrecord, types

from benchmarks.tabular import FLOATS, INTEGERS

Fixed = tfrecord.FixedLenFeature
_BYTES, _INTEGER = Fixed((), tfrecord.string, ""), Fixed((), tfrecord.int64, 0)
_FLOAT = Fixed((), tfrecord.float32, 0.0)


def patches(read):
    return read(
        {"patch": Fixed((18, 15), tfrecord.float32, 0.0), "label": _INTEGER, "weight": _FLOAT}
    )


def tabular(read):
    return read(dict.fromkeys(FLOATS, _FLOAT) | dict.fromkeys(INTEGERS, _INTEGER))


def tokens(read):
    return {"tokens": fn.pad(read({"tokens": tfrecord.VarLenFeature(tfrecord.int64, 0)})["tokens"])}


def segmentation(read):
    row = read(dict.fromkeys(["image", "label", "id"], _BYTES), initial_fill=64)
    for key, dtype in ("image", types.FLOAT), ("label", types.INT32):
        row[key] = fn.reinterpret(row[key], dtype=dtype, shape=(256, 256))
    return row | {"id": fn.pad(row["id"])}


def mnist(read):
    row = read({"image": _BYTES, "label": _INTEGER})
    image = fn.decoders.image(row["image"], output_type=types.RGB)
    image = fn.resize(image, size=(32, 32), antialias=False)
    image = fn.crop_mirror_normalize(image, mean=127.5, std=127.5, output_layout="HWC")
    return {"image": image, "label": fn.one_hot(row["label"], num_classes=10)}


def jpeg(read):
    row = read({"image": _BYTES, "label": _INTEGER}, initial_fill=512)
    image = fn.decoders.image_random_crop(row["image"], use_fast_idct=True)
    image = fn.resize(image, size=(224, 224), antialias=False)
    return row | {"image": fn.flip(image, horizontal=fn.random.coin_flip())}


class batches:
    """DALI's epochs run into one another, so a pass is the steps that hold as many rows."""

    def __init__(self, pipeline, files, batch_size):
        indexes = [Path(file).with_suffix(".idx") for file in files]

        def read(features, initial_fill=1024):
            return fn.readers.tfrecord(
                path=files,
                index_path=list(map(str, indexes)),
                features=features,
                random_shuffle=True,
                initial_fill=initial_fill,
                name="reader",
            )

        self.pipeline = Pipeline(batch_size, len(os.sched_getaffinity(0)), device_id=None)
        with self.pipeline:
            self.outputs = globals()[pipeline](read)
            self.pipeline.set_outputs(*self.outputs.values())
        self.pipeline.build()
        self.steps = -(-self.pipeline.epoch_size("reader") // batch_size)

    def __iter__(self):
        for _ in range(self.steps):
            yield dict(zip(self.outputs, self.pipeline.run(), strict=True))


def to_numpy(column):
    return np.array(column.as_array())
