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
    """Yield batches of segments of `rows`, which a dataset can be.

    Unless `mode` is `"predict"`, the labels are the sequence `__labels__`. With no `key_column`,
    keys are made unique. The states are those of `zero_states`.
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
    """Return `rnn_cell_state_<layer>` for a stack of cells, with `_c` and `_h` for an LSTM's."""
    if cell not in ("lstm", "plain"):
        raise fl.ArgumentError(f'cell must be "lstm" or "plain", not {cell!r}.')
    return {
        f"rnn_cell_state_{layer}{part}": np.zeros(units, np.float32)
        for layer, units in enumerate(np.atleast_1d(num_units))
        for part in (["_c", "_h"] if cell == "lstm" else [""])
    }
