"""Stands in for ``model.train_function`` for exactly one call.

``fit`` looks that attribute up at every step, just after ``on_train_batch_begin``. Ending the
step here rather than in ``on_train_batch_end`` has three gains: Keras need not wait for the device
to make floats of the logs, an error in the step is seen, and other callbacks find no hook.
"""

from contextlib import nullcontext
from typing import Any

from . import anatomy, internals
from .backends.base import Feed, State
from .forward import ForwardPass
from .recorder import Recorder, Update, optimizer_of
from .sampling import SampledFit, Shown


class Tap:
    """Serves all of our callbacks on a model, since a step can run only once.

    Attributes:
        is_armed: Whether it still waits for its call.
    """

    def __init__(self, fit: SampledFit) -> None:
        self._model, self._backend = fit.model, fit.backend
        self._attributes = vars(fit.model)
        self._function = self._attributes["train_function"]
        self._history = self._attributes.get("history")
        self._fits = [fit]
        self._state: State = None
        self.is_armed = True

    @classmethod
    def arm(cls, fit: SampledFit) -> "Tap | None":
        attributes = vars(fit.model)
        tap = attributes.get("train_function")
        if isinstance(tap, Tap):
            if not tap._is_stale() and fit not in tap._fits:
                tap._fits.append(fit)
                return tap
            tap.disarm()
        if attributes.get("train_function") is None:
            return None
        tap = attributes["train_function"] = cls(fit)
        return tap

    def disarm(self) -> None:
        if self._attributes.get("train_function") is self:
            self._attributes["train_function"] = self._function

    def __call__(self, *arguments: Any) -> Any:
        self.disarm()
        self.is_armed = False
        if self._is_stale():
            return self._function(*arguments)
        is_stateless = self._backend.is_stateless
        self._state = arguments[0] if is_stateless else None
        try:
            most = self._model.steps_per_execution
            logs = self._step(arguments[-1]) if most == 1 else self._steps(arguments[-1], most)
            return (logs, self._state) if is_stateless else logs
        except BaseException as error:
            for fit in self._fits:
                fit.withdraw()
            if not isinstance(error, self._backend.exhausted):
                self._backend.hand_back(self._model, self._state)
                for fit in self._fits:  # Keras calls no hook after an error.
                    fit.close(error)
            raise
        finally:
            self._state = None

    def _is_stale(self) -> bool:
        """Whether its fit died between two hooks. Each fit gives the model a new history."""
        return self._attributes.get("history") is not self._history

    def _step(self, feed: Feed) -> Any:
        is_sampled = False
        for fit in self._fits:
            fit.begin()
            is_sampled = is_sampled or fit.wants_sample()
        if is_sampled and self._is_open_to_view():
            return self._sample(self._backend.take(feed, 1)[0])
        return self._end(*self._run(feed))

    def _steps(self, feed: Feed, most: int) -> Any:
        """An execution in which a sample falls is run batch by batch."""
        if any(fit.foresees_sample(most) for fit in self._fits) and self._is_open_to_view():
            for batch in self._backend.take(feed, most):
                for fit in self._fits:
                    fit.begin()
                logs = self._sample(batch)
            return logs
        count, feed = self._backend.measure(feed, most)
        fit = self._fits[0]
        if count is None and fit.length is not None and fit.done + most <= fit.length:
            count = most
        before = self._batches_applied() if count is None else 0
        logs, seen = self._run(feed)
        if count is None:
            count = min(self._batches_applied() - before, most) or most
        for fit in self._fits:
            fit.begin(count)
        return self._end(logs, seen)

    def _batches_applied(self) -> int:
        """The one record of how many batches TensorFlow's compiled loop has found."""
        return max(map(anatomy.batches_applied, self._recorder().optimizers.values()), default=0)

    def _recorder(self) -> Recorder:
        return Recorder.of(self._model, self._backend, self._function)

    def _is_open_to_view(self) -> bool:
        return self._recorder().obstacle is None

    def _run(self, feed: Feed, *, full: bool = False) -> tuple[Any, Any]:
        records = rates = False
        for fit in self._fits:
            records = records or fit.records
            rates = rates or fit.monitor.wants("learning_rates")
        if not records:
            if not self._backend.is_stateless:
                return self._function(feed), None
            logs, self._state = self._function(self._state, feed)
            return logs, None
        recorder = self._recorder()
        rates = rates or self._model.steps_per_execution > 1
        logs, self._state, seen = recorder.run(self._state, feed, full=full, rates=rates)
        if seen is None or recorder.error is not None:
            self._report(recorder)
        return logs, seen

    def _report(self, recorder: Recorder) -> None:
        error, recorder.error = recorder.error, None
        if error is None:
            reason = recorder.obstacle or "Keras did not run its train_step as usual"
        else:
            reason = recorder.obstacle = f"reading its step failed with {error!r}"
        for fit in self._fits:
            if error is not None:
                with fit.monitor.guard("Looking into the training step failed"):
                    raise error
            fit.go_blind(f"the model cannot be looked into, as {reason}")

    def _sample(self, batch: Any) -> Any:
        fits, recorder = self._fits, self._recorder()
        whole = self._backend.whole(self._model, batch)
        for fit in fits:
            fit.offer_inputs(whole)
        listeners = [listener for fit in fits for listener in fit.listeners()]
        forward = ForwardPass(self._model, self._backend, listeners)
        watches = bool(listeners) or any(fit.monitor.wants("train_batch") for fit in fits)
        if watches and not recorder.is_eager:
            self._rehearse(forward, whole)

        updating = self._updating(recorder)
        waiting = recorder.optimizers.keys() - updating
        if updating or not recorder.optimizers:
            for fit in fits:
                fit.offer_old_weights(self._state)

        def offer(optimizer: str, update: Update) -> None:
            if optimizer in updating:
                for fit in fits:
                    fit.gradients.offer(recorder, optimizer, update)

        # An eager step may overwrite its gradients before it ends.
        recorder.on_update = offer if recorder.is_eager else None
        try:
            with forward.hooks() if watches and recorder.is_eager else nullcontext():
                logs, seen = self._run(self._backend.feed(batch), full=True)
        finally:
            recorder.on_update = None
        for key, update in sorted(seen["updates"].items()) if seen else ():
            if "gradients" in update:
                offer(optimizer_of(key), update)
                del update["gradients"]
        # Every run of a traced step does the same, but for accumulation.
        is_fixed = self._backend.traces and not (recorder.is_eager or self._model.run_eagerly)
        for fit in fits:
            if is_fixed and seen and not seen["updates"]:
                fit.miss_gradients()
            if not waiting or fit.gradients.has_any:
                fit.gradients.end_step(is_typical=is_fixed and not waiting)
        return self._end(logs, seen, (whole, forward.prediction))

    def _rehearse(self, forward: ForwardPass, batch: Any) -> None:
        try:
            forward.rehearse(self._state, batch)
        except Exception as error:
            for fit in self._fits:
                fit.fail_to_rehearse(error)

    def _updating(self, recorder: Recorder) -> set[str]:
        """The optimizers for which this batch completes an update."""

        def completes(worker: Any) -> bool:
            batches = worker.gradient_accumulation_steps
            if not batches:
                return True
            read = self._backend.reader(self._model, self._state)
            return bool((int(read(internals.batch_counter(worker))) + 1) % batches == 0)

        optimizers = recorder.optimizers.items()
        return {name for name, each in optimizers if all(map(completes, anatomy.innermost(each)))}

    def _end(self, logs: Any, seen: Any, shown: Shown | None = None) -> Any:
        self._backend.hand_back(self._model, self._state)
        for fit in self._fits:
            fit.end_recorded(logs, self._state, seen, shown)
        return logs
