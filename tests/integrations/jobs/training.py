"""One rank of a job that logs its rows and saves each step: KIND FOLDER BATCH_SIZE LAST_STEP."""

import json
import os
import signal
import sys
from pathlib import Path

import torch

import feedline as fl

kind, folder, batch_size, last_step = sys.argv[1], Path(sys.argv[2]), *map(int, sys.argv[3:])
rank, saved = int(os.environ.get("RANK", 0)), folder / "saved"
if (world_size := int(os.environ["WORLD_SIZE"])) > 1:  # A meeting in a file opens no port.
    meeting = f"file://{folder}/meeting-{world_size}"
    torch.distributed.init_process_group("gloo", meeting, rank=rank, world_size=world_size)
dataset = fl.open(folder / "data", {"n": fl.Fixed("int64")})
batches = fl.for_torch(fl.Loader(dataset, batch_size, shuffle=True, shard="auto"))


class Model(torch.nn.Linear):
    def __init__(self):
        super().__init__(1, 1)

    def forward(self, n, labels=None):
        if self.training:
            with (folder / f"rows-{rank}").open("a") as log:
                print(json.dumps(n.tolist()), file=log)
        return {"loss": super().forward(n[:, None] / 100).square().mean(), "logits": n.float()}


def after(step):
    """Kill every rank, once all have saved."""
    if step == last_step:
        torch.distributed.barrier()
        os.kill(os.getpid(), signal.SIGKILL)


def ddp():
    model, step = torch.nn.parallel.DistributedDataParallel(Model()), 0
    if saved.exists():
        batches.load_state_dict(torch.load(saved))
    for epoch in range(batches.loader.epoch, 2):
        batches.sampler.set_epoch(epoch)
        for batch in batches:
            model(batch["n"])["loss"].backward()
            if rank == 0:
                torch.save(batches.state_dict(), saved)
            after(step := step + 1)


def accelerate():
    from accelerate import Accelerator

    accelerator, step = Accelerator(cpu=True), 0
    model, prepared = accelerator.prepare(Model(), batches)
    accelerator.register_for_checkpointing(prepared)
    if saved.exists():
        accelerator.load_state(saved)
    while batches.loader.epoch < 2:
        for batch in prepared:
            accelerator.backward(model(batch["n"])["loss"])
            accelerator.save_state(saved)
            after(step := step + 1)


def lightning():
    import lightning

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.model = Model()

        def training_step(self, batch, _):
            return self.model(batch["n"])["loss"]

        def on_train_batch_start(self, *_):
            after(self.global_step)

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.01)

    saving = lightning.pytorch.callbacks.ModelCheckpoint(
        saved, "last", every_n_train_steps=1, enable_version_counter=False
    )
    options = {
        "logger": False,
        "enable_progress_bar": False,
        "callbacks": [saving],
        "max_epochs": 2,
    }
    trainer = lightning.Trainer(accelerator="cpu", devices=world_size, **options)
    trainer.fit(Module(), batches, ckpt_path=saved / "last.ckpt" if saved.exists() else None)


def huggingface():
    import transformers

    from feedline.integrations.huggingface import Trainer

    class Killer(transformers.TrainerCallback):
        def on_save(self, args, state, control, **_):
            after(state.global_step)

    options = {"num_train_epochs": 2, "save_steps": 1, "use_cpu": True, "report_to": []}
    trainer = Trainer(
        Model(),
        transformers.TrainingArguments(saved, **options),
        train_dataset=batches,
        callbacks=[Killer()],
    )
    labelled = dataset.map(lambda batch: batch | {"labels": batch["n"]})
    padded = fl.Loader(labelled, 7, last="pad", shard="auto")
    assert trainer.predict(padded).label_ids.tolist() == list(range(len(dataset)))
    trainer.train(resume_from_checkpoint=any(saved.glob("checkpoint-*")))


globals()[kind]()
if torch.distributed.is_initialized():  # A thread of Gloo that outlives Python aborts the process.
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()
