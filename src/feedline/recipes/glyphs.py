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
    """Yield the batches of `make_loader`: epoch after epoch in training, and otherwise once.

    Examples:
        >>> len(list(fl.recipes.glyphs.batches("glyphs/train", training=False, batch_size=2)))
        2

    Args:
        source: The files to read, in any form that `fl.open` takes.
        training: Whether to augment, shuffle and repeat for ever.
        **options: Further arguments for `make_loader`.
    """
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

    Examples:
        >>> features, labels = fl.recipes.glyphs.make_loader("glyphs/train").batch_at(0)
        >>> features["patch"].shape, features["weight"].tolist()
        ((3, 18, 15), [0.5, 0.5, 0.5])

    Args:
        source: The files to read, in any form that `fl.open` takes.
        batch_size: The number of rows in a batch.
        training: Whether to shift and rotate the patches, and by default to shuffle them.
        label_weights: Pairs of `NAME=weight` with commas between them. Other labels weigh 1.
        use_included_label_weight: Whether to multiply each weight by the record's `label_weight`.
        x_shift_probability: The probability that a patch moves left or right by one column.
        max_rotation_degrees: The largest angle of a rotation, which fills with white.
        limit: How many of the first records to keep. By default all are kept.
        **loader_options: Further arguments for `fl.Loader`, such as `seed` and `shard`.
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
    """Return the height and width of the patches, as the first record gives them.

    Examples:
        >>> fl.recipes.glyphs.patch_size("glyphs/train")
        (18, 15)

    Args:
        source: The files to read, in any form that `fl.open` takes.

    Raises:
        DataError: There is no first record with the keys `height` and `width`.
    """
    sizes = fl.open(source, {"height": fl.Ragged("int64"), "width": fl.Ragged("int64")})
    if not len(sizes) or not all(map(len, (first := sizes[0]).values())):
        raise fl.DataError(
            f"{source!r} has no first record with the keys 'height' and 'width', which give the "
            "patch size. Check the files."
        )
    return int(first["height"][0]), int(first["width"][0])


def parse_label_weights(text: str) -> Any:
    """Return the float32 weight of each of `LABELS`.

    Examples:
        >>> fl.recipes.glyphs.parse_label_weights("NONE=0.5")[:3].tolist()
        [1.0, 0.5, 1.0]

    Args:
        text: Pairs of `NAME=weight` with commas between them. Other labels weigh 1.

    Raises:
        ArgumentError: A name is unknown or repeated, or a weight is no finite number.
    """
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
