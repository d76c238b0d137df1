"""Stands in for ``model.test_function`` for one call, to see a real validation batch."""

from typing import Any

from .forward import ForwardPass
from .sampling import SampledFit


def arm(fit: SampledFit) -> None:
    model, backend = fit.model, fit.backend
    attributes = vars(model)
    function: Any = attributes.get("test_function")

    def tap(*arguments: Any) -> Any:
        attributes["test_function"] = function
        if not fit.monitor.wants("valid_batch"):  # Its fit has died meanwhile.
            return function(*arguments)
        *state, feed = arguments
        batches, feed = backend.peek(feed, model.steps_per_execution)
        batch, forward = backend.whole(model, next(batches)), ForwardPass(model, backend, ())
        with fit.monitor.guard("Predicting on a validation batch failed"):
            forward.rehearse(state[0] if state else None, batch, training=False)
        fit.offer_batch("valid_batch", batch, forward.prediction)
        fit.monitor.serve_between_steps()
        return function(*state, feed)

    if function is not None:
        attributes["test_function"] = tap
