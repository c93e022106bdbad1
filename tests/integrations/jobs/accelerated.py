"""One of two ranks that train, validate and resume under Accelerate: FOLDER.

It prints what came out, and saves a distributed checkpoint with carried states.
"""

import json
import os
import sys
from pathlib import Path

import torch
import torch.distributed.checkpoint
from accelerate import Accelerator

import feedline as fl
from tests.support.states import carry, fresh

folder, rank = Path(sys.argv[1]), int(os.environ["RANK"])
torch.distributed.init_process_group("gloo", f"file://{folder}/meeting", rank=rank, world_size=2)
dataset = fl.open(folder / "data", {"n": fl.Fixed("int64")})


def run(resume):
    accelerator, model = Accelerator(cpu=True), torch.nn.Linear(1, 1, bias=False)
    torch.nn.init.zeros_(model.weight)
    training = fl.Loader(dataset, 6, shuffle=True, last="drop", shard="auto")
    validation = fl.Loader(dataset, 8, last="pad", shard="auto")
    model, optimizer, batches, held_out = accelerator.prepare(
        model,
        torch.optim.SGD(model.parameters(), 0.1),
        *(fl.for_torch(loader, device=accelerator.device) for loader in (training, validation)),
    )
    accelerator.register_for_checkpointing(batches)
    if resume:
        accelerator.load_state(folder / f"step-{resume}")
    step, trained, validated = resume, [], []
    while training.epoch < 2:
        for batch in batches:
            accelerator.backward((model(batch["n"][:, None] / 50) - 1).square().mean())
            optimizer.step()
            optimizer.zero_grad()
            trained.append(sorted(accelerator.gather(batch["n"]).tolist()))
            if (step := step + 1) in (3, 4) and not resume:  # Within an epoch, and at its end.
                accelerator.save_state(folder / f"step-{step}")
            if step % 3 == 0:
                gathered = map(accelerator.gather_for_metrics, held_out)
                validated.append(sorted(n for b in gathered for n in b["n"][b["_valid"]].tolist()))
    accelerator.wait_for_everyone()
    return trained, validated, accelerator.unwrap_model(model).weight.item()


results = [run(resume) for resume in (0, 3, 4)]
segments, carried = fl.for_torch(fresh("segments", rank, 2)), fl.CarriedState(h=torch.zeros(2))
carry(segments, carried, 3)
torch.distributed.checkpoint.save(
    {"data": segments, f"carried {rank}": carried}, checkpoint_id=folder / "distributed"
)
print(json.dumps(results))
torch.distributed.destroy_process_group()
