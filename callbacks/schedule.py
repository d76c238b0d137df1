"""When each writer is due.

Cadence latches: a sample is due at the first step and whenever ``step // every`` has risen since
it was last served, and stays due until it is served. ``step % every`` would miss for ever under
gradient accumulation, alternating networks and several steps per execution.
"""

import sys
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass

from .needs import KINDS, MODEL_KINDS, Kind, Need
from .writer import Writer

#: A kind of data and the model that it is of. Data of the whole run has the empty name.
Source = tuple[Kind, str]
HISTORY: Source = ("history", "")


def source(kind: Kind, model: str) -> Source:
    return kind, model if kind in MODEL_KINDS else ""


@dataclass(eq=False)
class Slot:
    """The latch of one writer for one model."""

    writer: Writer
    model: str
    needs: dict[Source, Need]
    served_step: int | None = None
    served_epoch: int = 0

    def is_met_by(self, present: Container[Source], *, before: Source | None = None) -> bool:
        """Whether all that it must have is present, or all that arises before some source."""
        for key, need in self.needs.items():
            if key == before:
                break
            if not (need.optional or key == HISTORY or key in present):
                return False
        return True

    def is_due(self, step: int, epoch: int) -> bool:
        if self.writer.every == "epoch":
            return epoch > self.served_epoch
        return step >= self.next_step()

    def next_step(self) -> int:
        every = self.writer.every
        if not isinstance(every, int):
            return sys.maxsize
        return 0 if self.served_step is None else (self.served_step // every + 1) * every


class Schedule:
    """The latches of all writers. `advance` costs one comparison while nothing changes.

    Attributes:
        due: The slots that wait to be served.
        wanted: Everything that those slots need.
    """

    def __init__(self, writers: Sequence[Writer]) -> None:
        self._writers = writers
        self._known: dict[tuple[int, str], Slot] = {}
        self._step = self._epoch = self._next_change = 0
        self.slots: list[Slot] = []
        self.due: list[Slot] = []
        self.wanted: frozenset[Source] = frozenset()

    def plan(self, models: Sequence[str]) -> None:
        """Make the slots for a fit. Latches of earlier fits carry on."""
        self.slots = []
        for number, writer in enumerate(self._writers):
            per_model = any(need.kind in MODEL_KINDS for need in writer.needs)
            for model in models if per_model else [""]:
                needs: dict[Source, Need] = {}
                for need in sorted(writer.needs, key=lambda need: KINDS.index(need.kind)):
                    key = source(need.kind, model)
                    needs[key] = needs.get(key, need) | need
                slot = Slot(writer, model, needs, served_epoch=self._epoch)
                self.slots.append(self._known.setdefault((number, model), slot))
        self.due, self.wanted, self._next_change = [], frozenset(), 0

    def rewind(self, step: int) -> None:
        """Set the latches as they would be had the run just passed ``step``."""
        for slot in self.slots:
            slot.served_step = step or None
        self._next_change = 0

    def advance(self, step: int) -> None:
        self._step = step
        if step >= self._next_change:
            self._refresh()

    def retreat(self, step: int) -> None:
        self._step = step
        self._refresh()

    def end_epoch(self) -> None:
        self._epoch += 1
        self._refresh()

    def served(self, slots: Iterable[Slot]) -> None:
        for slot in slots:
            slot.served_step, slot.served_epoch = self._step, self._epoch
        self._refresh()

    def remove(self, writers: Sequence[Writer]) -> None:
        """Switch writers off until the next fit."""
        self.slots = [slot for slot in self.slots if all(slot.writer is not w for w in writers)]
        self._refresh()

    def _refresh(self) -> None:
        self.due = [slot for slot in self.slots if slot.is_due(self._step, self._epoch)]
        self.wanted = frozenset(key for slot in self.due for key in slot.needs)
        later = (slot.next_step() for slot in self.slots if slot not in self.due)
        self._next_change = min(later, default=sys.maxsize)
