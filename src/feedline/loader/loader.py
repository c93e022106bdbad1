"""The loader that users hold: its options, and where it stands among passes and epochs."""

import contextlib
import os
import time
from collections.abc import Iterator, Mapping
from typing import Any

from feedline.core.batches import size_in_memory
from feedline.core.errors import ArgumentError, EndlessError, Error, OutOfRangeError
from feedline.core.memory import Recycler
from feedline.core.options import byte_size, one_of, whole_number
from feedline.core.types import Batch
from feedline.datasets.dataset import Dataset, table_of
from feedline.datasets.table import decode
from feedline.loader import sharding
from feedline.loader.budget import Budget
from feedline.loader.pipeline import Pipeline
from feedline.loader.planner import Planner
from feedline.loader.state import State
from feedline.loader.stats import Stats
from feedline.planning.buckets import Buckets
from feedline.planning.plan import Batching, Plan
from feedline.planning.segments import Segments


class Loader:
    """Makes the batches of a dataset, on threads. Each `for` is one pass, in a new order.

    >>> import numpy as np
    >>> from feedline import from_arrays
    >>> [batch["n"].tolist() for batch in Loader(from_arrays({"n": np.arange(5)}), batch_size=2)]
    [[0, 1], [2, 3], [4]]

    Args:
        batch_size: Rows per rank.
        seed: Decides the order of rows and their random draws. Give every rank the same.
        epochs: How many epochs run together in one pass. None never ends.
        last: What becomes of the rows that do not fill the last step: `"short"`, `"drop"`, or
            `"pad"`, which repeats rows and adds `_valid` to every batch.
        shard: The data-parallel `(rank, world_size)`, or `"auto"` to ask the launcher.
        batching: `Buckets` batches rows of like length, and `Segments` cuts sequences.
        shuffle_pool: The bytes of records that are mixed in memory.
        shuffle_group: The bytes of shards that are read from at a time. By default that is all of
            them, or 16 GiB if they are compressed, since the disk cache must hold them.
        threads: By default this rank's share of the cores, up to 16.
        memory: A bound on the pool and on unfinished and queued batches together.
    """

    def __init__(
        self,
        dataset: Dataset,
        batch_size: int,
        *,
        shuffle: bool = False,
        seed: int = 0,
        epochs: int | None = 1,
        last: str = "short",
        shard: sharding.Shard = None,
        batching: Segments | Buckets | None = None,
        shuffle_pool: int | str = "256MiB",
        shuffle_group: int | str | None = None,
        threads: int | None = None,
        memory: int | str = "1GiB",
    ) -> None:
        self.dataset = dataset
        self.batch_size = whole_number("batch_size", batch_size, least=1, most=1 << 31)
        self._epochs = None if epochs is None else whole_number("epochs", epochs, least=1)
        self._last = one_of("last", last, ["short", "drop", "pad"])
        self._shard = shard
        self._memory = byte_size("memory", memory)
        self._threads = whole_number(
            "threads", sharding.default_threads() if threads is None else threads, least=1
        )
        self._planner = Planner(
            table_of(dataset), shuffle, seed, shuffle_pool, shuffle_group, batching
        )

        self._first_epoch = self._position = 0  # The next row, as a pass and a position in it.
        self._shown_epoch = 0  # The first epoch of the pass that `batch_at` refers to.
        self._resumed = False
        self._pass: object | None = None  # Stands for the pass that has begun and not ended.
        self._stats, self._recycler = Stats(), Recycler(0)
        self._budget: Budget | None = None
        self._batching: Batching | None = None
        if not (isinstance(shard, str) and shard == "auto"):
            self._plan(0)  # Refuse impossible options now.
            self._batching = None  # A launcher may yet announce itself.

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_recycler": Recycler(0)}

    def __bool__(self) -> bool:
        return True

    def __len__(self) -> int:
        """Return the steps of a whole pass."""
        if (steps := self._plan(0).steps) is None:
            raise EndlessError("With epochs=None a pass never ends, so the loader has no length.")
        return steps

    def __iter__(self) -> Iterator[Batch]:
        """Yield the batches of one pass, which begins when the first is asked for."""
        sharding.refuse_data_loader_worker()
        if self._pass is not None:
            self._leave_abandoned_pass()
        plan = self._plan(self._first_epoch, self._position)
        budget = self._checked_budget(plan)
        self._shown_epoch, self._resumed = self._first_epoch, False
        if plan.steps == 0:
            self._end_pass()
            return
        token = self._pass = object()
        process, stats, since = os.getpid(), self._stats, time.perf_counter()
        pipeline = Pipeline(self._planner.table, plan, budget, self._threads, self._recycler, stats)
        with contextlib.closing(pipeline.batches()) as batches:
            for step, (batch, rows) in enumerate(batches, 1):
                now = time.perf_counter()
                stats.batches, stats.rows = stats.batches + 1, stats.rows + rows
                stats.seconds, since = stats.seconds + now - since, now
                if step == plan.steps:
                    break
                self._position = plan.position(step)
                yield batch
                if self._pass is not token or os.getpid() != process:
                    raise Error(
                        "This pass cannot go on: its loader has begun another pass, was moved by "
                        "set_epoch or load_state_dict, or was forked. Start a new for loop."
                    )
        self._end_pass()
        yield batch

    @property
    def epoch(self) -> int:
        """The epoch of the next row."""
        return self._first_epoch + (self._position and self._position // self._period())

    def set_epoch(self, epoch: int) -> None:
        """Make the next pass begin with `epoch`. Just after loading a state of it, do nothing."""
        epoch = whole_number("epoch", epoch)
        if not (self._resumed and epoch in (self.epoch, self._first_epoch)):
            self._move_to(epoch, 0)

    def state_dict(self) -> dict[str, Any]:
        """Return where the delivered batches end, as JSON values. It is equal on all ranks."""
        return self._state().to_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next pass resume from `state`, on any number of threads and ranks."""
        saved = State.from_dict(state)
        saved.check_fits(self._state(), period := self._period())
        done = saved.epoch - saved.first_epoch
        done = done if self._epochs is None or done < self._epochs else 0
        self._planner.adopt(saved, moved=done != saved.epoch - saved.first_epoch)
        self._budget = None
        self._move_to(saved.epoch - done, done * period + saved.position)
        self._resumed = True

    def batch_at(self, step: int, *, epoch: int | None = None) -> Batch:
        """Return a step's batch again, without moving the loader.

        Steps count from the start of the current or latest pass, or of one that began at `epoch`.
        """
        plan = self._plan(self._shown_epoch if epoch is None else whole_number("epoch", epoch))
        number = whole_number("step", step, least=-(1 << 62)) + (plan.steps or 0) * (step < 0)
        if number < 0 or (plan.steps is not None and number >= plan.steps):
            raise OutOfRangeError(f"There is no step {step} in a pass of {plan.steps} steps.")
        return decode(self._planner.table, plan.request(number, 1))[0]

    def stats(self) -> dict[str, float]:
        """Return totals over the loader's life, to see where the time goes.

        `batches` and `rows` were delivered in `seconds` of passes. Of those, the caller spent
        `wait_seconds` waiting for workers and `plan_seconds` planning. The `threads` workers
        spent `read_seconds` on `bytes_read`, and `decode_seconds` on fields and transforms.
        Under `Segments`, `padding` is the share of steps that are not real.
        """
        return self._stats.totals() | {"threads": self._threads}

    def _plan(self, first_epoch: int, start: int = 0) -> Plan:
        if self._batching is None:
            rank, world_size = sharding.resolve_shard(self._shard)
            self._batching = Batching(self.batch_size, rank, world_size, self._last, self._epochs)
        return self._planner.plan(self._batching, first_epoch, start)

    def _period(self) -> int:
        """Return the positions in an epoch."""
        return self._plan(0).period if self._planner.segments else len(self.dataset)

    def _checked_budget(self, plan: Plan) -> Budget:
        self._planner.check_cache(plan)
        table = self._planner.table
        budget = self._budget or Budget(plan, self._memory, self._threads, table.parts)
        if plan.steps != 0 and budget.decoded is None and not budget.fits():
            sample = self._planner.plan(Batching(min(self.batch_size, 16), 0, 1, "short", 1), 0, 0)
            request = sample.request(0, 1)
            raise budget.refusal(size_in_memory(decode(table, request)) / len(request))
        self._budget = budget
        return budget

    def _state(self) -> State:
        planner = self._planner
        batching, unit = planner.describe(self._plan(0)) if planner.batching else (None, None)
        return State(
            data=table_of(self.dataset).fingerprint()[:32],
            rows=len(self.dataset),
            seed=planner.seed,
            shuffle=planner.shuffle,
            shuffle_pool=planner.pool,
            shuffle_group=planner.group,
            first_epoch=self._first_epoch,
            epoch=self.epoch,
            position=self._position % max(1, self._period()),
            batching=batching,
            unit=unit,
        )

    def _move_to(self, first_epoch: int, position: int) -> None:
        self._first_epoch = self._shown_epoch = first_epoch
        self._position, self._pass, self._resumed = position, None, False

    def _end_pass(self) -> None:
        self._first_epoch += self._epochs or 0
        self._position, self._pass = 0, None

    def _leave_abandoned_pass(self) -> None:
        if self._planner.shuffle and self._batching and self._batching.world_size > 1:
            raise ArgumentError(
                "The last pass was left early, so ranks may disagree about the epoch. Call "
                f"loader.set_epoch(n) on every rank first; this one was in epoch {self.epoch}."
            )
        self._move_to(self.epoch + 1, 0)
