"""Keeping a loader in step with Lightning's Trainer, which is never imported here.

What Lightning tells a data loader is not enough. It fetches a batch ahead if there is no length,
does not load a state that was saved at an epoch's end, and counts an epoch twice after some
restarts. So the loader counts its own passes, and looks at the loop to see what has been trained.
"""

import contextlib
import inspect
from collections.abc import Callable, Iterator
from typing import Any

from feedline.arrays.types import Nest
from feedline.core.errors import ArgumentError, Error
from feedline.integrations.base import History, begin_pass, callers, leave_pass, need_equal_passes
from feedline.loader.loader import Loader


def calling_loop() -> Any:
    """Return the loop of a Trainer that is calling the adapter, or None."""
    for frame in callers("lightning", "pytorch_lightning", "lightning_fabric"):
        loop = frame.f_locals.get("self") if ".loops." in frame.f_globals["__name__"] else None
        if hasattr(loop, "trainer"):
            return loop
    return None


def trains(loop: Any) -> bool:
    """Return whether a loop trains, as opposed to validating, testing or predicting."""
    return loop in (loop.trainer.fit_loop, loop.trainer.fit_loop.epoch_loop)


class Training:
    """A loader's place in one Trainer's `fit`, from wherever the loader stands now."""

    def __init__(self, loader: Loader, trainer: Any, *, resumed: bool) -> None:
        need_equal_passes(loader)
        if resumed and not hasattr(trainer.fit_loop, "update_restart_stage"):
            raise Error(
                "Before version 2.5, Lightning miscounts the steps of an epoch after some "
                "checkpoints, which would leave rows out. To resume, run: pip install -U lightning"
            )
        self._loader, self._progress = loader, trainer.fit_loop.epoch_loop.batch_progress
        step = inspect.signature(trainer.lightning_module.training_step)
        self._fetches_itself = "dataloader_iter" in step.parameters
        self._begun, self._exhausted = resumed, False
        self._history = History(loader)
        self._fetched = 0  # What Lightning will have counted once it has trained on the latest.

    @classmethod
    def join(cls, loader: Loader, trainer: Any, adapter: object) -> "Training":
        """Move a loader that Lightning has given no state to where the Trainer has got to."""
        loop = trainer.fit_loop
        # Lightning 2.5 has only the private name.
        resuming = getattr(loop, "is_resuming", getattr(loop, "_loaded_from_state_dict", False))
        states = resuming and loop._combined_loader_states_to_load
        stateful = [each for each in loop._combined_loader.flattened if hasattr(each, "state_dict")]
        if states and len(states) == len(stateful):
            with contextlib.suppress(ArgumentError):  # A new epoch may be one of other data.
                loader.load_state_dict(states[stateful.index(adapter)])
                return cls(loader, trainer, resumed=True)
        if loader.epochs:
            begin_pass(loader, trainer.current_epoch)
        else:
            begin_pass(loader, 0, loop.epoch_loop.batch_progress.total.processed)
        return cls(loader, trainer, resumed=False)

    def follows(self, trainer: Any) -> bool:
        """Return whether this is the same Trainer, and no tuner has set it back."""
        progress = trainer.fit_loop.epoch_loop.batch_progress
        return progress is self._progress and self._untrained() < max(1, len(self._history))

    def state_dict(self) -> dict[str, Any]:
        """Return the state after the batches that were trained on."""
        return self._history.state(self._untrained())

    def epoch(self, trainer: Any, iterate: Callable[[Loader], Iterator[Nest]]) -> Iterator[Nest]:
        """Yield the rest of Lightning's epoch: a finite pass, or more of an endless one."""
        loader, done = self._loader, self._progress.current.ready
        if done and done >= trainer.num_training_batches:  # It restarts an epoch that was over.
            return
        if not (done and self._exhausted):  # Else it cycles this loader beside a longer one.
            loader.load_state_dict(self.state_dict())
            if self._begun and not done:
                leave_pass(loader)
            self._fetched = self._progress.total.processed
            self._history.note(0)
        self._begun, self._exhausted = True, False
        for batch in iterate(loader):
            self._fetched += 1
            self._history.note(self._untrained())
            yield batch
        self._exhausted = True

    def _untrained(self) -> int:
        return 0 if self._fetches_itself else int(self._fetched - self._progress.total.processed)
