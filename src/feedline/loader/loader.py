"""The loader that users hold: its options, and where it stands among passes and epochs."""

import contextlib
import os
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from feedline.arrays.types import Nest
from feedline.core.calls import ShownAsCall
from feedline.core.errors import ArgumentError, EndlessError, Error, OutOfRangeError, is_users
from feedline.core.options import byte_size, one_of, whole_number
from feedline.core.threads import default_threads
from feedline.datasets.dataset import Dataset, table_of
from feedline.datasets.decoding import decode
from feedline.jit.memory import Recycler
from feedline.loader import sharding
from feedline.loader.ahead import Ahead
from feedline.loader.budget import Budget, default_memory, part_size
from feedline.loader.hints import report_repeated_work
from feedline.loader.keeping import Keeping
from feedline.loader.measuring import memory_for
from feedline.loader.pipeline import Pipeline
from feedline.loader.planner import Planner
from feedline.loader.skipping import Ledger, with_stand_ins
from feedline.loader.state import State
from feedline.loader.stats import Stats
from feedline.loader.tasks import Workshop
from feedline.planning.buckets import Buckets
from feedline.planning.plan import Batching, Plan
from feedline.planning.request import Request
from feedline.planning.segments import Segments
from feedline.storage.blocks import BlockCache
from feedline.workers.pool import ProcessPool

_MOST_MEASURED = 1 << 16  # Rows of a batch that is refused.


