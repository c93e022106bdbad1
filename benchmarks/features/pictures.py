"""Each format, decoded whole and exactly, in pictures a second:"""

import imagecodecs
import numpy as np
import tensorflow as tf
from PIL import Image

import feedline as fl
from benchmarks import photographs
from benchmarks.features.case import Fixed, loading, mapped, records, written
from tests.support.pictures import encode


def exact_jpeg(data):
    return tf.io.decode_jpeg(data, dct_method="INTEGER_ACCURATE")


# How each is encoded, its field, and TensorFlow's decoder.
FORMATS = {
    "JPEG": (lambda p: encode(p, "JPEG", optimize=True), fl.Image(), exact_jpeg),
    "progressive JPEG": (lambda p: encode(p, "JPEG", progressive=True), fl.Image(), exact_jpeg),
    "grey JPEG": (lambda p: encode(p[..., 0], "JPEG"), fl.Image(channels=1), exact_jpeg),
    "PNG": (encode, fl.Image(), tf.io.decode_png),
    "16-bit PNG": (
        lambda p: bytes(imagecodecs.png_encode(p[..., 0] * np.uint16(251))),
        fl.Image(channels=1),
        lambda data: tf.io.decode_png(data, dtype=tf.uint16),
    ),
    "Mask": (lambda p: encode(p[..., 0] // 64), fl.Mask(), tf.io.decode_png),
    "WebP": (lambda p: encode(p, "WEBP"), fl.Image(), tf.io.decode_webp),
    "BMP": (lambda p: encode(p, "BMP"), fl.Image(), tf.io.decode_bmp),
    "GIF": (lambda p: encode(Image.fromarray(p).quantize(), "GIF"), fl.Image(), tf.io.decode_gif),
}


def decoded(paths, decode):
    def parse(record):
        return decode(tf.io.parse_single_example(record, {"x": Fixed((), tf.string)})["x"])

    return mapped(records(paths, 64), parse)


def cases(folder):
    random = np.random.default_rng(0)
    for height, width, count, size in (36, 44, 3000, 100), (700, 900, 64, 4):
        pictures = [photographs.crop(random, height, width) for _ in range(8)]
        for name, (encoder, field, decode) in FORMATS.items():
            rows = [{"x": encoder(picture)} for picture in pictures]
            paths = written(folder / f"{name} {width}", rows=rows, count=count)
            theirs = decoded(paths, decode).batch(size)
            yield loading(f"{name}, {height}x{width}", fl.open(paths, {"x": field}), size, theirs)
