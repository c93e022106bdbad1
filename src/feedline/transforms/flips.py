"""Transforms that mirror, and turn by right angles."""

import numpy as np

from feedline.arrays.specs import Spec
from feedline.core.options import one_of
from feedline.core.types import Flags, Ints
from feedline.jit.kernel import brief_kernel
from feedline.transforms.base import On
from feedline.transforms.draws import Draws, unit_draw
from feedline.transforms.geometric import Geometric
from feedline.transforms.options import number
from feedline.transforms.scene import Scene


class RandomFlip(Geometric):
    """Mirrors pictures at random, together with their masks, boxes and keypoints.

    Examples:
        >>> pair = fl.from_arrays({"x": np.uint8([[[[1], [2]]]])})
        >>> pair.map(fl.RandomFlip(p=1, on="x"))[0]["x"].ravel().tolist()
        [2, 1]

    Args:
        p: The probability that a row is mirrored.
        axis: `"x"` swaps left and right, and `"y"` swaps top and bottom.
        record: Whether to add `_scale/<image>`, `_offset/<image>` and `_size/<image>`, which map a
            prediction back to the original picture. See `Geometric`.
        on: The name of a field to move, or a list of fields that move together. By default they are
            the dataset's one image and all its masks, boxes and keypoints.
    """

    drops_boxes = False

    def __init__(
        self, p: float = 0.5, *, axis: str = "x", record: bool = False, on: On = None
    ) -> None:
        super().__init__(on, record=record)
        self.p = number("p", p, 0, 1)
        self.axis = one_of("axis", axis, ["x", "y"])

    def spec_after(self, name: str, spec: Spec) -> Spec:
        return spec

    def move(self, scene: Scene, draws: Draws) -> None:
        which = np.empty(len(draws), bool)
        _draw_flips(draws.streams(), self.p, which)
        scene.flip(which, self.axis)


class RandomRot90(Geometric):
    """Rotates pictures by none, one, two or three right angles, which are equally likely.

    Examples:
        >>> rows = fl.from_arrays({"x": np.zeros((1, 8, 8, 3), np.uint8)})
        >>> rows.map(fl.RandomRot90(on="x"))[0]["x"].shape
        (8, 8, 3)

    Nothing is resampled. Pictures that are not square vary in size afterwards.

    Args:
        on: The name of a field to move, or a list of fields that move together. By default they are
            the dataset's one image and all its masks, boxes and keypoints.
    """

    drops_boxes = keeps_axes = False

    def __init__(self, *, on: On = None) -> None:
        super().__init__(on)

    def spec_after(self, name: str, spec: Spec) -> Spec:
        return spec if spec.size_of("y") == spec.size_of("x") else super().spec_after(name, spec)

    def move(self, scene: Scene, draws: Draws) -> None:
        turns = draws.integers(0, 4)
        scene.flip((turns == 1) | (turns == 2), "x")
        scene.flip(turns >= 2, "y")
        scene.transpose(turns % 2 == 1)


@brief_kernel
def _draw_flips(streams: Ints, chance: float, which: Flags) -> None:
    for i in range(len(streams)):
        which[i] = unit_draw(streams[i], 0) < chance
