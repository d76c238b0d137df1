"""The writers that the callbacks' options switch on."""

from collections.abc import Mapping

from ..writer import Cadence, Writer
from .gradient_stats import GradientStatsWriter
from .histogram import HistogramWriter
from .leak_snapshot import LeakSnapshotWriter
from .scalars import EpochMetricsWriter, ScalarsWriter


def memory_writers(every: Cadence) -> list[Writer]:
    return [LeakSnapshotWriter(every)]


def vitals_writers(every: Mapping[str, Cadence], trace_nonfinite: bool) -> list[Writer]:
    """``every`` holds each ``*_every`` option by name."""
    return [
        ScalarsWriter(every["scalars_every"]),
        EpochMetricsWriter("epoch" if every["scalars_every"] else None),
        GradientStatsWriter(every["gradients_every"]),
        HistogramWriter("weights", every["histograms_every"]),
        HistogramWriter("gradients", every["histograms_every"]),
        *memory_writers(every["memory_every"]),
    ]
