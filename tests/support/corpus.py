"""Files that other projects wrote. They are not part of this one, and may be absent."""

import json
import os
from pathlib import Path

import pytest

CORPUS = Path(os.environ.get("FEEDLINE_CORPUS", Path(__file__).parents[3] / "shared/corpus"))
_LISTING = CORPUS / "expected.json"
EXPECTED = json.loads(_LISTING.read_text()) if _LISTING.exists() else {}

needs_corpus = pytest.mark.skipif(
    not EXPECTED, reason="the corpus of other projects' files is absent: set FEEDLINE_CORPUS"
)


def labelled_pictures():
    """Return some real digits, as 8x8 pictures with one-hot labels."""
    import feedline as fl

    pixels = fl.Fixed("float32", (28, 28, 1), key="image_floats")
    fields = {"image": fl.Image(pixels, channels=1), "label": "image_class"}
    digits = fl.open(CORPUS / "tfx/mnist.tfrecord", fields)[:64]
    return digits.map(fl.Resize((8, 8)), fl.ToRGB(), fl.OneHot(10, on="label"))
