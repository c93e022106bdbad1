"""One rank of many runs of Lightning, which checks the rows of each against a loader: FOLDER."""

import itertools
import logging
import os
import sys
import warnings
from collections import defaultdict
from pathlib import Path

import lightning
import numpy as np
import torch
from lightning.pytorch.tuner import Tuner

import feedline as fl

folder, rank, size = Path(sys.argv[1]), int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
if size > 1:  # A meeting in a file opens no port.
    meeting = f"file://{folder}/meeting"
    torch.distributed.init_process_group("gloo", meeting, rank=rank, world_size=size)
warnings.simplefilter("ignore")
logging.disable(logging.WARNING)
STEPS = 4  # In an epoch.


def loader(epochs=1, steps=STEPS):
    dataset = fl.from_arrays({"n": np.arange(3 * size * steps)})
    return fl.Loader(dataset, 3, shuffle=True, epochs=epochs, shard="auto")


def batches(*arguments):
    return fl.for_torch(loader(*arguments))


def expected(epochs, count, limit=None, steps=STEPS):
    """Return the first batches of passes that are cut to `limit`, or of an endless one."""
    plain = loader(epochs, steps)
    passes = (list(plain)[:limit] for _ in itertools.count())
    stream = itertools.chain.from_iterable(passes) if epochs else plain
    return [batch["n"].tolist() for batch in itertools.islice(stream, count)]


class Model(lightning.LightningModule):
    """Notes the rows it gets, and saves in each hook of `saves` after `counts` batches."""

    def __init__(self, saves=(), name="", counts=()):
        super().__init__()
        self.weight, self.lr = torch.nn.Parameter(torch.zeros(1)), 0.1
        self.trained, self.evaluated, self.saved = [], [], defaultdict(list)
        self.saves, self.name, self.checked, self.counts = saves, name, [], counts

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), self.lr)

    def training_step(self, batch, _):
        several = isinstance(batch, list)
        self.trained.append(
            [each["n"].tolist() for each in batch] if several else batch["n"].tolist()
        )
        return self.weight.sum()

    def validation_step(self, batch, number):
        self.rows.append(batch["n"].tolist())
        if number == 1 and not self.trainer.sanity_checking:
            self.save("validating")

    test_step = predict_step = validation_step

    def on_validation_start(self):
        self.rows = []
        (self.checked if self.trainer.sanity_checking else self.evaluated).append(self.rows)

    on_test_start = on_predict_start = on_validation_start

    def on_train_batch_start(self, *_):
        self.save("before")

    def on_train_batch_end(self, *_):
        self.save("step")

    def on_validation_end(self):
        if not self.trainer.sanity_checking:
            self.save("validated")

    def on_train_epoch_end(self):
        self.save("epoch")

    def save(self, hook):
        if hook in self.saves and len(self.trained) in self.counts:
            self.trainer.save_checkpoint(path := folder / f"{self.name}-{hook}-{len(self.trained)}")
            self.saved[hook].append((len(self.trained), path))


def trainer(**options):
    quiet = "logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"
    options |= dict.fromkeys(quiet, False)
    return lightning.Trainer(accelerator="cpu", devices=size, default_root_dir=folder, **options)


def check_resuming(name, train, want, validation=None, **options):
    """Fit, and then resume from every kind of checkpoint in the middle and at an epoch's end."""
    whole = expected(1, options.get("limit_val_batches", STEPS))
    hooks = "step", "validated", "epoch", *(("before", "validating") if size == 1 else ())
    model = Model(hooks, name, range(2, len(want) * 2 // 3 + 1) if size == 1 else (3, STEPS))
    trainer(**options).fit(model, train(), validation and batches(*validation))
    assert model.trained == want, name
    if validation:
        assert model.checked == [whole[:2]], name
        assert model.evaluated == [whole] * 3, name
    for hook, saved in model.saved.items():
        for count, path in saved:
            again = Model()
            data = train(), validation and batches(*validation)
            trainer(**options).fit(again, *data, ckpt_path=path)
            assert again.trained == want[count:], (name, hook, count, again.trained, want)
            assert again.evaluated == [whole] * len(again.evaluated), (name, hook, count)


def finite():
    check_resuming("epochs", batches, expected(1, 12), [1], max_epochs=3)
    check_resuming("steps", batches, expected(1, 10), max_steps=10)
    options = {"limit_train_batches": 3, "limit_val_batches": 3, "val_check_interval": 2}
    check_resuming("limited", batches, expected(1, 9, 3), [1], max_epochs=3, **options)
    check_resuming("double", lambda: batches(2, 2), expected(2, 12, steps=2), max_epochs=3)


def endless():
    options = {"limit_val_batches": 3, "val_check_interval": 3}
    check_resuming(
        "endless", lambda: batches(None), expected(None, 9), [None], max_steps=9, **options
    )
    options |= {"limit_train_batches": 3, "max_epochs": 3}
    check_resuming("cut", lambda: batches(None), expected(None, 9), [None], **options)


def evaluation():
    for call, epochs in itertools.product(["validate", "test", "predict"], [1, None]):
        model, data, count = Model(), batches(epochs), STEPS if epochs else 6
        limits = {f"limit_{kind}_batches": 6 for kind in ("val", "test", "predict")}
        for _ in range(2):
            getattr(trainer(**({} if epochs else limits)), call)(model, data)
        assert model.evaluated == [expected(epochs, count)] * 2, (call, epochs)


def stopping_and_going_on():
    for epochs, stop in itertools.product([1, None], [3, 4]):
        (first := trainer(max_steps=stop)).fit(Model(), batches(epochs))
        first.save_checkpoint(folder / "stopped")
        trainer(max_steps=10).fit(model := Model(), batches(epochs), ckpt_path=folder / "stopped")
        assert model.trained == expected(epochs, 10)[stop:], (epochs, stop)


def one_loader_for_everything():
    data, model = batches(), Model()
    trainer(max_epochs=2, val_check_interval=2).fit(model, data, data)
    assert (model.trained, model.evaluated) == (expected(1, 8), [expected(1, 4)] * 4)
    trainer(max_epochs=1).fit(model := Model(), data)
    assert model.trained == expected(1, 4)


def loaders_that_are_made_anew():
    for epochs in 2, None:
        model = Model()
        model.train_dataloader = lambda epochs=epochs: batches(epochs)
        trainer(max_epochs=3, limit_train_batches=3, reload_dataloaders_every_n_epochs=1).fit(model)
        assert model.trained == expected(epochs, 9, 3), epochs


def a_short_loader_beside_a_long_one():
    want = list(map(list, zip(expected(1, 12), expected(1, 12, steps=2), strict=True)))
    check_resuming("pair", lambda: [batches(), batches(1, 2)], want, max_epochs=3)


def after_a_tuner():
    model, data, tuned = Model(), batches(), trainer(max_epochs=2)
    Tuner(tuned).lr_find(model, data, num_training=6, update_attr=False, early_stop_threshold=None)
    model.trained.clear()
    tuned.fit(model, data)
    assert model.trained == expected(1, 8)


for name in sys.argv[2:]:
    globals()[name]()
    print("passed", name)
if size > 1:  # A thread of Gloo that outlives Python aborts the process.
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()
