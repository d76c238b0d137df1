"""The contract's runs in Keras, on the backend that KERAS_BACKEND names."""

import keras
from keras import layers

from contracts import tiny
from trainvitals.adapters.keras import MemoryCallback, VitalsCallback


def fit(dropout, callbacks):
    keras.utils.set_random_seed(0)
    model = keras.Sequential(
        [
            keras.Input((6, 6, 1)),
            layers.Flatten(name="flatten"),
            layers.Dense(8, use_bias=False, name="hidden"),
            layers.BatchNormalization(epsilon=tiny.EPSILON, name="norm"),
            layers.ReLU(name="relu"),
            layers.Dropout(dropout, name="dropout"),
            layers.Dense(3, name="head"),
        ],
        name="net",
    )
    for variable, value in zip(model.trainable_weights, tiny.WEIGHTS.values(), strict=True):
        variable.assign(value.T)
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.SGD(tiny.RATE), loss)
    data = tiny.IMAGES[..., None], tiny.LABELS
    options = {"batch_size": tiny.BATCH, "epochs": tiny.EPOCHS, "shuffle": False, "verbose": 0}
    model.fit(*data, validation_data=data, callbacks=callbacks, **options)
    return [keras.ops.convert_to_numpy(variable) for variable in model.variables]


if __name__ == "__main__":
    tiny.run_all(fit, VitalsCallback, MemoryCallback)
