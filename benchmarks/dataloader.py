"""The DataLoader that all of PyTorch's peers use."""

import torch


def shuffling_loader(rows, batch_size, collate=None):
    """Return a DataLoader with a worker for each of the two cores, which lasts between epochs."""
    return torch.utils.data.DataLoader(
        rows, batch_size, shuffle=True, num_workers=2, persistent_workers=True, collate_fn=collate
    )
