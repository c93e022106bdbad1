"""Has TensorFlow Datasets write the folder beside this file, and records what it reads back.

Run it in an environment with tensorflow, tensorflow-datasets and Pillow.
"""

import base64
import json
import os
import shutil
import tempfile
from pathlib import Path

os.environ["NO_GCE_CHECK"] = "true"

import numpy as np
import tensorflow as tf
import tensorflow_datasets as tfds

tfds.core.utils.gcs_utils._is_gcs_disabled = True
HERE = Path(__file__).parent
SPLITS = ["train", "test+train[2:4]", "train[:50%]", "train[-3:]", "train[1shard]", "all"]
F = tfds.features
DTYPES = ["bool", "float16", "float32", "float64"]
DTYPES += [f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)]


def features():
    def tensor(shape, dtype="int32", **options):
        return F.Tensor(shape=shape, dtype=np.dtype(dtype).type, **options)

    return F.FeaturesDict(
        {
            "number": F.Scalar(np.int64),
            "types": {dtype: tensor((2,), dtype) for dtype in DTYPES},
            "encoded": {
                encoding: {
                    "fixed": tensor((2, 3), "float64", encoding=encoding),
                    "long": tensor((None, 3), encoding=encoding),
                    "free": tensor((None, None), "uint8", encoding=encoding),
                }
                for encoding in ("bytes", "zlib")
            },
            "long": tensor((None, 3)),
            "wide": tensor((2, None)),
            "optional": tensor((), optional=True),
            "text": F.Text(),
            "a/slash": F.ClassLabel(names=["no", "yes"]),
            "translation": F.Translation(["de", "en"]),
            "translations": F.TranslationVariableLanguages(["de", "en"]),
            "audio": F.Audio(),
            "image": F.Image(),
            "deep": F.Image(shape=(4, 5, 1), dtype=np.uint16),
            "depth": F.Image(shape=(4, 5, 1), dtype=np.float32),
            "classes": F.LabeledImage(labels=None),
            "video": F.Video((None, 4, 5, 3)),
            "box": F.BBoxFeature(),
            "objects": F.Sequence(
                {
                    "box": F.BBoxFeature(),
                    "label": F.ClassLabel(names=["cat", "dog"]),
                    "key": F.Text(),
                }
            ),
            "pair": F.Sequence(F.Text(), length=2),
            "nested": F.Sequence(F.Sequence(F.Sequence(tensor((2,))))),
            "steps": F.Dataset(
                {
                    "camera": F.Image(shape=(4, 5, 3)),
                    "action": tensor((2,), "float32"),
                    "cloud": tensor((None, None), "uint8", encoding="zlib"),
                    "words": F.Sequence(F.Text()),
                }
            ),
        }
    )


def row(n):
    random = np.random.default_rng(n)

    def values(dtype, *shape):
        if np.dtype(dtype).kind == "f":
            return random.random(shape).astype("f4").astype(dtype)
        low, high = (0, 1) if dtype == "bool" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        return random.integers(low, high, shape, dtype, endpoint=True)

    def arrays():
        return {
            "fixed": values("f8", 2, 3),
            "long": values("i4", n % 3 + 1, 3),
            "free": values("u1", 2, n + 1),
        }

    box = F.BBox(0.125, 0.25, 0.5, 1 - n / 64)
    return {
        "number": n,
        "types": {dtype: values(dtype, 2) for dtype in DTYPES},
        "encoded": {"bytes": arrays(), "zlib": arrays()},
        "long": values("i4", n % 3, 3),
        "wide": values("i4", 2, n + 1),
        "optional": n if n % 2 else None,
        "text": f"é {n}",
        "a/slash": n % 2,
        "translation": {"de": "eins", "en": "one"},
        "translations": {"de": ["zwei", "zwo"][: 1 + n % 2], "en": "two"},
        "audio": values("i8", 3 + n),
        "image": values("u1", 2 + n, 3, 3),
        "deep": values("u2", 4, 5, 1),
        "depth": values("f4", 4, 5, 1),
        "classes": values("u1", 2 + n, 3, 1),
        "video": list(values("u1", 1 + n % 2, 4, 5, 3)),
        "box": box,
        "objects": [{"box": box, "label": i % 2, "key": f"{i}"} for i in range(n % 3)],
        "pair": ["a", f"{n}"],
        "nested": [[values("i4", j + 1, 2) for j in range(i + 1)] for i in range(n % 3 + 1)],
        "steps": [
            {
                "camera": values("u1", 4, 5, 3),
                "action": values("f4", 2),
                "cloud": values("u1", 2, 2),
                "words": ["w"] * (t + 1),
            }
            for t in range(1 + n % 3)
        ],
    }


class Every(tfds.core.GeneratorBasedBuilder):
    VERSION = tfds.core.Version("1.10.0")

    def _info(self):
        return tfds.core.DatasetInfo(builder=self, features=features(), disable_shuffling=True)

    def _split_generators(self, _):
        return {"train": self._generate_examples(range(6)), "test": self._generate_examples([6, 7])}

    def _generate_examples(self, numbers):
        return ((n, row(n)) for n in numbers)


def plain(value):
    """Return nested lists, with bytes as base64."""
    if isinstance(value, tf.RaggedTensor):
        return plain(value.to_list())
    if isinstance(value, tf.Tensor):
        return plain(
            np.asarray(value.numpy(), object if value.dtype == tf.string else None).tolist()
        )
    if isinstance(value, list):
        return list(map(plain, value))
    return base64.b64encode(value).decode() if isinstance(value, bytes) else value


def flat(nest, prefix=""):
    if isinstance(nest, tf.data.Dataset):
        steps = [flat(step, prefix) for step in nest]
        return {
            k: {"dtype": v["dtype"], "values": [s[k]["values"] for s in steps]}
            for k, v in steps[0].items()
        }
    if isinstance(nest, dict):
        return {
            k: v for name, item in nest.items() for k, v in flat(item, f"{prefix}{name}/").items()
        }
    return {prefix[:-1]: {"dtype": nest.dtype.name, "values": plain(nest)}}


def read(builder, split):
    config = tfds.ReadConfig(interleave_cycle_length=1, try_autocache=False)
    return list(map(flat, builder.as_dataset(split=split, read_config=config)))


def main():
    with tempfile.TemporaryDirectory() as scratch:
        builder = Every(data_dir=scratch)
        builder.download_and_prepare(
            download_config=tfds.download.DownloadConfig(num_shards=2, try_download_gcs=False)
        )
        shutil.rmtree(HERE / "every", ignore_errors=True)
        shutil.copytree(Path(scratch, "every"), HERE / "every")
        splits = {
            split: [row["number"]["values"] for row in read(builder, split)] for split in SPLITS
        }
        (HERE / "expected.json").write_text(
            json.dumps({"splits": splits, "rows": read(builder, "train")})
        )


if __name__ == "__main__":
    main()
