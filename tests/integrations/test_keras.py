import importlib.util
import json
from pathlib import Path

import numpy as np
import pytest

import feedline as fl
from tests.support.corpus import labelled_pictures, needs_corpus
from tests.support.processes import output_of, start


def need(*packages):
    if missing := [name for name in packages if not importlib.util.find_spec(name)]:
        pytest.skip(f"{missing[0]} is not installed")


@pytest.mark.parametrize("backend", ["jax", "torch", "tensorflow"])
def test_fit_evaluate_and_predict_follow_the_loader(backend):
    need("keras", backend)
    job = start(
        Path(__file__).parent / "jobs/fitting.py", KERAS_BACKEND=backend, JAX_NUM_CPU_DEVICES="2"
    )
    results, dataset = json.loads(output_of(job).splitlines()[-1]), fl.from_arrays(np.arange(50))
    loader, endless = (fl.Loader(dataset, 8, shuffle=True, epochs=n) for n in (1, None))
    assert results["epochs"] == [batch[0] for _ in range(2) for batch in loader]
    assert results["resumed"] == results["epochs"][3:]
    assert results["loss"] == pytest.approx(24.5)
    assert results["steps"] == [endless.batch_at(step)[0] for step in range(12)]
    assert results["error"] == pytest.approx([np.arange(1, 50, 2).mean()] * 2)
    assert results["validations"] == [results["epochs"][6]] * 3 + [results["steps"][2]] * 3
    double = fl.Loader(dataset, 8, shuffle=True, epochs=2)
    assert results["double"] == [batch[0] for _ in range(2) for batch in double]
    third = loader.batch_at(0, epoch=2)[0]
    assert results["finite states"] == [*(results["epochs"][n] for n in (2, 7, 9)), third, third]
    assert results["endless states"] == [results["steps"][n] for n in (2, 4, 8, 8)]
    assert results["predictions"] == list(range(50))
    if backend == "jax":
        assert results["parallel"] == results["epochs"]
        assert results["parallel error"] == pytest.approx(24.5)


@needs_corpus
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_model_learns_real_pictures():
    need("keras", "jax")
    import keras

    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.layers.Flatten(), keras.layers.Dense(10, "softmax")])
    model.compile(keras.optimizers.SGD(0.05), "categorical_crossentropy")
    batches = fl.for_keras(fl.Loader(labelled_pictures(), 8, shuffle=True), "image", "label")
    losses = model.fit(batches, epochs=20, verbose=0).history["loss"]
    assert losses[-1] < 0.7 * losses[0]


def test_a_ragged_column_is_refused():
    need("keras", "jax")
    dataset = fl.from_arrays({"x": fl.RaggedArray.from_lengths(np.arange(3), [1, 2])})
    with pytest.raises(fl.ArgumentError, match="'x' differ in size"):
        fl.for_keras(fl.Loader(dataset, 2), "x")[0]
