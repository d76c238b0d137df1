"""Takes the loss, the learning rates and the gradients out of a real training step.

Keras shows a callback none of them, so for the length of a step the loss tracker's
``update_state`` and each optimizer's ``apply`` are wrapped. A traced step runs those wrappers only
once, so it must return what they saw. It is traced twice for that: a light version returns a few
numbers, and a full one, for sampled steps, returns the gradients too. Both live on the model's
own ``train_function``, which they stand in for, so they last until the model is compiled again.
"""

import threading
from collections.abc import Callable, Mapping, Sequence
from types import SimpleNamespace
from typing import Any, TypedDict

import keras

from trainvitals.callbacks import tags

from . import anatomy, internals
from .backends.base import Backend, Feed, State
from .patches import Patches

_KEY = "trainvitals"


class Update(TypedDict, total=False):
    """One call of an optimizer. It is a plain dict, so that a compiled function can return it."""

    rates: dict[str, Any]
    #: The loss scale, where there is one.
    scale: Any
    #: By place in `Recorder.variables`. They carry the loss scale unless they are accumulated.
    gradients: dict[int, Any]


class Seen(TypedDict, total=False):
    """What one step showed. The key of an update is its number and its optimizer's name."""

    losses: dict[str, Any]
    updates: dict[str, Update]
    #: The sum of `anatomy.sentinel` after the step.
    sentinel: Any


def optimizer_of(update_key: str) -> str:
    return update_key.partition(" ")[2]


