"""Arrays that list only the entries that are set."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline.arrays import frameworks
from feedline.arrays.ragged import RaggedArray, filler, row_number
from feedline.core.types import Array, Ints


@dataclass(eq=False, slots=True)
class SparseArray:
    """An array that holds values only at some indices. A `Sparse` field gives one.

    Examples:
        >>> clicks = fl.SparseArray(np.array([[0, 2], [1, 0]]), np.array([7, 9]), (2, 3))
        >>> clicks.to_dense()
        array([[0, 0, 7],
               [9, 0, 0]])

    An integer index gives one row. A slice, a list of numbers or a mask gives several.

    Args:
        indices: The index of each value, as `[N, axes]`. The row comes first, and rows are in
            order.
        values: The `N` values.
        dense_shape: The shape of the whole array, with the number of rows first.
    """

    indices: Ints
    values: Array
    dense_shape: tuple[int, ...]

    def to(self, *arguments: Any, **options: Any) -> "SparseArray":
        """Return an array of PyTorch tensors on another device, as trainers move a batch.

        Examples:
            >>> import torch
            >>> clicks = fl.SparseArray(torch.tensor([[0, 2]]), torch.tensor([7]), (1, 3))
            >>> clicks.to("cpu").values
            tensor([7])

        Args:
            *arguments: What `torch.Tensor.to` takes, such as a device. A dtype applies only to the
                values.
            **options: Its keyword arguments, such as `non_blocking`.
        """
        values = frameworks.moved(self.values, *arguments, **options)
        return SparseArray(frameworks.moved_like(self.indices, values), values, self.dense_shape)

    def __len__(self) -> int:
        return int(self.dense_shape[0])

    def __getitem__(self, which: Any) -> Any:
        """Return one row, or the rows in a slice, a list or a mask."""
        inner = tuple(self.dense_shape[1:])
        if isinstance(which, slice) and which.step in (None, 1):
            start, stop, _ = which.indices(len(self))
            first, last = np.searchsorted(self.indices[:, 0], (start, stop))
            indices = self.indices[first:last].copy()
            indices[:, 0] -= start
            return SparseArray(indices, self.values[first:last], (max(stop - start, 0), *inner))
        if isinstance(which, slice) or np.ndim(which):
            offsets = np.searchsorted(self.indices[:, 0], np.arange(len(self) + 1))
            entries = RaggedArray(np.arange(len(self.values)), offsets)[which]
            indices = self.indices[entries.values]
            indices[:, 0] = np.repeat(np.arange(len(entries)), entries.lengths)
            return SparseArray(indices, self.values[entries.values], (len(entries), *inner))
        number = row_number(which, len(self))
        row = self[number : number + 1]
        return SparseArray(row.indices[:, 1:], row.values, inner) if inner else row.to_dense()[0]

    def to_dense(self, fill: Any = 0) -> Array:
        """Return the whole array. Of values with the same index, the last is kept.

        Examples:
            >>> fl.SparseArray(np.array([[0, 2]]), np.array([7]), (1, 3)).to_dense(fill=-1)
            array([[-1, -1,  7]])

        Args:
            fill: The value where nothing is set. For bytes, the default stands for `b""`.
        """
        if not isinstance(self.values, np.ndarray):
            items = SparseArray(self.indices, np.arange(len(self.values)), self.dense_shape)
            return frameworks.take_with_fill(self.values, items.to_dense(-1), fill)
        dense = np.full(self.dense_shape, filler(fill, self.values.dtype))
        dense[tuple(frameworks.on_host(self.indices).T)] = self.values
        return dense
