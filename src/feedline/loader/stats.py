"""Where a loader's time goes."""

from dataclasses import asdict, dataclass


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
    steps: int = 0
    real_steps: int = 0

    def totals(self) -> dict[str, float]:
        """Return the figures that users see."""
        totals = asdict(self)
        steps, real = totals.pop("steps"), totals.pop("real_steps")
        return totals | {"padding": 1 - real / steps if steps else 0.0}
