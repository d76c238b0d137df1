"""The writer under real fits."""

import json
from pathlib import Path

from support.events import Run
from support.processes import run_script

CRASH_THEN_FIT = """
import json, sys, threading, time, warnings
import keras, numpy as np
from support.events import Run
from trainvitals.adapters.keras import VitalsCallback
from trainvitals.callbacks import VitalsWarning

warnings.simplefilter("error", VitalsWarning)

class Crash(keras.callbacks.Callback):
    def on_train_batch_begin(self, batch, logs=None):
        if batch == 3:
            raise KeyboardInterrupt

def vitals(folder):
    return VitalsCallback(folder, scalars_every=1, memory_every=None, strict=True)

def fit(*callbacks):
    try:
        model.fit(np.eye(5), np.arange(5.0), batch_size=1, verbose=0, callbacks=list(callbacks))
    except KeyboardInterrupt as error:
        sys.last_value = error  # As a notebook does, which keeps the fit's frames alive.

def steps(folder):
    return Run(folder).steps("metrics/train_loss")

model = keras.Sequential([keras.Input((5,)), keras.layers.Dense(1)])
model.compile("sgd", "mse")
same = vitals("same")
fit(same, Crash())
time.sleep(1)
after_crash = steps("same")
fit(same)
fit(vitals("abandoned"), Crash())
fit(vitals("next"))
print(json.dumps({"after_crash": after_crash, "next": steps("next"), "same": steps("same")}))
"""


def test_a_crashed_keras_fit_is_complete_and_the_next_works():
    """Keras calls no hook after an exception, so nothing closes the writer."""
    seen = json.loads(run_script(CRASH_THEN_FIT, Path.cwd(), KERAS_BACKEND="jax").stdout)
    assert seen["after_crash"] == Run("abandoned").steps("metrics/train_loss") == [1, 2, 3]
    assert seen["next"] == [1, 2, 3, 4, 5]
    assert seen["same"] == list(range(1, 9))
