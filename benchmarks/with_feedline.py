"""Each workload through feedline's public API, with its default settings."""

import feedline as fl
from benchmarks.tabular import FLOATS, INTEGERS


def patches(files):
    fields = {"patch": fl.Fixed("float32", (18, 15)), "label": fl.Fixed("int64")}
    return fl.open(files, fields | {"weight": fl.Fixed("float32")})


def tabular(files):
    floats = {key: fl.Fixed("float32") for key in FLOATS}
    return fl.open(files, floats | {key: fl.Fixed("int64") for key in INTEGERS})


def tokens(files):
    dataset = fl.open(files, {"tokens": fl.Ragged("int64")})
    return dataset.map(lambda batch: {"tokens": batch["tokens"].to_dense()})


def segmentation(files):
    fields = {"image": fl.Raw("float32", (256, 256)), "label": fl.Raw("int32", (256, 256))}
    return fl.open(files, fields | {"id": fl.Fixed("bytes")})


def mnist(files):
    dataset = fl.open(files, {"image": fl.Image(shape=(28, 28, 1)), "label": fl.Fixed("int64")})
    steps = fl.Normalize(0.5, 0.5, scale=1 / 255), fl.ToRGB(), fl.Resize((32, 32), mode="legacy")
    return dataset.map(*steps, fl.OneHot(10, on="label"))


def jpeg(files):
    dataset = fl.open(files, {"image": fl.Image(decode="fast"), "label": fl.Fixed("int64")})
    return dataset.map(fl.RandomResizedCrop((224, 224), mode="half_pixel"), fl.RandomFlip())


def batches(pipeline, files, batch_size, threads=None):
    return fl.Loader(globals()[pipeline](files), batch_size, shuffle=True, threads=threads)


def to_numpy(column):
    return column


def write(path, columns, batch_size):
    with fl.Writer(path) as writer:
        for start in range(0, len(columns["label"]), batch_size):
            writer.write_batch({k: v[start : start + batch_size] for k, v in columns.items()})