class Recorder:
    """Runs the steps of one compiled model.

    Attributes:
        optimizers: By name.
        variables: Each variable that an optimizer was given.
        obstacle: Why steps cannot be looked into, if they cannot.
        error: What went wrong in a wrapper, which must not raise into the step.
        on_update: In an eager step, gets each update before the optimizer acts on it.
    """

    def __init__(self, model: Any, backend: Backend, function: Any) -> None:
        self._model, self._backend, self._function = model, backend, function
        self.optimizers = anatomy.optimizers(model)
        self.variables: list[Any] = []
        self.obstacle = backend.obstacle(model)
        self.error: Exception | None = None
        self.on_update: Callable[[str, Update], None] | None = None
        self.is_eager = backend.is_eager(model)
        if backend.traces and not getattr(function, "__module__", "").startswith("keras."):
            self.obstacle = "its train_function has been replaced"
        self._sentinel = anatomy.sentinel(model)
        self._places: dict[int, int] = {}
        self._traced: dict[bool, Any] = {}
        self._is_always_full = False
        self._with_gradients = self._with_rates = False
        # tf.distribute traces each replica in a thread of its own.
        self._local: Any = threading.local() if backend.traces else SimpleNamespace()
        self._patches = Patches([*self._wrap_trackers(), *self._wrap_optimizers()])

    @classmethod
    def of(cls, model: Any, backend: Backend, function: Any) -> "Recorder":
        attributes = getattr(function, "__dict__", {})
        recorder: Recorder | None = attributes.get(_KEY)
        if recorder is None or recorder._function is not function:  # functools.wraps copies it.
            recorder = attributes[_KEY] = cls(model, backend, function)
        return recorder

    def run(
        self, state: State, feed: Feed, *, full: bool = False, rates: bool = True
    ) -> tuple[Any, State, Seen | None]:
        """Run one execution, or one batch if ``full``. Return its logs, state and recording."""
        if self.obstacle:
            return (*self.call(self._function, state, feed), None)
        self._with_rates = rates or not self.is_eager
        if not self._backend.traces:
            self._with_gradients = full
            seen = self._begin()
            try:
                with self._patches:
                    logs = self._function(feed)
            finally:
                self._local.seen = None
            self._note_sentinel(seen, None)
            return logs, None, seen
        self._with_gradients = full = full or self._is_always_full
        function = self._traced.get(full) or self._prepare(full)
        with self._patches:
            logs, state = self.call(function, state, feed)
        return logs, state, logs.pop(_KEY, None) if isinstance(logs, dict) else None

    def call(self, function: Any, state: State, feed: Feed) -> tuple[Any, State]:
        if self._backend.is_stateless:
            logs, state = function(state, feed)
            return logs, state
        return function(feed), None

    def _prepare(self, full: bool) -> Any:
        """Have Keras build its function around our step, just as it built its own."""
        model, train_step, is_stateless = (
            self._model,
            self._model.train_step,
            self._backend.is_stateless,
        )

        def recording_step(*arguments: Any) -> Any:
            seen = self._begin()
            try:
                result = train_step(*arguments)
            finally:
                self._local.seen = None
            if full and model.steps_per_execution == 1 and self._backend.draws_unseeded():
                self._is_always_full = True
            logs, state = result if is_stateless else (result, None)
            self._note_sentinel(seen, state)
            if logs is None or isinstance(logs, Mapping):
                logs = {**(logs or {}), _KEY: seen}
            return (logs, state) if is_stateless else logs

        replaced = {"train_step": recording_step, "train_function": None}
        if full:
            replaced["steps_per_execution"] = 1  # type: ignore[assignment]
        with Patches((model, name, value) for name, value in replaced.items()):
            model.make_train_function(force=True)
            self._traced[full] = model.train_function
        return self._traced[full]

    def _begin(self) -> Seen:
        seen: Seen = {"losses": {}, "updates": {}}
        self._local.seen, self._local.trace = seen, self._backend.trace()
        return seen

    def _note_sentinel(self, seen: Seen, state: State) -> None:
        if self._sentinel is not None:
            try:
                seen["sentinel"] = self._backend.total(self._model, self._sentinel, state)
            except Exception as error:
                self.error = error

    def _before(self, owner: Any, method: str, note: Callable[..., None]) -> tuple[Any, str, Any]:
        original = getattr(owner, method)

        def wrapper(*args: Any, **kwargs: Any) -> Any:
            seen = getattr(self._local, "seen", None)
            if seen is not None and self._backend.trace() == self._local.trace:
                try:
                    note(seen, *args, **kwargs)
                except Exception as error:
                    self.error = error
            return original(*args, **kwargs)

        return owner, method, wrapper

    def _wrap_trackers(self) -> list[tuple[Any, str, Any]]:
        def wrap(tracker: Any) -> tuple[Any, str, Any]:
            name = tracker.name

            def note(seen: Seen, values: Any, sample_weight: Any = None) -> None:
                seen["losses"][name] = values

            return self._before(tracker, "update_state", note)

        is_custom = anatomy.overrides(self._model, "train_step")
        return [
            wrap(metric)
            for metric in self._model.metrics
            if type(metric) is keras.metrics.Mean
            and ("loss" in metric.name if is_custom else metric.name == "loss")
        ]

    def _wrap_optimizers(self) -> list[tuple[Any, str, Any]]:
        def wrap(name: str, optimizer: Any) -> tuple[Any, str, Any]:
            is_scaled = hasattr(optimizer, "inner_optimizer") or bool(optimizer.loss_scale_factor)

            def note(seen: Seen, grads: Any, trainable_variables: Any = None) -> None:
                key = f"{len(seen['updates']):04} {name}"
                update = seen["updates"][key] = {}
                if is_scaled:
                    update["scale"] = optimizer.scale_loss(1.0)
                if self._with_rates:
                    update["rates"] = _learning_rates(optimizer)
                if self._with_gradients:
                    given = trainable_variables or internals.optimized_variables(optimizer)
                    update["gradients"] = self._gradients(optimizer, grads, given, update)
                    if self.on_update is not None:
                        self.on_update(name, update)
                        del update["gradients"]

            def note_stateless(
                seen: Seen, optimizer_variables: Any, grads: Any, trainable_variables: Any
            ) -> None:
                values = list(zip(optimizer.variables, optimizer_variables, strict=True))
                with keras.StatelessScope(values):
                    note(seen, grads)

            if self._backend.is_stateless:
                return self._before(optimizer, "stateless_apply", note_stateless)
            return self._before(optimizer, "apply", note)

        return [wrap(name, optimizer) for name, optimizer in self.optimizers.items()]

    def _gradients(
        self, optimizer: Any, gradients: Sequence[Any], variables: Sequence[Any], update: Update
    ) -> dict[int, Any]:
        recorded = {}
        workers = anatomy.innermost(optimizer)
        for gradient, variable in zip(gradients, variables, strict=True):
            if getattr(variable, "overwrite_with_gradient", False):
                continue  # Float8 training passes new values this way, not gradients.
            if id(variable) not in self._places:
                self._places[id(variable)] = len(self.variables)
                self.variables.append(variable)
            if gradient is not None:
                gradient = self._backend.gradient(gradient)
            if gradient is not None and accumulates(optimizer):
                gradient = _accumulated(gradient, variable, workers, update.get("scale"))
            recorded[self._places[id(variable)]] = gradient
        return recorded


def accumulates(optimizer: Any) -> bool:
    return any(worker.gradient_accumulation_steps for worker in anatomy.innermost(optimizer))


def _accumulated(gradient: Any, variable: Any, workers: Sequence[Any], scale: Any) -> Any:
    """The unscaled mean over the batches of an update, which is right on its last batch."""
    if scale is not None:
        gradient = keras.ops.divide(gradient, scale)
    for worker in workers:
        earlier = internals.accumulated_gradient(worker, variable)
        if earlier is not None:
            return (earlier.value + gradient) / worker.gradient_accumulation_steps
    return gradient


def _learning_rates(optimizer: Any) -> dict[str, Any]:
    # A MultiOptimizer has no rate, and no workers until its first update.
    workers = [each for each in anatomy.innermost(optimizer) if not hasattr(each, "optimizers")]
    rates: dict[str, Any] = {}
    for worker in workers:
        name = tags.distinct(worker.name, rates) if len(workers) > 1 else ""
        rates[name] = keras.ops.multiply(worker.learning_rate, 1.0)  # A copy, not the variable.
    return rates
