"""A mixture of Open X-Embodiment's data sets, as Octo and OpenVLA train on it."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

import feedline as fl

OCTO_SIZES = {"primary": (256, 256), "wrist": (128, 128)}


def episodes(
    folder: Any,
    cameras: Mapping[str, str],
    standardise: Callable[[Any], Any],
    reads: Sequence[str],
    *,
    text: str = "steps/language_instruction",
    split: str = "train",
    **open_options: Any,
) -> fl.Dataset:
    """Return one data set's episodes under the names that all share, for `mixture`.

    Examples:
        >>> cameras = {"primary": "steps/observation/image"}
        >>> def standardise(episode):
        ...     return {"action": episode["steps/action"]}
        >>> bridge = fl.recipes.oxe.episodes("tfds/bridge", cameras, standardise, ["steps/action"])
        >>> sorted(bridge.columns)
        ['action', 'goal_primary', 'primary', 'text']

    Args:
        folder: The path or URL of the data set's TFDS folder.
        cameras: The key of each camera that it has, under a shared name such as `"primary"`.
        standardise: Takes an episode's keys in `reads`, and returns its `action`, and `_keep` if it
            drops steps. It runs once for each episode, and its results are stored.
        reads: The keys that `standardise` needs.
        text: The key of the instruction.
        split: The split to read, or a slice of it.
        **open_options: Further arguments for `fl.open`, such as `on_error`.
    """
    shared = {"text": text, **cameras} | {f"goal_{name}": key for name, key in cameras.items()}
    stored = fl.open(folder, shared | {key: key for key in reads}, split=split, **open_options)
    return stored.map_sequences(standardise, reads=reads).select([*shared, "action"])


def mixture(
    sources: Sequence[fl.Dataset],
    weights: Sequence[float],
    *,
    sizes: Mapping[str, tuple[int, int]] = OCTO_SIZES,
    history: int = 2,
    horizon: int = 4,
    goal: "str | fl.Future | None" = "future",
    absolute: Sequence[bool] = (False,) * 6 + (True,),
    bounded: bool = False,
    augment: bool = True,
) -> fl.Dataset:
    """Return a row for each step of several data sets' `episodes`, mixed by weight.

    Examples:
        >>> cameras = {"primary": "steps/observation/image"}
        >>> def standardise(episode):
        ...     return {"action": episode["steps/action"]}
        >>> bridge = fl.recipes.oxe.episodes("tfds/bridge", cameras, standardise, ["steps/action"])
        >>> row = fl.recipes.oxe.mixture([bridge], [1], sizes={"primary": (64, 64)})[0]
        >>> row["primary"].shape, row["action"].shape
        ((2, 64, 64, 3), (2, 4, 7))

    A row has `text`, some frames of each camera, a `goal_<camera>`, and an `action` of `[history,
    horizon, entries]`, which is the chunk that starts at each frame. A camera that a source lacks
    is black, and false in `_present/<camera>`. The defaults are Octo's.

    Args:
        sources: What `episodes` returned for each data set.
        weights: Each source's share is in proportion to its weight times its number of steps.
        sizes: The cameras to use, with the `(height, width)` that each is resized to.
        history: The number of frames of each camera, up to and including the row's own.
        horizon: The number of actions in a chunk.
        goal: The window of the goal: `"future"`, `"last"`, a `Future`, or None for no goal. Past
            the goal, or without one past the episode's end, `_mask/action` is false.
        absolute: Whether each entry of an action is absolute. Those entries are not normalised, and
            repeat past the goal, where the others are zero.
        bounded: Whether to normalise from the 1st and 99th percentiles to -1 and 1, and clip. By
            default the mean and deviation of the source's `statistics("action")` are used.
        augment: Whether to crop and jitter the colours, with one draw for a camera's frames and
            goal.
    """
    if goal == "first":
        raise fl.ArgumentError('A goal must lie ahead: "future", "last", a Future or None.')
    parts = []
    for source in sources:
        cameras = [name for name in sizes if name in source.columns]
        goals = {f"goal_{name}": goal for name in cameras if goal}
        windows = dict.fromkeys(cameras, range(1 - history, 1)) | goals
        windows["action"] = range(1 - history, horizon)
        part = source.select([*windows, "text"]).windows(windows, positions=True)
        for name in cameras:
            on = [name, f"goal_{name}"] if goal else [name]
            part = part.map(fl.Resize(sizes[name], mode="lanczos3", on=on))
            part = part.map(*_augmentations(name, sizes[name], on)) if augment else part
        parts.append(part)
    scales = np.array([_centre_and_spread(source, bounded) for source in sources])
    shares = [weight * len(part) for weight, part in zip(weights, parts, strict=True)]
    chunk = functools.partial(_chunked, history, horizon, np.array(absolute), scales, bounded)
    return fl.mix(parts, shares, fill=True).map(chunk)


def _augmentations(camera: str, size: tuple[int, int], on: list[str]) -> list[Any]:
    crop = fl.RandomResizedCrop(size, area=(0.8, 1), ratio=(0.9, 1.1), mode="align_corners", on=on)
    return [crop] * (camera != "wrist") + [fl.ColorJitter(0.1, 0.1, 0.1, 0.05, on=on)]


def _centre_and_spread(source: fl.Dataset, bounded: bool) -> tuple[Any, Any]:
    figures = source.statistics("action")
    low, high = figures["quantiles"].values()
    return ((low + high) / 2, (high - low) / 2) if bounded else (figures["mean"], figures["std"])


def _chunked(
    history: int, horizon: int, absolute: Any, scales: Any, bounded: bool, batch: Mapping[str, Any]
) -> dict[str, Any]:
    centre, spread = scales[batch["_source"], :, None].swapaxes(0, 1)
    normal = ((batch["action"] - centre) / (spread + 1e-8)).clip(*(-1, 1) if bounded else (None,))
    actions = np.where(absolute, batch["action"], normal).astype(np.float32)
    # A frame before the episode is its first, and so is the start of that frame's chunk.
    oldest = batch["_position"][:, None, None] + 1 - history
    steps = np.maximum(oldest + np.arange(history)[:, None], 0) + np.arange(horizon)
    goals = [batch[name] for name in batch if name.startswith("_step/")]
    last = (np.max(goals, axis=0) if goals else batch["_length"] - 1)[:, None, None]
    chunks = actions[np.arange(len(actions))[:, None, None], np.minimum(steps, last) - oldest]
    real = steps <= last
    return {
        **batch,
        "action": np.where(real[..., None] | absolute, chunks, 0),
        "_mask/action": real,
    }
