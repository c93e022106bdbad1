"""The base of all transforms, ours and users': which columns they act on."""

from abc import abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import ClassVar, TypeAlias

import numpy as np

from feedline.arrays.batches import misfit_in
from feedline.arrays.lazy_batch import LazyBatch
from feedline.arrays.specs import POINTS, Spec, Specs, cast_text, check_flat, owner_of_companion
from feedline.arrays.types import Batch, UserBatch
from feedline.core.calls import ShownAsCall
from feedline.core.errors import ArgumentError
from feedline.transforms.draws import Draws
from feedline.transforms.learning import learned_specs
from feedline.transforms.op import FirstRow, Op, Scope

On: TypeAlias = str | Sequence[str] | None


class Transform(Op, ShownAsCall):
    """The base class for a transform of your own. A subclass defines `changes`.

    Examples:
        >>> class Negate(fl.Transform):
        ...     def changes(self, batch, targets, draws):
        ...         return {name: -batch[name] for name in targets}
        >>> int(fl.from_arrays({"x": np.arange(3)}).map(Negate(on="x"))[2]["x"])
        -2

    Unlike a function, a transform knows what each column is, and the columns that it does not act
    on are not decoded, or even parsed, for its sake.

    Args:
        on: The name of the column or field to act on, or a list of them. By default they are the
            columns of `default_kinds`.

    Attributes:
        scope: What it must see whole: `"row"` by default, `"batch"` if it looks across rows, or
            `"step"` if it treats each time step alone, so that only delivered steps reach it.
        random: Whether it may use its draws.
        default_kinds: The kinds of column that it acts on when `on` is left out. By default that is
            the image.
        needs_pictures: Whether its targets must have the axes `y`, `x` and perhaps `channel`.
        reads: The columns that `changes` gets besides its targets.
    """

    default_kinds: ClassVar[tuple[str, ...]] = ("image",)
    needs_pictures = False
    reads: Sequence[str] = ()
    whole_fields = False
    """Whether naming one column of a field takes in the others, so that they stay aligned."""
    on: Sequence[str] | None = None
    _chosen: tuple[Specs, Specs] | None = None  # The latest given specs, and the targets in them.

    def __init__(self, on: On = None) -> None:
        self.on = names_in(on)

    @abstractmethod
    def changes(self, batch: UserBatch, targets: Specs, draws: Draws) -> UserBatch:
        """Return a dict of the columns that are new or changed. Several threads call this at once.

        Examples:
            >>> class AddNoise(fl.Transform):
            ...     def changes(self, batch, targets, draws):
            ...         return {f"{name}_noisy": batch[name] + draws.normal() for name in targets}
            >>> list(fl.from_arrays({"x": np.zeros(3)}).map(AddNoise(on="x")).columns)
            ['x', 'x_noisy']

        Args:
            batch: The columns to act on, and those in `reads`.
            targets: The name and the `Spec` of each column to act on.
            draws: The random numbers of the batch's rows.
        """

    def spec_after(self, name: str, spec: Spec) -> Spec | None:
        """Return what a target is after the transform, or None to learn that from the first row.

        Examples:
            >>> class Brighten(fl.Transform):
            ...     def changes(self, batch, targets, draws):
            ...         return {name: batch[name] | 128 for name in targets}
            ...     def spec_after(self, name, spec):
            ...         return spec
            >>> rows = fl.from_arrays({"x": np.zeros((1, 4, 4, 3), "uint8")})
            >>> rows.cast({"x": fl.Image()}).map(Brighten()).columns
            {'x': image uint8 [y=4, x=4, channel=3]}

        Args:
            name: The name of the target.
            spec: What it is before the transform.
        """
        return None

    def specs(self, given: Specs, first_row: FirstRow) -> Specs:
        declared = {n: self.spec_after(n, spec) for n, spec in self.targets(given).items()}
        after = {name: spec for name, spec in declared.items() if spec}
        if self.takes_deferred and len(after) == len(declared):
            return {**given, **after}

        def learn(batch: Batch) -> Specs:
            watched = LazyBatch({name: batch[name] for name in self._taken(given)})
            changed = self.changes(watched, self.targets(given), Draws(np.zeros(1, np.int64), 0))
            if stray := changed.keys() & given.keys() - watched.keys():
                raise ArgumentError(
                    f"{type(self).__name__} changes {min(stray)!r}, which it was not given. Name "
                    "that in on= or in its reads."
                )
            return {**given, **learned_specs(changed, batch, watched, given), **after}

        return first_row(learn)

    def __call__(self, batch: Batch, given: Specs, draws: Draws) -> Batch:
        if not (chosen := self._chosen) or chosen[0] is not given:
            chosen = self._chosen = given, self.targets(given)
        if self.takes_deferred:
            return batch | self.changes(batch, chosen[1], draws)
        taken = LazyBatch({name: batch[name] for name in (*chosen[1], *self.reads)})
        changed = self.changes(taken, chosen[1], draws)
        changed = changed.untouched() if isinstance(changed, LazyBatch) else changed
        if found := misfit_in(changed, len(draws)):
            raise ArgumentError(
                f"{type(self).__name__} was given {len(draws)} rows and returned {found}. Its "
                "changes must be a dict of columns that each have as many rows."
            )
        return batch | changed

    def inputs(self, given: Specs) -> Mapping[str, Collection[str]]:
        return dict.fromkeys(taken := self._taken(given), taken)

    def _taken(self, given: Specs) -> list[str]:
        if unknown := [name for name in self.reads if name not in given]:
            raise ArgumentError(
                f"{type(self).__name__} reads {unknown[0]!r}, but the columns are {list(given)}."
            )
        return [*self.targets(given), *self.reads]

    def targets(self, given: Specs) -> dict[str, Spec]:
        """Return the columns to act on, with their specs."""
        own = {name: spec for name, spec in given.items() if owner_of_companion(name) is None}
        targets: dict[str, Spec] = {}
        if self.on is None:
            fields = self.default_fields(own)
            targets = {
                name: spec
                for name, spec in own.items()
                if spec.field in fields and (self.whole_fields or spec.kind in self.default_kinds)
            }
        for wanted in self.on or ():
            field = own[wanted].field if wanted in own and self.whole_fields else wanted
            found = {
                n: s for n, s in given.items() if wanted == n or (field == s.field and n in own)
            }
            if not found:
                raise ArgumentError(
                    f"{type(self).__name__} is on {wanted!r}, but the columns are {list(given)}."
                )
            targets |= found
        check_flat(targets, given, type(self).__name__)
        if self.needs_pictures:
            return {name: self._as_picture(name, spec) for name, spec in targets.items()}
        return targets

    def default_fields(self, given: Specs) -> Collection[str]:
        """Return the fields to act on when `on` is left out."""
        found = [spec for spec in given.values() if spec.kind in self.default_kinds]
        images = [spec.field for spec in found if spec.kind == "image"]
        if len(images) > 1:
            raise ArgumentError(
                f"There are several images, so {type(self).__name__} needs on=. Name one of "
                f"{images}, or list those that share a draw, with any masks and boxes."
            )
        if not found:
            name = max(given, key=lambda name: len(given[name].axes), default="")
            kind = self.default_kinds[0]
            cast = cast_text(name, given.get(name, Spec()), f"fl.{kind.title()}()")
            raise ArgumentError(
                f"{type(self).__name__} finds no {kind} among the columns {dict(given)}. Say which "
                f"is one, as in {cast}, or name a column with on=."
            )
        return {spec.field for spec in found}

    def _as_picture(self, name: str, spec: Spec) -> Spec:
        """Return the spec of a target with its picture's axes named, where they can be known."""
        follows = spec.kind in POINTS or ("object" in spec.axes and "y" not in spec.axes)
        if (follows and self.whole_fields) or spec.axes[-2:] in (("y", "x"), ("x", "channel")):
            if spec.axes[-3:] == ("channel", "y", "x"):
                raise channels_first_error(name)
            return spec
        inner = spec.axes[spec.time_axes :]
        dtype = spec.dtype if isinstance(spec.dtype, np.dtype) else np.dtype(object)
        if (
            inner == (None,) * 3
            and max(spec.ragged, default=-1) < spec.time_axes
            and (dtype in ("u1", "u2") or dtype.kind == "f")
            and "time" not in spec.doubts
        ):
            if seems_channels_first(spec):
                raise channels_first_error(name)
            return replace(spec, axes=(*spec.axes[: spec.time_axes], "y", "x", "channel"))
        raise ArgumentError(
            f"{type(self).__name__} needs pictures, and does not know the axes of {name!r}, which "
            f"is {spec}. Say what it is, as in {cast_text(name, spec, 'fl.Image()')}, or with "
            "fl.Mask(), fl.Boxes(), fl.Keypoints() or fl.Steps() of one. Channels must come last."
        )


