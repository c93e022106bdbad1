"""A contact sheet of a batch's pictures, with their labels, boxes, masks and keypoints."""

import colorsys
import itertools
import math
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from feedline.arrays.frameworks import on_host
from feedline.arrays.ragged import RaggedArray
from feedline.arrays.specs import IN_BOX, Spec
from feedline.arrays.types import UserBatch
from feedline.core.errors import ArgumentError
from feedline.core.options import whole_number
from feedline.core.types import Array
from feedline.datasets.dataset import Dataset
from feedline.datasets.display import short_text
from feedline.inspection.labels import BOX, LABEL, MASK
from feedline.inspection.sounds import waveform
from feedline.inspection.videos import OnlyShown, shown_steps
from feedline.loader.loader import Loader
from feedline.transforms.clipping import NUMBER

if TYPE_CHECKING:
    from PIL.Image import Image

_TILE, _CAPTION, _GAP, _COLUMNS = 192, 16, 4, 6
_ROWS_FOR_RANGE, _SAMPLES = 18, 4096
_PALETTE = np.array([colorsys.hsv_to_rgb(n * 0.618 % 1, 0.9, 255) for n in range(256)])


def preview(rows: Dataset | Loader | UserBatch, count: int = 18) -> "Image":
    """Return a contact sheet of the first rows, to see what a model is given.

    Examples:
        >>> fl.preview({"image": np.zeros((2, 3, 32, 32), "float32"), "label": np.arange(2)}).size
        (396, 216)

    It is a Pillow image: a notebook shows it, and `.save(path)` writes it. A sequence shows up to
    six frames. Floats from 0 to 1 show as they are, and others are stretched to the range that
    their column has in the batch. The sound of a dataset or a loader shows as a waveform.

    Args:
        rows: A dataset, a loader or a batch. A loader shows its first batch, and is not moved. In a
            bare batch, names and shapes decide what is a picture, a mask or a box.
        count: The most rows to show, up to 1,024.

    Raises:
        ArgumentError: No column holds pictures or sound.
    """
    from PIL import Image

    count, specs = whole_number("count", count, least=1, most=1024), dict[str, Spec]()
    if isinstance(rows, Dataset) and len(rows):
        floats = any(s.kind == "image" and s.dtype != np.uint8 for s in rows.columns.values())
        rows = Loader(rows.map(OnlyShown()), max(count, _ROWS_FOR_RANGE * floats), shard=(0, 1))
    if isinstance(rows, Loader):
        specs, rows = rows.dataset.columns, rows.batch_at(0)
    if not isinstance(rows, Mapping):
        raise ArgumentError(f"There is nothing to show in {rows!r:.80}. Give rows of pictures.")
    columns = [name for name in rows if not name.startswith("_")]
    real = np.flatnonzero(on_host(rows.get("_valid", np.ones(min(map(len, rows.values()))))))
    values = [
        {
            name: _plain(name, _in_line(name, _unpadded(rows, name, row), specs), specs)
            for name in columns
        }
        for row in real[: max(count, _ROWS_FOR_RANGE)].tolist()
    ]
    ranges = {
        name: _range(pictures)
        for name in columns
        if (pictures := [row[name] for row in values if _kind(name, row[name], specs) == "image"])
    }
    numbers = [f"#{row}" for row in real[:count]]
    if NUMBER in rows:
        numbers = [f"#{row} clip {int(rows[NUMBER][row])}" for row in real[:count]]
    lines = [list(_tiles(*row, specs, ranges)) for row in zip(values, numbers, strict=False)]
    if not any(lines):
        raise ArgumentError(
            f"None of {columns!r:.300} holds pictures or sound. Read them with Image or Audio."
        )
    if flows := max(map(len, lines)) <= _COLUMNS // 2:
        lines = [[tile for line in lines for tile in line]]
    across = _COLUMNS
    if (most := max(map(len, lines))) > _COLUMNS and not flows:  # Ten views lie five by five.
        across = math.ceil(most / math.ceil(most / _COLUMNS))
    lines = [line[i : i + across] for line in lines for i in range(0, len(line), across)]
    width, height = _TILE + _GAP, _TILE + _CAPTION + _GAP
    sheet = Image.new(
        "RGB", (width * max(map(len, lines)) + _GAP, height * len(lines) + _GAP), "white"
    )
    for y, line in enumerate(lines):
        for x, tile in enumerate(line):
            sheet.paste(tile, (_GAP + x * width, _GAP + y * height))
    return sheet


def _unpadded(batch: UserBatch, name: str, row: int) -> Any:
    """Return a row's value. A list of labels loses its padding, which would read as class 0."""
    value = batch[name][row]
    flags = batch.get(f"_mask/{name}", batch.get(f"_mask/{name.rpartition('/')[0]}"))
    if flags is not None and getattr(value, "ndim", 0) == 1 and value.shape == flags[row].shape:
        return on_host(value)[on_host(flags[row])]
    return value


