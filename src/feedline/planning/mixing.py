"""The order of a mixture: its sources take turns, each running through epochs of its own."""

from collections.abc import Sequence

import numpy as np

from feedline.core.blend import Blend
from feedline.core.hashing import derive
from feedline.core.layout import Layout
from feedline.core.runs import offsets_of
from feedline.planning.order import BlockOrder, Order, Shuffle
from feedline.planning.pool import ListedPool, Pool


class MixedOrder(Order):
    """Rows are numbered through all the sources.

    A row that comes again within an epoch has their total added each time, so it draws anew.
    """

    def __init__(
        self, layouts: Sequence[Layout], blend: Blend, key: int, shuffle: Shuffle | None
    ) -> None:
        super().__init__(len(blend), key)
        self._blend, self._starts = blend, offsets_of([len(layout) for layout in layouts])
        read = [
            int(layout.sizes.sum()) * int(count) // max(1, len(layout))
            for layout, count in zip(layouts, blend.counts, strict=True)
        ]
        self.size = sum(read)
        # With sizes in proportion to what is read of them, all the pools last equally long.
        self._orders = [
            BlockOrder(layout, derive(key, -1, number), shuffle and shuffle.part(size, self.size))
            for number, (layout, size) in enumerate(zip(layouts, read, strict=True))
        ]

    def needs(self, share: float) -> tuple[int, int]:
        used = [
            order for order, count in zip(self._orders, self._blend.counts, strict=True) if count
        ]
        needs = [order.needs(share) for order in used]
        # The cache lets go of its oldest blocks, whichever source still needs them.
        cache = min(2 * sum(cache for cache, _ in needs), sum(order.size for order in used))
        return cache, sum(listed for _, listed in needs)

    def _new_pool(self, epoch: int, position: int) -> Pool:
        start, sources, turns = self._blend.stretch_at(position)
        rows, depths = np.empty(len(sources), np.int64), np.empty(len(sources))
        for source in np.unique(sources).tolist():
            order, places = self._orders[source], np.flatnonzero(sources == source)
            before = epoch * int(self._blend.counts[source])
            done = before + int(turns[places[0]])
            while len(places):
                own_epoch, first = divmod(done, len(order))
                mine, places = places[: len(order) - first], places[len(order) - first :]
                found, depths[mine] = order.rows(own_epoch, first, first + len(mine))
                repeats = own_epoch - before // len(order)
                rows[mine] = found + self._starts[source] + repeats * self._starts[-1]
                done += len(mine)
        return ListedPool(start, rows, depths=depths)
