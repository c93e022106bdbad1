"""Batches of PyTorch tensors."""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from feedline.core.errors import ArgumentError
from feedline.core.types import Array, Batch
from feedline.integrations.base import Adapter, map_numbers
from feedline.loader.loader import Loader


class TorchBatches(Adapter):
    """It is no `DataLoader`, so Lightning and Accelerate do not shard it a second time."""

    def __init__(self, loader: Loader, device: Any) -> None:
        super().__init__(loader)
        self.dataset, self.batch_size = loader.dataset, loader.batch_size
        try:
            self.device = torch.device("cpu" if device is None else device)
        except (RuntimeError, TypeError):
            raise ArgumentError(
                f'device must be a device such as "cuda", not {device!r}.'
            ) from None
        if self.device.type == "cuda" and not torch.cuda.is_available():
            raise ArgumentError(f"PyTorch finds no GPU for device={device!r}. Leave device out.")

    @property
    def sampler(self) -> "TorchBatches":
        """For loops that call `.sampler.set_epoch`."""
        return self

    def __iter__(self) -> Iterator[Batch]:
        if self.device.type == "cuda":
            return self._on_gpu()
        convert = _tensor if self.device.type == "cpu" else lambda a: _tensor(a).to(self.device)
        return self.loader.iterate(functools.partial(map_numbers, convert))

    def _on_gpu(self) -> Iterator[Batch]:
        # The current device belongs to this thread, so workers are told its number.
        index = torch.cuda.current_device() if self.device.index is None else self.device.index
        stream = torch.cuda.Stream(index)  # type: ignore[no-untyped-call,unused-ignore]

        def send(batch: Batch) -> tuple[Batch, list[torch.Tensor], Any]:
            sent = []

            def convert(array: Array) -> torch.Tensor:
                sent.append(_tensor(array).pin_memory().to(stream.device, non_blocking=True))
                return sent[-1]

            with torch.cuda.device(index), torch.cuda.stream(stream):
                return map_numbers(convert, batch), sent, stream.record_event()

        for batch, tensors, arrived in self.loader.iterate(send):
            (current := torch.cuda.current_stream(index)).wait_event(arrived)
            for tensor in tensors:  # Its memory must outlast the kernels that the step queues.
                tensor.record_stream(current)
            yield batch


def _tensor(array: Array) -> torch.Tensor:
    try:
        if array.flags.writeable:
            return torch.from_numpy(array)
    except ValueError:  # It runs backwards, or has the other byte order.
        pass
    except TypeError:
        if array.dtype.name != "bfloat16":
            raise ArgumentError(f"PyTorch has no {array.dtype}. Choose another dtype.") from None
        return _tensor(array.view(np.int16)).view(torch.bfloat16)
    return _tensor(array.astype(array.dtype.newbyteorder("="), order="C"))
