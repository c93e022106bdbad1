"""Batches for Keras 3, on any of its backends."""

from collections.abc import Iterator, Mapping
from typing import Any

import keras
import numpy as np

from feedline.core.errors import ArgumentError
from feedline.core.types import Array, Batch
from feedline.datasets.concatenation import pick
from feedline.integrations.base import Adapter
from feedline.loader.loader import Loader


class KerasBatches(Adapter, keras.utils.PyDataset):  # type: ignore[misc]
    """Keras asks for batches by number, in an order of its own. In an epoch it gets the next one.

    It reads `num_batches` whenever it starts to iterate, which is how a restart shows.
    """

    def __init__(self, loader: Loader, x: Any, y: Any, weight: Any) -> None:
        Adapter.__init__(self, loader)
        keras.utils.PyDataset.__init__(self)
        if weight is not None and y is None:
            raise ArgumentError("Keras takes a weight only beside targets. Give y too.")
        self._names = [names for names in (x, y, weight) if names is not None]
        self._pass: Iterator[Any] | None = None
        self._start: dict[str, Any] = {}  # The state before Keras's latest iteration.
        self._taken = 0  # The batches of that iteration.
        self._due: int | None = None  # How many it should take.
        self._in_epoch = self._served = self._alone = False

    @property
    def num_batches(self) -> int | None:
        distribution = keras.distribution.distribution()
        if getattr(distribution, "auto_shard_dataset", False) and distribution.num_data_shards > 1:
            raise ArgumentError(
                'Keras would shard the batches again. Give the loader shard="auto", and the '
                "distribution auto_shard_dataset=False."
            )
        if self._taken and self._taken != self._due:
            if self._in_epoch and self._served:  # Keras only looked, to build the model.
                self.load_state_dict(self._start)
            elif self.loader.epochs:
                self.set_epoch(self.loader.epoch + 1)
        self._taken, self._due = 0, self.loader.steps_left
        # Keras keeps an early answer for good, so only a starting epoch hears of a resumed pass.
        return (
            self._due if self._due is None or (self._in_epoch and not self._served) else len(self)
        )

    def on_epoch_begin(self) -> None:
        self._in_epoch, self._served = True, False

    def on_epoch_end(self) -> None:
        self._in_epoch = False

    def set_epoch(self, epoch: int) -> None:
        self._pass, self._taken = None, 0
        super().set_epoch(epoch)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._pass, self._taken = None, 0
        super().load_state_dict(state)

    def __iter__(self) -> Iterator[Any]:
        self._alone = self.loader.shard[1] == 1 and keras.distribution.distribution() is None
        return self.loader.iterate(self._arranged)

    def __getitem__(self, index: int) -> Any:
        if not self._in_epoch and not self._taken:
            return self._arranged(self.loader.batch_at(index))
        if not self._taken:
            self._start = self.state_dict()
        if self._pass is None or (batch := next(self._pass, None)) is None:
            batch = next(started := iter(self))
            self._pass = started
        self._taken, self._served = self._taken + 1, True
        return batch

    def _arranged(self, batch: Batch) -> tuple[Any, ...]:
        parts = [_chosen(names, batch) for names in self._names]
        if len(parts) > 1 and (valid := batch.get("_valid")) is not None:
            # Keras's loss is a mean over all rows, whatever their weights, so padding is dropped
            # unless devices need equal shares.
            if self._alone and self.loader.last == "pad" and valid.any() and not valid.all():
                parts, valid = keras.tree.map_structure(lambda x: x[valid], (parts, valid))
            weights = parts[2] if len(parts) > 2 else np.ones(len(valid), np.float32)
            parts[2:] = [keras.tree.map_structure(lambda w: (w.T * valid).T, weights)]
        return tuple(parts)


def _chosen(names: Any, batch: Batch) -> Array | tuple[Any, ...] | dict[str, Any]:
    if isinstance(names, Mapping):
        return {ours: _chosen(name, batch) for ours, name in names.items()}
    if isinstance(names, list | tuple):
        return tuple(_chosen(name, batch) for name in names)
    if not isinstance(column := pick(batch, [names])[names], np.ndarray):
        raise ArgumentError(
            f"The rows of {names!r} differ in size, and Keras takes plain arrays. Give it one "
            "shape, with Pad, Resize or to_dense."
        )
    return column
