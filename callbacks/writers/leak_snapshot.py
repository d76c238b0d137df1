"""The memory curves, the table of types that grew, and the leak detector's findings."""

from collections.abc import Iterator
from typing import Any

from .. import tags
from ..memory.detector import Detector
from ..memory.readings import Signal
from ..memory.sweep import Sweep, current_sweep
from ..records import Record, Scalar, Text
from ..sample import Sample
from ..writer import Writer

CURVES: dict[Signal, str] = {
    signal: f"memory/{signal}_bytes"
    for signal in ("rss", "heap", "workers", "device", "device_peak")
}
NOTHING_GREW = (
    "No sustained memory growth has been seen, so the heap has not been scanned. If memory keeps "
    "growing, a table of the object types that grew, and of what holds them, will appear here."
)


class LeakSnapshotWriter(Writer):
    """Reads the process's memory, and diagnoses it if it keeps growing."""

    name = "leak_snapshot"
    every = 10
    on_every_rank = True

    _detector: Detector | None = None
    _sweep: Sweep | None = None
    _first_step = 0
    _has_text = False

    def __getstate__(self) -> dict[str, Any]:
        return {"every": self.every}

    def start(self, sample: Sample) -> Iterator[Record]:
        self._detector = self._detector or Detector()
        self._detector.resume(sample.step)
        self._sweep, self._first_step = current_sweep(), sample.step
        if not self._detector.standing:
            yield from self._sweep.begin_fit(sample.step, self._detector.gauges)

    def write(self, sample: Sample) -> Iterator[Record]:
        if self._detector is None:
            return
        reading = self._detector.gauges.read()
        for signal, tag in CURVES.items():
            if signal in reading:
                yield Scalar(tag, float(reading[signal]))
        if not self._has_text:
            self._has_text = True
            yield Text(tags.LEAK_SNAPSHOT, NOTHING_GREW)
        yield from self._detector.observe(sample.step, reading)

    def finish(self, sample: Sample) -> Iterator[Record]:
        if self._detector is not None and self._sweep is not None:
            self._detector.pause()
            self._sweep.steps += sample.step - self._first_step
        return iter(())
