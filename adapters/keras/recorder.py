"""Takes the loss, the learning rates and the gradients out of a real training step.

Keras shows a callback none of them, so for the length of a step the loss tracker's
``update_state`` and each optimizer's ``apply`` are wrapped. A traced step runs those wrappers only
once, so it must return what they saw. It is traced twice for that: a light version returns a few
numbers, and a full one, for sampled steps, returns the gradients too. Both live on the model's
own ``train_function``, which they stand in for, so they last until the model is compiled again.
"""

from collections.abc import Mapping
from contextlib import nullcontext
from typing import Any

import keras

from . import anatomy
from .backends.base import Backend, Feed, State
from .hooks import Seen, StepHooks
from .patches import Patches

_KEY = "trainvitals"


class Recorder:
    """Runs the steps of one compiled model.

    Attributes:
        optimizers: By name.
        obstacle: Why steps cannot be looked into, if they cannot.
        is_always_full: Whether the graph holds random state, as with ``tf.random.normal``. Two
            graphs would draw the same numbers twice, so the full one then serves every step.
    """

    def __init__(self, model: Any, backend: Backend, function: Any) -> None:
        self._model, self._backend, self._function = model, backend, function
        self.optimizers = anatomy.optimizers(model)
        self.hooks = StepHooks(model, backend, self.optimizers)
        self.is_eager = backend.is_eager(model)
        self.is_always_full = False
        self.obstacle = backend.obstacle(model)
        if backend.traces and not getattr(function, "__module__", "").startswith("keras."):
            self.obstacle = "its train_function has been replaced"
        sentinel = anatomy.sentinel(model)
        self._sum_sentinel = None if sentinel is None else backend.summer(model, sentinel)
        self._skips_rates = self.is_eager and model.steps_per_execution == 1
        self._traced: dict[bool, Any] = {}

    @classmethod
    def of(cls, model: Any, backend: Backend, function: Any) -> "Recorder":
        attributes = getattr(function, "__dict__", {})
        recorder: Recorder | None = attributes.get(_KEY)
        if recorder is None or recorder._function is not function:  # functools.wraps copies it.
            recorder = attributes[_KEY] = cls(model, backend, function)
        return recorder

    def run(
        self, state: State, feed: Feed, full: bool, rates: bool
    ) -> tuple[Any, State, Seen | None]:
        """Run one execution, or one batch if ``full``. Give its logs, state and recording."""
        backend = self._backend
        if self.obstacle:
            return (*backend.call(self._function, state, feed), None)
        if not backend.traces:
            logs, seen = self.hooks.run(
                self._function, (feed,), full, rates or not self._skips_rates
            )
            self._note_sentinel(seen, None)
            return logs, None, seen
        if backend.graphs_hold_state and not self._traced and self._model.steps_per_execution == 1:
            full = True  # Whether one graph must serve all steps is known once it is traced.
        full = full or self.is_always_full
        logs, state = backend.call(
            self._traced.get(full) or self._prepare(full, state), state, feed
        )
        return logs, state, logs.pop(_KEY, None) if isinstance(logs, dict) else None

    def batches_applied(self) -> int:
        """The one record of how many batches TensorFlow's compiled loop has found."""
        return max(map(anatomy.batches_applied, self.optimizers.values()), default=0)

    def _prepare(self, full: bool, state: State) -> Any:
        """Have Keras build its function around our step, just as it built its own."""
        model, train_step, backend = self._model, self._model.train_step, self._backend

        def recording_step(*arguments: Any) -> Any:
            result, seen = self.hooks.run(train_step, arguments, full, True)
            self.is_always_full = self.is_always_full or (full and backend.has_random_state())
            logs, state = result if backend.is_stateless else (result, None)
            self._note_sentinel(seen, state)
            if logs is None or isinstance(logs, Mapping):
                logs = {**(logs or {}), _KEY: seen}
            return (logs, state) if backend.is_stateless else logs

        replaced: dict[str, Any] = {"train_step": recording_step, "train_function": None}
        if full:
            replaced["steps_per_execution"] = 1
        # On JAX it reads each variable's sharding, and in mid-epoch only the state has the values.
        values = backend.variables_in(model, state)
        scope = keras.StatelessScope(values) if values else nullcontext()
        with scope, Patches((model, name, value) for name, value in replaced.items()):
            model.make_train_function(force=True)
            self._traced[full] = model.train_function
        return self._traced[full]

    def _note_sentinel(self, seen: Seen, state: State) -> None:
        if self._sum_sentinel is not None:
            try:
                seen["sentinel"] = self._sum_sentinel(state)
            except Exception as error:
                self.hooks.error = error
