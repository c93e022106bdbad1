"""Carried states as one array of bytes, which the checkpoint libraries all take as it is.

They restore into the state of a fresh `CarriedState`, which knows neither how many rows there will
be nor in which dtype the model will save them. `torch.distributed.checkpoint` refuses a tensor of
another shape, and Orbax casts an array to the dtype that it is offered. Both replace a NumPy array
of bytes by one of any length.

The bytes are the length of a JSON header (8, little-endian), the header, and then the values.
"""

import json
import math
import sys
from collections import OrderedDict
from collections.abc import Mapping
from typing import Any

import numpy as np

from feedline.arrays import frameworks
from feedline.core.errors import ArgumentError
from feedline.core.types import Array


class _Packed(np.ndarray[Any, Any]):
    """Bytes that are pickled as text, since `torch.load(weights_only=True)` refuses NumPy."""

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return OrderedDict, (), None, None, iter([("latin-1", self.tobytes().decode("latin-1"))])


def can_pack(value: Any) -> bool:
    """Return whether an array is nothing but bytes, unlike one of objects or of JAX's keys."""
    if frameworks.library_of(value).__name__ == "torch":
        return True
    return isinstance(value.dtype, np.dtype) and not (value.dtype.hasobject or value.dtype.names)


def pack(states: Mapping[str, Mapping[str, Any]]) -> Any:
    """Return the states as bytes. Each has an array as its `"value"`, and otherwise JSON."""
    header, contents = {}, []
    for name, state in states.items():
        value = state["value"]
        library = frameworks.library_of(value)
        if library.__name__ == "torch":
            contents.append(value.cpu().contiguous().flatten().view(library.uint8).numpy())
        else:
            contents.append(np.ascontiguousarray(value).reshape(-1).view(np.uint8))
        dtype = str(value.dtype).removeprefix("torch.")
        header[name] = {**state, "value": [library.__name__, dtype, list(value.shape)]}
    text = json.dumps(header).encode()
    start = np.frombuffer(len(text).to_bytes(8, "little") + text, np.uint8)
    return np.concatenate([start, *contents]).view(_Packed)


def unpack(packed: Any) -> dict[str, dict[str, Any]]:
    """Return the states that `pack` was given, each in its framework if that is imported."""
    try:
        if isinstance(packed, Mapping):
            content = packed["latin-1"].encode("latin-1")
        else:
            content = np.asarray(packed, np.uint8).tobytes()
        end = 8 + int.from_bytes(content[:8], "little")
        states: dict[str, dict[str, Any]] = json.loads(content[8:end])
        for state in states.values():
            library, dtype, shape = state["value"]
            value = np.frombuffer(content, _numpy_dtype(dtype), math.prod(shape), end)
            state["value"] = _in_library(library, value.reshape(shape).copy())
            end += value.nbytes
        if end != len(content):
            raise ValueError
    except (AttributeError, KeyError, OverflowError, TypeError, ValueError):
        raise ArgumentError(
            "The carried state is damaged. Pass what state_dict() gave, unchanged."
        ) from None
    return states


def _numpy_dtype(name: str) -> np.dtype[Any]:
    import ml_dtypes

    return np.dtype(getattr(ml_dtypes, name, name))


def _in_library(name: str, value: Array) -> Any:
    if (library := sys.modules.get(name)) is None:
        return value
    if name == "torch":  # It would refuse NumPy's bfloat16.
        content = library.from_numpy(value.reshape(-1).view(np.uint8))
        return content.view(getattr(library, value.dtype.name)).reshape(value.shape)
    return library.asarray(value) if name == "jax.numpy" else value
