"""DINO's multi-crop: two global views of each picture, and several small local ones."""

from collections.abc import Sequence
from typing import Any

import feedline as fl

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def views(
    source: Any,
    *,
    global_size: int = 224,
    local_size: int = 96,
    local_views: int = 8,
    global_area: tuple[float, float] = (0.4, 1),
    local_area: tuple[float, float] = (0.05, 0.4),
    mean: Sequence[float] = MEAN,
    std: Sequence[float] = STD,
    key: str = "image",
    **open_options: Any,
) -> fl.Dataset:
    """Return rows of `global_0`, `global_1`, and `local_0` onward, each float32 `[3, size, size]`.

    Examples:
        >>> rows = fl.recipes.dino.views("imagenet/train", local_views=2)
        >>> list(rows.columns), rows[0]["local_1"].shape
        (['global_0', 'global_1', 'local_0', 'local_1'], (3, 96, 96))

    Every view has its own crop, flip, colours and blur. The picture is decoded once for them all.

    Args:
        source: The files to read, in any form that `fl.open` takes.
        global_size: The side of the two global views, in pixels.
        local_size: The side of the local views, in pixels.
        local_views: The number of local views.
        global_area: The range of a global view's share of the picture.
        local_area: The range of a local view's share of the picture.
        mean: Each channel's mean, for values from 0 to 1. The default is ImageNet's.
        std: Each channel's standard deviation, in the same units.
        key: The key of the encoded picture.
        **open_options: Further arguments for `fl.open`, such as `on_error`.
    """

    def view(size: int, area: tuple[float, float], *effects: Any) -> list[Any]:
        return [
            fl.RandomResizedCrop(size, area=area, mode="bicubic"),
            fl.RandomFlip(),
            fl.ColorJitter(0.4, 0.4, 0.2, 0.1, like="torchvision", p=0.8),
            fl.Grayscale(0.2),
            *effects,
            fl.Normalize(mean, std, scale=1 / 255),
            fl.ChannelsFirst(),
        ]

    named = {
        "global_0": view(global_size, global_area, fl.GaussianBlur()),
        "global_1": view(global_size, global_area, fl.GaussianBlur(p=0.1), fl.Solarize(p=0.2)),
    }
    for number in range(local_views):
        named[f"local_{number}"] = view(local_size, local_area, fl.GaussianBlur(p=0.5))
    return fl.open(source, {"image": fl.Image(key=key)}, **open_options).map(fl.Views(named))
