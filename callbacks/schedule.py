"""When each writer is due.

Cadence latches: a sample is due at the first step and whenever ``step // every`` has risen since
it was last served, and stays due until it is served. ``step % every`` would miss for ever under
gradient accumulation, alternating networks and several steps per execution.
"""

import sys
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from .needs import KINDS, MODEL_KINDS, Kind, Need
from .writer import Writer

#: A kind of data and the model that it is of. Data of the whole run has the empty name.
Source = tuple[Kind, str]
HISTORY: Source = ("history", "")


def source(kind: Kind, model: str) -> Source:
    return kind, model if kind in MODEL_KINDS else ""


@dataclass(eq=False)
class Slot:
    """The latch of one writer for one model.

    Attributes:
        declared: What the writer asks for, in the order in which it arises.
        needs: The part of that which this fit can give.
    """

    writer: Writer
    model: str
    declared: dict[Source, Need]
    needs: dict[Source, Need] = field(default_factory=dict)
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

    def next_step(self) -> int:
        every = self.writer.every
        if not isinstance(every, int):
            return sys.maxsize
        return 0 if self.served_step is None else (self.served_step // every + 1) * every


def together(slots: Iterable[Slot]) -> dict[Source, Need]:
    """What must be measured to serve all these slots, each measure once."""
    return _unite((key, need) for slot in slots for key, need in slot.needs.items())


def _unite(needs: Iterable[tuple[Source, Need]]) -> dict[Source, Need]:
    united: dict[Source, Need] = {}
    for key, need in needs:
        united[key] = united[key] | need if key in united else need
    return united


def _slots_of(writer: Writer, models: Sequence[str]) -> Iterator[Slot]:
    ordered = sorted(writer.needs, key=lambda need: KINDS.index(need.kind))
    for needs in [[need] for need in ordered] if writer.serves_needs_apart else [ordered]:
        for model in models if any(need.kind in MODEL_KINDS for need in needs) else [""]:
            yield Slot(writer, model, _unite((source(need.kind, model), need) for need in needs))


class Schedule:
    """The latches of all writers. `advance` costs one comparison while nothing changes.

    Attributes:
        due: The slots that wait to be served.
        wanted: Everything that those slots need.
    """

    def __init__(self, writers: Sequence[Writer]) -> None:
        self._writers = writers
        self._known: dict[tuple[int, str, tuple[Source, ...]], Slot] = {}
        self._step = self._epoch = self._next_change = 0
        self.slots: list[Slot] = []
        self.due: list[Slot] = []
        self.wanted: set[Source] = set()

    def plan(self, models: Sequence[str], is_leader: bool = True) -> None:
        """Make the slots for a fit. Latches of earlier fits carry on."""
        self.slots = []
        for number, writer in enumerate(self._writers):
            for new in _slots_of(writer, models) if is_leader or writer.on_every_rank else ():
                new.served_epoch = self._epoch
                slot = self._known.setdefault((number, new.model, tuple(new.declared)), new)
                slot.needs = dict(slot.declared)
                self.slots.append(slot)
        self.due, self.wanted, self._next_change = [], set(), 0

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

    def needing(self, *kinds: Kind) -> list[Slot]:
        return [slot for slot in self.slots if any(kind in kinds for kind, _ in slot.needs)]

    def next_step(self, slots: Iterable[Slot]) -> int:
        """The first step from now on at which any of these slots is due."""
        steps = (self._step if slot in self.due else slot.next_step() for slot in slots)
        return min(steps, default=sys.maxsize)

    def served(self, slots: Iterable[Slot]) -> None:
        for slot in slots:
            slot.served_step, slot.served_epoch = self._step, self._epoch
        self._refresh()

    def remove(self, writers: Sequence[Writer]) -> None:
        """Switch writers off until the next fit."""
        self.slots = [slot for slot in self.slots if all(slot.writer is not w for w in writers)]
        self._refresh()

    def forgo(self, kinds: Sequence[Kind]) -> None:
        """Until the next fit, drop the slots that must have these kinds, and optional needs."""
        for slot in self.needing(*kinds):
            if any(need.kind in kinds and not need.optional for need in slot.needs.values()):
                self.slots.remove(slot)
            slot.needs = {key: need for key, need in slot.needs.items() if need.kind not in kinds}
        self._refresh()

    def _refresh(self) -> None:
        self.due, self.wanted, self._next_change = [], set(), sys.maxsize
        for slot in self.slots:
            step = slot.next_step()
            if step <= self._step or (
                slot.served_epoch < self._epoch and slot.writer.every == "epoch"
            ):
                self.due.append(slot)
                self.wanted.update(slot.needs)
            elif step < self._next_change:
                self._next_change = step
