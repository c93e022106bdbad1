"""The base of transforms that move pixels, and the labels with them."""

from abc import abstractmethod
from collections.abc import Collection
from dataclasses import replace

from feedline.arrays.deferred import innermost
from feedline.arrays.runs import as_steps_of_rows, owners_of
from feedline.arrays.specs import IN_BOX, PICTURES, POINTS, RECORDS, Spec, Specs, cast_text
from feedline.arrays.types import UserBatch
from feedline.core.errors import ArgumentError
from feedline.core.options import one_of
from feedline.fields.coordinates import OtherBoxes
from feedline.transforms.base import BuiltIn, On
from feedline.transforms.draws import Draws
from feedline.transforms.items import with_size
from feedline.transforms.objects import check_all_tied
from feedline.transforms.op import FirstRow
from feedline.transforms.recording import SCALE, TURNS_PICTURES, new_record, record_specs
from feedline.transforms.scene import Scene

Size = int | tuple[int, int]


class Geometric(BuiltIn):
    """The base class for a transform that moves pictures, masks, boxes and keypoints together.

    Examples:
        >>> class TopHalf(fl.Geometric):
        ...     def move(self, scene, draws):
        ...         scene.crop(np.column_stack([0 * scene.sizes, scene.sizes // (2, 1)]))
        >>> rows = fl.from_arrays({"x": np.zeros((1, 8, 8, 3), "uint8")})
        >>> rows.map(TopHalf(on="x"))[0]["x"].shape
        (4, 8, 3)

    A subclass defines `move`. Pictures stay encoded, so a crop decodes only what it keeps.

    Args:
        on: The name of a field to move, or a list of fields that move together. By default they are
            the dataset's one image and all its masks, boxes and keypoints.
        record: Whether to add `_scale/<image>`, `_offset/<image>` and `_size/<image>`, which later
            transforms keep true. For a normalised `y, x`, `point * scale + offset` is where it lay
            in the image that this transform was given, and `size` is that image's.

    Attributes:
        size: The height and width of all its results. None says that they vary.
    """

    default_kinds = (*PICTURES, *POINTS)
    random = whole_fields = needs_pictures = True
    size: tuple[int, int] | None = None
    by_own_size = False
    """Whether each image goes by its own size, and not by a window on the first."""
    drops_boxes = True
    """Whether a box may fall outside, and be dropped with the rest of its object."""
    keeps_axes = True
    """Whether rows stay rows, so that a scale and an offset can undo it."""
    keeps_objects_whole = False
    """Whether a box shows just what it did before, so that it may follow `CropMasks`."""
    record = False

    def __init__(self, on: On = None, *, record: bool = False) -> None:
        super().__init__(on)
        self.record = one_of("record", record, [False, True])

    @abstractmethod
    def move(self, scene: Scene, draws: Draws) -> None:
        """Change the scene in place, by calling its methods.

        Examples:
            >>> class Mirror(fl.Geometric):
            ...     def move(self, scene, draws):
            ...         scene.flip(np.ones(len(draws), bool))
            >>> pair = fl.from_arrays({"x": np.uint8([[[[1], [2]]]])})
            >>> pair.map(Mirror(on="x"))[0]["x"].ravel().tolist()
            [2, 1]

        Args:
            scene: The pictures, masks, boxes and keypoints of some rows.
            draws: The random numbers of those rows.
        """

    def spec_after(self, name: str, spec: Spec) -> Spec:
        height, width = self.size or (None, None)
        return spec.with_sizes(y=height, x=width)

    def specs(self, given: Specs, first_row: FirstRow) -> Specs:
        specs, targets = dict(super().specs(given, first_row)), self.targets(given)
        for image in self._unrecorded(targets):
            specs |= record_specs(image, targets[image])
        return specs

    def former_names(self, name: str) -> Collection[str]:
        return (name, name.partition("/")[2]) if name.startswith(RECORDS) else (name,)

    def targets(self, given: Specs) -> dict[str, Spec]:
        targets, own = super().targets(given), type(self).__name__
        for name, spec in targets.items():
            if spec.kind in POINTS and spec.padded - {"time"}:
                raise ArgumentError(
                    f"{name!r} is padded, and padding must not be moved like a real object. Put "
                    "Pad after the crops, flips and rotations."
                )
            if IN_BOX[0] in spec.axes and not self.keeps_objects_whole:
                raise ArgumentError(
                    f"{name!r} holds masks within their boxes, which {own} would not match. Put "
                    "CropMasks after the crops, flips and rotations."
                )
        if self.drops_boxes:
            check_all_tied(own, targets, given)
        if self.record and not _images(targets):
            raise ArgumentError(f"{own}(record=True) needs an image. Add one to on=.")
        records = {n: given[n] for image in targets for n in _record_of(image) if n in given}
        if records and not self.keeps_axes:
            raise ArgumentError(TURNS_PICTURES.format(own))
        missing = {spec.field for name, spec in given.items() if name.startswith("_present/")}
        return {
            name: replace(spec, doubts=spec.doubts | {"missing"}) if spec.field in missing else spec
            for name, spec in targets.items()
        } | records

    def default_fields(self, given: Specs) -> Collection[str]:
        for name, spec in given.items():
            if isinstance(spec, OtherBoxes):
                size = ", in_pixels_of=<the key of their picture>" * spec.in_pixels
                raise ArgumentError(
                    f"{name!r} holds boxes that are not normalised ymin, xmin, ymax, xmax, so "
                    f"{type(self).__name__} cannot move them. Read them with Boxes(key="
                    f"{spec.key!r}, order={spec.order!r}{size}), as `feedline inspect` shows, or "
                    "leave them out of the fields."
                )
            if "picture" in spec.doubts and all(other.kind != "image" for other in given.values()):
                raise ArgumentError(
                    f"A function took an image and made {name!r} ({spec}), and no image is left "
                    f"for {type(self).__name__} to move. If it is one, add "
                    f"{cast_text(name, spec, 'fl.Image()')}, and if not, {cast_text(name, spec)}."
                )
            if "geometry" in spec.doubts:
                likely = {2: "fl.Keypoints()", 4: "fl.Boxes()"}.get(
                    spec.shape[-1] or 0, "fl.Mask()"
                )
                raise ArgumentError(
                    f"A function took a mask, boxes or keypoints and made {name!r} ({spec}), so "
                    f"{type(self).__name__} cannot know whether to move it. Say what it is, as in "
                    f"{cast_text(name, spec, likely)}, or that it is no geometry, with "
                    f"{cast_text(name, spec)}."
                )
        return super().default_fields(given)

    def changes(self, batch: UserBatch, targets: Specs, draws: Draws) -> UserBatch:
        images = _images(targets)
        for image in self._unrecorded(targets):
            batch = {**batch, **new_record(batch[image], image, targets[image])}
            targets = {**targets, **record_specs(image, targets[image])}
        if self.by_own_size and len(images) > 1:
            names = (name for image in images[1:] for name in (image, *_record_of(image)))
            others = {name: targets[name] for name in names if name in targets}
            first = {name: spec for name, spec in targets.items() if name not in others}
            return self.changes(batch, first, draws) | self.changes(batch, others, draws)
        scene = Scene(batch, targets, len(draws))
        if self.scope == "step" and (frames := scene.unequal_frames()) is not None:
            # Each frame stands alone, with its row's draw.
            steps = {name: column.values for name, column in scene.columns.items()}
            specs = {name: spec.item() for name, spec in targets.items()}
            with as_steps_of_rows(frames):
                moved = self.changes(steps, specs, draws[owners_of(frames)])
            return {name: scene.columns[name].with_values(moved[name]) for name in moved}
        self.move(scene, draws)
        for name, spec in targets.items() if self.size else ():
            if "y" in spec.axes and getattr(innermost(scene.columns[name]), "size", 0) != self.size:
                sized = self.spec_after(name, spec)
                scene.columns[name] = with_size(scene.columns[name], name, sized)
        return scene.columns

    def _unrecorded(self, targets: Specs) -> list[str]:
        """Return the images whose record it starts."""
        return [n for n in _images(targets) if SCALE + n not in targets] if self.record else []


def _images(targets: Specs) -> list[str]:
    return [
        name
        for name, spec in targets.items()
        if "y" in spec.axes and spec.kind != "mask" and "object" not in spec.axes
    ]


def _record_of(image: str) -> list[str]:
    return [prefix + image for prefix in RECORDS]
