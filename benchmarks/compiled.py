"""Keras's compiled kernels on ResNet-50's shapes, beside NumPy reading the same CPU tensors.

Accelerators use the compiled ones. The first sample compiles them, and no later one should.
"""

from comparison import compare, cpu_seconds, in_each

from trainvitals.callbacks import Need


def measure(framework: str) -> None:
    import keras

    from trainvitals.adapters.keras.backends import current_backend

    kind, need = type(current_backend().kernels()), Need("weights", histogram=True)
    model = keras.applications.ResNet50(weights=None)
    tensors = {variable.path: variable.value for variable in model.trainable_variables}

    def sample(is_compiled: bool) -> None:
        kernels = kind(compiled_everywhere=is_compiled)
        pending = kernels.reduce(tensors, need)
        pending.finish(kernels.transfer(pending.arrays))

    print(f"{framework}: the first compiled sample takes {cpu_seconds(lambda: sample(True)):.1f} s")
    compare("Later ones", {"NumPy": lambda: sample(False), "compiled": lambda: sample(True)}, 3)


if __name__ == "__main__":
    in_each(["keras-jax", "keras-tensorflow"], measure, "Histograms of all ResNet-50 weights")
