"""What the adapters share: a loader's controls, and the way to each array of a batch."""

import copy
import sys
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from types import FrameType
from typing import Any

import numpy as np

from feedline.arrays.batches import map_columns
from feedline.arrays.ragged import RaggedArray
from feedline.arrays.sparse import SparseArray
from feedline.arrays.types import Nest
from feedline.core.calls import ShownAsCall
from feedline.core.errors import ArgumentError
from feedline.core.types import Array
from feedline.datasets.dataset import table_of
from feedline.datasets.views.mixture import mixture_in
from feedline.loader.loader import Loader


class Adapter(ShownAsCall):
    """What `for_torch`, `for_jax` and `for_keras` return. Its attribute `loader` does the work.

    Examples:
        >>> batches = fl.for_torch(fl.Loader(fl.from_arrays({"n": np.arange(5)}), 2))
        >>> len(batches), batches.loader.batch_size
        (3, 2)
    """

    def __init__(self, loader: Loader) -> None:
        if not isinstance(loader, Loader):
            raise ArgumentError(f"Expected a Loader, not {loader!r:.80}. Make one of the dataset.")
        self.loader = loader

    def __bool__(self) -> bool:
        return True

    def __len__(self) -> int:
        return len(self.loader)

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch at which the next pass begins, as `Loader.set_epoch` does.

        Examples:
            >>> batches = fl.for_torch(fl.Loader(fl.from_arrays({"n": np.arange(5)}), 2))
            >>> batches.set_epoch(3)
            >>> batches.loader.epoch
            3

        Args:
            epoch: The number of the epoch, counted from 0.
        """
        self.loader.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        """Return the loader's position, to save in a checkpoint.

        Examples:
            >>> batches = fl.for_torch(fl.Loader(fl.from_arrays({"n": np.arange(5)}), 2))
            >>> batches.state_dict() == batches.loader.state_dict()
            True
        """
        return self.loader.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next pass resume from a saved position.

        Examples:
            >>> batches = fl.for_torch(fl.Loader(fl.from_arrays({"n": np.arange(5)}), 2))
            >>> batches.load_state_dict(batches.state_dict())

        Args:
            state: What `state_dict` returned, on any number of threads and ranks.

        Raises:
            ArgumentError: The state is of other data, or of options that give another order.
        """
        self.loader.load_state_dict(state)


class History:
    """A loader's latest states, for trainers that fetch batches ahead of their steps."""

    def __init__(self, loader: Loader) -> None:
        self._loader = loader
        self._states: deque[dict[str, Any]] = deque()

    def __len__(self) -> int:
        return len(self._states)

    def note(self, ahead: int) -> None:
        """Record the loader's state, and keep those up to `ahead` batches before it."""
        self._states.append(self._loader.state_dict())
        while len(self._states) > max(0, ahead) + 1:
            self._states.popleft()

    def state(self, ahead: int) -> dict[str, Any]:
        """Return the state `ahead` batches ago, unless the loader has been moved since."""
        state = self._loader.state_dict()
        if 0 < ahead < len(self._states) and state == self._states[-1]:
            return copy.deepcopy(self._states[-1 - ahead])
        return state


def need_equal_passes(loader: Loader) -> None:
    """Raise if passes differ in length, which a trainer asks for just once."""
    if loader.segmented and loader.epochs and mixture_in(table_of(loader.dataset)):
        raise ArgumentError(
            "Under Segments, the passes of a mixture differ in their steps, but the trainer takes "
            "all to be as long as the first. Pass epochs=None, and give the trainer the steps."
        )


def begin_pass(loader: Loader, number: int, step: int = 0) -> None:
    """Move to a pass by its number, which is what trainers call an epoch."""
    loader.set_epoch(number * (loader.epochs or 1), step=step)


def leave_pass(loader: Loader) -> None:
    """Move on to the next pass if a finite one has been left early."""
    if loader.epochs and loader.steps_left != len(loader):
        begin_pass(loader, loader.epoch // loader.epochs + 1)


def for_evaluation(loader: Loader) -> Loader:
    """Return a loader that gives the first pass, wherever `loader` stands, and leaves it there."""
    loader = copy.copy(loader)
    loader.set_epoch(loader.epoch + 1)  # A state that was just loaded would outlast the next call.
    loader.set_epoch(0)
    return loader


def callers(*packages: str) -> Iterator[FrameType]:
    """Yield the frames through which these packages call an adapter, and none of a user's code.

    Trainers make the same calls to train as to evaluate, so only the caller tells which it is.
    """
    frame: FrameType | None = sys._getframe()
    while frame:
        package = frame.f_globals.get("__name__", "").partition(".")[0]
        if package in packages:
            yield frame
        elif package != "feedline":
            return
        frame = frame.f_back


def map_numbers(convert: Callable[[Array], Any], item: Nest) -> Nest:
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
