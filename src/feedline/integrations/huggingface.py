"""The Hugging Face Trainer, for loaders."""

import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any

from feedline.arrays.types import Nest
from feedline.core.errors import ArgumentError
from feedline.core.extras import require
from feedline.integrations.base import begin_pass, for_evaluation, need_equal_passes
from feedline.loader.loader import Loader

require("The Trainer", "torch", "transformers", "accelerate")

import transformers  # noqa: E402
from accelerate import skip_first_batches  # noqa: E402
from accelerate.utils import recursively_apply  # noqa: E402

from feedline.integrations.torch import TorchBatches  # noqa: E402


class Trainer(transformers.Trainer):  # type: ignore[misc]
    """Takes a `Loader`, or its `for_torch`, wherever `transformers.Trainer` takes a dataset.

    Examples:
        >>> from feedline.integrations.huggingface import Trainer
        >>> loader = fl.Loader(dataset, 32, shuffle=True, shard="auto")
        >>> result = Trainer(model, args, train_dataset=loader).train()

    Its arguments are those of `transformers.Trainer`. The loader batches, shuffles and shards, so
    the batch sizes in `TrainingArguments` only serve the logs.
    """

    def get_train_dataloader(self) -> Any:
        return self._batches(self.train_dataset, False) or super().get_train_dataloader()

    def get_eval_dataloader(self, eval_dataset: Any = None) -> Any:
        given = self.eval_dataset if eval_dataset is None else eval_dataset
        given = self.eval_dataset[given] if isinstance(given, str) else given
        return self._batches(given, True) or super().get_eval_dataloader(eval_dataset)

    def get_test_dataloader(self, test_dataset: Any) -> Any:
        return self._batches(test_dataset, True) or super().get_test_dataloader(test_dataset)

    def get_resumed_dataloader(self, dataloader: Any, num_batches: int) -> Any:
        return _resumed(super().get_resumed_dataloader, dataloader, num_batches)

    def _batches(self, given: Any, evaluating: bool) -> "_Batches | None":
        loader = given.loader if isinstance(given, TorchBatches) else given
        return _Batches(loader, self, evaluating) if isinstance(loader, Loader) else None


class _Batches(TorchBatches):
    """A loader as the Trainer wants it: only the model's columns, and padding left ungathered."""

    def __init__(self, loader: Loader, trainer: Trainer, evaluating: bool) -> None:
        super().__init__(loader, trainer.args.device)
        self._trainer, self._evaluating, self.skipped = trainer, evaluating, 0
        self._epoch: int | None = None
        if not evaluating:
            need_equal_passes(loader)
        if evaluating and loader.epochs is None:
            raise ArgumentError("The Trainer evaluates until the batches end. Pass epochs=1.")
        if evaluating and loader.shard[1] > 1 and loader.ends_short:
            raise ArgumentError('The Trainer gathers equal batches. Evaluate with last="pad".')
        trainer._set_signature_columns_if_needed()
        self._wanted = {
            *inspect.signature(trainer.model.forward).parameters,
            *trainer._signature_columns,
        }

    def set_epoch(self, epoch: int) -> None:
        self._epoch = epoch  # Versions differ in whether this or the skipping comes first.

    def __iter__(self) -> Iterator[Nest]:
        trainer = self._trainer
        if self._epoch is not None:
            begin_pass(self.loader, self._epoch, self.skipped)
            self._epoch, self.skipped = None, 0
        loader = for_evaluation(self.loader) if self._evaluating else self.loader
        for batch in self._tensors(loader):
            if self._evaluating and "_valid" in batch:
                trainer.gather_function = self._gathering(batch["_valid"])
            keep_all = not trainer.args.remove_unused_columns
            yield {name: batch[name] for name in batch if keep_all or name in self._wanted}

    def _gathering(self, valid: Any) -> Callable[[Any], Any]:
        accelerator = self._trainer.accelerator
        real = accelerator.gather(valid) if self.loader.shard[1] > 1 else valid

        def gather(data: Any) -> Any:
            rows = accelerator.gather(data) if self.loader.shard[1] > 1 else data
            return recursively_apply(lambda x: x[real] if len(x) == len(real) else x, rows)

        return gather


def _resumed(otherwise: Callable[[Any, int], Any], dataloader: Any, num_batches: int = 0) -> Any:
    """Have a loader's next pass leave out its first batches, without reading them."""
    if not isinstance(dataloader, _Batches):
        return otherwise(dataloader, num_batches)
    dataloader.skipped = num_batches
    return dataloader


if not hasattr(transformers.Trainer, "get_resumed_dataloader"):
    # These versions call Accelerate's function themselves, which would build a stock DataLoader of
    # the dataset. All other data loaders still reach that function.
    _module = inspect.getmodule(transformers.Trainer)
    vars(_module)["skip_first_batches"] = functools.partial(_resumed, skip_first_batches)
