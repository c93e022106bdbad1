"""TensorFlow's `batch_sequences_with_states`, on a stream of inputs."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from feedline.arrays.types import UserBatch
from feedline.core.errors import ArgumentError, MissingNameError
from feedline.core.options import whole_number
from feedline.core.types import Array
from feedline.planning.scheduling import Lanes
from feedline.state.carried import CarriedState
from feedline.state.inputs import Input, admit, has_plain_names, stacked


class SequenceBatch:
    """One segment of each of the oldest unfinished inputs of `batch_sequences_with_states`.

    Examples:
        >>> inputs = [{"key": "a", "sequences": {"x": np.arange(3)}}]
        >>> batch = next(fl.batch_sequences_with_states(inputs, {}, 2, 1))
        >>> batch.key[0], batch.sequences["x"]
        (b'00000_of_00002:a', array([[0, 1]]))

    Attributes:
        batch_size: The number of rows, `b`.
        key: The name of each row's segment, such as `b"00000_of_00002:<key>"`.
        next_key: The name of the segment that follows, or after the last one `b"STOP:<key>"`.
        sequence: The number of each segment in its input, counted from 0.
        sequence_count: How many segments each input has.
        length: The number of real steps in each segment.
        total_length: The number of real steps in each input.
        insertion_index: The number of each input's arrival, less 2**63.
        sequences: A dict of arrays of `[b, num_unroll, ...]`.
        context: A dict of arrays of `[b, ...]`.
    """

    def __init__(
        self, inputs: list[Input], step: int, num_unroll: int, carried: CarriedState
    ) -> None:
        self.batch_size = len(inputs)
        rows = [(step - one.start, one.count, one.length, one.number) for one in inputs]
        segments, counts, lengths, numbers = np.array(rows, np.int64).T
        self.sequence, self.sequence_count = segments.astype(np.int32), counts.astype(np.int32)
        self.length = (lengths - segments * num_unroll).clip(0, num_unroll).astype(np.int32)
        self.total_length = lengths.astype(np.int32)
        self.insertion_index = numbers + np.iinfo(np.int64).min
        self.key, self.next_key = _keys(inputs, step), _keys(inputs, step + 1)
        self.sequences: UserBatch = {
            name: stacked(name, [one.sequences[name][step - one.start] for one in inputs], inputs)
            for name in inputs[0].sequences
        }
        self.context = {
            name: stacked(name, [one.context[name] for one in inputs], inputs)
            for name in inputs[0].context
        }
        self._marks = {"_sequence": numbers, "_offset": segments, "_mask": np.ones((1, 1), bool)}
        self._carried, self._states = carried, carried.read(self._marks)
        self._current = True

    def state(self, name: str) -> Any:
        """Return a state as `[b, ...]`: the initial value at a start, or else what was saved.

        Examples:
            >>> inputs = [{"key": "a", "sequences": {"x": np.arange(3)}}]
            >>> next(fl.batch_sequences_with_states(inputs, {"h": np.ones(2)}, 2, 1)).state("h")
            array([[1., 1.]])

        Args:
            name: One of the names in `initial_states`.

        Raises:
            ArgumentError: There is no such state.
        """
        if name not in self._states:
            raise MissingNameError(f"There is no state {name!r}. They are {list(self._states)}.")
        return self._states[name]

    def save_state(self, name: str, value: Any) -> None:
        """Keep a state for the next segments. Save every state before you ask for the next batch.

        Examples:
            >>> inputs = [{"key": "a", "sequences": {"x": np.arange(3)}}]
            >>> batches = fl.batch_sequences_with_states(inputs, {"h": np.ones(2)}, 2, 1)
            >>> next(batches).save_state("h", np.full((1, 2), 5.0))
            >>> next(batches).state("h")
            array([[5., 5.]])

        Args:
            name: One of the names in `initial_states`.
            value: The state after this batch, with the shape and dtype of `state(name)`.

        Raises:
            ArgumentError: The value has another shape or dtype, or a later batch has been made.
        """
        ours, theirs = (
            str(getattr(a, "dtype", "")).removeprefix("torch.") for a in (self.state(name), value)
        )
        if theirs not in ("", ours):
            raise ArgumentError(f"The state {name!r} is {ours}, not {theirs}. Cast it to save it.")
        if not self._current:
            raise ArgumentError(f"Save the state {name!r} before you ask for the next batch.")
        if not theirs:
            given = np.array(value)
            casting: Any = "same_kind" if given.dtype.kind in "biuf" else "safe"
            if not np.can_cast(given.dtype, ours, casting):
                raise ArgumentError(
                    f"The state {name!r} is {ours}, which cannot hold {value!r:.80}."
                )
            value = given.astype(ours)
        self._carried.save(self._marks, **{name: value})


def batch_sequences_with_states(
    inputs: Iterable[Mapping[str, Any]],
    initial_states: Mapping[str, Any],
    num_unroll: int,
    batch_size: int,
    *,
    pad: bool = True,
    allow_small_batch: bool = True,
    make_keys_unique: bool = False,
) -> Iterator[SequenceBatch]:
    """Cut sequences into segments and batch them with their states, as TensorFlow 1's function did.

    Examples:
        >>> inputs = [{"key": "a", "sequences": {"x": np.arange(1, 4)}}]
        >>> for batch in fl.batch_sequences_with_states(inputs, {"sum": np.int64(0)}, 2, 1):
        ...     total = batch.state("sum") + batch.sequences["x"].sum(axis=1)
        ...     batch.save_state("sum", total)
        ...     print(batch.length, total)
        [2] [3]
        [1] [6]

    Args:
        inputs: Dicts of a `"key"`, `"sequences"` with time first, and perhaps `"context"` and
            `"length"`. They are taken only as rows come free, so they may be endless.
        initial_states: The value of each state at the start of a sequence, without the batch axis.
            Save each state after every batch.
        num_unroll: The number of time steps in a segment.
        batch_size: The number of sequences that are in progress at once.
        pad: Whether to pad each input to a multiple of `num_unroll` steps. If not, it must be one.
        allow_small_batch: Whether batches shrink at the end. If not, the last segments are lost.
        make_keys_unique: Whether to add the number of its arrival to each key. Keys need not be
            unique.

    Raises:
        ArgumentError: An input is malformed, or has other names than the first.
    """
    num_unroll = whole_number("num_unroll", num_unroll, least=1)
    lanes = Lanes(whole_number("batch_size", batch_size, least=1, most=1 << 24))
    if not has_plain_names(initial_states):
        raise ArgumentError("initial_states must be a dict whose names have no colon.")
    if not isinstance(inputs, Iterable):
        raise ArgumentError(f"inputs must be an iterable of dicts, not {inputs!r:.80}.")
    carried, arrivals = CarriedState(**initial_states), enumerate(inputs)

    def batches() -> Iterator[SequenceBatch]:
        active: list[Input] = []
        first, step = None, 0
        while True:
            active = [one for one in active if step < one.start + one.count]
            while lanes.first_free <= step and (arrival := next(arrivals, None)):
                active.append(one := admit(arrival[1], arrival[0], num_unroll, pad))
                one.key += b"%08d" % one.number if make_keys_unique else b""
                one.start = int(lanes.add(np.array([one.count]))[1][0])
                names = sorted(one.sequences), sorted(one.context)
                first = first or names
                if names != first:
                    raise ArgumentError(
                        f"Input {one.number} has the names {names}, but the first had {first}."
                    )
            if len(active) < (1 if allow_small_batch else batch_size):
                return
            yield (batch := SequenceBatch(active, step, num_unroll, carried))
            batch._current, step = False, step + 1

    return batches()


def _keys(inputs: list[Input], step: int) -> Array:
    keys = [
        b"%05d_of_%05d:%b" % (step - one.start, one.count, one.key)
        if step < one.start + one.count
        else b"STOP:" + one.key
        for one in inputs
    ]
    return np.array(keys, object)
