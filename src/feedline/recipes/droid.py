"""DROID's episodes, as openpi trains on them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

import feedline as fl

_CAMERAS = {"left": "exterior_image_1_left", "right": "exterior_image_2_left"}
_PROMPTS = ["language_instruction", "language_instruction_2", "language_instruction_3"]


def steps(
    folder: Any,
    ranges: Mapping[str, Sequence[Sequence[int]]] | None = None,
    *,
    horizon: int = 16,
    control: str = "joint_position",
    split: str = "train",
    **open_options: Any,
) -> fl.Dataset:
    """Return a row for each step of the successful episodes.

    Examples:
        >>> row = fl.recipes.droid.steps("tfds/droid", horizon=4)[0]
        >>> row["image"].shape, row["actions"].shape
        ((180, 320, 3), (4, 8))

    A row has `image`, `wrist_image`, `joint_position`, `gripper_position`, `prompt` and `actions`.
    In each epoch an episode takes one of its two exterior cameras and one of its three
    instructions.

    Args:
        folder: The path or URL of DROID's TFDS folder.
        ranges: The `[start, stop]` pairs of steps that are not idle, for each episode's
            `"<recording_folderpath>--<file_path>"`. Only those make rows, while a chunk of actions
            runs on into idle steps. By default every step makes a row.
        horizon: The number of steps in `actions`. Past an episode's end, its last action repeats.
        control: The entry of `action_dict` that comes before the gripper's position in an action.
        split: The split to read, or a slice of it.
        **open_options: Further arguments for `fl.open`, such as `on_error`.
    """
    fields: dict[str, Any] = {
        name: fl.Steps(fl.Image(key=f"steps/observation/{key}", shape=(180, 320, 3), decode="fast"))
        for name, key in (_CAMERAS | {"wrist_image": "wrist_image_left"}).items()
    }
    fields |= {name: f"steps/{name}" for name in _PROMPTS}
    fields |= {name: f"steps/observation/{name}" for name in ("joint_position", "gripper_position")}
    inputs = {
        "arm": f"steps/action_dict/{control}",
        "gripper": "steps/action_dict/gripper_position",
        "recording": "episode_metadata/recording_folderpath",
        "file": "episode_metadata/file_path",
    }

    def label(episode: Mapping[str, Any]) -> dict[str, Any]:
        actions = np.concatenate([episode["arm"], episode["gripper"]], axis=1)
        name = (episode["recording"] + b"--" + episode["file"]).decode()
        busy = np.full(len(actions), ranges is None)
        for start, stop in (ranges or {}).get(name, ()):
            busy[start:stop] = True
        return {"actions": actions, "busy": busy}

    episodes = fl.open(folder, fields | inputs, split=split, **open_options)
    episodes = episodes.filter(lambda c: [b"success" in path for path in c["file"]], "file")
    episodes = episodes.map_sequences(label, reads=list(inputs)).drop(list(inputs))
    episodes = episodes.map(
        fl.RandomChoice(list(_CAMERAS), to="image"), fl.RandomChoice(_PROMPTS, to="prompt")
    )
    rows = episodes.windows({"actions": range(horizon)})
    return rows.filter(lambda c: c["busy"], "busy").drop("busy")