class BuiltIn(Transform):
    """One of our transforms. It takes only its targets, and leaves their pictures encoded."""

    scope: Scope = "step"
    random, takes_deferred, keeps_lengths = False, True, True


def names_in(on: On) -> Sequence[str] | None:
    """Return the names that a user gave as `on`."""
    names = [on] if isinstance(on, str) else on
    listed = isinstance(names, list | tuple) and all(isinstance(name, str) for name in names)
    if on is not None and not (listed and names):
        raise ArgumentError(f"on must be the name of a field or a list of them, not {on!r}.")
    return names


def seems_channels_first(spec: Spec) -> bool:
    """Return whether the last three axes are, or look more like, `[C, H, W]` than `[H, W, C]`."""
    channels, _, width = (None, None, None, *spec.shape)[-3:]
    return spec.axes[-3:] == ("channel", "y", "x") or (channels in (1, 3) and (width or 0) > 4)


def channels_first_error(name: str) -> ArgumentError:
    """Return the error for a transform that would mistake the axes of a picture."""
    return ArgumentError(
        f"{name!r} has its channels first, and transforms need [height, width, channels]. Move "
        "the channels last of all, with ChannelsFirst()."
    )


def with_channels(spec: Spec, count: int | None) -> Spec:
    """Return the spec of pictures with so many channels, on an axis that it may have lacked."""
    if "channel" in spec.axes:
        return spec.with_sizes(channel=count)
    return replace(spec, axes=(*spec.axes, "channel"), shape=(*spec.shape, count))
