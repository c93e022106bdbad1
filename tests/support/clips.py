"""Video clips with boxes, as SequenceExamples."""

import numpy as np

from tests.support.messages import sequence_example
from tests.support.pictures import encode


def clip(frames=4, boxes=1, **changes):
    """Return a clip in which a white square of class `1 + frame` moves to the right."""
    lists = {"image/encoded": []}
    for t in range(frames):
        picture = np.zeros((100, 200), np.uint8)
        picture[30:70, 40 + 10 * t : 100 + 10 * t] = 255
        lists["image/encoded"].append(encode(picture, "JPEG"))
        values = {
            "ymin": 0.3,
            "xmin": 0.2 + t / 20,
            "ymax": 0.7,
            "xmax": 0.5 + t / 20,
            "label/index": 1 + t,
        }
        for key, value in values.items() if boxes else ():
            lists.setdefault(f"bbox/{key}", []).append([value] * boxes)
    return sequence_example({}, lists | changes)
