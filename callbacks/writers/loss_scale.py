"""The loss scale of mixed-precision training, and the updates that overflowed."""

from collections.abc import Iterator

from .. import tags
from ..needs import Need
from ..records import Record, Scalar
from ..sample import Sample
from ..writer import Writer


class LossScaleWriter(Writer):
    """A scaler lowers its scale exactly when it skips an update, so each fall counts as one."""

    name = "loss_scale"
    needs = (Need("history"),)
    every = 25
    _scale = 0.0
    _skipped = 0

    def start(self, sample: Sample) -> tuple[()]:
        self._scale = 0.0
        return ()

    def write(self, sample: Sample) -> Iterator[Record]:
        scales = sample.history.get("loss_scale", ())
        for _, scale in scales:
            self._skipped += scale < self._scale
            self._scale = scale
        if scales:
            yield Scalar(tags.LOSS_SCALE, self._scale)
            yield Scalar(tags.SKIPPED_STEPS, self._skipped)
