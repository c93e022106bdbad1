"""One of several JAX processes that prints its parts of global arrays: FOLDER."""

import os
import sys

import jax
import numpy as np

import feedline as fl

address = f"127.0.0.1:{os.environ['MASTER_PORT']}"
rank, world_size = (int(os.environ.pop(name)) for name in ("RANK", "WORLD_SIZE"))
jax.config.update("jax_cpu_collectives_implementation", None)  # They would listen beyond loopback.
jax.distributed.initialize(address, world_size, rank, coordinator_bind_address=address)
mesh = jax.sharding.Mesh(np.array(jax.devices()), "rows")
dataset = fl.open(sys.argv[1], {"n": fl.Fixed("int64")})
loader = fl.Loader(dataset, 8, last="pad", shard="auto")
batches = fl.for_jax(loader, jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec("rows")))
parts = []
for step, batch in enumerate(batches):
    assert batch["n"].shape == (8 * world_size,)
    for n, valid in zip(
        batch["n"].addressable_shards, batch["_valid"].addressable_shards, strict=True
    ):
        parts.append([step, n.index[0].start, np.asarray(n.data)[np.asarray(valid.data)].tolist()])
print("parts", parts)
