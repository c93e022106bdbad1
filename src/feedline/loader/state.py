"""Where a loader stands, and that as a small dict of JSON values."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, Self

from feedline.core.calls import call_text, in_full
from feedline.core.errors import ArgumentError
from feedline.loader.state_format import damaged, from_numbers, to_numbers

VERSION = 3


@dataclass(frozen=True)
class State:
    """What decides the order of rows, and the next row in it. Ranks and threads play no part."""

    data: str
    rows: int
    seed: int
    shuffle: bool
    shuffle_pool: int
    shuffle_group: int | None
    first_epoch: int
    """The epoch that the pass began with."""
    epoch: int
    position: int
    """The rows of `epoch` that were delivered on all ranks together, or with segments the steps."""
    batching: str | None = None
    """The `Segments` or `Buckets` of the loader, which must be the same."""
    unit: int | None = None
    """The rows that a bucket was cut to. A loader that resumes takes this on."""
    shuffle_unit: int | None = None
    """The bytes of neighbouring blocks that are shuffled as one. It is taken on too."""
    order: str | None = None
    """A digest of the lengths that `batching` goes by, and of the files that form groups."""
    ended: bool = False
    """Whether the batch before the next row was the last of its pass."""
    version_1_epoch: int | None = None
    """The epoch that a state of version 1 was in, which keeps the order of that version."""
    mixture: dict | None = None  # type: ignore[type-arg]
    """Of a mixture, what `MixtureState.to_dict` gives."""
    repeats: int = 1
    epochs: int | None = None
    """Under `Segments`, those of the pass, at whose end rows idle. None if it has no end."""
    epochs_alone: int = 0
    """Under `Segments`, how many epochs at the start of the pass each waited for its last row."""
    checkpoint: list | None = None  # type: ignore[type-arg]
    """Under `Segments` of a mixture, a number of rounds and when each lane was free after them."""

    @property
    def lanes(self) -> int:
        """The rows of a global batch under `Segments`, and otherwise 0."""
        found = re.fullmatch(r"Segments.* of (\d{1,9})", self.batching or "")
        return int(found[1]) if found else 0

    def first_epoch_with(self, epochs: int | None) -> int:
        """Return the first epoch of the pass of so many epochs that goes on from here."""
        inside = epochs is None or self.epoch - self.first_epoch < epochs
        return self.first_epoch if inside else self.epoch

    def to_dict(self) -> dict[str, Any]:
        return {"version": VERSION, **to_numbers(vars(self), self.lanes)}

    @classmethod
    def from_dict(cls, saved: object) -> Self:
        """Return the state that `to_dict` gave, in this version or an earlier one."""
        if not isinstance(saved, Mapping) or "version" not in saved:
            raise ArgumentError(f"{saved!r:.200} is no loader state. Pass what state_dict() gave.")
        saved = {name: _plain(value) for name, value in saved.items()}
        if (version := saved["version"]) not in (1, 2, VERSION):
            raise ArgumentError(
                f"The loader state has version {version!r:.40}, and this feedline reads "
                f"versions up to {VERSION}. Upgrade feedline."
            )
        if version == VERSION:
            saved = from_numbers(saved)
        elif version == 2 and "ended" not in saved:  # It was loaded into the keys of version 3.
            raise damaged("ended")
        for field in fields(cls):
            if not isinstance(saved.setdefault(field.name, field.default), field.type):  # type: ignore[arg-type]
                raise damaged(field.name)
            if isinstance(saved[field.name], bool) != (field.type is bool):
                raise damaged(field.name)
        state = cls(**{field.name: saved[field.name] for field in fields(cls)})
        if not 0 <= state.first_epoch <= state.epoch < 1 << 62:
            raise damaged("epoch")
        if state.version_1_epoch not in (None, state.epoch):
            raise damaged("version_1_epoch")
        if state.position < 0:
            raise damaged("position")
        if state.repeats < 1:
            raise damaged("repeats")
        if not 0 <= state.epochs_alone < (state.epochs or 1 << 62):
            raise damaged("epochs_alone")
        for name, bits in ("shuffle_group", 62), ("unit", 40), ("shuffle_unit", 62), ("epochs", 62):
            if saved[name] is not None and not 0 < saved[name] < 1 << bits:
                raise damaged(name)
        if version == 1:  # It does not say whether a pass had just ended.
            ended = state.position == 0 and state.epoch == state.first_epoch
            return replace(state, ended=ended, version_1_epoch=state.epoch)
        return state

    def check_fits(self, current: "State") -> None:
        """Raise unless a loader that is in `current` gives the same order of rows."""
        sources = [state.mixture and state.mixture.get("sources") for state in (self, current)]
        if self.data != current.data and sources[0] and sources[0] == sources[1]:
            raise ArgumentError(
                "The state was saved from a mixture of the same sources, but with other weights or "
                "another size. Pass reweight=True to have each source go on where it was."
            )
        if (self.data, self.rows) != (current.data, current.rows):
            raise ArgumentError(
                f"The state was saved from other data: {self.rows:,} rows with the fingerprint "
                f"{self.data!r:.40}, not {current.rows:,} with {current.data!r}. Open the same "
                "records, cut into the same files and in the same order, with the same message=, "
                "or start afresh with set_epoch."
            )
        self.check_batching(current.batching)
        for name in ("repeats", "shuffle", "seed", "shuffle_pool")[: 4 if self.shuffle else 3]:
            if (saved := getattr(self, name)) != getattr(current, name):
                raise ArgumentError(
                    f"The state was saved with {name}={saved}, but this loader has "
                    f"{name}={getattr(current, name)}. Pass {name}={saved} to resume."
                )

    def check_batching(self, batching: str | None) -> None:
        """Raise unless the state was saved with this batching."""
        if self.batching != batching:
            raise ArgumentError(
                f"The state was saved with batching={self.batching!r:.200}, but this loader has "
                f"{batching!r}. Make them the same, or start afresh with set_epoch."
            )


def _plain(value: Any) -> Any:
    """Return a value with Python's numbers in place of those of NumPy, JAX or PyTorch."""
    if isinstance(value, list | tuple):
        return [item.tolist() if hasattr(item, "tolist") else item for item in value]
    return value.tolist() if hasattr(value, "tolist") else value


@in_full()
def batching_text(option: object) -> str:
    """Return `Segments` or `Buckets` as saved states hold them, with every argument by name."""
    return call_text(option, **vars(option))
