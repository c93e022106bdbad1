"""Decoding a picture once, however many results are drawn from it."""

import itertools
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from feedline.arrays.runs import offsets_of
from feedline.core.copies import replaced
from feedline.core.errors import renumbering
from feedline.core.options import MIB
from feedline.core.types import Array, Flags, Ints
from feedline.media.images import geometry
from feedline.media.images.pixels import BLANK, JPEG, Pixels, joined

if TYPE_CHECKING:
    from feedline.media.images.render import Render

_AT_ONCE = 4 * MIB  # Decoded pixels, which are used up while the processor's cache holds them.


class Drawing(NamedTuple):
    """Some pictures, and where their results go."""

    render: "Render"
    pixels: Pixels
    geometry: Array
    targets: Pixels
    numbers: Ints | None = None
    """The row that an error in each picture names, unless that is its own."""

    def run(self, rows: Ints | None = None) -> None:
        """Draw some pictures or all, each from a decoding of its own."""
        if rows is None:
            self.render.draw(self.pixels, self.geometry, self.targets)
        elif len(rows):
            pixels, targets = (Pixels(p.table[rows], p.owner) for p in (self.pixels, self.targets))
            with renumbering(self.numbers_of(rows)):
                self.render.draw(pixels, self.geometry[rows], targets)

    def numbers_of(self, rows: Ints) -> Ints:
        """Return the rows that errors in some pictures name."""
        return rows if self.numbers is None else self.numbers[rows]


def draw_all(drawings: Sequence[Drawing]) -> None:
    """Fill the targets. Of a picture that several show, the part around them all is decoded."""
    addresses = np.sort(np.concatenate([drawing.pixels.table["address"] for drawing in drawings]))
    if not (addresses[1:] == addresses[:-1]).any():
        for drawing in drawings:
            drawing.run()
        return
    drawings = _by_stage(drawings)
    firsts = [_first_alike(drawing) for drawing in drawings]
    kinds: dict[tuple[bool, int], list[tuple[Drawing, Ints]]] = {}
    for drawing, own in zip(drawings, firsts, strict=True):
        new, render = own == np.arange(len(own)), drawing.render
        may_share = (drawing.pixels.table["format"] > BLANK) & ~render.may_reduce(drawing.geometry)
        drawing.run(np.flatnonzero(new & ~may_share))
        rows = np.flatnonzero(new & may_share)
        kinds.setdefault((render.mask, render.fast), []).append((drawing, rows))
    for shares in kinds.values():
        _draw_shared(shares)
    for (render, _, _, targets, _), own in zip(drawings, firsts, strict=True):
        if len(rows := np.flatnonzero(own != np.arange(len(own)))):
            drawn, copies = (Pixels(targets.table[r], targets.owner) for r in (own[rows], rows))
            type(render)().draw(drawn, geometry.whole(_sizes(drawn.table)), copies)


def _by_stage(drawings: Sequence[Drawing]) -> list[Drawing]:
    """Join the drawings of equal stages, so that each stage makes one call."""
    stages: dict[tuple[Render, bytes], list[Drawing]] = {}
    for own in drawings:
        stages.setdefault((own.render, own.targets.table["type"][:1].tobytes()), []).append(own)
    return [
        Drawing(
            render,
            Pixels(joined([own.pixels.table for own in alike]), None),
            joined([own.geometry for own in alike]),
            Pixels(joined([own.targets.table for own in alike]), None),
            np.concatenate([np.arange(len(own.pixels)) for own in alike]),
        )
        if len(alike) > 1
        else alike[0]
        for (render, _), alike in stages.items()
    ]


def _first_alike(drawing: Drawing) -> Ints:
    """Return for each picture the first that has its bytes and its geometry, and so its result."""
    table, rows = drawing.pixels.table, np.arange(len(drawing.pixels))
    if len(np.unique(table["address"])) == len(table):
        return rows
    words = np.hstack([a.view(np.int64).reshape(len(a), -1) for a in (table, drawing.geometry)])
    keys = words.view(f"V{words[0].nbytes}")[:, 0]
    _, firsts, places = np.unique(keys, return_index=True, return_inverse=True)
    return np.where(table["format"] > BLANK, firsts[places], rows)


def _draw_shared(shares: list[tuple[Drawing, Ints]]) -> None:
    """Draw some rows of drawings whose pictures all decode alike."""
    table = joined([drawing.pixels.table[rows] for drawing, rows in shares])
    axes = joined([drawing.geometry[rows] for drawing, rows in shares])
    targets = joined([drawing.targets.table[rows] for drawing, rows in shares])
    numbers = np.concatenate([drawing.numbers_of(rows) for drawing, rows in shares])
    # A JPEG's own grey is not that of its colours.
    grey = (table["format"] == JPEG) & (targets["channels"] == 1)
    firsts, groups = _groups(table, grey)
    corners, ends = np.full((len(firsts), 2), 1 << 31), np.zeros((len(firsts), 2), np.int64)
    np.minimum.at(corners, groups, axes["low"].astype(np.int64))
    np.maximum.at(ends, groups, axes["low"].astype(np.int64) + axes["size"])
    shared = np.bincount(groups) > 1
    axes["low"] -= corners[groups]
    orders = []  # In each, a picture's views follow one another.
    for (drawing, rows), start in zip(
        shares, offsets_of([len(r) for _, r in shares]), strict=False
    ):
        together = shared[groups[start : start + len(rows)]]
        drawing.run(rows[~together])
        own = start + np.flatnonzero(together)
        orders.append(own[np.argsort(groups[own], kind="stable")])

    sources = table[firsts]
    shapes = sources.copy()
    shapes["height"], shapes["width"] = (ends - corners).T
    shapes["channels"][grey[firsts]] = 1
    windows = geometry.whole(_sizes(sources))
    windows = geometry.cropped(windows, corners, ends - corners, resized=False)
    decoder = replaced(shares[0][0].render, mode=None)
    for some in _in_parts(np.flatnonzero(shared), shapes):
        decoded = Pixels.allocate(shapes[some])
        with renumbering(numbers[firsts[some]]):
            decoder.draw(Pixels(sources[some], None), windows[some], decoded)
        for (drawing, _), order in zip(shares, orders, strict=True):
            own = order[slice(*np.searchsorted(groups[order], (some[0], some[-1] + 1)))]
            pixels = Pixels(decoded.table[np.searchsorted(some, groups[own])], decoded.owner)
            with renumbering(numbers[own]):
                drawing.render.draw(pixels, axes[own], Pixels(targets[own], None))


def _groups(table: Array, grey: Flags) -> tuple[Ints, Ints]:
    """Return the first of each group of pictures that one decoding serves, and each one's group."""
    keys = np.unique(table["address"], return_inverse=True)[1]
    keys = keys << 20 | table["type"].astype(np.int64) << 4 | table["channels"] << 1 | grey
    _, firsts, groups = np.unique(keys, return_index=True, return_inverse=True)
    return firsts, groups


def _in_parts(rows: Ints, shapes: Array) -> Iterator[Ints]:
    """Yield the rows in parts whose pixels take about `_AT_ONCE` bytes."""
    own = shapes[rows]
    sizes = _sizes(own).prod(axis=1) * own["channels"] * (own["type"] & 0xFF)
    starts = np.unique(offsets_of(sizes)[:-1] // _AT_ONCE, return_index=True)[1]
    return (rows[a:b] for a, b in itertools.pairwise([*starts.tolist(), len(rows)]))


def _sizes(table: Array) -> Ints:
    return np.column_stack([table["height"], table["width"]]).astype(np.int64)
