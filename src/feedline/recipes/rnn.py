"""The input of a state-saving RNN: chosen columns in segments, with the cells' states."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

import feedline as fl

LABELS = "__labels__"
_MODES = ("train", "eval", "predict")


def read_batch(
    rows: Iterable[Mapping[str, Any]],
    *,
    sequence_columns: Sequence[str],
    context_columns: Sequence[str] = (),
    label_column: str | None = None,
    key_column: str | None = None,
    mode: str = "train",
    num_units: int | Sequence[int],
    cell: str = "lstm",
    num_unroll: int,
    batch_size: int,
) -> Iterator[fl.SequenceBatch]:
    """Yield batches of segments of some rows, with the states of a stack of RNN cells.

    Examples:
        >>> rows = fl.from_arrays({"x": [[1, 2, 3], [4]]})
        >>> batches = fl.recipes.rnn.read_batch(
        ...     rows, sequence_columns=["x"], mode="predict",
        ...     num_units=8, num_unroll=2, batch_size=2,
        ... )
        >>> next(batches).sequences["x"].tolist()
        [[1, 2], [4, 0]]

    Args:
        rows: A dataset, or any iterable of dicts.
        sequence_columns: The columns that run over time.
        context_columns: The columns that have one value for a whole sequence.
        label_column: The column of labels, which becomes the sequence `__labels__`.
        key_column: The column that names each sequence. By default keys are made up.
        mode: `"train"` or `"eval"`, which need `label_column`, or `"predict"`, which has no labels.
        num_units: The size of each layer's state. The states are those of `zero_states`.
        cell: `"lstm"`, which has two states in each layer, or `"plain"`, which has one.
        num_unroll: The number of time steps in a segment.
        batch_size: The number of sequences that are in progress at once.

    Raises:
        ArgumentError: A column does not exist, or the mode needs a `label_column`.
    """
    if mode not in _MODES or (mode != "predict" and label_column is None):
        raise fl.ArgumentError(f"mode is one of {_MODES}, and all but predict need a label_column.")
    names = {name: name for name in sequence_columns}
    if mode != "predict" and label_column:
        names[LABELS] = label_column

    def as_input(row: Mapping[str, Any]) -> dict[str, Any]:
        for name in [*names.values(), *context_columns, *filter(None, [key_column])]:
            if name not in row:
                raise fl.ArgumentError(f"There is no column {name!r}. The columns are {list(row)}.")
        key = row[key_column] if key_column else "key"
        return {
            "key": key if isinstance(key, str | bytes) else str(key),
            "sequences": {name: row[column] for name, column in names.items()},
            "context": {name: row[name] for name in context_columns},
        }

    states = zero_states(num_units, cell)
    return fl.batch_sequences_with_states(
        map(as_input, rows), states, num_unroll, batch_size, make_keys_unique=key_column is None
    )


def zero_states(num_units: int | Sequence[int], cell: str = "lstm") -> dict[str, Any]:
    """Return the initial float32 states of a stack of cells, by name.

    Examples:
        >>> list(fl.recipes.rnn.zero_states(8))
        ['rnn_cell_state_0_c', 'rnn_cell_state_0_h']

    Args:
        num_units: The size of each layer's state. One number gives one layer.
        cell: `"lstm"`, whose states end in `_c` and `_h`, or `"plain"`, which has one in each
            layer.
    """
    if cell not in ("lstm", "plain"):
        raise fl.ArgumentError(f'cell must be "lstm" or "plain", not {cell!r}.')
    return {
        f"rnn_cell_state_{layer}{part}": np.zeros(units, np.float32)
        for layer, units in enumerate(np.atleast_1d(num_units))
        for part in (["_c", "_h"] if cell == "lstm" else [""])
    }
