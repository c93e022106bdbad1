"""The transform that makes several versions of one picture."""

import functools
import itertools
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace

from feedline.arrays.batches import interleave, loaded_shares
from feedline.arrays.deferred import Deferred
from feedline.arrays.once import loaded_once
from feedline.arrays.specs import (
    PICTURES,
    POINTS,
    Specs,
    UnknownSpecs,
    check_flat,
    owner_of_companion,
)
from feedline.arrays.types import Batch, Column
from feedline.core.calls import ShownAsCall
from feedline.core.errors import ArgumentError
from feedline.media.images.pictures import Pictures
from feedline.media.images.siblings import apart, decoded_together
from feedline.transforms.base import On, names_in
from feedline.transforms.chain import Chain, Combination, Part
from feedline.transforms.draws import Draws
from feedline.transforms.items import Items
from feedline.transforms.naming import columns_named
from feedline.transforms.op import FirstRow


class Views(Combination, ShownAsCall):
    """Replaces a picture by several differently transformed views, and decodes it only once.

    Examples:
        >>> photos = fl.from_arrays({"image": np.zeros((4, 64, 64, 3), "uint8")})
        >>> small = [fl.RandomCrop(16), fl.RandomFlip()]
        >>> views = fl.Views({"large": fl.RandomCrop(48), "small": small})
        >>> row = photos.cast({"image": fl.Image()}).map(views)[0]
        >>> row["large"].shape, row["small"].shape
        ((48, 48, 3), (16, 16, 3))

    Args:
        views: The name of each view, and the transform or list of transforms that makes it. Each
            view has random draws of its own.
        on: The only columns that the transforms see. By default they are the image, with all masks,
            boxes and keypoints. The image takes the view's name, and the others become
            `<name>/<column>`.
    """

    parts: list[Chain]  # type: ignore[assignment]
    _learnt: tuple[list[str], list[dict[str, str]]]  # What is taken, and each view's new names.

    def __init__(self, views: Mapping[str, Part], *, on: On = None) -> None:
        named = isinstance(views, Mapping) and all(n and isinstance(n, str) for n in views)
        if not (named and views):
            raise ArgumentError(
                f'Views needs a dict such as {{"small": [RandomCrop(96)]}}, not {views!r:.200}.'
            )
        super().__init__(Chain.of(part, "Views") for part in views.values())
        self.names, self.on = list(views), names_in(on)
        if self.scope == "step":  # Windows may want other steps of each view of one column.
            self.scope = "row"

    def specs(self, given: Specs, first_row: FirstRow) -> Specs:
        check_flat(given, given, "Views")
        taken = {name: given[name] for name in self._taken(given)}
        specs, moves = {name: spec for name, spec in given.items() if name not in taken}, []
        for view, chain in zip(self.names, self.parts, strict=True):
            made = chain.specs(taken, functools.partial(_first_row_of, taken, first_row))
            if isinstance(made, UnknownSpecs):
                return made
            check_flat(made, made, "Views")
            rename = functools.partial(_in_view, view, _main_column(taken))
            moves.append({name: rename(name) for name in made})
            for name, spec in made.items():
                if (new := rename(name)) in specs:
                    raise ArgumentError(f"There is a column {new!r} already. Rename the view.")
                specs[new] = replace(spec, field=rename(spec.field))
        self._learnt = list(taken), moves
        return specs

    def __call__(self, batch: Batch, given: Specs, draws: Draws) -> Batch:
        names, moves = self._learnt
        taken = {name: _read_once(batch[name]) for name in names}
        # Each view goes as far as it can without pixels, so that all they need is known first.
        stops = [chain.parts_without_pixels() for chain in self.parts]
        made = [
            chain.run(taken, draws.part(number), range(stops[number]))
            for number, chain in enumerate(self.parts)
        ]
        result = {name: column for name, column in batch.items() if name not in taken}
        for number, (chain, own) in enumerate(zip(self.parts, _sharing(made), strict=True)):
            view = chain.run(own, draws.part(number), range(stops[number], len(chain.parts)))
            result |= {new: view[name] for name, new in moves[number].items()}
        return result

    def inputs(self, given: Specs) -> Mapping[str, Collection[str]]:
        names, moves = self._learnt
        return dict.fromkeys(itertools.chain(*(own.values() for own in moves)), names)

    def former_names(self, name: str) -> Collection[str]:
        return [old for own in self._learnt[1] for old, new in own.items() if new == name] or [name]

    def _taken(self, given: Specs) -> list[str]:
        images = [name for name, spec in given.items() if spec.kind == "image"]
        if self.on is None and len(images) != 1:
            raise ArgumentError(
                f"Views needs on=, since {len(images)} of the columns {dict(given)} are images."
            )
        fields = [spec.field for spec in given.values() if spec.kind in (*PICTURES, *POINTS)]
        return columns_named(self.on or fields, given, "Views")


def _read_once(column: Column) -> Column:
    """Return a column whose steps, if they are still unread, are read once for all views."""
    if not isinstance(values := (items := Items.of(column)).values, Deferred):
        return column
    return items.rebuilt(values if isinstance(values, Pictures) else loaded_once(values))


def _sharing(views: list[Batch]) -> list[Batch]:
    """Return the same batches, which now decode their pictures together."""
    found = []
    for number, view in enumerate(views):
        for name, column in view.items():
            if isinstance((items := Items.of(column)).values, Deferred):
                with items.locating_errors():
                    found.append((number, name, items, loaded_shares(apart(items.values))))
    pieces = iter(decoded_together([piece for *_, shares in found for piece, _ in shares]))
    shared = [dict(view) for view in views]
    for number, name, items, shares in found:
        shared[number][name] = items.rebuilt(interleave([(next(pieces), r) for _, r in shares]))
    return list(shared)


def _first_row_of(
    names: Collection[str], first_row: FirstRow, work: Callable[[Batch], Specs]
) -> Specs:
    return first_row(lambda batch: work({name: batch[name] for name in names}))


def _main_column(taken: Specs) -> str | None:
    """Return the column that takes the name of a view: the only one, or the only image."""
    own = [name for name in taken if owner_of_companion(name) is None]
    own = own if len(own) == 1 else [name for name in own if taken[name].kind == "image"]
    return own[0] if len(own) == 1 else None


def _in_view(view: str, main: str | None, name: str) -> str:
    """Return the name that a column, its companion or its field has in a view."""
    if (owner := owner_of_companion(name)) is not None:
        return name.removesuffix(owner) + _in_view(view, main, owner)
    return view if name == main else f"{view}/{name}"
