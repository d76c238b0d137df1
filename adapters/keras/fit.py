"""One callback's view of one fit: it counts the steps, and offers their data to the Monitor."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from trainvitals.callbacks.monitor import Monitor
from trainvitals.callbacks.needs import Kind

from .unseen import BatchEnds

_MOST_ENTRIES = 100


class Fit:
    """What any fit gives, also when its steps cannot be looked into.

    Attributes:
        length: The batches in an epoch, where that is known.
        done: The batches of this epoch so far.
        unseen: The batch that has begun and the thread that began it, until the batch is counted.
    """

    #: Why steps may pass by with nothing but their logs.
    UNSEEN = "the callback's hooks are called by a loop other than model.fit"

    def __init__(self, monitor: Monitor, model: Any, length: int | None) -> None:
        self.monitor, self.model = monitor, model
        self.length = length
        self.done = 0
        self.unseen: tuple[int, int] | None = None
        self.batch_ends = BatchEnds()
        self._is_blind = self._is_in_step = False

    @property
    def batches_per_execution(self) -> int:
        return int(self.model.steps_per_execution)

    def begin(self, count: int = 1) -> None:
        """Begin a step that is the last of ``count`` batches."""
        self.done += count
        self._is_in_step = True
        self.monitor.begin_step(self.monitor.step + count, ends_epoch=self.done == self.length)

    def withdraw(self) -> None:
        """Take back a step that began and will not end."""
        if self._is_in_step:
            self._is_in_step = False
            self.done -= 1
            self.monitor.withdraw_step()

    def end(self) -> None:
        self._is_in_step = False
        self.monitor.end_step()
        self._stop_if_asked()

    def pass_unseen(self, count: int, logs: Mapping[str, Any] | None) -> None:
        """Count batches of which there is nothing but the logs."""
        self.begin(count)
        self.go_blind(self.UNSEEN)
        self.offer_weights()
        loss = logs.get("loss") if logs else None
        self.monitor.track("train_loss", loss)
        self.offer_losses({} if loss is None else {"loss": loss})
        self.monitor.offer("learning_rates", self._learning_rates)
        self.end()

    def go_blind(self, reason: str) -> None:
        if self._is_blind:
            return
        self._is_blind = True
        message = (
            "Gradients, activations, update ratios and images are not logged, and "
            "metrics/train_loss is the loss in Keras's logs, usually a running mean over the "
            f"epoch: {reason}."
        )
        kinds: tuple[Kind, ...] = (
            *("inputs", "activations", "gradients", "old_weights"),
            *("train_batch", "valid_batch"),
        )
        for kind in kinds:
            self.monitor.unavailable(kind, message)
        if self.monitor.needs("metrics"):
            self.monitor.say(message)

    def offer_losses(self, losses: Mapping[str, Any]) -> None:
        main = "loss" if "loss" in losses else "total_loss"
        # The prefix keeps a batch's figure apart from the epoch's mean of the same name.
        named = {f"train_{'loss' if n == main else n}": loss for n, loss in losses.items()}
        self.monitor.offer("metrics", lambda: named)

    def offer_weights(self) -> None:
        """Offer the weights between steps."""

    def end_epoch(self, logs: Mapping[str, Any]) -> None:
        self.length = self.length or self.done
        self.done = 0
        metrics = self._numbers(logs) if self.monitor.needs("epoch_metrics") else {}
        self.monitor.end_epoch(metrics, self.offer_weights)
        self._stop_if_asked()

    def close(self, error: BaseException | None = None) -> None:
        self.monitor.close(error)

    def _learning_rates(self) -> dict[str, Any]:
        return {}

    def _stop_if_asked(self) -> None:
        if self.monitor.should_stop:
            self.model.stop_training = True

    def _numbers(self, logs: Mapping[str, Any]) -> dict[str, float]:
        """A metric with one value for each class gives one curve for each."""
        numbers = {}
        for name, value in logs.items():
            with self.monitor.guard(f"Reading the metric {name} failed"):
                values = np.asarray(value)
                if values.dtype.kind in "OSU" or values.size > _MOST_ENTRIES:
                    self.monitor.say(
                        f"The metric {name} is not logged: only numbers, and arrays of up to "
                        f"{_MOST_ENTRIES} of them, make curves."
                    )
                    continue
                for index in np.ndindex(values.shape):
                    suffix = "/" + "_".join(map(str, index)) if values.size > 1 else ""
                    numbers[name + suffix] = float(values[index])
        return numbers
