"""A model's state for each sequence in progress."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from feedline.arrays import frameworks
from feedline.arrays.types import UserBatch
from feedline.core.errors import ArgumentError, MissingNameError
from feedline.core.types import Array, Ints
from feedline.state.packing import can_pack, pack, unpack

VERSION = 3


@dataclass
class _Saved:
    """The saved values of one state, and which segment each row is from."""

    marks: "_Marks"
    value: Any


class _Marks(NamedTuple):
    sequences: Ints
    offsets: Ints
    lanes: Ints | None
    """These tell apart two runs of one sequence. Version 1 had none, nor two such runs at once."""


class CarriedState:
    """Hands a model's state after one segment of a sequence to the next, under `Segments`.

    Examples:
        >>> series = fl.from_arrays({"x": fl.RaggedArray.from_lengths(np.arange(1, 5), [4])})
        >>> carried = fl.CarriedState(total=0)
        >>> for batch in fl.Loader(series, 1, batching=fl.Segments(2)):
        ...     total = carried.read(batch)["total"] + batch["x"].sum(axis=1)
        ...     carried.save(batch, total=total)
        >>> total
        array([10])

    Args:
        **initial: The value of each state at the start of a sequence, without the batch axis.
            NumPy, PyTorch and JAX arrays stay on their devices.
    """

    def __init__(self, /, **initial: Any) -> None:
        self._initial = {
            name: value if hasattr(value, "ndim") else np.asarray(value)
            for name, value in initial.items()
        }
        self._saved: dict[str, _Saved] = {}
        self._stride = 0

    def read(self, batch: UserBatch) -> dict[str, Any]:
        """Return each state as `[B, ...]`: what was saved, or the initial value at a start.

        Examples:
            >>> series = fl.from_arrays({"x": [[1, 2, 3], [4]]})
            >>> batch = fl.Loader(series, 2, batching=fl.Segments(2)).batch_at(0)
            >>> fl.CarriedState(hidden=np.zeros(8)).read(batch)["hidden"].shape
            (2, 8)

        Args:
            batch: A whole batch of a loader with `batching=Segments(...)`.

        Raises:
            ArgumentError: A row goes on with a sequence whose state was not saved after the segment
                before.
        """
        marks = _marks(batch)
        fresh = (marks.offsets == 0) | (marks.sequences < 0)
        if fresh.all():  # Another loader may have begun.
            self._stride = 0
        return {name: self._read(name, marks, fresh, batch) for name in self._initial}

    def save(self, batch: UserBatch, /, **values: Any) -> None:
        """Keep states as they are after a batch's segments, detached from any graph.

        Examples:
            >>> series = fl.from_arrays({"x": fl.RaggedArray.from_lengths(np.arange(3), [3])})
            >>> first, second = fl.Loader(series, 1, batching=fl.Segments(2))
            >>> carried = fl.CarriedState(total=0)
            >>> carried.save(first, total=np.array([3]))
            >>> carried.read(second)
            {'total': array([3])}

        Args:
            batch: The batch that the model has just run on.
            **values: The new value of each state, with the batch axis first. It is copied.

        Raises:
            ArgumentError: There is no state of that name, or the value has another shape.
        """
        marks = _marks(batch)
        for name, value in values.items():
            if name not in self._initial:
                raise MissingNameError(
                    f"There is no state {name!r}. They are {list(self._initial)}."
                )
            shape = (len(marks.sequences), *self._initial[name].shape)
            if (found := tuple(np.shape(value))) != shape:
                raise ArgumentError(
                    f"The state {name!r} must have the shape {shape}, with the batch axis first, "
                    f"not {found}."
                )
        for name, value in values.items():
            self._saved[name] = _Saved(marks, frameworks.detached_copy(value))

    def state_dict(self) -> dict[str, Any]:
        """Return this rank's states. Save them with the loader's state, after the same batch.

        Examples:
            >>> sorted(fl.CarriedState(total=0).state_dict())
            ['states', 'stride', 'version']

        The result differs between ranks. It holds a copy of the saved arrays as one array of bytes,
        which Orbax, `torch.distributed.checkpoint` and `torch.load` all take as it is.
        """
        states = {
            name: {k: v.tolist() for k, v in s.marks._asdict().items() if v is not None}
            | {"value": s.value}
            for name, s in self._saved.items()
        }
        if not all(can_pack(saved.value) for saved in self._saved.values()):
            return {"version": 2, "states": states, "stride": self._stride}
        return {"version": VERSION, "states": pack(states), "stride": self._stride}

    def load_state_dict(self, *states_of_all_ranks: Mapping[str, Any]) -> None:
        """Restore saved states, on any number of ranks. Each row finds its own.

        Examples:
            >>> series = fl.from_arrays({"x": fl.RaggedArray.from_lengths(np.arange(3), [3])})
            >>> first, second = fl.Loader(series, 1, batching=fl.Segments(2))
            >>> before, after = fl.CarriedState(total=0), fl.CarriedState(total=0)
            >>> before.save(first, total=np.array([3]))
            >>> after.load_state_dict(before.state_dict())
            >>> after.read(second)
            {'total': array([3])}

        Args:
            *states_of_all_ranks: What `state_dict` returned on each rank of the earlier run.

        Raises:
            ArgumentError: A saved state has a name or a shape that this object does not have.
        """
        if not states_of_all_ranks or not all(
            isinstance(state, Mapping)
            and state.get("version") in (1, 2, VERSION)
            and "states" in state
            for state in states_of_all_ranks
        ):
            raise ArgumentError("Pass what state_dict() gave on each rank, as separate arguments.")
        ranks = [
            unpack(state["states"]) if state["version"] == VERSION else state["states"]
            for state in states_of_all_ranks
        ]
        loaded = {}
        for name in {name for states in ranks for name in states}:
            parts = [states[name] for states in ranks if name in states]
            initial = self._initial.get(name)
            if initial is None or any(np.shape(p["value"])[1:] != initial.shape for p in parts):
                raise ArgumentError(
                    f"The saved state {name!r} is not one of {list(self._initial)} with the same "
                    "shape. Declare the states as they were."
                )
            sequences, offsets = (
                np.concatenate([p[k] for p in parts]) for k in ("sequences", "offsets")
            )
            known = all("lanes" in p for p in parts)
            lanes = np.concatenate([p["lanes"] for p in parts]) if known else None
            value = frameworks.concatenate([p["value"] for p in parts], initial)
            loaded[name] = _Saved(_Marks(sequences, offsets, lanes), value)
        self._saved, self._stride = loaded, int(states_of_all_ranks[0].get("stride", 0))

    def _read(self, name: str, marks: _Marks, fresh: Array, batch: UserBatch) -> Any:
        sequences, offsets, lanes = marks
        initial, saved = self._initial[name], self._saved.get(name)
        if fresh.all():
            like = initial if saved is None else saved.value
            rows = frameworks.library_of(like).broadcast_to(
                frameworks.as_array_like(initial, like, like.dtype), (len(fresh), *initial.shape)
            )
            return frameworks.where_rows(fresh, initial, rows)
        if saved is None:
            raise _unsaved(name, sequences, offsets, ~fresh)
        value, found = saved.value, np.arange(len(fresh))
        before, now = saved.marks.lanes, lanes
        if before is None or now is None:
            before, now = saved.marks.sequences, sequences
        if len(before) != len(now) or (before != now)[~fresh].any():
            order = np.argsort(before)  # Rows have moved, or ranks have changed.
            places = np.searchsorted(before[order], now)
            found = order[places.clip(max=len(order) - 1)]
            value = value[frameworks.as_array_like(found, value)]
        strides = offsets - saved.marks.offsets[found]
        stride = self._stride or min(max(1, int(strides[~fresh].min())), batch["_mask"].shape[1])
        other = (before[found] != now) | (saved.marks.sequences[found] != sequences)
        if (wrong := ~fresh & (other | (strides != stride))).any():
            raise _unsaved(name, sequences, offsets, wrong)
        self._stride = stride
        return frameworks.where_rows(fresh, initial, value)


def _marks(batch: UserBatch) -> _Marks:
    if not isinstance(batch, Mapping) or not {"_sequence", "_offset", "_mask"} <= batch.keys():
        raise ArgumentError(
            "CarriedState needs a whole batch of a loader with batching=Segments(n)."
        )
    sequences, offsets = (np.array(batch[name].tolist()) for name in ("_sequence", "_offset"))
    lanes = np.array(batch["_lane"].tolist()) if "_lane" in batch else None
    return _Marks(sequences, offsets, lanes)


def _unsaved(name: str, sequences: Ints, offsets: Ints, wrong: Array) -> ArgumentError:
    row = int(wrong.argmax())
    return ArgumentError(
        f"Row {row} goes on with sequence {sequences[row]} at step {offsets[row]}, but the state "
        f"{name!r} was not saved after the segment before. Read and then save it once for each "
        "batch. After resuming, load the states of all ranks."
    )
