"""The short burst that follows a suspicion: three looks at the heap, and a watch on the lines."""

import gc
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from . import holders, survey
from .holders import Holder
from .line_watch import LineWatch
from .probe import Extent, Probe
from .readings import Gauges, Reading, Signal

LOOKS, MOST_WATCHED = 3, 3
Scope = Literal["glance", "near", "heap", "none"]


@dataclass(frozen=True, slots=True)
class Interval:
    """What each signal gained between two looks, without what the looks themselves took."""

    steps: int
    gains: Reading

    def rate(self, *signals: Signal) -> float:
        return sum(self.gains.get(signal, 0) for signal in signals) / max(1, self.steps)


class Inquiry:
    """Gathers the evidence. When to look, and what to make of it, is up to the caller.

    Attributes:
        scope: ``"heap"`` collects and walks everything. ``"near"`` collects, and walks only what
            running functions and the user's modules reach. ``"glance"`` is that with no
            collection, and ``"none"`` only reads the gauges.
        holders: What has grown in every interval so far.
        level: The reading at the last look.
        is_near_enough: If set, it is asked at the second look whether the holders that are near
            explain the growth. If they do, the whole heap is not walked again.
    """

    def __init__(self, gauges: Gauges, scope: Scope, is_suspect: Callable[[Holder], bool]) -> None:
        self.scope = scope
        self.holders: list[Holder] = []
        self.intervals: list[Interval] = []
        self.surveys: list[survey.Survey] = []
        self.watch = LineWatch([])
        self.level: Reading = {}
        self.step = self.looks = 0
        self.is_near_enough: Callable[[Inquiry], bool] | None = None
        self._first_near: survey.Survey | None = None
        self._suspect: tuple[Probe, Extent] | None = None
        self._gauges, self._is_suspect = gauges, is_suspect

    @property
    def is_complete(self) -> bool:
        return self.looks >= LOOKS

    def settle(self) -> Reading:
        """Read the gauges with no garbage in the way."""
        self.watch.stop()
        if self.scope in ("near", "heap"):
            gc.collect()
        return self._gauges.read(force=True)

    def look(self, step: int, settled: Reading, *, last_only: bool = False) -> None:
        if self.looks:
            gains = {name: settled[name] - self.level[name] for name in settled.keys() & self.level}
            self.intervals.append(Interval(step - self.step, gains))
        self.step, self.looks = step, self.looks + 1
        if self.scope != "none" and not self._narrow(step):
            self._survey(step, last_only)
        self.level = self._gauges.read(force=True)
        if self.looks == LOOKS - 1:
            suspects = list(filter(self._is_suspect, self.holders))[:MOST_WATCHED]
            self.watch = LineWatch(suspects)
            if suspects and (extent := suspects[0].probe.measure()):
                self._suspect = suspects[0].probe, extent

    def has_suspect_grown(self) -> bool | None:
        """Whether the chief suspect has grown since the last look, if there is one to ask."""
        if self._suspect is None:
            return None
        probe, before = self._suspect
        extent = probe.measure()
        return None if extent is None else extent.exceeds(before)

    def own_rate(self) -> float:
        """What trainvitals itself gained, as its queue does while a disk is full."""
        if len(self.surveys) < 2:
            return 0.0
        first, last = self.surveys[0], self.surveys[-1]
        return max(0, last.own_bytes - first.own_bytes) / max(1, last.step - first.step)

    def forget_surveys(self) -> None:
        self.surveys.clear()
        self._first_near = None

    def _narrow(self, step: int) -> bool:
        """Go on with only what is near, if that is enough."""
        if self.scope != "heap" or self.is_near_enough is None or self.looks > 2:
            return False
        first, self._first_near = self._first_near, None
        taken, places = survey.take(step, first, whole_heap=False)
        if first is None:
            self._first_near = taken
            return False
        self.holders = holders.find([first, taken], places, last_only=False)
        if self.is_near_enough(self):
            self.scope, self.surveys = "near", [first, taken]
        return self.scope == "near"

    def _survey(self, step: int, last_only: bool) -> None:
        previous = self.surveys[-1] if self.surveys else None
        taken, places = survey.take(step, previous, whole_heap=self.scope == "heap")
        self.surveys.append(taken)
        if previous is not None:
            self.holders = holders.find(self.surveys, places, last_only=last_only)
