"""What `Dataset.map` runs: built-in transforms, and users' functions."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable

from feedline.core.batches import columns_of, resolved
from feedline.core.errors import ArgumentError
from feedline.core.types import Batch, Ints
from feedline.fields.base import Fields
from feedline.transforms.draws import Draws


class Transform(ABC):
    """A change to each row on its own, so that it may be given several batches as one."""

    @abstractmethod
    def apply(self, batch: Batch, fields: Fields, draws: Draws) -> Batch:
        """Return the changed batch. `fields` are those of the dataset."""


class Function:
    """A user's function of a whole batch."""

    def __init__(self, function: Callable[..., Batch]) -> None:
        if not callable(function) or isinstance(function, type):
            raise ArgumentError(
                f"map takes transforms and functions of a batch, not {function!r:.200}."
            )
        self._function = function
        try:
            self._draws = "rng" in inspect.signature(function).parameters
        except ValueError:  # A built-in function with no signature.
            self._draws = False

    def __call__(self, batch: Batch, keys: Ints, salt: int) -> Batch:
        draws = {"rng": Draws(keys, salt)} if self._draws else {}
        result = self._function(resolved(batch), **draws)
        for column in columns_of(result):
            scalar = isinstance(column, str | bytes) or getattr(column, "ndim", 1) == 0
            rows = len(column) if hasattr(column, "__len__") and not scalar else None
            if rows != len(keys):
                name = getattr(self._function, "__name__", self._function)
                found = f"{column!r:.80}" if rows is None else f"a column of {rows} rows"
                raise ArgumentError(
                    f"The function {name} was given {len(keys)} rows and returned {found}. It must "
                    "return a dict of columns that each have as many rows as it was given."
                )
        return result
