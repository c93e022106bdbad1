"""What the adapters share: a loader's controls, and the way to each array of a batch."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from feedline.core.batches import map_columns
from feedline.core.errors import ArgumentError
from feedline.core.ragged import RaggedArray
from feedline.core.sparse import SparseArray
from feedline.core.types import Array, Batch
from feedline.loader.loader import Loader


class Adapter:
    """Passes these calls on to `loader`."""

    def __init__(self, loader: Loader) -> None:
        if not isinstance(loader, Loader):
            raise ArgumentError(f"Expected a Loader, not {loader!r:.80}. Make one of the dataset.")
        self.loader = loader

    def __bool__(self) -> bool:
        return True

    def __len__(self) -> int:
        return len(self.loader)

    def set_epoch(self, epoch: int) -> None:
        self.loader.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        return self.loader.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.loader.load_state_dict(state)


def ends_short(loader: Loader) -> bool:
    """Return whether the last step of a pass has fewer rows than the others."""
    if loader.last != "short" or loader.segmented or not loader.epochs:
        return False
    return len(loader.dataset) * loader.epochs % (loader.batch_size * loader.shard[1]) != 0


def map_numbers(convert: Callable[[Array], Any], item: Batch) -> Batch:
    """Return a batch with each array of numbers converted. Bytes and text stay as they are."""
    if isinstance(item, np.ndarray):
        return convert(item) if item.dtype.kind not in "OSUTMm" else item
    if isinstance(item, dict):
        return {
            name: convert(column)
            if type(column) is np.ndarray and column.dtype.kind in "fiub"
            else map_numbers(convert, column)
            for name, column in item.items()
        }
    if isinstance(item, RaggedArray):
        return RaggedArray(map_numbers(convert, item.values), convert(item.offsets), item.width)
    if isinstance(item, SparseArray):
        return SparseArray(
            convert(item.indices), map_numbers(convert, item.values), item.dense_shape
        )
    if isinstance(item, list):
        return [map_numbers(convert, row) for row in item]
    if isinstance(item, tuple):
        return map_columns(lambda column: map_numbers(convert, column), item)
    return item