def _in_line(name: str, value: Any, specs: Mapping[str, Spec]) -> Any:
    """Return a row's value, with the frames of several videos end to end."""
    nested = name in specs and specs[name].kind == "image" and specs[name].time_axes == 2
    return [frame for video in value for frame in video] if nested else value


def _plain(name: str, value: Any, specs: Mapping[str, Spec]) -> Any:
    """Return a row's value in NumPy, with the channels of pictures last."""
    if isinstance(value, RaggedArray | bytes):
        return value
    if isinstance(value, list):
        return [_plain(name, step, specs) for step in value]
    value = on_host(value)
    if name in specs and "y" in specs[name].axes:
        first = specs[name].axes[-3:] == ("channel", "y", "x")
    else:
        shape = np.shape(value)
        first = len(shape) > 2 and shape[-3] in (1, 3) and min(shape[-2:]) >= 8
        first = first and not MASK.search(name)  # That may have a layer for each object.
    return np.moveaxis(value, -3, -1) if first else value


def _range(pictures: list[Any]) -> Array:
    """Return the values that show as black and as white in a column, perhaps for each channel."""
    frames = (f for p in pictures for f in (p if isinstance(p, list | RaggedArray) else [p]))
    pixels = [f.reshape(-1, f.shape[-1])[:, :3] for f in map(np.atleast_3d, frames) if f.size]
    pixels = [own[:: len(own) // _SAMPLES | 1] for own in pixels if own.dtype != np.uint8]
    if not pixels:
        return np.array([0, 255])
    values = np.concatenate([np.resize(own.T, (3, len(own))).T for own in pixels]).astype(float)
    values = np.nan_to_num(values, posinf=0, neginf=0)
    if values.min() < 0 and pixels[0].shape[1] == 3:
        # They were normalised, each channel in its own way. Erasing's noise lies beyond the range.
        ends: Array = np.quantile(values, [0.002, 0.998], axis=0)
        if (spans := ends[1] - ends[0]).min() > spans.max() / 2:
            return ends
    return np.array(
        [0, 1] if 0 <= values.min() <= values.max() <= 1 else [values.min(), values.max()]
    )


def _kind(name: str, value: Any, specs: Mapping[str, Spec]) -> str:
    if name in specs and specs[name].kind == "audio":
        return "audio"
    if name in specs and any(spec.kind == "image" for spec in specs.values()):
        return specs[name].kind
    shape = np.shape(value[0] if isinstance(value, list | RaggedArray) and len(value) else value)
    if len(shape) > 1 and min(shape[-3:-1] if len(shape) > 2 else shape) >= 8 and MASK.search(name):
        return "mask"
    if len(shape) > 2 and shape[-1] in (1, 3, 4) and min(shape[-3:-1]) >= 8 and "box" not in name:
        return "image"
    return "boxes" if shape[-1:] == (4,) and (BOX.search(name) or "object" in name) else "array"


def _tiles(
    row: dict[str, Any], number: str, specs: Mapping[str, Spec], ranges: Mapping[str, Array]
) -> Iterator["Image"]:
    kinds = {name: _kind(name, value, specs) for name, value in row.items()}
    kinds |= {name: "box masks" for name in row if IN_BOX[0] in specs.get(name, Spec()).axes}
    labels = [
        _label(value, specs.get(name))
        for name, value in row.items()
        if kinds[name] == "array" and LABEL.search(name)
    ]
    for name in (images := [name for name in row if kinds[name] == "image"]):
        other_views = tuple(f"{view}/" for view in images if view != name)
        timed = isinstance(row[name], list) or np.ndim(row[name]) > 3
        frames = len(row[name]) if timed else 1
        for step in shown_steps(frames).tolist():
            marks = [
                (kind, row[other][step] if timed else row[other])
                for other, kind in kinds.items()
                if kind in ("mask", "box masks", "boxes", "keypoints")
                and (other.startswith(f"{name}/") or not other.startswith(other_views))
                and (not timed or len(row[other]) == frames)
            ]
            pixels = np.atleast_3d(row[name][step] if timed else row[name])
            which = f" {name} {pixels.shape[0]}x{pixels.shape[1]}" * (len(images) > 1)
            caption = " | ".join(filter(None, [number + which + f" t={step}" * timed, *labels]))
            yield _tile(_colours(pixels, ranges[name]), marks, caption)
    for name in (name for name in row if kinds[name] == "audio"):
        spec, sounds = specs[name], row[name]
        for steps in itertools.islice(sounds, _COLUMNS) if spec.time_axes > 1 else [sounds]:
            steps = np.atleast_1d(steps)
            length = f" {len(steps) / (spec.rate or 1):.2f} s" * bool(spec.rate)
            yield _captioned(waveform(steps, _TILE, _TILE), " | ".join([number + length, *labels]))


def _label(value: Any, spec: Spec | None) -> str:
    if isinstance(value, list | RaggedArray) or np.ndim(value) > 1:
        return ""
    items = np.asarray(value, object if isinstance(value, bytes) else None).reshape(-1)
    shares = [""] * 4
    if items.dtype.kind == "f" and len(items) > 1 and abs(items.sum() - 1) < 1e-4 <= np.ptp(items):
        weights = items - items.min() * (
            len(items) > 2
        )  # It is one-hot, perhaps smoothed or mixed.
        weights, largest = weights / weights.sum(), np.argsort(-items)
        items = largest[weights[largest] >= min(0.05, weights.max())]
        shares = [f" ({share:.0%})" * (len(items) > 1) for share in weights[items]]
    names = dict(enumerate(spec.class_names or ())) if spec else {}
    texts = (short_text(names.get(item, item), 20).strip("'") for item in items[:4].tolist())
    shown = [text + share for text, share in zip(texts, shares, strict=False)]
    return ", ".join(shown + ["..."] * (len(items) > 4))


def _masks(marks: list[tuple[str, Any]], size: tuple[int, ...]) -> Iterator[Any]:
    """Yield the masks. Those that were cut to their boxes are put back, as one picture."""
    boxes: Any = next((boxes for kind, boxes in marks if kind == "boxes"), [])
    yield from (mask for kind, mask in marks if kind == "mask")
    for masks in (masks for kind, masks in marks if kind == "box masks"):
        numbers = np.zeros((*size, 1), int)
        for number, (mask, box) in enumerate(zip(masks, boxes, strict=False), 1):
            first, last = np.rint(np.nan_to_num(box).clip(0, 1).reshape(2, 2) * size).astype(int)
            cells = (np.arange(n) * m // n for n, m in zip(last - first, mask.shape, strict=False))
            covered = np.atleast_3d(mask)[np.ix_(*cells)].any(axis=2)
            numbers[first[0] : last[0], first[1] : last[1]][covered] = number
        yield numbers


def _colours(pixels: Array, ends: Array) -> Array:
    """Return red, green and blue from 0 to 255."""
    colours = pixels[..., :3] if pixels.shape[2] > 2 else pixels[..., :1].repeat(3, 2)
    if colours.dtype == np.uint8:
        return colours
    colours = np.nan_to_num(colours.astype(float), posinf=0, neginf=0)
    spans = np.where(ends[1] > ends[0], ends[1] - ends[0], 1)
    return np.asarray(np.rint((colours - ends[0]) * 255 / spans).clip(0, 255))


def _tile(colours: Array, marks: list[tuple[str, Any]], caption: str) -> "Image":
    from PIL import Image, ImageDraw

    for mask in (np.asarray(mask) for mask in _masks(marks, colours.shape[:2])):
        mask = mask[..., 0] if mask.shape[-1] == 1 else mask
        if mask.ndim == 3 and mask.shape[:2] == colours.shape[:2]:  # It is one-hot.
            mask = mask.argmax(-1)
        elif mask.ndim == 3:  # It has a layer for each object.
            mask = (mask.astype(bool).T * np.arange(1, len(mask) + 1)).max(-1, initial=0).T
        if mask.shape == colours.shape[:2]:
            colours = np.where(
                mask[..., None] > 0, (colours + _PALETTE[mask.astype(int) % 256]) / 2, colours
            )
    scale = _TILE / max(colours.shape[:2])
    size = np.maximum(1, np.round(np.array(colours.shape[1::-1]) * scale).astype(int))
    picture = Image.fromarray(colours.astype(np.uint8)).resize(
        tuple(size.tolist()), Image.Resampling.NEAREST if scale > 2 else None
    )
    pen = ImageDraw.Draw(picture)
    for kind, shapes in marks:
        if kind in ("boxes", "keypoints"):
            points = np.nan_to_num(np.asarray(shapes)).clip(0, 1)
            points = (
                points.reshape(-1, 2, 2) if kind == "boxes" else points[..., :2].reshape(-1, 1, 2)
            )
            for corners in points[points.any((1, 2))][..., ::-1] * (size - 1):
                reach = 2 * (kind == "keypoints")
                pen.rectangle(
                    [*corners.min(0) - reach, *corners.max(0) + reach], outline="lime", width=2
                )
    return _captioned(picture, caption)


def _captioned(picture: "Image", caption: str) -> "Image":
    from PIL import Image, ImageDraw

    tile = Image.new("RGB", (_TILE, _TILE + _CAPTION), "white")
    tile.paste(picture, (0, _TILE - picture.height))
    ImageDraw.Draw(tile).text((0, _TILE + 2), caption, "black")
    return tile
