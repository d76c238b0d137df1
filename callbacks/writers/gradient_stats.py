"""Exact statistics over all of a model's gradients, and each gradient's norm."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from ..needs import Need
from ..records import Record, Scalar
from ..sample import Sample
from ..stats.moments import Moments
from ..stats.summary import Summary
from ..writer import Writer


class GradientStatsWriter(Writer):
    """Writes ``gradient_stats/<statistic>`` and ``gradient_norm/<parameter>``."""

    name = "gradient_stats"
    needs = (Need("gradients", median=True),)

    def write(self, sample: Sample) -> Iterator[Record]:
        for name, value in gradient_statistics(list(sample.gradients.values())).items():
            yield Scalar(sample.tag("gradient_stats", name), value)
        for name, gradient in sample.gradients.items():
            yield Scalar(sample.tag("gradient_norm", name), gradient.moments.norm)


def gradient_statistics(gradients: Sequence[Summary]) -> dict[str, float]:
    """The eleven statistics. A NaN or an infinity spreads into them as it would in NumPy."""
    gradients = [gradient for gradient in gradients if gradient.moments.size]
    if not gradients:
        return {}
    moments = [gradient.moments for gradient in gradients]
    norms = np.array([each.norm for each in moments])
    lowest, means, highest = np.array([_with_nonfinite(each) for each in moments]).T
    with np.errstate(all="ignore"):
        statistics = {
            "avg_norm": norms.mean(),
            "median_norm": np.median(norms),
            "max_norm": norms.max(),
            "min_norm": norms.min(),
            "num_zeros": sum(each.zeros for each in moments),
            "avg_gradient": means.mean(),
            "median_gradient": np.median([gradient.median for gradient in gradients]),
            "max_gradient": highest.max(),
            "min_gradient": lowest.min(),
            "global_norm": math.nan if np.isnan(norms).any() else math.hypot(*norms),
            "num_nonfinite": sum(each.nonfinite for each in moments),
        }
    return {name: float(value) for name, value in statistics.items()}


def _with_nonfinite(moments: Moments) -> tuple[float, float, float]:
    """The minimum, mean and maximum of all values, rather than of the finite ones."""
    if moments.nans:
        return math.nan, math.nan, math.nan
    infinities = [math.inf] * bool(moments.positive_infinities)
    infinities += [-math.inf] * bool(moments.negative_infinities)
    lowest, highest = min([moments.minimum, *infinities]), max([moments.maximum, *infinities])
    return lowest, moments.mean + sum(infinities), highest
