"""Batches of PyTorch tensors."""

import functools
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch

from feedline.arrays.types import Nest
from feedline.core.errors import ArgumentError
from feedline.core.types import Array
from feedline.integrations.base import Adapter, begin_pass, for_evaluation, map_numbers
from feedline.integrations.lightning import Training, calling_loop, trains
from feedline.loader.loader import Loader


class TorchBatches(Adapter):
    """A loader's batches as tensors. It is no `DataLoader`, so trainers do not shard it again."""

    batch_sampler = None  # Lightning reads it from whatever has a sampler.

    def __init__(self, loader: Loader, device: Any) -> None:
        super().__init__(loader)
        self.dataset, self.batch_size = loader.dataset, loader.batch_size
        self._training: Training | None = None
        try:
            self.device = torch.device("cpu" if device is None else device)
        except (RuntimeError, TypeError):
            raise ArgumentError(
                f'device must be a device such as "cuda", not {device!r}.'
            ) from None
        backend = {"cuda": torch.cuda, "mps": torch.backends.mps}.get(self.device.type)
        if backend and not backend.is_available():
            raise ArgumentError(f"PyTorch finds no GPU for device={device!r}. Leave device out.")

    @property
    def sampler(self) -> "_Sampler":
        """A stand-in sampler, for loops that call `.sampler.set_epoch` with each pass's number."""
        return _Sampler(self)

    def state_dict(self) -> dict[str, Any]:
        return (self._training or self.loader).state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        loop = calling_loop()
        self._training = loop and Training(self.loader, loop.trainer, resumed=True)

    def __iter__(self) -> Iterator[Nest]:
        if (loop := calling_loop()) is None:
            return self._tensors(self.loader)
        if trains(loop):
            return self._epoch_of(loop.trainer)
        if loop.restarting:  # It would count the batches before the restart, and stop short.
            loop.batch_progress.reset_on_run()
        return self._tensors(for_evaluation(self.loader))

    def _epoch_of(self, trainer: Any) -> Iterator[Nest]:
        # Lightning makes iterators before it has restored its loops, so this waits for `next`.
        yield from self._training_in(trainer).epoch(trainer, self._tensors)

    def _training_in(self, trainer: Any) -> Training:
        if not (self._training and self._training.follows(trainer)):
            self._training = Training.join(self.loader, trainer, self)
        return self._training

    def _tensors(self, loader: Loader) -> Iterator[Nest]:
        if self.device.type == "cuda":
            return self._on_gpu(loader)
        if self.device.type == "cpu":
            return loader.iterate(functools.partial(map_numbers, _tensor))
        # Workers must not touch any other device: PyTorch's MPS backend is not thread-safe.
        return (map_numbers(lambda a: _tensor(a).to(self.device), batch) for batch in loader)

    def _on_gpu(self, loader: Loader) -> Iterator[Nest]:
        # The current device belongs to this thread, so workers are told its number.
        index = torch.cuda.current_device() if self.device.index is None else self.device.index
        stream = _copy_stream(index)

        def send(batch: Nest) -> tuple[Nest, list[torch.Tensor], Any]:
            sent = []

            def convert(array: Array) -> torch.Tensor:
                sent.append(_tensor(array).pin_memory().to(stream.device, non_blocking=True))
                return sent[-1]

            with torch.cuda.device(index), torch.cuda.stream(stream):
                return map_numbers(convert, batch), sent, stream.record_event()

        for batch, tensors, arrived in loader.iterate(send):
            (current := torch.cuda.current_stream(index)).wait_event(arrived)
            for tensor in tensors:  # Its memory must outlast the kernels that the step queues.
                tensor.record_stream(current)
            yield batch


class _Sampler:
    def __init__(self, batches: TorchBatches) -> None:
        self._batches = batches

    def set_epoch(self, epoch: int) -> None:
        if (loop := calling_loop()) is None:
            begin_pass(self._batches.loader, epoch)
        elif trains(loop):
            self._batches._training_in(loop.trainer)


@functools.cache
def _copy_stream(index: int) -> Any:
    """Return the stream on which all adapters of this process send batches to a GPU.

    PyTorch's allocator reuses a freed block only for the stream that it was allocated on, so each
    further stream would reserve the memory of all the waiting batches again.
    """
    return torch.cuda.Stream(index)  # type: ignore[no-untyped-call,unused-ignore]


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
