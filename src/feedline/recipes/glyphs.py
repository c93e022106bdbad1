"""Patches of sheet music with glyph labels, as the Moonlight music reader trains on them."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

import feedline as fl

LABELS = (
    *("UNKNOWN_TYPE", "NONE", "CLEF_TREBLE", "CLEF_BASS"),
    *("NOTEHEAD_FILLED", "NOTEHEAD_EMPTY", "NOTEHEAD_WHOLE"),
    *("REST_QUARTER", "REST_EIGHTH", "REST_SIXTEENTH", "FLAT", "SHARP", "NATURAL", "CLEF_C"),
    *("REST_WHOLE", "REST_HALF", "DOUBLE_SHARP", "REST_THIRTYSECOND", "TIME_COMMON", "TIME_CUT"),
)


def batches(source: Any, *, training: bool = True, **options: Any) -> Iterator[Any]:
    """Yield the batches of `make_loader`: epoch after epoch in training, and otherwise once."""
    loader = make_loader(source, training=training, **options)
    return itertools.chain.from_iterable(itertools.repeat(loader) if training else [loader])


def make_loader(
    source: Any,
    *,
    batch_size: int = 32,
    training: bool = True,
    label_weights: str = "NONE=0.5",
    use_included_label_weight: bool = False,
    x_shift_probability: float = 0.5,
    max_rotation_degrees: float = 2.0,
    limit: int | None = None,
    **loader_options: Any,
) -> fl.Loader:
    """Return a loader of `({"patch": [B, H, W], "weight": [B]}, label [B])`.

    Only training shifts, rotates and by default shuffles. `limit` keeps the first records.
    """
    table = parse_label_weights(label_weights)
    fields = {
        "patch": fl.Image(fl.Fixed("float32", patch_size(source))),
        "label": fl.Fixed("int64"),
    }
    own_weight = {"label_weight": fl.Fixed("float32")} if use_included_label_weight else {}

    def shift(batch: Any, rng: fl.Draws) -> Any:
        draws, chance, patches = rng.uniform(), min(x_shift_probability, 1), batch["patch"]
        left, right = draws < chance / 2, (chance / 2 <= draws) & (draws < chance)
        patches[left, :, :-1], patches[right, :, 1:] = patches[left, :, 1:], patches[right, :, :-1]
        return batch

    def weigh(batch: Any) -> Any:
        labels = batch["label"]
        for row in np.flatnonzero((labels < 0) | (labels >= len(LABELS))):
            raise fl.RowError(row, f"key 'label' is {labels[row]}, not 0 to 19. Correct it.")
        weights = table[labels] * batch.get("label_weight", 1)
        return {"patch": batch["patch"], "weight": weights}, labels

    dataset = fl.open(source, fields | own_weight)[: limit or None]
    if training:
        dataset = dataset.map(shift, fl.RandomRotate(max_rotation_degrees, fill=1.0))
    loader_options.setdefault("shuffle", training)
    return fl.Loader(dataset.map(weigh), batch_size, **loader_options)


def patch_size(source: Any) -> tuple[int, int]:
    """Return the height and width that the first record gives."""
    sizes = fl.open(source, {"height": fl.Ragged("int64"), "width": fl.Ragged("int64")})
    if not len(sizes) or not all(map(len, (first := sizes[0]).values())):
        raise fl.DataError(
            f"{source!r} has no first record with the keys 'height' and 'width', which give the "
            "patch size. Check the files."
        )
    return int(first["height"][0]), int(first["width"][0])


def parse_label_weights(text: str) -> Any:
    """Return each label's float32 weight from `NAME=weight,...`. Other labels weigh 1."""
    weights: dict[str, float] = {}
    for pair in text.split(",") if text else []:
        name, _, value = pair.partition("=")
        try:
            weight = float(value)
        except ValueError:
            weight = math.nan
        if name not in LABELS or name in weights or not math.isfinite(weight):
            raise fl.ArgumentError(
                f"label_weights has {pair!r}. Write NAME=weight pairs with commas and no spaces "
                f"between them, naming each of these at most once: {', '.join(LABELS)}."
            )
        weights[name] = weight
    return np.array([weights.get(name, 1) for name in LABELS], np.float32)
