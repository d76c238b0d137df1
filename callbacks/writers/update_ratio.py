"""How far one step moves each parameter."""

from collections.abc import Iterator

import numpy as np

from ..needs import Need
from ..records import Record, Scalar
from ..sample import Sample
from ..writer import Writer


class UpdateRatioWriter(Writer):
    """Writes the norm of one update over the norm of the weights before it.

    It is exact up to 4,096 values, and taken at that many scattered places in larger tensors.
    Weights that were all zero have no ratio.
    """

    name = "update_ratio"
    needs = (Need("old_weights", probe=True), Need("weights", probe=True))

    def write(self, sample: Sample) -> Iterator[Record]:
        for name, old in sample.old_weights.items():
            new = sample.weights.get(name)
            if new is None or new.probe is None or old.probe is None or not old.probe.any():
                continue
            with np.errstate(all="ignore"):
                peak = np.abs(old.probe).max()  # Keeps the squares in range.
                change, size = (new.probe - old.probe) / peak, old.probe / peak
                ratio = np.sqrt(np.square(change).sum() / np.square(size).sum())
            yield Scalar(sample.tag("update_ratio", name), float(ratio))
