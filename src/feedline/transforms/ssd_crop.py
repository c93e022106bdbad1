"""The random crop of SSD detectors, which keeps a share of some box."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from feedline.core.errors import ArgumentError
from feedline.core.types import Array, Ints, Struct
from feedline.jit.kernel import helper, kernel
from feedline.transforms.base import On
from feedline.transforms.draws import Draws, unit_draw
from feedline.transforms.geometric import Geometric
from feedline.transforms.options import interval, number
from feedline.transforms.resizing import largest_window
from feedline.transforms.scene import Scene

_DEFAULTS = {
    "min_object_covered": 0.0,
    "overlap_thresh": 0.0,
    "min_aspect_ratio": 0.5,
    "max_aspect_ratio": 2.0,
    "min_area": 0.1,
    "max_area": 1.0,
    "random_coef": 0.15,
    "clip_boxes": True,
}
_CASE = np.dtype([(name, "f8") for name in _DEFAULTS])
_SHARES = (0.0, 0.1, 0.3, 0.5, 0.7, 0.9, 1.0)
_TRIES = 100


class SSDRandomCrop(Geometric):
    """Crops to a random window that holds enough of some box, as SSD detectors are trained.

    Examples:
        >>> box = np.float32([[[0.2, 0.2, 0.8, 0.8]]])
        >>> rows = fl.from_arrays({"x": np.zeros((1, 32, 32, 3), "uint8"), "box": box})
        >>> crop = fl.SSDRandomCrop([{"min_object_covered": 0.5}])
        >>> rows.cast({"x": fl.Image(), "box": fl.Boxes()}).map(crop)[0]["box"].shape
        (1, 4)

    Each row picks one of the cases at random. A case is a dict with any of these entries, whose
    defaults are in brackets:

    - `min_object_covered` (0) is the share of one box that the window must hold.
    - `overlap_thresh` (0) is the share of a box that must be inside for it to be kept.
    - `min_aspect_ratio` and `max_aspect_ratio` (0.5 and 2) bound the width over the height.
    - `min_area` and `max_area` (0.1 and 1) bound the window's share of the picture.
    - `random_coef` (0.15) is the probability that nothing is changed.
    - `clip_boxes` (True) says whether kept boxes are cut to the window.

    If no window of that area and ratio fits the picture, the largest with an allowed ratio is tried
    at random places. If none of a hundred holds enough of a box, the whole picture is kept. A
    clip's window is chosen by its first frame's boxes.

    Args:
        cases: The cases to pick from. By default there are seven, in which `min_object_covered` and
            `overlap_thresh` are both 0, 0.1, 0.3, 0.5, 0.7, 0.9 or 1.
        record: Whether to add `_scale/<image>`, `_offset/<image>` and `_size/<image>`, which map a
            prediction back to the original picture. See `Geometric`.
        on: The name of a field to move, or a list of fields that move together. By default they are
            the dataset's one image and all its masks, boxes and keypoints.
    """

    scope = "row"

    def __init__(
        self,
        cases: Sequence[Mapping[str, Any]] | None = None,
        *,
        record: bool = False,
        on: On = None,
    ) -> None:
        super().__init__(on, record=record)
        cases = cases or [{"min_object_covered": s, "overlap_thresh": s} for s in _SHARES]
        self._cases = np.array(list(map(_checked, cases)), _CASE)

    def move(self, scene: Scene, draws: Draws) -> None:
        boxes, windows = scene.first_boxes(), np.empty((len(draws), 4), np.int64)
        chosen, values = np.empty(len(draws), np.int64), np.ascontiguousarray(boxes.values, "f4")
        _draw_windows(
            draws.streams(),
            scene.sizes,
            values,
            boxes.checked_offsets(),
            self._cases,
            windows,
            chosen,
        )
        cases = self._cases[chosen]
        least_inside = np.where(chosen < 0, -1, cases["overlap_thresh"])
        scene.crop(windows, least_inside, clip=cases["clip_boxes"] != 0)


def _checked(case: Mapping[str, Any]) -> tuple[float, ...]:
    if not isinstance(case, Mapping) or case.keys() - _DEFAULTS.keys():
        raise ArgumentError(f"A case is a dict with any of {list(_DEFAULTS)}, not {case!r:.200}.")
    full = _DEFAULTS | dict(case)
    interval("the aspect ratio", (full["min_aspect_ratio"], full["max_aspect_ratio"]), 1e-6, 1e6)
    interval("the area", (full["min_area"], full["max_area"]), 0, 1)
    return tuple(
        number(name, value, 0, 1e6 if "ratio" in name else 1) for name, value in full.items()
    )


@kernel
def _draw_windows(
    streams: Ints,
    sizes: Ints,
    boxes: Array,
    offsets: Ints,
    cases: Array,
    windows: Ints,
    chosen: Ints,
) -> None:
    """Fill in each row's window and its case, which is -1 if the row is left alone."""
    for i in range(len(streams)):
        rows, columns, stream = sizes[i, 0], sizes[i, 1], streams[i]
        chosen[i] = int(unit_draw(stream, 0) * len(cases))
        case, window = cases[chosen[i]], (0, 0, rows, columns)
        if unit_draw(stream, 1) < case["random_coef"]:
            chosen[i] = -1
        else:
            window = _search(case, rows, columns, boxes[offsets[i] : offsets[i + 1]], stream)
        windows[i, 0], windows[i, 1], windows[i, 2], windows[i, 3] = window


