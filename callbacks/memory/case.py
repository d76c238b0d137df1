"""A suspicion, and how its inquiry stands."""

from dataclasses import dataclass, field

from .growth import Growth
from .inquiry import Inquiry
from .readings import Signal


@dataclass(slots=True)
class Case:
    """The growth of one signal, under inquiry.

    Attributes:
        gap: The least readings between two looks.
        is_scouting: Whether two quick looks at what is near have yet to decide if the whole
            heap, which takes seconds, must be walked at all.
        readings: Those since the last look. ``level`` is the signal at that look.
        waited_for: The intervals that outlasted the gap, because growth had paused.
    """

    signal: Signal
    growth: Growth
    inquiry: Inquiry
    gap: int
    opened_at: int
    is_scouting: bool
    readings: int = 0
    level: float = 0.0
    waited_for: set[int] = field(default_factory=set)
    spans_fits: bool = False

    @property
    def is_in_bursts(self) -> bool:
        """Whether both later looks came just after a burst, so that one period lies between."""
        return {1, 2} <= self.waited_for

    def has_gone_on(self, step: int, value: float) -> bool:
        """Whether there is enough new growth for another look. Validation brings it in bursts."""
        if (has_grown := self.inquiry.has_suspect_grown()) is not None:
            return has_grown
        growth = self.growth
        if not growth.is_steady:
            return value - self.level >= 0.3 * growth.stair
        # Our own look leaves free pages behind, which hide growth from the resident size.
        expected = 0 if self.signal == "resident" else growth.rate * (step - self.inquiry.step)
        return value - self.level >= 0.2 * expected
