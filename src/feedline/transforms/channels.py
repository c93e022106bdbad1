"""The transform to the order of axes that PyTorch wants."""

from dataclasses import replace
from typing import Any

from feedline.arrays.deferred import innermost, resolved
from feedline.arrays.specs import Spec, Specs
from feedline.arrays.types import Column, UserBatch
from feedline.core.copies import replaced
from feedline.core.types import Array
from feedline.jit import memory
from feedline.jit.kernel import kernel
from feedline.media.images.finishing import ends_in_finish, finished
from feedline.media.images.pictures import Pictures
from feedline.transforms.base import BuiltIn, with_channels
from feedline.transforms.draws import Draws
from feedline.transforms.items import Items, change_pictures
from feedline.transforms.mixup import Mixed


class ChannelsFirst(BuiltIn):
    """Turns pictures of `[H, W, C]` into `[C, H, W]`, as PyTorch's models take them.

    Examples:
        >>> rows = fl.from_arrays({"x": np.zeros((1, 48, 64, 3), "uint8")})
        >>> rows.map(fl.ChannelsFirst(on="x"))[0]["x"].shape
        (3, 48, 64)

    No other transform of pictures may follow it.

    Args:
        on: The name of the column to change, or a list of them. By default it is the dataset's one
            image.
    """

    needs_pictures = needs_pixels = True

    def changes(self, batch: UserBatch, targets: Specs, draws: Draws) -> UserBatch:
        return {name: _moved(batch[name], name, spec) for name, spec in targets.items()}

    def spec_after(self, name: str, spec: Spec) -> Spec:
        spec = spec if "channel" in spec.axes else with_channels(spec, 1)
        *outer, height, width, channels = spec.shape
        axes = (*spec.axes[:-3], "channel", "y", "x")
        return replace(spec, axes=axes, shape=(*outer, channels, height, width))


def _moved(column: Column, name: str, spec: Spec) -> Column:
    outer = spec.axes.index("y")
    if type(innermost(column)) is not Mixed:
        column = change_pictures(column, name, spec, lambda own, _: replaced(own, flat=False))
    items = Items.of(column, outer)
    pictures: Any = items.values.pictures if type(items.values) is Mixed else items.values
    with items.locating_errors():
        if isinstance(pictures, Pictures) and ends_in_finish(pictures):
            planar = replaced(finished(pictures, planar=True), flat=False)
            planes: Any = resolved(Mixed(planar) if type(items.values) is Mixed else planar)
            listed = isinstance(planes, list)
            return items.rebuilt(list(map(_as_planes, planes)) if listed else _as_planes(planes))
        pictures = resolved(items.values)
    if isinstance(pictures, list):
        return items.rebuilt([_planes(picture[None])[0] for picture in pictures])
    return items.rebuilt(_planes(pictures))


def _as_planes(pictures: Any) -> Any:
    """Give its shape to memory that lies channel after channel already."""
    *outer, height, width, channels = pictures.shape
    return pictures.reshape(*outer, channels, height, width)


def _planes(pictures: Array) -> Array:
    count, height, width, channels = pictures.shape
    planes, words = (
        memory.empty((count, channels, height, width), pictures.dtype),
        f"u{pictures.itemsize}",
    )
    _split(
        pictures.view(words).reshape(count, height * width * channels),
        planes.view(words).reshape(count, channels, height * width),
    )
    return planes


@kernel
def _split(pictures: Array, planes: Array) -> None:
    channels = planes.shape[1]
    for row in range(len(pictures)):
        pixels = pictures[row]
        if channels == 3:  # With a constant stride, the loop is vectorised.
            red, green, blue = planes[row, 0], planes[row, 1], planes[row, 2]
            for i in range(len(red)):
                red[i], green[i], blue[i] = pixels[3 * i], pixels[3 * i + 1], pixels[3 * i + 2]
            continue
        for channel in range(channels):
            for i in range(planes.shape[2]):
                planes[row, channel, i] = pixels[channels * i + channel]
