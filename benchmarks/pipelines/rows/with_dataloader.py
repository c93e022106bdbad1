"""PyTorch's DataLoader with two lasting workers, on JPEGs in memory."""

import io

import numpy as np
import torch
from PIL import Image
from torchvision import transforms

from benchmarks.dataloader import shuffling_loader
from benchmarks.pipelines.rows.function import augment, in_memory


class Photographs(torch.utils.data.Dataset):
    def __init__(self, files):
        self.rows = in_memory(files)
        steps = transforms.RandomResizedCrop(224), transforms.RandomHorizontalFlip(), augment
        self.transform = transforms.Compose(steps)

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, row):
        data, label = self.rows[row]
        return {"image": np.array(self.transform(Image.open(io.BytesIO(data)))), "label": label}


def batches(pipeline, files, batch_size):
    return shuffling_loader(Photographs(files), batch_size)


def to_numpy(column):
    return column.numpy()
