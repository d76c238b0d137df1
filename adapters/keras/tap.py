"""Stands in for ``model.train_function`` for one call at a time.

``fit`` looks that attribute up at every step, just after ``on_train_batch_begin``. Ending the
step here rather than in ``on_train_batch_end`` has three gains: Keras need not wait for the device
to make floats of the logs, an error in the step is seen, and other callbacks find no hook.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

from .backends.base import Feed, State
from .hooks import Seen
from .recorder import Recorder
from .sampled_step import SampledStep
from .sampling import SampledFit, Shown

# A sample that lies deeper in an execution waits for the next one, rather than repeat many batches.
_PREVIEW_REACH = 8


class Tap:
    """Serves all of our callbacks on a model, since a step can run only once."""

    def __init__(self, fit: SampledFit, function: Any) -> None:
        self._model, self._backend, self._function = fit.model, fit.backend, function
        self._attributes = vars(fit.model)
        self._history: Any = None
        self._fit = fit
        self._fits: tuple[SampledFit, ...]
        self._fits = self._alone = (fit,)
        self._state: State = None

    def arm(self) -> "Tap":
        """Stand in for the next call, or join a tap that does. Give the tap to arm next time."""
        attributes = self._attributes
        function = attributes.get("train_function")
        if function is self._function:
            if function is not None:
                self._fits, self._history = self._alone, attributes.get("history")
                attributes["train_function"] = self
            return self
        if not isinstance(function, Tap):
            return Tap(self._fit, function).arm()
        if function._history is attributes.get("history") and self._fit not in function._fits:
            function._fits += self._alone
            return self
        function.disarm()
        return self.arm()

    def disarm(self) -> None:
        if self._attributes.get("train_function") is self:
            self._attributes["train_function"] = self._function

    def __call__(self, *arguments: Any) -> Any:
        self.disarm()
        for fit in self._fits:
            fit.unseen = None
        # Each fit gives the model a new history, so ours has then died between two hooks.
        if self._attributes.get("history") is not self._history:
            return self._function(*arguments)
        fit, most = self._fit, self._model.steps_per_execution
        monitor, is_stateless = fit.monitor, self._backend.is_stateless
        self._state = arguments[0] if is_stateless else None
        try:
            is_idle = monitor.step + 1 < monitor.next_due and fit.done + 1 != fit.length
            if most != 1:
                logs = self._steps(arguments[-1], most)
            elif is_idle and self._fits is self._alone:
                logs, seen = self._run(arguments[-1])
                fit.done += 1
                monitor.step += 1
                if fit.records:
                    fit.track(logs, seen)
            else:
                logs = self._step(arguments[-1])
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

    def _step(self, feed: Feed) -> Any:
        is_sampled = False
        for fit in self._fits:
            fit.begin()
            is_sampled = is_sampled or fit.wants_sample()
        if is_sampled and not self._recorder.obstacle:
            return self._sample(self._backend.take(feed, 1)[0])
        logs, seen = self._run(feed)
        return self._end(logs, seen)

    def _steps(self, feed: Feed, most: int) -> Any:
        """An execution in which a sample falls is run batch by batch."""
        recorder, fit = self._recorder, self._fits[0]
        count, feed = self._backend.measure(feed, most)
        if count is None and fit.length is not None and fit.done + most <= fit.length:
            count = most
        previewed = 0
        if recorder.rehearses and self._backend.is_stateless and not recorder.obstacle:
            batches, feed = self._backend.peek(feed, most)
            previewed = self._preview(batches, count or most)
        elif (recorder.is_always_full or self._foresees(most, most)) and not recorder.obstacle:
            return [self._begin_and_sample(b) for b in self._backend.take(feed, most)][-1]
        before = recorder.batches_applied() if count is None else 0
        logs, seen = self._run(feed)
        if count is None:
            count = min(recorder.batches_applied() - before, most) or most
        if count == previewed:
            self._backend.hand_back(self._model, self._state)
            return logs
        for fit in self._fits:
            fit.begin(count - previewed)
        return self._end(logs, seen)

    def _preview(self, batches: Iterator[Any], count: int) -> int:
        """Run an execution's first batches on a copy of the state, as far as samples are due.

        JAX's loop rounds differently from single steps, so the real execution must stay whole.
        """
        real, done = self._state, 0
        try:
            while done < count and self._foresees(count - done, _PREVIEW_REACH):
                self._state = self._state if done else self._backend.copy(real)
                self._begin_and_sample(next(batches))
                done += 1
        finally:
            self._state = real
        return done

    def _foresees(self, count: int, reach: int) -> bool:
        return any(fit.foresees_sample(count, reach) for fit in self._fits)

    def _begin_and_sample(self, batch: Any) -> Any:
        for fit in self._fits:
            fit.begin()
        return self._sample(batch)

    def _sample(self, batch: Any) -> Any:
        step = SampledStep(self._fits, self._recorder, self._state, batch)
        with step.watching():
            logs, seen = self._run(self._backend.feed(batch), is_sampled=True)
        return self._end(logs, seen, step.finish(seen))

    @cached_property
    def _recorder(self) -> Recorder:
        return Recorder.of(self._model, self._backend, self._function)

    def _run(self, feed: Feed, *, is_sampled: bool = False) -> tuple[Any, Seen | None]:
        records = False
        for fit in self._fits:
            records = records or fit.records
        if not records:
            logs, self._state = self._backend.call(self._function, self._state, feed)
            return logs, None
        recorder = self._recorder
        logs, self._state, seen = recorder.run(self._state, feed, is_sampled)
        if seen is None or recorder.hooks.error is not None:
            self._report(recorder)
        return logs, seen

    def _report(self, recorder: Recorder) -> None:
        error, recorder.hooks.error = recorder.hooks.error, None
        if error is None:
            reason = recorder.obstacle or "Keras did not run its train_step as usual"
        else:
            reason = recorder.obstacle = f"reading its step failed with {error!r}"
        for fit in self._fits:
            if error is not None:
                with fit.monitor.guard("Looking into the training step failed"):
                    raise error
            fit.go_blind(f"the model cannot be looked into, as {reason}")

    def _end(self, logs: Any, seen: Seen | None, shown: Shown | None = None) -> Any:
        self._backend.hand_back(self._model, self._state)
        for fit in self._fits:
            fit.end_recorded(logs, self._state, seen, shown)
        return logs
