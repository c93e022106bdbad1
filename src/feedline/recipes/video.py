"""Clips with boxes, in segments with carried state, as LSTM object detectors train on them."""

from collections.abc import Iterator
from typing import Any

import numpy as np

import feedline as fl
from feedline.recipes.video_config import Config

__all__ = ["Config", "build", "clips"]


def clips(config: Config, *, decode: str = "exact") -> fl.Dataset:
    """Return augmented and resized clips, with each frame's boxes and classes padded.

    Examples:
        >>> config = fl.recipes.video.Config(
        ...     input_path="clips/train", video_length=4, height=32, width=32, unroll_length=2
        ... )
        >>> fl.recipes.video.clips(config)[0]["image"].shape
        (4, 32, 32, 3)

    Args:
        config: The files to read, and the settings.
        decode: How JPEG frames are decoded: `"exact"`, `"fast"` or `"fast_dct"`, as for `fl.Image`.
    """
    fields = {
        "key": fl.Location(),
        "image": fl.Steps(fl.Image(key="image/encoded", decode=decode), required=True),
        "objects": fl.Steps(fl.Boxes("bbox/", classes=fl.Ragged("int64", key="bbox/label/index"))),
    }

    def check_length(batch: Any) -> Any:
        for row, frames in enumerate(batch["image"].lengths):
            if frames != config.video_length:
                raise fl.RowError(row, f"it has {frames} frames, not video_length. Correct either.")
        return batch

    return fl.open(config.input_path, fields).map(
        *config.augmentations,
        fl.Resize((config.height, config.width), mode="legacy", dtype="float32"),
        fl.Pad(config.max_boxes, overflow=config.overflow),
        check_length,
    )


def build(config: Config, *, decode: str = "exact", **loader_options: Any) -> Iterator[Any]:
    """Yield dicts of `image`, `groundtruth_boxes`, `groundtruth_classes`, `mask` and `batch`.

    Examples:
        >>> config = fl.recipes.video.Config(
        ...     input_path="clips/train", video_length=4, height=32, width=32, unroll_length=2
        ... )
        >>> next(fl.recipes.video.build(config))["mask"]
        array([ True,  True])

    The first four are time-major: entry `t * b + r` is step `t` of row `r`, for the `b` rows that
    the batch has. `mask` is false for frames that are padding. `batch` reads and saves the states
    `lstm_state_c`, `lstm_state_h` and `lstm_state_step`.

    Args:
        config: The files to read, and the settings.
        decode: How JPEG frames are decoded: `"exact"`, `"fast"` or `"fast_dct"`, as for `fl.Image`.
        **loader_options: Further arguments for `fl.Loader`, such as `seed` and `shard`.
    """
    if not isinstance(config, Config):
        raise fl.ArgumentError(
            f"config must be a video.Config, not {config!r:.80}. See Config.read."
        )
    options: dict[str, Any] = {"shuffle": config.shuffle, "epochs": config.num_epochs}
    loader = fl.Loader(clips(config, decode=decode), 1, **options | loader_options)
    cell = np.zeros((config.height // 32, config.width // 32, config.lstm_state_depth), np.float32)
    segments = np.int32(-(-config.video_length // config.unroll_length))
    states = {"lstm_state_c": cell, "lstm_state_h": cell, "lstm_state_step": segments}
    batches = fl.batch_sequences_with_states(
        map(_as_input, loader),
        states,
        config.unroll_length,
        config.batch_size,
        make_keys_unique=True,
    )
    return map(_time_major, batches)


def _as_input(batch: Any) -> dict[str, Any]:
    sequences = {"image": batch["image"][0]}
    for name, column in (
        ("boxes", "objects/bbox"),
        ("classes", "objects/classes"),
        ("real", "_mask/objects"),
    ):
        steps = batch[column][0]
        absent = np.zeros((len(sequences["image"]), *steps.shape[1:]), steps.dtype)
        sequences[name] = steps if len(steps) else absent
    return {"key": batch["key"][0], "sequences": sequences}


def _time_major(batch: fl.SequenceBatch) -> dict[str, Any]:
    images, boxes, classes, real = batch.sequences.values()
    kept = real & (classes >= 0) & ~np.isnan(boxes).any(axis=-1)
    entries = [(row, step) for step in range(images.shape[1]) for row in range(batch.batch_size)]
    return {
        "image": tuple(images[entry] for entry in entries),
        "groundtruth_boxes": tuple(boxes[entry][kept[entry]] for entry in entries),
        "groundtruth_classes": tuple(classes[entry][kept[entry]] for entry in entries),
        "mask": np.array([step < batch.length[row] for row, step in entries]),
        "batch": batch,
    }
