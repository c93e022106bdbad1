import json
from pathlib import Path

import numpy as np
import pytest

import feedline as fl
from tests.support.corpus import labelled_pictures, needs_corpus
from tests.support.numbered import write_numbered
from tests.support.processes import output_of, run_script, start, start_ranks

jax = pytest.importorskip("jax")


def test_ragged_and_sparse_arrays_pass_through_jit():
    ragged = fl.RaggedArray.from_lengths(np.arange(6), [1, 0, 2, 3])
    sparse = fl.SparseArray(np.array([[0, 1], [3, 0]]), np.array([5, 6]), (4, 2))
    (batch,) = fl.for_jax(fl.Loader(fl.from_arrays({"r": ragged, "s": sparse}), 4))
    assert isinstance(batch["r"].offsets, jax.Array)
    batch = jax.jit(lambda batch: batch)(batch)
    assert batch["r"].to_dense(-1).tolist() == ragged.to_dense(-1).tolist()
    assert batch["s"].to_dense().tolist() == sparse.to_dense().tolist()


def test_large_integers_never_wrap_around():
    loader = fl.Loader(fl.from_arrays({"id": np.array([1, 2, 1 << 40])}), 2)
    batches = iter(fl.for_jax(loader))
    assert next(batches)["id"].tolist() == [1, 2]
    with pytest.raises(fl.DataError, match="'id' holds 1099511627776"):
        next(batches)
    with jax.enable_x64(True):
        assert [batch["id"].tolist() for batch in fl.for_jax(loader)] == [[1, 2], [1 << 40]]


def test_padded_evaluation_on_three_processes_counts_each_row_once(tmp_path):
    job = Path(__file__).parent / "jobs/evaluation.py"
    ranks = start_ranks(
        3, job, write_numbered(tmp_path, 49), JAX_NUM_CPU_DEVICES="2", JAX_PLATFORMS="cpu"
    )
    parts = sorted(part for rank in ranks for part in json.loads(output_of(rank).split("parts")[1]))
    assert [n for _, _, rows in parts for n in rows] == list(range(49))


@needs_corpus
def test_a_model_on_four_devices_learns_real_pictures():
    assert len(labelled_pictures())
    script = """
        import jax, numpy as np
        from tests.support.corpus import labelled_pictures
        mesh = jax.sharding.Mesh(np.array(jax.devices()), "rows")
        sharding = jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec("rows"))
        loader = fl.Loader(labelled_pictures(), 8, shuffle=True, epochs=40, last="drop")

        @jax.jit
        @jax.value_and_grad
        def loss(weights, batch):
            scores = jax.nn.log_softmax(batch["image"].reshape(8, -1) @ weights)
            return -(scores * batch["label"]).sum() / 8

        weights, losses = np.zeros((8 * 8 * 3, 10), "f4"), []
        for batch in fl.for_jax(loader, sharding):
            assert len(batch["image"].addressable_shards) == 4
            value, gradient = loss(weights, batch)
            weights, losses = weights - 0.05 * gradient, [*losses, float(value)]
        print(np.mean(losses[-5:]) / losses[0])
    """
    root = Path(__file__).parents[2]
    assert float(run_script(script, cwd=root, JAX_NUM_CPU_DEVICES="4", JAX_PLATFORMS="cpu")) < 0.7


@pytest.mark.parametrize("placed", [False, True])
def test_many_small_batches(placed):
    loader = fl.Loader(fl.from_arrays({"n": np.arange(1001), "x": np.ones((1001, 2))}), 2)
    batches = list(fl.for_jax(loader, jax.devices()[0] if placed else None))
    assert np.concatenate([batch["n"] for batch in batches]).tolist() == list(range(1001))
    kinds = {(str(batch["x"].dtype), batch["x"].committed) for batch in batches}
    assert kinds == {("float32", placed)}


def test_workers_launch_programs_on_one_device_but_never_on_several():
    script = """
        import jax, numpy as np
        launched, jit = [], jax.jit

        def watched(function, **options):
            compiled = jit(function, **options)
            return lambda *arrays: launched.append(1) or compiled(*arrays)

        jax.jit = watched
        mesh = jax.sharding.Mesh(np.array(jax.devices()), "rows")
        specs = jax.sharding.PartitionSpec("rows"), jax.sharding.PartitionSpec()
        for target in *(jax.sharding.NamedSharding(mesh, spec) for spec in specs), jax.devices()[1]:
            batches = list(fl.for_jax(fl.Loader(fl.from_arrays(np.arange(200)), 2), target))
            assert np.concatenate(batches).tolist() == list(range(200))
            print(len(batches[-1].devices()), bool(launched))
    """
    lines = run_script(script, JAX_NUM_CPU_DEVICES="2", JAX_PLATFORMS="cpu").splitlines()
    assert lines == ["2 False", "2 False", "1 True"]


def test_small_batches_of_one_shape_are_placed_by_a_compiled_call(monkeypatch):
    calls, real = [], jax.device_put
    monkeypatch.setattr(jax, "device_put", lambda *given: calls.append(1) or real(*given))
    loader = fl.Loader(fl.from_arrays({"n": np.arange(200)}), 2, threads=1)
    assert [n for batch in fl.for_jax(loader) for n in batch["n"].tolist()] == list(range(200))
    assert len(calls) < 20


def test_steps_that_lag_on_busy_cores_never_see_a_reused_buffer(tmp_path):
    n = np.arange(512)
    with fl.Writer(tmp_path / "part@2") as writer:
        writer.write_batch({"n": n, "x": np.repeat(n[:, None], 4096, axis=1).astype("f4")})
    job = Path(__file__).parent / "jobs/busy_devices.py"
    runs = json.loads(output_of(start(job, tmp_path, JAX_NUM_CPU_DEVICES="4", JAX_PLATFORMS="cpu")))
    assert sorted(runs[0][0]) == sorted([*n, *n])
    assert runs == [[runs[0][0]] * 3] * 4
