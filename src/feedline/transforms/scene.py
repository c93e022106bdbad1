"""Pictures, masks, boxes and keypoints that move together."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from feedline.arrays.deferred import resolved
from feedline.arrays.ragged import RaggedArray
from feedline.arrays.runs import offsets_of
from feedline.arrays.specs import POINTS, Specs
from feedline.arrays.types import Batch, Column, UserBatch
from feedline.core.copies import replaced
from feedline.core.errors import ArgumentError, RowError
from feedline.core.options import one_of
from feedline.core.types import Array, Flags, Ints
from feedline.fields.coordinates import marked
from feedline.media.images.framing import Border, transposed
from feedline.media.images.geometry import MODES
from feedline.media.images.pictures import Pictures
from feedline.transforms.items import Items, change_pictures, measured
from feedline.transforms.objects import keeping
from feedline.transforms.recording import moved_record, recorded_images

_ANY_SIZE = 1 << 15  # The one pixel of a missing picture counts as this large, so any window fits.
_FLIPS = np.array([[[-1, 0, 1], [0, 1, 0]], [[1, 0, 0], [0, -1, 1]]])


class Scene:
    """The pictures, masks, boxes and keypoints that a `Geometric` transform is given to move.

    Examples:
        >>> class Halve(fl.Geometric):
        ...     def move(self, scene, draws):
        ...         scene.resize(scene.sizes // 2)
        >>> rows = fl.from_arrays({"x": np.zeros((1, 8, 6, 3), "uint8")})
        >>> rows.map(Halve(on="x"))[0]["x"].shape
        (4, 3, 3)

    Its methods take a value for each row. `crop`, `pad`, `flip`, `transpose` and `resize` move
    everything together. For any other change, call `map_pixels` and then `move_points`.
    """

    def __init__(self, batch: Batch, targets: Specs, rows: int) -> None:
        self.columns: UserBatch = {name: batch[name] for name in targets}
        self._specs, self._rows = targets, rows
        self._recorded = recorded_images(targets)
        self.has_points = bool(self._recorded) or any(s.kind in POINTS for s in targets.values())
        self.filled = np.ones(rows, bool)
        """Which rows have a picture, once `sizes` is known."""
        pictures = (name for name, spec in targets.items() if "y" in spec.axes)
        self._pictures = sorted(pictures, key=lambda name: targets[name].kind == "mask")

    @functools.cached_property
    def sizes(self) -> Ints:
        """`[B, 2]`: the size of each row's first picture, which windows and angles refer to."""
        if not self._pictures:
            raise ArgumentError("This transform needs a picture's size. Add the image to on=.")
        self.filled, sizes = self._first_sizes(self._pictures[0])
        for name in (
            self._pictures[1:] if "missing" in self._specs[self._pictures[0]].doubts else ()
        ):
            filled, others = self._first_sizes(name)
            sizes = np.where((sizes == _ANY_SIZE) & filled[:, None], others, sizes)
        return sizes

    def absent(self) -> Flags:
        """Return which rows have only missing pictures, whose size is none of their own."""
        return np.asarray((self.sizes == _ANY_SIZE).all(axis=1))

    def _first_sizes(self, name: str) -> tuple[Flags, Ints]:
        """Return which rows have a picture in a column, and the size of each one's first."""
        (items, sizes), filled = self._measured(name), np.ones(self._rows, bool)
        if items.levels:
            offsets = items.row_offsets(self._rows)
            filled = offsets[1:] > offsets[:-1]
            sizes, firsts = np.ones((self._rows, 2), np.int64), sizes[offsets[:-1][filled]]
            sizes[filled] = firsts
        if sizes.size and sizes.min() < 1:
            raise RowError(sizes.min(axis=1).argmin(), f"{name!r} has no pixels. Leave it out.")
        return filled, sizes

    def unequal_frames(self) -> Ints | None:
        """Return the offsets of the steps, if all columns share them and a row's frames differ."""
        if not self._pictures or not all(spec.timed for spec in self._specs.values()):
            return None
        columns, spec = self.columns.values(), self._specs[self._pictures[0]]
        if spec.axes.index("y") > 1 or not all(isinstance(c, RaggedArray) for c in columns):
            return None
        items, sizes = self._measured(self._pictures[0])
        if getattr(items.values, "size", None) or len({len(c.values) for c in columns}) > 1:
            return None
        offsets = items.levels[0].offsets
        return offsets if (sizes != sizes[items.spread(offsets[:-1])]).any() else None

    def first_boxes(self) -> RaggedArray:
        """Return each row's boxes as a `RaggedArray`. Those of a clip are its first frame's.

        Examples:
            >>> class FlipCrowded(fl.Geometric):
            ...     def move(self, scene, draws):
            ...         scene.flip(scene.first_boxes().lengths > 1)
            >>> rows = fl.from_arrays({"box": np.float32([[[0, 0, 1, 0.5], [0, 0, 1, 1]]])})
            >>> rows.cast({"box": fl.Boxes()}).map(FlipCrowded())[0]["box"][0].tolist()
            [0.0, 0.5, 1.0, 1.0]
        """
        for name, spec in self._specs.items():
            if spec.kind == "boxes":
                items = self._objects(name)
                if "object" not in spec.axes:
                    return RaggedArray(items.values, items.row_offsets(self._rows))
                boxes = RaggedArray(items.values, items.levels[-1].offsets)
                frames = Items(None, items.levels[:-1]).row_offsets(self._rows)
                filled = frames[1:] > frames[:-1]
                boxes = boxes[frames[:-1][filled]] if spec.timed else boxes
                return RaggedArray(boxes.values, boxes.offsets[offsets_of(filled)])
        return RaggedArray(np.empty((0, 4), np.float32), np.zeros(self._rows + 1, np.int64))

    def map_pixels(self, change: Callable[[Array, int], Array]) -> None:
        """Replace each picture and mask by a function of it, which decodes them.

        Examples:
            >>> class Thin(fl.Geometric):
            ...     def move(self, scene, draws):
            ...         scene.map_pixels(lambda pixels, row: pixels[::2, ::2])
            >>> rows = fl.from_arrays({"x": np.zeros((1, 8, 6, 3), "uint8")})
            >>> rows.map(Thin(on="x"))[0]["x"].shape
            (4, 3, 3)

        Args:
            change: Takes the pixels of one picture and the number of its row, and returns new
                pixels. Boxes and keypoints stay where they are until you call `move_points`.
        """

        def changed(pictures: Pictures, items: Items) -> Pictures:
            rows = items.spread(np.arange(self._rows)).tolist()
            arrays = list(map(change, pictures.resolve(), rows))
            result = Pictures.of(arrays, pictures.key, mask=pictures.mask) if arrays else pictures
            alike = (result.sizes == pictures.sizes).all()
            return replaced(result, size=pictures.size) if alike else result

        self.change_pictures(changed)
        vars(self).pop("sizes", None)

    def resize(
        self,
        size: tuple[int, int] | Ints,
        mode: str = "antialias",
        dtype: np.dtype[Any] | None = None,
    ) -> None:
        """Resize every picture and mask.

        Examples:
            >>> class Icon(fl.Geometric):
            ...     def move(self, scene, draws):
            ...         scene.resize((4, 4), "bicubic")
            >>> rows = fl.from_arrays({"x": np.zeros((1, 8, 6, 3), "uint8")})
            >>> rows.map(Icon(on="x"))[0]["x"].shape
            (4, 4, 3)

        Args:
            size: One tuple of `(height, width)` in pixels, or an array of `[B, 2]` with each row's
                own.
            mode: The resampling filter, which is any that `Resize` takes. The default is Pillow's
                bilinear filter.
            dtype: The NumPy dtype of the resized images. By default they keep their type.
        """

        def change(pictures: Pictures, items: Items) -> Pictures:
            new = size if isinstance(size, tuple) else items.spread(size)
            return pictures.resize(new, MODES[mode], None if pictures.mask else dtype)

        self.change_pictures(change)
        vars(self).pop("sizes", None)

    def settle(self, size: tuple[int, int]) -> None:
        """Say that all pictures now have this size, and resize any of another resolution to it."""

        def change(pictures: Pictures, _: Items) -> Pictures:
            if (pictures.sizes == size).all():
                return replaced(pictures, size=size)
            return pictures.resize(size, MODES["antialias"])

        self.change_pictures(change)

    def change_pictures(self, change: Callable[[Pictures, Items], Pictures]) -> None:
        """Apply `change` to the pictures of every image and mask."""
        for name in self._pictures:
            self.columns[name] = change_pictures(
                self.columns[name], name, self._specs[name], change
            )

    def crop(
        self, windows: Ints, least_inside: Array | None = None, *, clip: Flags | bool = True
    ) -> None:
        """Keep a window of each row, and the boxes that reach into it.

        Examples:
            >>> class Trim(fl.Geometric):
            ...     def move(self, scene, draws):
            ...         scene.crop(np.column_stack([np.ones_like(scene.sizes), scene.sizes - 2]))
            >>> rows = fl.from_arrays({"x": np.zeros((1, 8, 6, 3), "uint8")})
            >>> rows.map(Trim(on="x"))[0]["x"].shape
            (6, 4, 3)

        Args:
            windows: Each row's `top, left, height, width` in pixels, as `[B, 4]`.
            least_inside: For each row, the share of a box's area that must lie in the window for
                the box to be kept. By default any overlap is enough. A negative share keeps every
                box whole.
            clip: Whether kept boxes are cut to the window, for all rows or for each.

        Raises:
            ArgumentError: A window does not lie inside its picture.
        """
        sizes, windows = self.sizes, np.asarray(windows, np.int64)
        corners, extents = windows[:, :2], windows[:, 2:]
        outside = ((corners < 0) | (extents < 1) | (corners + extents > sizes)).any(axis=1)
        if len(rows := np.flatnonzero(outside & self.filled)):
            raise ArgumentError(
                f"The window {windows[rows[0]].tolist()} does not lie inside its picture of "
                f"{sizes[rows[0]].tolist()}. Give top, left, height and width within scene.sizes."
            )

        def change(pictures: Pictures, items: Items) -> Pictures:
            own, reference = items.spread(windows), items.spread(sizes)
            corners, extents = own[:, :2].copy(), own[:, 2:].copy()
            if reference.tobytes() != pictures.sizes.tobytes():  # The same window, in proportion.
                scale = pictures.sizes / reference
                stops = np.rint((corners + extents) * scale).astype(np.int64).clip(1)
                corners = np.minimum(np.rint(corners * scale).astype(np.int64), stops - 1)
                extents = np.minimum(stops - corners, pictures.sizes)
            return pictures.crop(corners, extents)

        self.change_pictures(change)
        shares = np.zeros(self._rows) if least_inside is None else least_inside
        self.place_points(windows, sizes, shares, np.broadcast_to(clip, self._rows))
        self.sizes = windows[:, 2:]

    def pad(self, frames: Ints, fill: tuple[float, ...] = (0,), mask_fill: float = 0) -> None:
        """Put each row's pictures into a larger frame.

        Examples:
            >>> class Border(fl.Geometric):
            ...     def move(self, scene, draws):
            ...         scene.pad(np.column_stack([np.ones_like(scene.sizes), scene.sizes + 2]))
            >>> rows = fl.from_arrays({"x": np.zeros((1, 8, 6, 3), "uint8")})
            >>> rows.map(Border(on="x"))[0]["x"].shape
            (10, 8, 3)

        Args:
            frames: For each row, the picture's `top, left` and the frame's `height, width` in
                pixels, as `[B, 4]`.
            fill: The value of the pixels that are added to an image, as a tuple of one number or of
                one for each channel.
            mask_fill: The class of the pixels that are added to a mask.

        Raises:
            ArgumentError: A frame does not hold its picture.
        """
        sizes, frames = self.sizes, np.asarray(frames, np.int64)
        margins = np.column_stack([frames[:, :2], frames[:, 2:] - frames[:, :2] - sizes])
        if len(rows := np.flatnonzero((margins < 0).any(axis=1))):
            raise ArgumentError(
                f"The frame {frames[rows[0]].tolist()} does not hold its picture of "
                f"{sizes[rows[0]].tolist()}. Give top, left, height and width around scene.sizes."
            )

        def change(pictures: Pictures, items: Items) -> Pictures:
            # A picture of another size gets the same border, in proportion.
            own = items.spread(margins) * np.tile(pictures.sizes, 2)
            own = np.rint(own / np.tile(items.spread(sizes), 2)).astype(np.int64)
            own[:, 2:] += own[:, :2] + pictures.sizes
            stage = Border((mask_fill,) if pictures.mask else fill)
            return pictures.then(stage, own, sizes=own[:, 2:].copy(), size=None)

        self.change_pictures(change)
        self.place_points(frames * (-1, -1, 1, 1), sizes)
        self.sizes = frames[:, 2:]

    def place_points(
        self,
        windows: Ints,
        sizes: Ints,
        least_inside: Array | None = None,
        clip: Flags | None = None,
    ) -> None:
        """Make boxes and keypoints relative to a window on each row's picture of these sizes."""
        if self.has_points:
            matrices = np.zeros((self._rows, 2, 3))
            matrices[:, [0, 1], [0, 1]] = sizes / windows[:, 2:]
            matrices[:, :, 2] = -windows[:, :2] / windows[:, 2:]
            self.move_points(matrices, least_inside, clip)

    def flip(self, which: Flags, axis: str = "x") -> None:
        """Mirror some rows. Keypoints that have a `mirror` swap their places too.

        Examples:
            >>> class UpsideDown(fl.Geometric):
            ...     def move(self, scene, draws):
            ...         scene.flip(np.ones(len(draws), bool), "y")
            >>> pair = fl.from_arrays({"x": np.uint8([[[[1]], [[2]]]])})
            >>> pair.map(UpsideDown(on="x"))[0]["x"].ravel().tolist()
            [2, 1]

        Args:
            which: A boolean for each row, which is true for those to mirror.
            axis: `"x"` swaps left and right, and `"y"` swaps top and bottom.
        """
        number = "yx".index(one_of("axis", axis, ["x", "y"]))
        self.change_pictures(lambda pictures, items: pictures.flip(items.spread(which), number))
        self._reflect_points(which, _FLIPS[number])

    def transpose(self, which: Flags) -> None:
        """Swap the axes `y` and `x` in some rows.

        Examples:
            >>> class Wide(fl.Geometric):
            ...     def move(self, scene, draws):
            ...         scene.transpose(scene.sizes[:, 0] > scene.sizes[:, 1])
            >>> rows = fl.from_arrays({"x": np.zeros((1, 8, 6, 3), "uint8")})
            >>> rows.map(Wide(on="x"))[0]["x"].shape
            (6, 8, 3)

        Args:
            which: A boolean for each row, which is true for those to transpose.
        """

        def change(pictures: Pictures, items: Items) -> Pictures:
            own, size = items.spread(which), pictures.size
            sizes = np.where(own[:, None], pictures.sizes[:, ::-1], pictures.sizes)
            square = size if size and size[0] == size[1] else None
            return pictures.then(transposed, own, sizes=sizes, size=square)

        self.change_pictures(change)
        self._reflect_points(which, np.eye(2, 3)[::-1])
        vars(self).pop("sizes", None)

    def _reflect_points(self, which: Flags, matrix: Array) -> None:
        """Move the points of some rows by a reflection, which swaps left and right keypoints."""
        if self.has_points:
            self.move_points(np.where(which[:, None, None], matrix, np.eye(2, 3)))
        for name, spec in self._specs.items():
            if spec.mirror:
                items = self._objects(name)
                flipped = items.spread(which)[:, None, None]
                points = np.where(flipped, items.values[:, list(spec.mirror)], items.values)
                self.columns[name] = items.rebuilt(points)

    def move_points(
        self, matrices: Array, least_inside: Array | None = None, clip: Flags | None = None
    ) -> None:
        """Move the boxes and keypoints, and leave the pictures as they are.

        Examples:
            >>> class Shift(fl.Geometric):
            ...     def move(self, scene, draws):
            ...         scene.move_points(np.tile([[1, 0, 0], [0, 1, 0.25]], (len(draws), 1, 1)))
            >>> rows = fl.from_arrays({"box": np.float32([[[0, 0, 1, 0.5]]])})
            >>> rows.cast({"box": fl.Boxes()}).map(Shift())[0]["box"].tolist()
            [[0.0, 0.25, 1.0, 0.75]]

        Args:
            matrices: Each row's affine map of normalised `y, x, 1`, as `[B, 2, 3]`. A box becomes
                the upright box around its moved corners.
            least_inside: For each row, the share of a box's area that must stay inside the picture
                for the box to be kept.
            clip: For each row, whether kept boxes are cut to the picture. Unless both this and
                `least_inside` are given, no box is dropped or cut.
        """
        kept: dict[str, Flags] = {}
        for name in self._recorded:
            self.columns.update(moved_record(self.columns, name, self._specs[name], matrices))
        for name, spec in self._specs.items():
            if spec.kind == "keypoints":
                items = self._objects(name)
                self.columns[name] = items.rebuilt(_mapped(items.values, items.spread(matrices)))
            elif spec.kind == "boxes":
                items = self._objects(name)
                boxes = _moved_boxes(items.values, items.spread(matrices))
                if least_inside is not None and clip is not None:
                    shares, inside = items.spread(least_inside), boxes.clip(0, 1)
                    reaches = ((boxes[:, :2] < 1) & (boxes[:, 2:] > 0)).all(axis=1)
                    enough = _areas(inside) >= shares * _areas(boxes)
                    if "object" in spec.axes:  # An object goes by its first box. A lone box stays.
                        kept.setdefault(spec.field, (reaches & enough) | (shares < 0))
                    clipped = (items.spread(clip) & (shares >= 0))[:, None] & ~marked(boxes)
                    boxes = np.where(clipped, inside, boxes)
                self.columns[name] = items.rebuilt(boxes)
        for name, spec in self._specs.items():
            if spec.field in kept and "object" in spec.axes and not kept[spec.field].all():
                self.columns[name] = keeping(self.columns[name], kept[spec.field], name, spec)

    def _measured(self, name: str) -> tuple[Items, Ints]:
        items, sizes = measured(self.columns[name], name, self._specs[name])
        self.columns[name] = items.rebuilt(items.values)
        if "missing" in self._specs[name].doubts:
            sizes = np.where((sizes == 1).all(axis=1, keepdims=True), _ANY_SIZE, sizes)
        return items, sizes

    def _objects(self, name: str) -> Items:
        """Return a column's boxes, its points, or the points of each object that has several."""
        spec = self._specs[name]
        together = spec.size_of("point") is not None
        column: Column = self.columns[name]
        return Items.of(resolved(column), len(spec.axes) - 1 - together)


def _mapped(points: Array, matrices: Array) -> Array:
    """Return `[N, ..., 2]` points after a map for each of the `N`."""
    matrices = matrices.reshape(len(points), *[1] * (points.ndim - 2), 2, 3)
    with np.errstate(invalid="ignore"):
        terms = np.where(matrices[..., :2] == 0, 0, matrices[..., :2] * points[..., None, :])
    moved = np.asarray(terms.sum(axis=-1) + matrices[..., 2], points.dtype)
    return np.where(marked(points), points, moved) if (points == -1).any() else moved


def _moved_boxes(boxes: Array, matrices: Array) -> Array:
    """Return the upright boxes around the moved ones."""
    corners = _mapped(boxes[:, [[0, 1], [0, 3], [2, 1], [2, 3]]], matrices)
    return np.concatenate([corners.min(axis=1), corners.max(axis=1)], axis=1)


def _areas(boxes: Array) -> Array:
    return np.asarray((boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1]))
