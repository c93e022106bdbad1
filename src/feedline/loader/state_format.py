"""Version 3 of a loader's state, in which every value is a whole number or a list of them.

The form is what JSON and the checkpoint libraries have in common:

- Orbax's standard handler takes no text, and no number of over 64 bits. It restores into the state
  of a fresh loader, so no list may grow and no None may become a number as the loader goes on.
- `torch.distributed.checkpoint` loads the keys that a fresh loader's state has, and refuses a
  checkpoint that lacks one. So the keys are still those of version 1, and all that has been added
  since is in the lists `data` and `batching`, which it replaces whole.

Digests and text are cut into signed words of 32 bits, which JAX keeps without its 64-bit mode.
"""

import contextlib
import struct
from collections.abc import Iterator, Mapping
from typing import Any

from feedline.core.errors import ArgumentError

_AS_THEY_ARE = "rows", "shuffle", "shuffle_pool", "first_epoch", "epoch", "position"
_ZERO_FOR_NONE = "shuffle_group", "unit", "shuffle_unit"
_SEED_BYTES = 20
_TEXT_BYTES = 96  # Text is padded to a multiple, so that a loader can explain a state that differs.
_MIXTURE_COLUMNS = 6


def to_numbers(state: Mapping[str, Any], lanes: int) -> dict[str, Any]:
    """Return the fields of a `State` in this form."""
    seed, mixture = state["seed"], state["mixture"]
    if seed >= 1 << 63:
        seed = _words(seed.to_bytes(_SEED_BYTES, "little"))
    digests = state["data"] + state["order"] + (mixture["sources"] if mixture else "")
    data = _words(bytes.fromhex(digests))
    text = (state["batching"] or "").encode()
    words = _words(text + bytes(-len(text) % _TEXT_BYTES))
    flags = int(state["ended"]), int(state["version_1_epoch"] is not None)
    batching = [*flags, state["repeats"], state["epochs"] or 0, state["epochs_alone"]]
    batching += len(words), *words
    if mixture:
        data += (number for row in mixture["rows"] for number in row)
        batching += state["checkpoint"] or [0] * (lanes and 1 + lanes)
    return (
        {name: state[name] for name in _AS_THEY_ARE}
        | {name: state[name] or 0 for name in _ZERO_FOR_NONE}
        | {"seed": seed, "data": data, "batching": batching}
    )


def from_numbers(saved: Mapping[str, Any]) -> dict[str, Any]:
    """Return the fields that `to_numbers` was given. The caller checks their values."""
    state = {name: saved[name] for name in (*_AS_THEY_ARE, "seed") if name in saved}
    for name in _ZERO_FOR_NONE:
        with _reading(name):
            state[name] = None if saved[name] == 0 else saved[name]
    if isinstance(state.get("seed"), list):
        with _reading("seed"):
            state["seed"] = int.from_bytes(_bytes(state["seed"]), "little")
    with _reading("data"):
        data = _whole_numbers(saved["data"])
        state["data"], state["order"] = _bytes(data[:4]).hex(), _bytes(data[4:8]).hex()
        if len(data) > 8:
            rows = [data[n : n + _MIXTURE_COLUMNS] for n in range(12, len(data), _MIXTURE_COLUMNS)]
            state["mixture"] = {"sources": _bytes(data[8:12]).hex(), "rows": rows}
    with _reading("batching"):
        ended, old, repeats, epochs, alone, count, *rest = _whole_numbers(saved["batching"])
        if not {ended, old} <= {0, 1} or not 0 <= count <= len(rest):
            raise ValueError
        return state | {
            "ended": bool(ended),
            "version_1_epoch": state.get("epoch") if old else None,
            "repeats": repeats,
            "epochs": epochs or None,
            "epochs_alone": alone,
            "batching": _bytes(rest[:count]).rstrip(b"\0").decode() or None,
            "checkpoint": rest[count:] if any(rest[count:]) else None,
        }


def damaged(name: str) -> ArgumentError:
    """Return the error for a state with an impossible value."""
    return ArgumentError(
        f"The loader state has no valid {name!r}. Pass what state_dict() gave, unchanged."
    )


@contextlib.contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except (KeyError, ValueError, struct.error):
        raise damaged(name) from None


def _whole_numbers(given: object) -> list[int]:
    if not isinstance(given, list) or any(type(number) is not int for number in given):
        raise ValueError
    return given


def _words(content: bytes) -> list[int]:
    return list(struct.unpack(f"<{len(content) // 4}i", content))


def _bytes(words: list[int]) -> bytes:
    return struct.pack(f"<{len(words)}i", *words)
