"""Batches for Keras 3, on any of its backends."""

import threading
from collections.abc import Iterator, Mapping
from typing import Any

import keras
import numpy as np

from feedline.arrays.types import UserBatch
from feedline.core.errors import ArgumentError
from feedline.core.types import Array
from feedline.datasets.views.concatenation import pick
from feedline.integrations.base import (
    Adapter,
    History,
    callers,
    for_evaluation,
    leave_pass,
    need_equal_passes,
)
from feedline.loader.loader import Loader


class KerasBatches(Adapter, keras.utils.PyDataset):  # type: ignore[misc]
    """A loader's batches as a Keras `PyDataset`.

    Keras asks for batches by number, in an order of its own. In an epoch it gets the next one.
    It reads `num_batches` whenever it starts to iterate, which is how a restart shows.
    Evaluation and prediction always get the first pass, and do not move the loader.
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
        self._history, self._lock = (
            History(loader),
            threading.RLock(),
        )  # TensorFlow reads on a thread.
        self._fitting: Any = None  # Keras's iterator, during an epoch of `fit`.
        self._trained = 0  # Its steps, when that epoch ended.
        self._evaluation: Iterator[tuple[int, Any]] | None = None

    @property
    def num_batches(self) -> int | None:
        distribution = keras.distribution.distribution()
        shards = getattr(distribution, "num_data_shards", 1)  # Older versions shard no PyDataset.
        if shards > 1 and distribution.auto_shard_dataset:
            raise ArgumentError(
                'Keras would shard the batches again. Give the loader shard="auto", and the '
                "distribution auto_shard_dataset=False."
            )
        if self._evaluation:
            return len(self) if self.loader.epochs else None
        if self._taken and self._taken != self._due:
            if self._in_epoch and self._served:  # Keras only looked, to build the model.
                self.load_state_dict(self._start)
            else:
                self.load_state_dict(self.state_dict())
                leave_pass(self.loader)
        self._taken, self._trained, self._due = 0, 0, self.loader.steps_left
        # Keras keeps an early answer for good, so only a starting epoch hears of a resumed pass.
        return (
            self._due if self._due is None or (self._in_epoch and not self._served) else len(self)
        )

    def on_epoch_begin(self) -> None:
        frames = {frame.f_code.co_name: frame for frame in callers("keras")}
        if frames.keys() & {"evaluate", "predict"}:
            self._evaluation = enumerate(self._arranging(for_evaluation(self.loader)))
            return
        need_equal_passes(self.loader)
        self._in_epoch, self._served, self._evaluation = True, False, None
        iterating = frames.get("_enumerate_iterator")
        self._fitting = iterating and iterating.f_locals["self"]

    def on_epoch_end(self) -> None:
        self._trained, self._fitting = self._steps(), None
        self._in_epoch, self._evaluation = False, None

    def state_dict(self) -> dict[str, Any]:
        with self._lock:
            return self._history.state(self._taken - steps if (steps := self._steps()) else 0)

    def set_epoch(self, epoch: int) -> None:
        self._pass, self._taken = None, 0
        super().set_epoch(epoch)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._pass, self._taken = None, 0
        super().load_state_dict(state)

    def __iter__(self) -> Iterator[Any]:
        return self._arranging(self.loader)

    def __getitem__(self, index: int) -> Any:
        with self._lock:
            if self._evaluation:
                number, batch = next(self._evaluation, (None, None))
                if number == index:
                    return batch
                return self._arranged(self.loader.batch_at(index, epoch=0))
            if not self._in_epoch and not self._taken:
                return self._arranged(self.loader.batch_at(index))
            if not self._taken:
                self._start = self.state_dict()
            if self._pass is None or (batch := next(self._pass, None)) is None:
                batch = next(started := iter(self))
                self._pass = started
            self._taken, self._served = self._taken + 1, True
            self._history.note(self._taken - self._steps() if self._fitting or self._trained else 0)
            return batch

    def _steps(self) -> int:
        """Return the steps that `fit` has taken in its latest iteration, or 0 once that is over."""
        return int(getattr(self._fitting, "_steps_seen", self._trained))

    def _arranging(self, loader: Loader) -> Iterator[Any]:
        self._alone = loader.shard[1] == 1 and keras.distribution.distribution() is None
        return loader.iterate(self._arranged)

    def _arranged(self, batch: UserBatch) -> tuple[Any, ...]:
        parts = [_chosen(names, batch) for names in self._names]
        if len(parts) > 1 and (valid := batch.get("_valid")) is not None:
            # Keras's loss is a mean over all rows, whatever their weights, so padding is dropped
            # unless devices need equal shares.
            if self._alone and self.loader.last == "pad" and valid.any() and not valid.all():
                parts, valid = keras.tree.map_structure(lambda x: x[valid], (parts, valid))
            weights = parts[2] if len(parts) > 2 else np.ones(len(valid), np.float32)
            parts[2:] = [keras.tree.map_structure(lambda w: (w.T * valid).T, weights)]
        return tuple(parts)


def _chosen(names: Any, batch: UserBatch) -> Array | tuple[Any, ...] | dict[str, Any]:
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
