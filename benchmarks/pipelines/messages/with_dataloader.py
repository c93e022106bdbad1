"""Protobuf on PyTorch's DataLoader with two lasting workers, on records in memory."""

import io
import operator
import struct
import warnings
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torchvision.io import decode_jpeg
from torchvision.transforms.v2.functional import resize

from benchmarks.dataloader import shuffling_loader
from benchmarks.pipelines.messages import SIDES, SIZE
from benchmarks.pipelines.messages.schemas import Frame

_sides = operator.attrgetter(*SIDES)


def pillow(data):
    picture = Image.open(io.BytesIO(data)).resize(SIZE[::-1], Image.Resampling.BILINEAR)
    return torch.from_numpy(np.array(picture))


def torchvision(data):
    # The decoder leaves channels last, for which the resize has its quick path.
    return resize(decode_jpeg(torch.frombuffer(data, dtype=torch.uint8)), SIZE).permute(1, 2, 0)


def records_of(path):
    data, position = Path(path).read_bytes(), 0
    while position < len(data):
        (size,) = struct.unpack_from("<Q", data, position)
        yield data[position + 12 : position + 12 + size]
        position += size + 16


class Frames(torch.utils.data.Dataset):
    def __init__(self, files, decode):
        self.records, self.decode = [r for file in files for r in records_of(file)], decode

    def __len__(self):
        return len(self.records)

    def __getitem__(self, row):
        frame = Frame.FromString(self.records[row])
        return frame, [self.decode(camera.image) for camera in frame.images]


def collate(rows):
    frames = [frame for frame, _ in rows]
    labels = [label for frame in frames for label in frame.labels]
    boxes = np.array([_sides(label.box) for label in labels])
    # Small arrays are pickled, which is quicker than shared memory for each.
    return dict(zip(SIDES, boxes.T, strict=True)) | {
        "type": np.array([label.type for label in labels], np.int32),
        "_lengths": np.array([len(frame.labels) for frame in frames]),
        "timestamp": np.array([frame.timestamp for frame in frames]),
        "pose": np.array([frame.pose.transform for frame in frames]).reshape(-1, 4, 4),
        "images": torch.utils.data.default_collate([image for _, own in rows for image in own]),
    }


def batches(pipeline, files, batch_size, decoder):
    warnings.filterwarnings("ignore", "The given buffer is not writable")
    return shuffling_loader(
        Frames(files, {"pillow": pillow, "torchvision": torchvision}[decoder]), batch_size, collate
    )


def to_numpy(column):
    return np.asarray(column)