@helper
def _search(
    case: Struct, rows: int, columns: int, boxes: Array, stream: int
) -> tuple[int, int, int, int]:
    """Return a random window that holds enough of some box, or else the whole picture."""
    share, any_fits = case["min_object_covered"], False
    for draw in range(2, 2 + 4 * _TRIES, 4):
        window = _window(case, rows, columns, stream, draw)
        if window[2] and _covers(window, boxes, rows, columns, share):
            return window
        any_fits |= window[2] > 0
    low, high = case["min_aspect_ratio"], case["max_aspect_ratio"]
    height, width = largest_window(rows, columns, low, high)
    for draw in range(2, 2 + 4 * _TRIES * (not any_fits), 4):
        window = _placed(height, width, rows, columns, stream, draw)
        if _covers(window, boxes, rows, columns, share):
            return window
    return 0, 0, rows, columns


@helper
def _window(
    case: Struct, rows: int, columns: int, stream: int, draw: int
) -> tuple[int, int, int, int]:
    """Return a window of uniform ratio and height, or one of no height if the try fails."""
    low, high = case["min_aspect_ratio"], case["max_aspect_ratio"]
    ratio = low + (high - low) * unit_draw(stream, draw)
    least, most = case["min_area"] * rows * columns, case["max_area"] * rows * columns
    tallest = min(round(math.sqrt(most / ratio)), int((columns + 0.4999999) / ratio), rows)
    shortest = min(round(math.sqrt(least / ratio)), tallest)
    height = shortest + int(unit_draw(stream, draw + 1) * (tallest - shortest + 1))
    height += height * round(height * ratio) < least
    height -= height * round(height * ratio) > most
    width = round(height * ratio)
    if not (least <= height * width <= most and 0 < height <= rows and 0 < width <= columns):
        return 0, 0, 0, 0
    return _placed(height, width, rows, columns, stream, draw)


@helper
def _placed(
    height: int, width: int, rows: int, columns: int, stream: int, draw: int
) -> tuple[int, int, int, int]:
    top = int(unit_draw(stream, draw + 2) * (rows - height + 1))
    return top, int(unit_draw(stream, draw + 3) * (columns - width + 1)), height, width


@helper
def _covers(
    window: tuple[int, int, int, int], boxes: Array, rows: int, columns: int, share: float
) -> bool:
    """Return whether some box has `share` of its pixels inside. With none, the picture is one."""
    top, left, height, width = window
    for k in range(len(boxes)):
        y0, y1 = _pixel(boxes[k, 0], rows), _pixel(boxes[k, 2], rows)
        x0, x1 = _pixel(boxes[k, 1], columns), _pixel(boxes[k, 3], columns)
        tall, wide = min(y1, top + height) - max(y0, top), min(x1, left + width) - max(x0, left)
        if y1 > y0 and x1 > x0 and max(tall, 0) * max(wide, 0) >= share * (y1 - y0) * (x1 - x0):
            return True
    return len(boxes) == 0 and height * width >= share * rows * columns


@helper
def _pixel(position: float, size: int) -> int:
    return int(min(position, 1.0) * size) if position > 0 else 0
