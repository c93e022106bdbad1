"""Each transform on raw pixels, in pictures a second:"""

import numpy as np
import tensorflow as tf

import feedline as fl
from benchmarks import photographs
from benchmarks.features.case import Fixed, loading, parsed, written

BOX = {"ymin": 0.2, "xmin": 0.3, "ymax": 0.7, "xmax": 0.9}


def resized(images, size, **options):
    return tf.cast(tf.image.resize(images, size, **options), tf.uint8)


def cropped(images, size):
    count = tf.shape(images)[0]
    corners = tf.random.uniform((count, 2), 0, 0.3)
    windows = tf.concat([corners, corners + 0.7], 1)
    return tf.cast(tf.image.crop_and_resize(images, windows, tf.range(count), size), tf.uint8)


def rotated(images):
    angles = tf.random.uniform(tf.shape(images)[:1], -0.3, 0.3)
    cos, sin, zeros = tf.cos(angles), tf.sin(angles), tf.zeros_like(angles)
    return tf.raw_ops.ImageProjectiveTransformV3(
        images=images,
        transforms=tf.stack([cos, -sin, zeros, sin, cos, zeros, zeros, zeros], 1),
        output_shape=images.shape[1:3],
        fill_value=0.0,
        interpolation="BILINEAR",
    )


def jittered(images):
    """One draw serves the whole batch, which is quicker than one for each picture."""
    images = tf.image.random_contrast(tf.cast(images, tf.float32) * 1.1, 0.6, 1.4)
    images = tf.image.random_hue(tf.image.random_saturation(images, 0.6, 1.4), 0.1)
    return tf.saturate_cast(images, tf.uint8)


def ssd_cropped(images, size):
    def one(image):
        box = [[list(BOX.values())]]
        start, extent, _ = tf.image.sample_distorted_bounding_box(image.shape, box, 0, 0.5)
        return resized(tf.ensure_shape(tf.slice(image, start, extent), (None, None, 3)), size)

    return tf.map_fn(one, images)


def noisy(batch, rng):
    return {"x": batch["x"] * rng.uniform(0.5, 1, (1, 1, 1)).astype(np.float32)}


def on_colour(side):
    """Return each case's transforms, and what TensorFlow does for it to a batch."""
    less, more, edge = (side * 3 // 8,) * 2, (side * 3 // 2,) * 2, side // 8
    mean, std = np.float32([0.5, 0.4, 0.3]), np.float32([0.2, 0.3, 0.2])
    return {
        "Resize down": ([fl.Resize(less)], lambda x: resized(x, less, antialias=True)),
        "Resize up": ([fl.Resize(more, mode="half_pixel")], lambda x: resized(x, more)),
        "RandomResizedCrop": (
            [fl.RandomResizedCrop(less, mode="half_pixel")],
            lambda x: cropped(x, less),
        ),
        "CenterCrop": ([fl.CenterCrop(side - 2 * edge)], lambda x: x[:, edge:-edge, edge:-edge]),
        "RandomCrop with padding": (
            [fl.RandomCrop(side, padding=edge)],
            lambda x: tf.map_fn(
                lambda image: tf.image.random_crop(image, (side, side, 3)),
                tf.pad(x, [(0, 0), (edge, edge), (edge, edge), (0, 0)]),
            ),
        ),
        "ChannelsFirst": ([fl.ChannelsFirst()], lambda x: tf.transpose(x, (0, 3, 1, 2))),
        "RandomFlip": ([fl.RandomFlip()], tf.image.random_flip_left_right),
        "RandomRotate": ([fl.RandomRotate(17)], rotated),
        "SSDRandomCrop": (
            [fl.SSDRandomCrop(), fl.Resize(less, mode="half_pixel")],
            lambda x: ssd_cropped(x, less),
        ),
        "ColorJitter": ([fl.ColorJitter(0.4, 0.4, 0.4, 0.1)], jittered),
        "Normalize": (
            [fl.Normalize(mean, std, scale=1 / 255)],
            lambda x: tf.cast(x, tf.float32) * (1 / 255 / std) - mean / std,
        ),
        "a function with rng": (
            [noisy],
            lambda x: tf.cast(x, tf.float32) * tf.random.uniform((tf.shape(x)[0], 1, 1, 1)),
        ),
    }


ON_GREY = {
    "ToRGB": ([fl.ToRGB(on="x")], tf.image.grayscale_to_rgb),
    "OneHot": ([fl.OneHot(4, on="x")], lambda x: tf.one_hot(x[..., 0], 4)),
}


def cases(folder):
    for side, count, size in (40, 5000, 100), (600, 64, 4):
        picture = photographs.crop(np.random.default_rng(0), side, side)
        for pixels, ways in (picture, on_colour(side)), (picture[..., :1] // 64, ON_GREY):
            shape = pixels.shape
            paths = written(folder / str(shape), rows=[{"x": pixels.tobytes()} | BOX], count=count)
            for name, (steps, function) in ways.items():

                def theirs(batch, shape=shape, function=function):
                    return function(tf.reshape(tf.io.decode_raw(batch["x"], "uint8"), (-1, *shape)))

                fields = {"x": fl.Image(fl.Raw("uint8", shape))}
                fields |= {"objects": fl.Boxes()} if "SSD" in name else {}
                batches = parsed(paths, size, {"x": Fixed((), tf.string)}, theirs)
                dataset = fl.open(paths, fields).map(*steps)
                yield loading(f"{name}, {side}x{side}", dataset, size, batches)
