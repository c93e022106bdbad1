"""timm's quick path on two lasting workers, from JPEGs in memory: it mixes bytes as it collates.

timm leaves normalising and erasing to the GPU. Here the workers or the caller do them, in place.
"""

import io

import torch
from PIL import Image
from timm.data import FastCollateMixup, create_transform
from timm.data.random_erasing import RandomErasing

from benchmarks.dataloader import shuffling_loader
from benchmarks.pipelines.modern import CLASSES, FILL, MEAN, SIDE, STD
from benchmarks.pipelines.rows.function import in_memory

_MEAN, _STD = (255 * torch.tensor(values).view(3, 1, 1) for values in (MEAN, STD))
_ERASE = RandomErasing(0.25, mode="pixel", device="cpu")


class Photographs(torch.utils.data.Dataset):
    def __init__(self, files):
        self.rows = in_memory(files)
        self.transform = create_transform(
            SIDE,
            is_training=True,
            use_prefetcher=True,
            auto_augment="rand-m9-mstd0.5-inc1",
            interpolation="bicubic",
            mean=[level / 255 for level in FILL],
        )

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, row):
        data, label = self.rows[row]
        return self.transform(Image.open(io.BytesIO(data))), label


def to_floats(batch):
    image, label = batch
    return {"image": _ERASE(image.float().sub_(_MEAN).div_(_STD)), "label": label}


class batches:
    def __init__(self, pipeline, files, batch_size, floats_in):
        mix = FastCollateMixup(0.8, 1.0, num_classes=CLASSES)
        self.late = floats_in == "caller"
        self.loader = shuffling_loader(
            Photographs(files), batch_size, mix if self.late else lambda rows: to_floats(mix(rows))
        )

    def __iter__(self):
        return map(to_floats, self.loader) if self.late else iter(self.loader)


def to_numpy(column):
    return column.numpy()
