"""The two callbacks. Keras's hooks only open and close a fit, and arm the tap for each step."""

import threading
from collections.abc import Mapping
from typing import Any

import keras

from trainvitals.callbacks.base import CallbackBase
from trainvitals.callbacks.options import MemoryOptions, VitalsOptions

from . import anatomy, internals
from .backends import current_backend
from .fit import Fit
from .sampling import SampledFit
from .tap import Tap

Logs = Mapping[str, Any] | None


class KerasCallback(CallbackBase, internals.Keras2Hooks, keras.callbacks.Callback):
    """Serves ``fit``, and as well as it can a loop that calls the hooks itself."""

    # Keras may then go on calling every callback's on_train_batch_end from a thread pool, which
    # keeps it from waiting for the device at each step.
    async_safe = True

    _fit: Fit | None = None
    _tap: Tap | None = None
    #: The first batch of the running execution, and the thread that runs it.
    _running: tuple[int, int] | None = None
    #: The last batch and the logs of the execution that ended last.
    _ended: tuple[int, Logs] = (-1, None)
    _epoch_starts: Mapping[int, int] = {}

    def on_train_begin(self, logs: Logs = None) -> None:
        self._leave(RuntimeError("the last fit never ended"))

    def on_epoch_begin(self, epoch: int, logs: Logs = None) -> None:
        # Only now is it known whether the fit resumes an earlier one.
        if self._fit is None:
            self._enter(epoch)
        self._epoch_starts = {**self._epoch_starts, epoch: self._monitor.step}

    def on_train_batch_begin(self, batch: int, logs: Logs = None) -> None:
        self._settle()
        fit = self._fit if self._fit is not None and self._monitor.is_open else self._enter(0)
        self._tap = Tap.arm(fit) if isinstance(fit, SampledFit) else None
        self._running = batch, threading.get_ident()

    def on_train_batch_end(self, batch: int, logs: Logs = None) -> None:
        self._ended = batch, logs
        running = self._running
        if running is not None and running[1] == threading.get_ident():
            self._settle()

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        if isinstance(self._fit, SampledFit):
            self._settle()
        self._running = None  # In tf_keras, a batch that began and did not end never came.
        if self._fit is not None:
            self._fit.end_epoch(logs or {})
            self._epoch_starts = {**self._epoch_starts, epoch + 1: self._monitor.step}

    def on_train_end(self, logs: Logs = None) -> None:
        self._settle()
        self._leave()

    def _settle(self) -> None:
        """Count the running execution, unless the tap has."""
        running, tap, fit = self._running, self._tap, self._fit
        self._running = self._tap = None
        if running is None or fit is None or not (tap is None or tap.is_armed):
            return
        if tap is not None:
            tap.disarm()
        last, logs = self._ended
        self._ended = -1, None
        count = max(last - running[0] + 1, 1)
        fit.pass_unseen(count, logs if last >= running[0] else None)

    def _enter(self, epoch: int) -> Fit:
        model = internals.unsynced_model(self)
        length = (self.params or {}).get("steps")
        resumed_at = self._resumed_at(model, epoch, length)
        backend, networks = current_backend(), anatomy.networks(model)
        monitor = self._open(backend.kernels(), list(networks), resumed_at=resumed_at)
        cadences = [writer.every for writer in self._options.get("writers", ())]
        by_epoch = any(every == "epoch" for every in [*cadences, *self._options.values()])
        self._fit = SampledFit(monitor, model, length, backend, networks, by_epoch)
        return self._fit

    def _resumed_at(self, model: Any, epoch: int, length: int | None) -> int | None:
        """The last step before ``epoch``, unless that is where this callback stands anyway."""
        if not epoch:
            self._epoch_starts = {}
            return None
        step = self._epoch_starts.get(epoch, epoch * length if length else None)
        if step is None and getattr(model, "optimizer", None) is not None:
            step = int(internals.batch_counter(anatomy.innermost(model.optimizer)[0]).numpy())
        return None if step == self._monitor.step else step

    def _leave(self, error: BaseException | None = None) -> None:
        fit, tap = self._fit, self._tap
        self._fit = self._tap = self._running = None
        if tap is not None:
            tap.disarm()
        if fit is not None:
            fit.close(error)


class VitalsCallback(VitalsOptions, KerasCallback):
    """Fills TensorBoard from ``model.fit``, and says what is wrong with the run and where.

    >>> import numpy as np
    >>> model = keras.Sequential([keras.Input([4]), keras.layers.Dense(1)])
    >>> model.compile("sgd", "mse")
    >>> vitals = VitalsCallback("runs/keras")
    >>> _ = model.fit(np.eye(4), np.ones(4), callbacks=[vitals], verbose=0)
    >>> vitals.findings
    []
    """


class MemoryCallback(MemoryOptions, KerasCallback):
    """Finds memory leaks during ``model.fit``. It compiles nothing, and reads no tensor.

    >>> import numpy as np
    >>> model = keras.Sequential([keras.Input([4]), keras.layers.Dense(1)])
    >>> model.compile("sgd", "mse")
    >>> memory = MemoryCallback("runs/keras-memory")
    >>> _ = model.fit(np.eye(4), np.ones(4), callbacks=[memory], verbose=0)
    >>> memory.findings
    []
    """
