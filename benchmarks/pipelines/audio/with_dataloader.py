"""PyTorch's DataLoader with two lasting workers, in which soundfile seeks in FLACs in memory."""

import io
import random
from pathlib import Path

import soundfile
import torch

from benchmarks.dataloader import shuffling_loader
from benchmarks.pipelines.audio import LENGTH, magnitudes


class Clips(torch.utils.data.Dataset):
    def __init__(self, files):
        paths = sorted(Path(files[0]).parent.glob("loose/*.flac"))
        self.rows = [(path.read_bytes(), int(path.stem.rpartition("-")[2])) for path in paths]

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, row):
        data, label = self.rows[row]
        with soundfile.SoundFile(io.BytesIO(data)) as sound:
            sound.seek(random.randint(0, sound.frames - LENGTH))
            return {"sound": sound.read(LENGTH, "float32"), "label": label}


def batches(pipeline, files, batch_size):
    return shuffling_loader(Clips(files), batch_size)


def to_numpy(column):
    return magnitudes(column.numpy())
