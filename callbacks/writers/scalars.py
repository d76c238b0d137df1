"""Loss, metrics, learning rate and speed."""

from collections.abc import Iterator
from time import perf_counter

from .. import tags
from ..needs import Need
from ..records import Record, Scalar
from ..sample import Sample
from ..writer import Writer


class ScalarsWriter(Writer):
    """Writes the step's loss and metrics, the learning rates, and steps per second.

    Speed is wall-clock speed since the last sample, so validation and checkpoints lower it.
    """

    name = "scalars"
    needs = (Need("metrics"), Need("learning_rates"))
    every = 25
    _last: tuple[int, float]

    def start(self, sample: Sample) -> tuple[()]:
        self._last = sample.step, perf_counter()
        return ()

    def write(self, sample: Sample) -> Iterator[Record]:
        for name, value in sample.metrics.items():
            yield Scalar(tags.join("metrics", name), value)
        for name, rate in sample.learning_rates.items():
            yield Scalar(tags.join(tags.LEARNING_RATE, name), rate)
        (step, then), now = self._last, perf_counter()
        self._last = sample.step, now
        if sample.step > step and now > then:
            yield Scalar(tags.STEPS_PER_SECOND, (sample.step - step) / (now - then))


class EpochMetricsWriter(Writer):
    """Writes each epoch's metrics at its last step, under the framework's own names."""

    name = "epoch_metrics"
    needs = (Need("epoch_metrics"),)
    every = "epoch"

    def write(self, sample: Sample) -> Iterator[Record]:
        for name, value in sample.epoch_metrics.items():
            tag = tags.join("metrics", name)
            # That tag is each batch's own loss, which an epoch's mean must not be mixed into.
            yield Scalar(f"{tag}_epoch" if tag == tags.TRAIN_LOSS else tag, value)
