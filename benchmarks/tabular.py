"""The columns of the tabular workloads, which are shaped like a click log."""

import numpy as np

FLOATS = [f"dense_{i}" for i in range(13)]
INTEGERS = ["label", *(f"category_{i}" for i in range(26))]


def tabular_columns(random, count):
    floats = {key: random.random(count, np.float32) for key in FLOATS}
    limits = np.geomspace(2, 1 << 32, len(INTEGERS)).astype(np.int64)
    return floats | {
        key: random.integers(0, n, count) for key, n in zip(INTEGERS, limits, strict=True)
    }
