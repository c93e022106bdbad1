"""The public way to each adapter, which imports its framework only when it is called."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from feedline.core.extras import require
from feedline.loader.loader import Loader

if TYPE_CHECKING:
    from feedline.integrations.jax import JaxBatches
    from feedline.integrations.keras import KerasBatches
    from feedline.integrations.torch import TorchBatches

Names: TypeAlias = str | Sequence[str] | Mapping[str, str]


def for_torch(loader: Loader, *, device: Any = None) -> "TorchBatches":
    """Return a loader's batches as PyTorch tensors, to use in place of a `DataLoader`.

    On the CPU nothing is copied. For a GPU, workers pin and send each batch ahead of its step.
    """
    require("for_torch", "torch")
    from feedline.integrations.torch import TorchBatches

    return TorchBatches(loader, device)


def for_jax(loader: Loader, sharding: Any = None) -> "JaxBatches":
    """Return a loader's batches as JAX arrays, which are on their devices ahead of their step.

    `sharding` is a device or a `Sharding`. Across processes, each gives its rows of global arrays.
    """
    require("for_jax", "jax")
    from feedline.integrations.jax import JaxBatches

    return JaxBatches(loader, sharding)


def for_keras(
    loader: Loader, x: Names, y: Names | None = None, weight: Names | None = None
) -> "KerasBatches":
    """Return a loader's batches for Keras 3's `fit`, `evaluate` and `predict`, in its order.

    `x`, `y` and `weight` are each a column, a list of them, or a dict from the model's names to
    columns. Rows that are not `_valid` get the weight 0.
    """
    require("for_keras", "keras")
    from feedline.integrations.keras import KerasBatches

    return KerasBatches(loader, x, y, weight)
