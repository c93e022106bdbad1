"""Crops of the photographs that scikit-image and scikit-learn install in the peers' environment."""

import functools
import io
import sys
from pathlib import Path

import numpy as np
from PIL import Image


@functools.cache
def _photographs():
    try:
        from skimage import data
        from sklearn.datasets import load_sample_images
    except ImportError:  # This is not the peers' environment, so that one writes them out.
        from benchmarks.runner import FOLDER, Runner

        folder = Runner(FOLDER, FOLDER / "peers").made("photographs", __name__)
        return list(np.load(folder / "photographs.npz").values())
    named = [data.astronaut(), data.chelsea(), data.coffee(), data.rocket()]
    return [*named, *data.stereo_motorcycle()[:2], *load_sample_images().images]


def crop(random, height, width):
    """Return uint8 [height, width, 3], never enlarged: a photograph is mirrored if too small."""
    large = [p for p in _photographs() if p.shape[0] >= height and p.shape[1] >= width]
    choices = large or _photographs()
    picture = choices[random.integers(len(choices))]
    lacking = np.maximum(np.subtract((height, width, 3), picture.shape), 0)
    if lacking.any():
        picture = np.pad(picture, [(count, count) for count in lacking], "symmetric")
    top, left = random.integers(0, np.subtract(picture.shape[:2], (height, width)), endpoint=True)
    return picture[top : top + height, left : left + width]


def jpeg(random, height, width, quality=92):
    """Return such a crop as a JPEG."""
    picture = Image.fromarray(crop(random, height, width))
    picture.save(buffer := io.BytesIO(), "JPEG", quality=quality)
    return buffer.getvalue()


if __name__ == "__main__":
    np.savez(Path(sys.argv[2], sys.argv[1]), *_photographs())
