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


def segments(files):
    fields = {"x": fl.Steps(fl.Fixed("float32", 16)), "y": fl.Steps(fl.Fixed("int64"))}
    return fl.open(files, fields | {"id": fl.Fixed("int64", key="label")})


def sequences(files):
    return segments(files).map(fl.Pad(300, axis="time"))


def video(files):
    fields = {"image": fl.Steps(fl.Image(decode="fast")), "objects": fl.Steps(fl.Boxes("bbox/"))}
    steps = fl.Resize((256, 256), mode="half_pixel"), fl.Pad(5), fl.Pad(20, axis="time")
    return fl.open(files, fields).map(*steps)


def episodes(files):
    camera = fl.Image(key="steps/observation/front", shape=(256, 256, 3), decode="fast")
    action = fl.Fixed("float32", 7, key="steps/action")
    dataset = fl.open(files, {"image": fl.Steps(camera), "action": fl.Steps(action)})
    return dataset.windows({"image": range(-1, 1), "action": range(16)})


def packing(files):
    return fl.open(files, {"tokens": fl.Ragged("int64")}).pack(2048)


buckets = tokens
_BATCHING = {"segments": fl.Segments(32), "buckets": fl.Buckets("tokens")}


def batches(pipeline, files, batch_size, threads=None):
    dataset, batching = globals()[pipeline](files), _BATCHING.get(pipeline)
    return fl.Loader(dataset, batch_size, shuffle=True, batching=batching, threads=threads)


def to_numpy(column):
    return column


def write(path, columns, batch_size):
    with fl.Writer(path) as writer:
        for start in range(0, len(columns["label"]), batch_size):
            writer.write_batch({k: v[start : start + batch_size] for k, v in columns.items()})
