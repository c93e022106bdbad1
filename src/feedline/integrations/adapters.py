"""The public way to each adapter, which imports its framework only when it is called."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from feedline.core.calls import shown_as_call
from feedline.core.extras import require
from feedline.loader.loader import Loader

if TYPE_CHECKING:
    from feedline.integrations.jax import JaxBatches
    from feedline.integrations.keras import KerasBatches
    from feedline.integrations.torch import TorchBatches

Names: TypeAlias = str | Sequence[str] | Mapping[str, str]


@shown_as_call
def for_torch(loader: Loader, *, device: Any = None) -> "TorchBatches":
    """Return a loader's batches as PyTorch tensors, to use in place of a `DataLoader`.

    Examples:
        >>> batches = fl.for_torch(fl.Loader(fl.from_arrays({"n": np.arange(5)}), 2))
        >>> next(iter(batches))
        {'n': tensor([0, 1])}
        >>> batches
        for_torch(Loader(<Dataset of 5 rows>, 2))

    Bytes and text stay as they are. Ragged and sparse arrays keep their type, and hold tensors.

    Args:
        loader: The loader, which still does the batching, shuffling and sharding.
        device: The device that batches are sent to, such as `"cuda"`. For a GPU, workers pin and
            send each batch ahead of its step. By default batches stay on the CPU, where nothing is
            copied.

    Raises:
        ArgumentError: PyTorch knows no such device, or finds no GPU.
    """
    require("for_torch", "torch")
    from feedline.integrations.torch import TorchBatches

    return TorchBatches(loader, device)


@shown_as_call
def for_jax(loader: Loader, sharding: Any = None) -> "JaxBatches":
    """Return a loader's batches as JAX arrays, which are on their devices ahead of their step.

    Examples:
        >>> batches = fl.for_jax(fl.Loader(fl.from_arrays({"x": np.float32([1, 2, 3])}), 2))
        >>> [batch["x"].tolist() for batch in batches]
        [[1.0, 2.0], [3.0]]

    Args:
        loader: The loader, which still does the batching, shuffling and sharding.
        sharding: A device or a `jax.sharding.Sharding`. Across processes, each gives its rows of
            global arrays. By default batches go to JAX's default device.

    Raises:
        ArgumentError: `sharding` is neither a device nor a `Sharding`.
    """
    require("for_jax", "jax")
    from feedline.integrations.jax import JaxBatches

    return JaxBatches(loader, sharding)


@shown_as_call
def for_keras(
    loader: Loader, x: Names, y: Names | None = None, weight: Names | None = None
) -> "KerasBatches":
    """Return a loader's batches for Keras 3's `fit`, `evaluate` and `predict`, in its order.

    Examples:
        >>> rows = fl.from_arrays({"features": np.ones((6, 4), "float32"), "label": np.arange(6)})
        >>> inputs, targets = fl.for_keras(fl.Loader(rows, 2), "features", "label")[0]
        >>> inputs.shape, targets.shape
        ((2, 4), (2,))

    Args:
        loader: The loader, which still does the batching, shuffling and sharding.
        x: The model's inputs: a column, a list of columns, or a dict from the model's names to
            columns.
        y: The targets, given like `x`. Leave them out for `predict`.
        weight: The weight of each row in the loss, given like `x`. Rows that are not `_valid` get
            the weight 0, even without it.

    Raises:
        ArgumentError: There is a `weight` but no `y`.
    """
    require("for_keras", "keras")
    from feedline.integrations.keras import KerasBatches

    return KerasBatches(loader, x, y, weight)
