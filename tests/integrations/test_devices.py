"""How `for_torch` uses a device. Stand-ins show the order of calls, and a GPU the real thing."""

import contextlib
import itertools
import threading
import types

import numpy as np
import pytest

import feedline as fl
from tests.support.numbered import flat, numbers

torch = pytest.importorskip("torch")
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch finds no CUDA GPU")
needs_mps = pytest.mark.skipif(not torch.backends.mps.is_available(), reason="there is no MPS GPU")


def loader(rows=40, width=1, batch_size=4):
    dataset = fl.from_arrays({"n": np.arange(rows)}).map(
        lambda batch: batch | {"x": np.repeat(batch["n"][:, None].astype("f4"), width, axis=1)}
    )
    return fl.Loader(dataset, batch_size, shuffle=True, threads=3)


@pytest.fixture
def cuda(monkeypatch):
    """Replaces CUDA by objects that note which stream sent, awaited and kept each tensor."""
    from feedline.integrations import torch as adapter

    local, streams = threading.local(), []

    class Stream:
        def __init__(self, index):
            self.device, self.sent, self.awaited = index, [], set()
            streams.append(self)

        def record_event(self):
            return list(self.sent)

        def wait_event(self, tensors):
            self.awaited.update(map(id, tensors))

    @contextlib.contextmanager
    def on(stream):
        local.stream = stream
        yield
        del local.stream

    def send(tensor, device, non_blocking):
        assert (tensor.pinned, non_blocking, device) == (True, True, local.stream.device)
        local.stream.sent.append(tensor)
        return tensor

    steps = {index: Stream(index) for index in range(2)}
    streams.clear()
    for owner, name, value in [
        (torch.cuda, "is_available", lambda: True),
        (torch.cuda, "current_device", lambda: 1),
        (torch.cuda, "current_stream", steps.get),
        (torch.cuda, "device", contextlib.nullcontext),
        (torch.cuda, "Stream", Stream),
        (torch.cuda, "stream", on),
        (torch.Tensor, "pin_memory", lambda tensor: setattr(tensor, "pinned", True) or tensor),
        (torch.Tensor, "to", send),
        (torch.Tensor, "record_stream", lambda tensor, stream: setattr(tensor, "kept", stream)),
    ]:
        monkeypatch.setattr(owner, name, value)
    adapter._copy_stream.cache_clear()
    yield types.SimpleNamespace(streams=streams, steps=steps)
    adapter._copy_stream.cache_clear()


def test_all_passes_and_adapters_share_one_stream_for_each_gpu(cuda):
    for device, index in ("cuda", 1), ("cuda:0", 0), ("cuda:1", 1):
        batches = fl.for_torch(loader(), device=device)
        for batch in itertools.chain(batches, batches):
            for tensor in batch.values():
                assert id(tensor) in cuda.steps[index].awaited
                assert tensor.kept is cuda.steps[index]
    assert [(stream.device, len(stream.sent)) for stream in cuda.streams] == [(1, 80), (0, 40)]


def test_only_the_caller_moves_batches_to_mps(monkeypatch):
    moves = set()
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    monkeypatch.setattr(
        torch.Tensor, "to", lambda x, device: moves.add((threading.get_ident(), device.type)) or x
    )
    batches = fl.for_torch(loader(), device="mps")
    found = numbers(itertools.islice(batches, 3))
    (resumed := fl.for_torch(loader(), device="mps")).load_state_dict(batches.state_dict())
    assert found + numbers(resumed) == numbers(loader())
    assert moves == {(threading.get_ident(), "mps")}


@pytest.mark.parametrize("device", ["cuda", "mps"])
def test_a_missing_gpu_is_named(monkeypatch, device):
    for backend in torch.cuda, torch.backends.mps:
        monkeypatch.setattr(backend, "is_available", lambda: False)
    with pytest.raises(fl.ArgumentError, match=f"no GPU for device='{device}'"):
        fl.for_torch(loader(), device=device)


@needs_cuda
@pytest.mark.parametrize("new_adapters", [False, True])
def test_reserved_memory_is_flat_over_50_epochs(new_adapters):
    source, reserved = loader(rows=256, width=1 << 16, batch_size=32), []
    batches = fl.for_torch(source, device="cuda")
    torch.cuda.empty_cache()
    for _ in range(50):
        # The first epochs are held whole, so that no later one can need more at once.
        held = [(batch["x"].sum(), len(reserved) < 2 and batch) for batch in batches]
        del held
        torch.cuda.synchronize()
        reserved.append(torch.cuda.memory_reserved())
        batches = fl.for_torch(source, device="cuda") if new_adapters else batches
    assert max(reserved) == reserved[2]


@pytest.mark.parametrize(
    "device", [pytest.param("cuda", marks=needs_cuda), pytest.param("mps", marks=needs_mps)]
)
def test_batches_are_right_though_the_gpu_lags_behind(device):
    work, found = torch.eye(2048, device=device), []
    for batch in fl.for_torch(loader(rows=4096, width=1 << 14, batch_size=32), device=device):
        work = work @ work @ work  # The batch is dropped long before this is done and it is read.
        found.append(torch.stack([batch["n"].float(), batch["x"].amin(1), batch["x"].amax(1)]))
    expected = flat(numbers(loader(rows=4096, batch_size=32)))
    assert torch.cat(found, 1).tolist() == [expected] * 3