class Loader(ShownAsCall):
    """Makes the batches of a dataset on threads. Each `for` loop over it is one pass.

    Examples:
        >>> loader = fl.Loader(fl.from_arrays({"n": np.arange(5)}), batch_size=2)
        >>> [batch["n"].tolist() for batch in loader]
        [[0, 1], [2, 3], [4]]

    Each pass goes on to the next epoch. A batch is yours to keep, and is never overwritten.

    Args:
        dataset: The rows to make batches of.
        batch_size: The number of rows in a batch on each rank.
        shuffle: Whether each epoch has a new random order. By default rows keep their order.
        seed: Decides the order of the rows and their random draws. Give every rank the same.
        epochs: How many epochs run together in one pass, so that a batch may span two of them. With
            None, the pass never ends.
        repeats: How many times in succession an epoch gives each row, each time with its own random
            draws. This is repeated augmentation.
        last: What becomes of rows that do not fill the last batch. `"short"` makes a smaller batch,
            `"drop"` leaves them out, and `"pad"` repeats rows and adds the boolean column `_valid`
            to every batch.
        shard: The data-parallel `(rank, world_size)`, or `"auto"` to ask the framework or the
            launcher. By default this process gets every row, which under a launcher is an error.
        batching: `Buckets` puts rows of similar length together, and `Segments` cuts sequences into
            pieces. By default rows are batched as they come.
        shuffle_pool: How much of the records is mixed in memory at a time. Like the other sizes, it
            is a number of bytes or a text such as `"1GiB"`.
        shuffle_group: The total size of the files that are read from at a time. By default that is
            all of them, or 16 GiB if they are compressed, since the disk cache must hold them.
        threads: The number of threads that read and decode. By default it is this rank's share of
            the cores, up to 16.
        processes: The number of processes that run `map_rows`, by default as many as `threads`.
            With 0, such a dataset is read on the caller's own thread, where a debugger works.
        memory: A limit on all that the loader holds: the shuffle pool, scratch space and queued
            batches. By default it is 192 MiB for each thread and at least 1 GiB, or more if the
            pool would leave less than 256 MiB.

    Raises:
        ArgumentError: The options cannot work together, or during a pass, a batch does not fit into
            `memory`.
        DataError: During a pass, a record is damaged or does not fit its fields. All earlier
            batches are delivered first.
    """

    def __init__(
        self,
        dataset: Dataset,
        batch_size: int,
        *,
        shuffle: bool = False,
        seed: int = 0,
        epochs: int | None = 1,
        repeats: int = 1,
        last: str = "short",
        shard: sharding.Shard = None,
        batching: Segments | Buckets | None = None,
        shuffle_pool: int | str = "256MiB",
        shuffle_group: int | str | None = None,
        threads: int | None = None,
        processes: int | None = None,
        memory: int | str | None = None,
    ) -> None:
        self.dataset = dataset
        self.batch_size = whole_number("batch_size", batch_size, least=1, most=1 << 31)
        self.epochs = None if epochs is None else whole_number("epochs", epochs, least=1)
        self.repeats = whole_number("repeats", repeats, least=1, most=1024)
        self.last = one_of("last", last, ["short", "drop", "pad"])
        self._shard = shard
        self._memory = None if memory is None else byte_size("memory", memory)
        self._threads = whole_number(
            "threads", default_threads() if threads is None else threads, least=1
        )
        count = self._threads if processes is None else whole_number("processes", processes)
        size = part_size(self._memory or default_memory(self._threads), max(self._threads, count))
        self._pool = ProcessPool(count, size, together=True)
        self._in_processes = table_of(dataset).uses_processes()
        if self._in_processes:  # Each process is kept at work by a thread.
            self._threads = max(self._threads, count) if count else 1
        self._planner = Planner(
            table_of(dataset), shuffle, seed, shuffle_pool, shuffle_group, batching
        )

        self._first_epoch = self._position = 0  # The next row, as a pass and a position in it.
        self._shown_epoch = 0  # The first epoch of the pass that `batch_at` refers to.
        self._ended = False  # Whether the last thing delivered was the last batch of a pass.
        self._resumed: State | None = None  # A state that was loaded, until its pass begins.
        self._nothing_left = False  # Whether set_epoch chose the pass that this state had ended.
        self._chosen_step = 0  # The step that set_epoch chose, until its pass begins.
        self._pass: object | None = None  # Stands for the pass that has begun and not ended.
        self._stats = Stats()
        self._workshop = Workshop(self._pool, Recycler(0), Keeping(), self._stats.meter)
        self._ledger = Ledger(table_of(dataset))
        self._budget: Budget | None = None
        self._batching: Batching | None = None
        self._process = os.getpid()  # The one whose rank `_batching` has.
        if not (isinstance(shard, str) and shard == "auto"):
            self._plan(0)  # Refuse impossible options now.

    def __bool__(self) -> bool:
        return True

    def __len__(self) -> int:
        """Return the steps of the whole of the current or next pass."""
        if (steps := self._plan(self._first_epoch).steps) is None:
            raise EndlessError("With epochs=None a pass never ends, so the loader has no length.")
        return steps

    def __iter__(self) -> Iterator[Nest]:
        """Yield the batches of one pass, which begins when the first is asked for."""
        return self.iterate()

    def iterate(self, finish: Callable[[Nest], Any] | None = None) -> Iterator[Any]:
        """Yield the batches of one pass, after a function of each.

        Examples:
            >>> loader = fl.Loader(fl.from_arrays({"n": np.arange(3)}), 2)
            >>> list(loader.iterate(lambda batch: batch["n"].tolist()))
            [[0, 1], [2]]

        The adapters use this to convert batches and to send them to a device ahead of their step.

        Args:
            finish: Takes a batch and may return anything. It runs on the loader's threads, several
                at once. By default batches are yielded as they are.
        """
        sharding.refuse_data_loader_worker()
        if self._pass is not None:
            self._leave_abandoned_pass()
        self._find_rank(starting=True)
        if self._nothing_left:
            self._nothing_left, self._resumed = False, None
            return
        plan = self._plan(self._first_epoch, self._position)
        budget = self._checked_budget(plan)
        self._shown_epoch, self._resumed, self._chosen_step = self._first_epoch, None, 0
        if plan.steps == 0:
            self._end_pass()
            return
        report_repeated_work(self._planner.table, self._planner.shuffle)
        token = self._pass = object()
        process, stats, since = os.getpid(), self._stats, time.perf_counter()
        table, ahead, step = self._planner.table, None, 0
        if table.remote and not self.segmented and not plan.order.jumps:
            ahead = Ahead(table, self._plan(self._first_epoch, self._position), budget.cache // 2)
        self._pool.refresh()
        pipeline = Pipeline(
            table, plan, budget, self._threads, self._workshop, stats, finish, ahead
        )
        with contextlib.closing(pipeline.batches()) as batches, self._noting_the_step(plan):
            for batch, rows, errors in batches:
                step += 1
                if errors:
                    self._ledger.add(errors, self.epoch, plan.batching.world_size)
                stats.delivered(rows, (now := time.perf_counter()) - since)
                since = now
                if step == plan.steps:
                    last = batch
                    break
                self._position, self._ended = plan.position(step), False
                yield batch
                del batch  # Only the caller may hold it while the next is made.
                if self._pass is not token or os.getpid() != process:
                    raise Error(
                        "This pass cannot go on: its loader has begun another pass, was moved by "
                        "set_epoch or load_state_dict, or was forked. Start a new for loop."
                    )
        self._end_pass()
        yield last

    @property
    def epoch(self) -> int:
        """The epoch of the next row."""
        if not self._position:
            return self._first_epoch
        return self._planner.locate(self._find_rank(), self._first_epoch, self._position)[0]

    @property
    def steps_left(self) -> int | None:
        """The batches that the current or next pass has still to give. None if they never end."""
        return 0 if self._nothing_left else self._plan(self._first_epoch, self._position).steps

    @property
    def ends_short(self) -> bool:
        """Whether the last step of a whole pass has fewer rows than the others."""
        return self._plan(self._first_epoch).ends_short

    @property
    def shard(self) -> tuple[int, int]:
        """This process's rank, and the world size."""
        batching = self._find_rank()
        return batching.rank, batching.world_size

    @property
    def segmented(self) -> bool:
        """Whether `batching` is `Segments`."""
        return self._planner.segments

    @property
    def damage(self) -> list[str]:
        """What `on_error="skip"` has lost so far, each by its file and offset."""
        return [*self.dataset.damage, *self._ledger.messages.values()]

    def set_epoch(self, epoch: int, *, step: int = 0) -> None:
        """Choose the epoch, and the step in it, at which the next pass begins.

        Examples:
            >>> loader = fl.Loader(fl.from_arrays({"n": np.arange(5)}), 2)
            >>> loader.set_epoch(3, step=1)
            >>> loader.epoch, [batch["n"].tolist() for batch in loader]
            (3, [[2, 3], [4]])

        Just after loading a state of that epoch, this does not rewind unless a step is given. If
        the state was saved at the last step of that epoch, the next pass is therefore empty.

        Args:
            epoch: The number of the epoch, counted from 0.
            step: How many batches to leave out at the start of the pass. They are not read.

        Raises:
            ArgumentError: The pass has no such step.
        """
        epoch = whole_number("epoch", epoch)
        if whole_number("step", step):
            plan = self._plan(epoch)
            if plan.steps is not None and step >= plan.steps:
                raise OutOfRangeError(f"There is no step {step} in a pass of {plan.steps} steps.")
            self._move_to(epoch, plan.position(step))
            self._chosen_step = step
        elif self._resumed and epoch in (self._resumed.epoch, self._first_epoch):
            self._nothing_left = False
        elif self._resumed and self._ended and 0 < self._first_epoch - epoch <= (self.epochs or 1):
            self._nothing_left = True
        else:
            self._move_to(epoch, 0)

    def state_dict(self) -> dict[str, Any]:
        """Return the position after the last delivered batch, to save in a checkpoint.

        Examples:
            >>> import json
            >>> state = fl.Loader(fl.from_arrays({"n": np.arange(5)}), 2).state_dict()
            >>> json.loads(json.dumps(state)) == state
            True

        The state is a small dict of JSON values, and is equal on all ranks.
        """
        batching = self._find_rank()
        state = self._planner.state(batching, self._first_epoch, self._position, self._ended)
        return state.to_dict()

    def load_state_dict(self, state: Mapping[str, Any], *, reweight: bool = False) -> None:
        """Make the next pass resume from a saved state, without reading the earlier rows.

        Examples:
            >>> rows = fl.from_arrays({"n": np.arange(5)})
            >>> loader, resumed = fl.Loader(rows, 2), fl.Loader(rows, 3)
            >>> first = next(iter(loader))
            >>> resumed.load_state_dict(loader.state_dict())
            >>> [batch["n"].tolist() for batch in resumed]
            [[2, 3, 4]]

        Args:
            state: What `state_dict` returned, on any number of threads and ranks.
            reweight: Whether to accept the state of a mixture of the same datasets with other
                weights or another size. Each source then goes on where it was.

        Raises:
            ArgumentError: The state is of other data, or of options that give another order.
        """
        saved = State.from_dict(state)
        batching = self._awaited(saved, self._own_rank())
        saved, first_epoch, position = self._planner.resume(saved, batching, reweight)
        self._move_to(first_epoch, position)
        self._resumed, self._ended, self._budget = saved, saved.ended, None

    def batch_at(self, step: int, *, epoch: int | None = None) -> Nest:
        """Return the batch of any step, without moving the loader.

        Examples:
            >>> fl.Loader(fl.from_arrays({"n": np.arange(5)}), 2).batch_at(1)
            {'n': array([2, 3])}

        Args:
            step: The number of the batch in its pass, from 0. A negative one counts from the end.
            epoch: The epoch at which that pass begins. By default it is the current or latest pass.

        Raises:
            ArgumentError: The pass has no such step.
        """
        plan = self._plan(self._shown_epoch if epoch is None else whole_number("epoch", epoch))
        number = whole_number("step", step, least=-(1 << 62)) + (plan.steps or 0) * (step < 0)
        if number < 0 or (plan.steps is not None and number >= plan.steps):
            raise OutOfRangeError(f"There is no step {step} in a pass of {plan.steps} steps.")
        return self._alone(plan.request(number, 1))

    def stats(self) -> dict[str, Any]:
        """Return totals over the loader's life, which show where the time goes.

        Examples:
            >>> loader = fl.Loader(fl.from_arrays({"n": np.arange(5)}), 2)
            >>> batches = list(loader)
            >>> loader.stats()["batches"], loader.stats()["rows"]
            (3, 5)

        - `limit` says in a sentence what limits the loader.
        - `batches` and `rows` were delivered, in passes that took `seconds`.
        - `wait_seconds` and `plan_seconds` are the time that the caller spent waiting for workers
          and choosing rows.
        - `read_seconds` is the time that the `threads` workers spent reading `bytes_read`.
        - `decode_seconds` is their time in fields, transforms and your own functions, and
          `function_seconds` is the part of that in your functions.
        - `padding`, under `Segments`, is the share of time steps that are not real.
        """
        return self._stats.totals() | {"threads": self._threads}

    @contextlib.contextmanager
    def _noting_the_step(self, plan: Plan) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if is_users(error) or not isinstance(error, Error):
                step = self._position // (plan.position(1) - plan.position(0))
                error.add_note(
                    f"That was in step {step} of the loader's pass, in epoch {self.epoch}. "
                    f"loader.batch_at({step}) makes that batch again."
                )
            raise

    def _alone(self, request: Request) -> Nest:
        table = self._planner.table
        with self._pool.serving(), self._stats.meter.serving():
            if table.skips:
                return with_stand_ins(table, request, BlockCache())[0]
            return decode(table, request)[0]

    def _find_rank(self, *, starting: bool = False) -> Batching:
        batching = self._own_rank(starting)
        if self._resumed and self.segmented:  # Its steps depend on the global batch.
            batching = batching if starting else self._awaited(self._resumed, batching)
            self._resumed.check_batching(self._planner.describe(batching))
        return batching

    def _awaited(self, state: State, batching: Batching) -> Batching:
        """Return the batching of a state of segments, if the processes may be yet to start."""
        if isinstance(self._shard, str) and batching.world_size == 1:
            return replace(batching, world_size=max(1, state.lanes // self.batch_size))
        return batching

    def _own_rank(self, starting: bool = False) -> Batching:
        """Ask for the rank anew, since the processes may have started after the last call."""
        rank, world_size = sharding.resolve_shard(self._shard, starting=starting)
        old, skips = self._batching, self._planner.table.skips
        # A process keeps its rank after its group is shut down.
        if old and world_size == 1 and self._process == os.getpid():
            return old
        new = Batching(
            self.batch_size, rank, world_size, self.last, self.epochs, skips, self.repeats
        )
        if new != old:
            if self._chosen_step:
                self._position = self._planner.plan(new, self._first_epoch, 0).position(
                    self._chosen_step
                )
            self._budget = None
        self._batching, self._process = new, os.getpid()
        return new

    def _plan(self, first_epoch: int, start: int = 0) -> Plan:
        return self._planner.plan(self._find_rank(), first_epoch, start)

    def _checked_budget(self, plan: Plan) -> Budget:
        self._planner.check_cache(plan)
        table = self._planner.table
        workers = self._threads * self._in_processes
        budget = self._budget or Budget(
            plan, self._memory, self._threads, table.parts(), table.remote, workers
        )
        if plan.steps != 0 and not budget.may_fit():
            if self.batch_size > _MOST_MEASURED:
                plan = self._planner.plan(Batching(_MOST_MEASURED, 0, 1, "short", 1), 0, 0)
            with self._pool.serving():
                raise budget.refusal(memory_for(table, plan.request(0, 1), budget.largest_batch))
        self._budget = budget
        return budget

    def _move_to(self, first_epoch: int, position: int) -> None:
        self._first_epoch = self._shown_epoch = first_epoch
        self._position, self._pass, self._resumed = position, None, None
        self._ended = self._nothing_left = False
        self._chosen_step = 0

    def _end_pass(self) -> None:
        self._first_epoch += self.epochs or 0
        self._position, self._pass, self._ended = 0, None, True

    def _leave_abandoned_pass(self) -> None:
        if self._planner.shuffle and self._batching and self._batching.world_size > 1:
            raise ArgumentError(
                "The last pass was left early, so ranks may disagree about the epoch. Call "
                f"loader.set_epoch(n) on every rank first; this one was in epoch {self.epoch}."
            )
        self._move_to(self.epoch + 1, 0)
