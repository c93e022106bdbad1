"""Crops to one size: in the middle, or at random, perhaps from within a border."""

import numpy as np

from feedline.arrays.specs import Spec
from feedline.core.errors import RowError
from feedline.core.options import one_of, whole_number
from feedline.core.types import Ints
from feedline.transforms.base import On
from feedline.transforms.draws import Draws
from feedline.transforms.framing import Framing
from feedline.transforms.geometric import Geometric, Size
from feedline.transforms.options import Fill, picture_size
from feedline.transforms.resizing import ROUNDINGS
from feedline.transforms.scene import Scene

_WIDEST_BORDER = 4096


class CenterCrop(Geometric):
    """Keeps the middle of each picture. A picture that is too small is an error.

    Examples:
        >>> row = fl.from_arrays({"x": np.uint8([1, 2, 3, 4]).reshape(1, 1, 4, 1)})
        >>> row.map(fl.CenterCrop((1, 2), on="x"))[0]["x"].ravel().tolist()
        [2, 3]

    Args:
        size: The `(height, width)` of the result, in pixels. One number gives a square.
        rounding: Whether a corner between two pixels is rounded `"down"`, as in TensorFlow, or to
            the `"nearest"` even one, as in torchvision and timm.
        record: Whether to add `_scale/<image>`, `_offset/<image>` and `_size/<image>`, which map a
            prediction back to the original picture. See `Geometric`.
        on: The name of a field to move, or a list of fields that move together. By default they are
            the dataset's one image and all its masks, boxes and keypoints.
    """

    by_own_size, random = True, False
    size: tuple[int, int]

    def __init__(
        self, size: Size, *, rounding: str = "down", record: bool = False, on: On = None
    ) -> None:
        super().__init__(on, record=record)
        self.size = picture_size(size)
        self._round = np.floor if one_of("rounding", rounding, ROUNDINGS) == "down" else np.rint

    def move(self, scene: Scene, draws: Draws) -> None:
        _crop(scene, self._round(_spare(self, scene) / 2).astype(np.int64), self.size)


class RandomCrop(Framing):
    """Keeps a window of each picture at a random place. A picture that is too small is an error.

    Examples:
        >>> rows = fl.from_arrays({"x": np.zeros((1, 32, 32, 3), "uint8")})
        >>> rows.map(fl.RandomCrop(32, padding=4, on="x"))[0]["x"].shape
        (32, 32, 3)

    Args:
        size: The `(height, width)` of the result, in pixels. One number gives a square.
        padding: The number of pixels that are first added on every side.
        fill: The value of the pixels that are added to an image: one number, or one for each
            channel.
        mask_fill: The class of the pixels that are added to a mask.
        record: Whether to add `_scale/<image>`, `_offset/<image>` and `_size/<image>`, which map a
            prediction back to the original picture. See `Geometric`.
        on: The name of a field to move, or a list of fields that move together. By default they are
            the dataset's one image and all its masks, boxes and keypoints.
    """

    def __init__(
        self,
        size: Size,
        *,
        padding: int = 0,
        fill: Fill = 0,
        mask_fill: float = 0,
        record: bool = False,
        on: On = None,
    ) -> None:
        self.padding = whole_number("padding", padding, most=_WIDEST_BORDER)
        super().__init__(size, fill, mask_fill, record, on)

    def spec_after(self, name: str, spec: Spec) -> Spec:
        return (Framing if self.padding else Geometric).spec_after(self, name, spec)

    def move(self, scene: Scene, draws: Draws) -> None:
        if self.padding:
            corners = np.full_like(scene.sizes, self.padding)
            frames = np.column_stack([corners, scene.sizes + 2 * corners])
            scene.pad(frames, self.fill, self.mask_fill)
        _crop(scene, draws.integers(0, _spare(self, scene) + 1, 2), self.size)


def _spare(crop: CenterCrop | RandomCrop, scene: Scene) -> Ints:
    """Return by how much each row's picture is larger than the crop."""
    spare: Ints = (scene.sizes - crop.size) * scene.filled[:, None]
    if len(rows := np.flatnonzero((spare < 0).any(axis=1))):
        raise RowError(
            rows[0],
            f"its picture of {tuple(scene.sizes[rows[0]].tolist())} is too small for "
            f"{type(crop).__name__}({crop.size}). Put a Resize first.",
        )
    return spare


def _crop(scene: Scene, corners: Ints, size: tuple[int, int]) -> None:
    scene.crop(np.concatenate([corners, np.broadcast_to(size, corners.shape)], axis=1))
    scene.settle(size)
