"""What the peers share: PyTorch's DataLoader with two lasting workers, on MP4s in memory."""

import random
from pathlib import Path

import numpy as np
import torch

from benchmarks.dataloader import shuffling_loader
from benchmarks.pipelines.frames import LENGTH, SIDE, STRIDE

_REACH = (LENGTH - 1) * STRIDE + 1


def random_clip(frames):
    """Return the numbers of a clip's frames, in a video of so many."""
    start = random.randint(0, frames - _REACH)
    return range(start, start + _REACH, STRIDE)


class Clips(torch.utils.data.Dataset):
    def __init__(self, files, decode):
        paths = sorted(Path(files[0]).parent.glob("loose/*.mp4"))
        self.rows = [(path.read_bytes(), int(path.stem.rpartition("-")[2])) for path in paths]
        self.decode = decode

    def __len__(self):
        return len(self.rows)

    def __getitems__(self, rows):
        """Each crop is copied straight into the batch's shared memory."""
        shape = len(rows), LENGTH, SIDE, SIDE, 3
        storage = torch.UntypedStorage._new_shared(int(np.prod(shape)))
        batch = torch.empty(0, dtype=torch.uint8).set_(storage).view(shape)
        for row, clip in zip(rows, batch.numpy(), strict=True):
            _crop_and_flip(self.decode(self.rows[row][0]), clip)
        return {"frames": batch, "label": torch.tensor([self.rows[row][1] for row in rows])}


def _crop_and_flip(frames, clip):
    top, left = (random.randint(0, size - SIDE) for size in frames[0].shape[:2])
    flips = random.random() < 0.5
    for frame, out in zip(frames, clip, strict=True):
        crop = frame[top : top + SIDE, left : left + SIDE]
        if flips:  # This has a quick path, and takes an eighth of the time that NumPy does.
            crop = torch.from_numpy(crop).permute(2, 0, 1)[None].flip(3)[0].permute(1, 2, 0).numpy()
        out[...] = crop


def loader(files, batch_size, decode):
    """`decode` returns the frames of a random clip of an MP4, each as `[H, W, 3]` in NumPy."""
    return shuffling_loader(Clips(files, decode), batch_size, dict)


def to_numpy(column):
    return column.numpy()
