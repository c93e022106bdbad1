"""Steps on several JAX devices that lag behind the loader, on busy cores: FOLDER.

JAX reads a host buffer after `device_put` has returned, or uses it as the device's own. A loader
that reused the buffer too soon would give a step the values of later rows. This prints, for each
way to place batches, what the steps saw: each row's number, and its least and greatest value.
"""

import hashlib
import json
import sys
import threading

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import feedline as fl


def spin():
    block = bytes(1 << 22)
    while not done.is_set():
        hashlib.sha256(block)  # It runs without the interpreter's lock.


def step(work, batch):
    work = jax.lax.fori_loop(0, 4, lambda _, w: w @ w, work)
    x = batch["x"] * work[0, 0]  # This is read only once the work is done.
    return work * (x.max() >= 0), jnp.stack([batch["n"], x.min(1), x.max(1)]), x


def run(target, donate):
    loader = fl.Loader(dataset, 16, shuffle=True, epochs=2, threads=3, shuffle_pool="2MiB")
    compiled = jax.jit(step, donate_argnums=(1,) if donate else ())
    work, seen = np.eye(128, dtype="f4"), []
    for batch in fl.for_jax(loader, target):
        work, found, _ = compiled(work, batch)
        seen.append(found)
        # With dozens of steps queued, XLA's CPU devices deadlock, whatever made the batches.
        jax.block_until_ready(seen[-9:-8])
    return np.concatenate(seen, axis=1).astype(int).tolist()


dataset = fl.open(sys.argv[1], {"n": fl.Fixed("int64"), "x": fl.Fixed("float32", 4096)})
mesh, done = Mesh(np.array(jax.devices()), "rows"), threading.Event()
rows, everywhere = (NamedSharding(mesh, PartitionSpec(*axes)) for axes in (["rows"], []))
next(iter(fl.Loader(dataset, 16, shuffle=True)))  # Kernels compile before the cores get busy.
for _ in range(2):
    threading.Thread(target=spin, daemon=True).start()
runs = (rows, False), (rows, True), (everywhere, False), (jax.devices()[1], True)
print(json.dumps([run(*each) for each in runs]))
done.set()
