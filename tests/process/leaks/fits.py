"""Real fits, with and without a planted leak: ``python fits.py FRAMEWORK``.

It prints a line of JSON for each: its name, and the findings that were announced.
"""

import json
import sys
import tempfile

import numpy as np

ROWS, FEATURES, BATCH = 1600, 64, 16  # 100 steps an epoch.
X = np.random.default_rng(0).normal(size=(ROWS, FEATURES)).astype("float32")


def lightning_fit(callbacks, epochs, leak):
    import lightning
    import torch
    from torch.utils.data import DataLoader

    class Net(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(FEATURES, 500)
            self.outputs, self.predictions = [], []

        def training_step(self, batch):
            logits = self.layer(batch)
            if leak == "training":
                self.outputs.append(logits.detach())  # keeps: lightning training
            self.log("loss", loss := logits.square().mean(), on_epoch=True)
            return loss

        def validation_step(self, batch):
            if leak == "validation":
                self.predictions.append(self.layer(batch))  # keeps: lightning validation

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters())

    trainer = lightning.Trainer(
        max_epochs=epochs, accelerator="cpu", callbacks=callbacks, enable_checkpointing=False
    )
    trainer.fit(net := Net(), DataLoader(X, BATCH), DataLoader(X[: 10 * BATCH], BATCH))
    return net


def fastai_fit(callbacks, epochs, leak):
    import torch
    from fastai.basics import Callback, DataLoader, DataLoaders, Learner, MSELossFlat

    class Keeper(Callback):
        def __init__(self):
            self.outputs, self.predictions = [], []

        def after_pred(self):
            if leak == "training" and self.training:
                self.outputs.append(self.pred.detach())  # keeps: fastai training
            if leak == "validation" and not self.training:
                self.predictions.append(self.pred)  # keeps: fastai validation

    pairs = [(row, torch.zeros(500)) for row in torch.from_numpy(X)]
    loaders = DataLoaders(DataLoader(pairs, BATCH), DataLoader(pairs[: 10 * BATCH], BATCH))
    model = torch.nn.Linear(FEATURES, 500)
    learner = Learner(loaders, model, MSELossFlat(), cbs=[Keeper(), *callbacks])
    learner.fit(epochs)
    return model


def keras_fit(callbacks, epochs, leak):
    import keras

    class Keeper(keras.callbacks.Callback):
        def __init__(self):
            self.outputs, self.predictions = [], []

        def on_train_batch_end(self, batch, logs=None):
            if leak == "training":
                self.outputs.append(keras.ops.ones((BATCH, 500)))  # keeps: keras training

        def on_test_batch_end(self, batch, logs=None):
            if leak == "validation":
                self.predictions.append(keras.ops.ones((BATCH, 500)))  # keeps: keras validation

    model = keras.Sequential([keras.Input([FEATURES]), keras.layers.Dense(500)])
    model.compile("adam", "mse")
    y = np.zeros((ROWS, 500), "float32")
    validation = X[: 10 * BATCH], y[: 10 * BATCH]
    model.fit(X, y, BATCH, epochs, 0, [Keeper(), *callbacks], validation_data=validation)
    return model


def main(framework, *names):
    adapter = __import__(f"trainvitals.adapters.{framework}", fromlist=["*"])
    fit = globals()[f"{framework}_fit"]
    announced = []

    def make(*kinds):
        options = {"on_finding": announced.append, "strict": True}
        return [kind(tempfile.mkdtemp(dir="."), **options) for kind in kinds]

    def sweep():
        models = []
        for _ in range(5):
            models.append(fit(make(adapter.MemoryCallback), 1, None))

    runs = {
        "sweep": sweep,
        "healthy": lambda: fit(make(adapter.MemoryCallback, adapter.VitalsCallback), 21, None),
        "training": lambda: fit(make(adapter.MemoryCallback), 6, "training"),
        "validation": lambda: fit(make(adapter.VitalsCallback), 8, "validation"),
    }
    for name in names or runs:
        runs[name]()
        leaks = [f for f in announced if f.kind == "memory-leak"]
        found = [{"subject": f.subject, "message": f.message, **f.details} for f in leaks]
        print(f"\n{json.dumps([name, found])}", flush=True)
        announced.clear()


if __name__ == "__main__":
    main(*sys.argv[1:])
