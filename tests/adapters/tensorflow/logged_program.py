"""Everything that needs a process with the allocator's log on. It prints its results as JSON."""

import json
import os
import sys
import warnings
from pathlib import Path

from trainvitals.adapters.tensorflow import TimelineWriter, record_memory, vlog
from trainvitals.callbacks.timeline import capture_stderr, peak_memory

assert "tensorflow" not in sys.modules
vlog()

import keras  # noqa: E402
import numpy as np  # noqa: E402
import tensorflow as tf  # noqa: E402

from trainvitals.adapters.keras import VitalsCallback  # noqa: E402

results = {}


def record(name, work):
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        with record_memory() as timeline:
            kept = work()
    results[name] = {
        "peak": timeline.peak_bytes,
        "complete": timeline.complete,
        "names": [row.name.partition("(")[0] for row in timeline.at_peak],
        "warnings": [str(each.message) for each in said if each.filename == "trainvitals"],
    }
    return kept


def three(value):
    a = tf.fill([1000, 1000], value)
    return a, tf.cos(a), tf.sin(a)


def fit(writers, *callbacks):
    keras.utils.set_random_seed(0)
    layers = [
        keras.layers.Dense(5000, name="wide"),
        keras.layers.Dropout(0.1),
        keras.layers.Dense(1),
    ]
    model = keras.Sequential([keras.Input([2]), *layers])
    model.compile("sgd", "mse", jit_compile=False)
    x = np.linspace(-1, 1, 1000, dtype="float32").reshape(-1, 2) / 100
    vitals = (
        [VitalsCallback(f"run{len(callbacks)}", writers=writers, strict=True)] if writers else []
    )
    model.fit(x, x[:, :1], batch_size=100, verbose=0, callbacks=[*vitals, *callbacks])
    return model.get_weights()


graph, one = tf.function(three), tf.constant(1.0)
record("traced inside", lambda: graph(one))
earlier = [graph(one), tf.ones([500, 500])]
record("function", lambda: (earlier.clear(), os.write(2, b"the user's own words\n"), graph(one)))
record("eager", lambda: three(one) and None)
held = record("eager, kept", lambda: three(one))
record("nothing", lambda: None)
with capture_stderr() as outer:
    record("nested", lambda: graph(one))
results["outer peak"] = peak_memory(outer)
Path("real.log").write_text(outer.getvalue())

with tf.Graph().as_default(), tf.compat.v1.Session() as session:
    value = tf.compat.v1.placeholder(tf.float32, [])
    outputs = three(value)
    record("session", lambda: session.run(outputs, {value: 1.0}))

writer = TimelineWriter(3)
results["identical"] = all(map(np.array_equal, fit([writer]), fit([])))
results["step peak"] = writer.timeline.peak_bytes
print(json.dumps(results), flush=True)


def fail(batch, logs):
    if batch == 1:
        raise ValueError("raised between steps")


fit([TimelineWriter(2)], keras.callbacks.LambdaCallback(on_train_batch_begin=fail))
