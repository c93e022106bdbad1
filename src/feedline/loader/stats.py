"""Where a loader's time goes."""

from dataclasses import dataclass


@dataclass
class Stats:
    """Totals over a loader's life. `Loader.stats` explains them."""

    batches: int = 0
    rows: int = 0
    bytes_read: int = 0
    seconds: float = 0.0
    wait_seconds: float = 0.0
    plan_seconds: float = 0.0
    read_seconds: float = 0.0
    decode_seconds: float = 0.0
