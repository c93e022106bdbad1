"""The settings of the video recipe, and how a published `pipeline.config` gives them."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import feedline as fl

_VIDEO_READER = ("external_input_reader", "google_input_reader", "tf_record_video_input_reader")


@dataclass(frozen=True, kw_only=True)
class Config:
    """The settings of `video.build`: what it reads, and the batches that it makes.

    Examples:
        >>> fl.recipes.video.Config(
        ...     input_path="clips/train", video_length=4, height=32, width=32, unroll_length=2
        ... ).batch_size
        1

    Args:
        input_path: The files to read, in any form that `fl.open` takes.
        video_length: The number of frames that every clip must have.
        height: The height that frames are resized to, in pixels.
        width: The width that frames are resized to, in pixels.
        unroll_length: The number of frames in a segment.
        batch_size: The number of clips that are in progress at once.
        lstm_state_depth: The channels of the LSTM's states, whose sides are a 32nd of a frame's.
        augmentations: Transforms, such as `RandomFlip()` and `SSDRandomCrop()`.
        shuffle: Whether each epoch has a new random order.
        num_epochs: How many times the clips are read. By default they repeat for ever.
        max_boxes: The number of boxes that each frame is padded to.
        overflow: Whether more boxes in a frame are an error, `"raise"`, or are cut, `"truncate"`.
    """

    input_path: str | os.PathLike[str] | Sequence[str | os.PathLike[str]]
    video_length: int
    height: int
    width: int
    unroll_length: int
    batch_size: int = 1
    lstm_state_depth: int = 256
    augmentations: Sequence[Any] = ()
    """Transforms, such as `RandomFlip()` and `SSDRandomCrop()`."""
    shuffle: bool = True
    num_epochs: int | None = None
    max_boxes: int = 30
    overflow: str = "raise"
    """What more than `max_boxes` in a frame does: `"raise"` or `"truncate"`."""

    def __post_init__(self) -> None:
        if not self.input_path:
            raise fl.ArgumentError("The config has no input_path. Give at least one.")
        for name in "video_length", "height", "width", "unroll_length", "lstm_state_depth":
            if not isinstance(value := getattr(self, name), int) or value < 1:
                raise fl.ArgumentError(f"The config needs a {name} of at least 1, not {value!r}.")

    @classmethod
    def read(cls, path: str | os.PathLike[str], *, training: bool = True, **changes: Any) -> Self:
        """Return the settings that a published `pipeline.config` gives.

        Examples:
            >>> fl.recipes.video.Config.read("clips/pipeline.config", batch_size=8).video_length
            4

        Args:
            path: The path of the file.
            training: Whether to take its settings for training, or else those for evaluation.
            **changes: Settings that replace the file's.

        Raises:
            ArgumentError: The file lacks a setting, or names an augmentation that is not supported.
        """
        config, stage = fl.read_pbtxt(path), "train" if training else "eval"
        reader = _last(config, f"{stage}_input_reader")
        if (video := _last(reader, *_VIDEO_READER)) is None:
            raise fl.ArgumentError(
                f"{path}: {stage}_input_reader must be the video reader, {'.'.join(_VIDEO_READER)}."
            )
        resizer = _last(config, "model", "ssd", "image_resizer", "fixed_shape_resizer")
        options = _all(_last(config, "train_config"), "data_augmentation_options") * training
        settings = {
            "input_path": _all(video, "input_path"),
            "video_length": _last(video, "video_length"),
            "height": _last(resizer, "height"),
            "width": _last(resizer, "width"),
            "unroll_length": _last(config, "lstm_model", f"{stage}_unroll_length"),
            "batch_size": _last(config, f"{stage}_config", "batch_size") or 1,
            "lstm_state_depth": _last(config, "lstm_model", "lstm_state_depth") or 256,
            "shuffle": _last(reader, "shuffle") in (None, True),
            "num_epochs": _last(reader, "num_epochs") or None,
        }
        if "augmentations" not in changes:
            settings["augmentations"] = [_augmentation(option, path) for option in options]
        return cls(**settings | changes)


def _augmentation(option: Any, path: str | os.PathLike[str]) -> Any:
    if (flip := _last(option, "random_horizontal_flip")) is not None:
        return fl.RandomFlip([0.5, *_all(flip, "probability")][-1])
    if (crop := _last(option, "ssd_random_crop")) is not None:
        return fl.SSDRandomCrop(
            [{k: v[-1] for k, v in c.items()} for c in _all(crop, "operations")]
        )
    raise fl.ArgumentError(
        f"{path}: the augmentation {option!r:.200} is neither random_horizontal_flip nor "
        "ssd_random_crop. Pass augmentations= with transforms that do its work."
    )


def _all(message: Any, name: str) -> list[Any]:
    """Return the values of a field, or of an extension whose name ends with `name`."""
    fields = message.items() if isinstance(message, dict) else []
    return [value for field, values in fields if field.split(".")[-1] == name for value in values]


def _last(message: Any, *names: str) -> Any:
    for name in names:
        message = [None, *_all(message, name)][-1]
    return message
