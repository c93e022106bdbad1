"""torchvision's transforms on two lasting workers, from JPEGs in memory, each decoded once.

They work on Pillow's images, as DINO's own do, or on tensors of bytes. Either way the workers hand
over bytes, and the caller normalises whole batches in place.
"""

import io
import random

import torch
from PIL import Image, ImageFilter
from torchvision.io import decode_jpeg
from torchvision.transforms import v2

from benchmarks.dataloader import shuffling_loader
from benchmarks.pipelines.multicrop import MEAN, STD, VIEWS
from benchmarks.pipelines.rows.function import in_memory

_MEAN, _STD = (255 * torch.tensor(values).view(3, 1, 1) for values in (MEAN, STD))


def _blurred(picture):
    sigma = random.uniform(0.1, 2)
    if isinstance(picture, Image.Image):
        return picture.filter(ImageFilter.GaussianBlur(sigma))
    return v2.functional.gaussian_blur(picture, 2 * int(2 * sigma) + 3, sigma)


def _steps(view):
    """Return the chance of each step, with the step. Plain draws cost less than `RandomApply`."""
    bicubic = v2.InterpolationMode.BICUBIC
    return [
        (1, v2.RandomResizedCrop(view.side, view.area, interpolation=bicubic)),
        (0.5, v2.functional.horizontal_flip),
        (0.8, v2.ColorJitter(0.4, 0.4, 0.2, 0.1)),
        (0.2, lambda picture: v2.functional.rgb_to_grayscale(picture, 3)),
        (view.blur, _blurred),
        (view.solarize, lambda picture: v2.functional.solarize(picture, 128)),
    ]


class Photographs(torch.utils.data.Dataset):
    def __init__(self, files, pictures):
        self.rows, self.pillow = in_memory(files), pictures == "pillow"
        self.views = {name: _steps(view) for name, view in VIEWS.items()}

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, row):
        data, _ = self.rows[row]
        if self.pillow:
            picture = Image.open(io.BytesIO(data))
        else:
            picture = decode_jpeg(torch.frombuffer(bytearray(data), dtype=torch.uint8))
        return {name: self._view(picture, steps) for name, steps in self.views.items()}

    def _view(self, picture, steps):
        for chance, step in steps:
            if random.random() < chance:
                picture = step(picture)
        return v2.functional.pil_to_tensor(picture) if self.pillow else picture


class batches:
    def __init__(self, pipeline, files, batch_size, pictures):
        rows = Photographs(files, pictures)
        self.loader = shuffling_loader(rows, batch_size)

    def __iter__(self):
        for batch in self.loader:
            yield {name: view.float().sub_(_MEAN).div_(_STD) for name, view in batch.items()}


def to_numpy(column):
    return column.numpy()
