"""Keras on the backend that the environment names. It prints the rows that each call saw."""

import json

import keras
import numpy as np

import feedline as fl

n = np.arange(50, dtype=np.float32)[:, None]
dataset = fl.from_arrays({"n": n, "y": n, "w": (n[:, 0] % 2)})


class Firsts(keras.metrics.Metric):
    """Shows the first target of the latest batch."""

    def __init__(self):
        super().__init__(name="first")
        self.first = self.add_variable((), "zeros")

    def update_state(self, targets, *_, **__):
        self.first.assign(targets[0, 0])

    def result(self):
        return self.first + 0


def new_model():
    model = keras.Sequential([keras.layers.Dense(1, kernel_initializer="zeros")])
    model.compile(keras.optimizers.SGD(0.0), "mae", metrics=[Firsts()], weighted_metrics=["mae"])
    return model


model = new_model()


def fit(batches, **options):
    firsts = []
    log = keras.callbacks.LambdaCallback(
        on_train_batch_end=lambda step, logs: firsts.append((step, logs["first"]))
    )
    log.on_epoch_end = lambda *_: firsts.append(None)
    model.fit(batches, verbose=0, callbacks=[log], **options)
    return [int(first[1]) for first in firsts if first]


def shuffled(**options):
    return fl.for_keras(fl.Loader(dataset, 8, shuffle=True, **options), "n", "y")


padded = fl.for_keras(fl.Loader(dataset, 8, last="pad"), "n", "y", "w")
(resumed := shuffled()).loader.set_epoch(0, step=3)
unweighted = fl.for_keras(fl.Loader(dataset, 8, last="pad"), "n", "y")
results = {
    "resumed": fit(resumed, epochs=2),
    "loss": model.evaluate(unweighted, verbose=0, return_dict=True)["loss"],
    "epochs": fit(shuffled(), epochs=2, validation_data=padded),
    "steps": fit(shuffled(epochs=None), epochs=3, steps_per_epoch=4, shuffle=False),
    "error": [model.evaluate(padded, verbose=0, return_dict=True)["mae"] for _ in range(2)],
}


def evaluated(batches, **options):
    """Return what each validation of a fit ends with, and then what an evaluation does."""
    validation = {"validation_data": batches, "validation_steps": options.get("steps")}
    firsts = model.fit(shuffled(), epochs=2, verbose=0, **validation).history["val_first"]
    return [*firsts, model.evaluate(batches, verbose=0, return_dict=True, **options)["first"]]


def resumed_at(steps, options, **length):
    """Return the first batch after a state that was saved at each of `steps`, and after `fit`."""
    batches, states = shuffled(**options), []
    saving = keras.callbacks.LambdaCallback(
        on_train_batch_end=lambda step, logs: states.append(batches.state_dict())
    )
    model.fit(batches, verbose=0, callbacks=[saving], **length)
    firsts = []
    for state in *(states[step - 1] for step in steps), batches.state_dict():
        (again := shuffled(**options)).load_state_dict(state)
        firsts.append(fit(again, steps_per_epoch=1)[0])
    return [*firsts, fit(batches, steps_per_epoch=1)[0]]


results |= {
    "validations": evaluated(shuffled()) + evaluated(shuffled(epochs=None), steps=3),
    "double": fit(shuffled(epochs=2), epochs=2),
    "finite states": resumed_at([2, 7, 9], {}, epochs=2),
    "endless states": resumed_at([2, 4], {"epochs": None}, epochs=2, steps_per_epoch=4),
}
model.set_weights([np.ones((1, 1)), np.zeros(1)])
results["predictions"] = model.predict(fl.for_keras(fl.Loader(dataset, 8), "n"), verbose=0)[
    :, 0
].tolist()
if keras.backend.backend() == "jax":
    keras.distribution.set_distribution(keras.distribution.DataParallel())
    model = new_model()
    results["parallel"] = fit(shuffled(last="pad"), epochs=2, validation_data=unweighted)
    results["parallel error"] = model.evaluate(unweighted, verbose=0, return_dict=True)["mae"]
print(json.dumps(results))
