"""The Monitor: adapters push data in as it arises, and writers' records come out.

An adapter calls, for each fit::

    open(...)
        begin_step(step)
            wants(kind, model)     whether to install a hook at all
            offer(kind, produce)   at the moment when that data is valid
            track(name, value)     a number that is kept for every step, with no device sync
        end_step()
        end_epoch(metrics)
    close(error)

No method raises for a fault in monitoring unless ``strict`` is set. What does pass through is a
`FindingError` under ``on_finding="raise"``, and any error of the user's own ``on_finding``.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import reduce
from operator import or_
from typing import Any

from .alerts import FindingError
from .collector import Collected, Collector, History
from .events.async_writer import AsyncWriter
from .needs import MODEL_KINDS, TENSOR_KINDS, Kind, Need
from .records import Finding, Record
from .reporter import OnFinding, Reporter
from .sample import Sample
from .schedule import HISTORY, Schedule, Slot, source
from .selection import Selection
from .stats.kernels import Kernels
from .stats.reference import NumpyKernels
from .stats.summary import Traits
from .writer import Writer


class Monitor:
    """Serves the writers of one callback, over any number of fits.

    Attributes:
        step: The training batch that is running, or that ran last.
        is_open: Whether a fit is running.
    """

    def __init__(
        self,
        writers: Sequence[Writer],
        *,
        selection: Selection | None = None,
        on_finding: OnFinding = "warn",
        strict: bool = False,
    ) -> None:
        self.step = 0
        self.is_open = False
        self._selection = selection or Selection()
        self._raises = on_finding == "raise"
        self._strict = strict
        self._schedule = Schedule([writer for writer in writers if writer.every is not None])
        self._reporter = Reporter(on_finding)
        self._collector = Collector(NumpyKernels())
        self._histories: dict[Slot, History] = {}
        self._started: list[Writer] = []
        self._sink: AsyncWriter | None = None
        self._epoch_is_counted = False

    @property
    def findings(self) -> list[Finding]:
        return self._reporter.findings

    @property
    def should_stop(self) -> bool:
        """Whether the adapter should end training now, in its framework's own way."""
        return self._reporter.fatal is not None

    def open(
        self,
        open_sink: Callable[[], AsyncWriter],
        kernels: Kernels | None = None,
        models: Sequence[str] = ("",),
        *,
        resumed_at: int | None = None,
    ) -> None:
        """Begin a fit. ``resumed_at`` is the last step of the checkpoint that it continues."""
        self.close()
        self.is_open = True
        self._reporter.fatal = None
        self._epoch_is_counted = False
        self._collector = Collector(kernels or NumpyKernels())
        self._schedule.plan(models)
        if resumed_at is not None:
            self.step = resumed_at
            self._schedule.rewind(resumed_at)
        self._histories = {slot: {} for slot in self._schedule.slots if HISTORY in slot.needs}
        with self.guard("Nothing will be logged, though findings are still reported"):
            self._sink = open_sink()
        self._started = list({id(s.writer): s.writer for s in self._schedule.slots}.values())
        for writer in list(self._started):
            self._run(writer, writer.start, Sample(self.step))
        self._reporter.announce()

    def begin_step(self, step: int | None = None, *, ends_epoch: bool = False) -> None:
        """Begin the next batch. ``ends_epoch`` lets cadence by epoch sample its last batch."""
        self.step = self.step + 1 if step is None else step
        self._schedule.advance(self.step)
        if ends_epoch and not self._epoch_is_counted:
            self._epoch_is_counted = True
            self._schedule.end_epoch()

    def withdraw_step(self) -> None:
        """Take back a `begin_step` whose batch did not come."""
        self.step -= 1
        self._collector.discard()
        self._schedule.retreat(self.step)

    def needs(self, kind: Kind) -> bool:
        """Whether any writer will ever want this kind in this fit."""
        return any(key[0] == kind for slot in self._schedule.slots for key in slot.needs)

    def wants(self, kind: Kind, model: str = "") -> bool:
        """Whether a writer that is due needs this kind."""
        return source(kind, model) in self._schedule.wanted

    def selects(self, name: str, model: str = "") -> bool:
        """Whether ``include`` and ``exclude`` let this parameter or layer through."""
        return self._selection.accepts(name, model)

    def offer(
        self,
        kind: Kind,
        produce: Callable[[], Mapping[str, Any]],
        *,
        model: str = "",
        scale: Any = None,
        traits: Mapping[str, Traits] | None = None,
    ) -> None:
        """Call ``produce`` and reduce what it gives, at once or never.

        Several offers of one kind in a step add up, as when each layer offers its own output.

        Args:
            kind: What ``produce`` gives.
            produce: Gives tensors or numbers by name. A gradient of None marks a trainable
                parameter that got none.
            model: The model's name, as given to `open`.
            scale: Given for gradients under loss scaling: the factor that they still carry, or 1
                when they are already unscaled. Non-finite gradients then mean a skipped step.
            traits: What the tensors' axes and limits are, by name.
        """
        key = source(kind, model)
        if key not in self._schedule.wanted:
            return
        offered = self._collector.offered
        slots = [
            s for s in self._schedule.due if key in s.needs and s.is_met_by(offered, before=key)
        ]
        if not slots:
            return
        need = reduce(or_, (slot.needs[key] for slot in slots), Need(kind, scale is not None))
        with self.guard(f"Reading {kind} failed", [slot.writer for slot in slots]):
            values = produce()
            if kind in MODEL_KINDS and kind not in ("inputs", "graph"):
                values = self._selection.filter(values, model)
            self._collector.add(key, need, values, scale, traits or {})

    def track(self, name: str, value: Any) -> None:
        """Keep one number of this step, to be read with the next sample."""
        if self._histories and value is not None:
            try:
                self._collector.track(name, self.step, value)
            except Exception as error:
                self._fail(f"Reading {name} failed", [s.writer for s in self._histories], error)

    def end_step(self) -> None:
        """Serve the writers whose needs are met. Call it again after offers between steps."""
        if self._schedule.due:
            self._serve(self._schedule.due)
            self._raise_if_asked()

    def end_epoch(
        self, metrics: Mapping[str, Any], offer: Callable[[], None] | None = None
    ) -> None:
        """End an epoch. ``offer`` offers what is valid between steps, such as the weights."""
        if not self._epoch_is_counted:
            self._schedule.end_epoch()
        self._epoch_is_counted = False
        if offer is not None:
            offer()
        self.offer("epoch_metrics", lambda: metrics)
        self.end_step()

    def close(self, error: BaseException | None = None) -> None:
        """End a fit and drain the logs. It is safe to call again."""
        if not self.is_open:
            return
        self.is_open = False
        had_stopped = self.should_stop
        try:
            self._collector.discard()
            self._serve([slot for slot in self._histories if len(slot.needs) == 1])
            for writer in self._started[::-1]:
                self._run(writer, writer.finish, Sample(self.step, findings=self.findings))
            self._reporter.announce()
        finally:
            self._schedule.remove(self._started)
            self._histories, self._started = {}, []
            self._collector = Collector(NumpyKernels())
            sink, self._sink = self._sink, None
            if sink is not None:
                sink.close()
        if error is None and not had_stopped:
            self._raise_if_asked()

    def say(self, message: str) -> None:
        """Tell the user, once, what cannot be measured or is only approximate."""
        self._reporter.say(message)

    def unavailable(self, kind: Kind, message: str) -> None:
        """Switch off the writers that need ``kind`` for this fit, and say why if there are any."""
        if self.needs(kind):
            self._switch_off(
                [
                    slot.writer
                    for slot in self._schedule.slots
                    if any(need.kind == kind and not need.optional for need in slot.needs.values())
                ]
            )
            self.say(message)

    @contextmanager
    def guard(self, problem: str, writers: Sequence[Writer] = ()) -> Iterator[None]:
        """Turn an error into one warning that opens with ``problem``, unless ``strict``."""
        try:
            yield
        except Exception as error:
            self._fail(problem, writers, error)

    def _fail(self, problem: str, writers: Sequence[Writer], error: Exception) -> None:
        if self._strict or isinstance(error, FindingError):
            raise error
        self._switch_off(writers)
        names = ", ".join(dict.fromkeys(writer.name for writer in writers))
        outcome = f" Switched off: {names}." if names else ""
        self.say(
            f"{problem}: {type(error).__name__}: {str(error).rstrip('.')}.{outcome} "
            "Training goes on; strict=True shows the traceback."
        )

    def _switch_off(self, writers: Sequence[Writer]) -> None:
        self._schedule.remove(writers)
        slots = self._schedule.slots
        self._histories = {slot: kept for slot, kept in self._histories.items() if slot in slots}

    def _serve(self, slots: Sequence[Slot]) -> None:
        ready = [slot for slot in slots if slot.is_met_by(self._collector.offered)]
        if not ready:
            self._collector.discard()
            return
        collected = Collected()
        if any(slot.needs for slot in ready):
            with self.guard("Reading from the device failed", [s.writer for s in ready if s.needs]):
                collected = self._collector.collect()
                self._note_complex(collected)
        self._collector.discard()
        for history in self._histories.values():
            for name, points in collected.history.items():
                history.setdefault(name, []).extend(points)

        served = []
        for slot in ready:
            is_on = slot in self._schedule.slots  # An earlier slot of its writer may have failed.
            if is_on and slot.is_met_by(collected.data):
                self._run(slot.writer, slot.writer.write, self._sample(slot, collected))
                served.append(slot)
        self._schedule.served(served if self.is_open else [])
        self._reporter.announce()

    def _sample(self, slot: Slot, collected: Collected) -> Sample:
        data = {key[0]: collected.data.get(key, {}) for key in slot.needs}
        if slot in self._histories:
            data["history"], self._histories[slot] = self._histories[slot], {}
        missing = collected.without_gradient.get(slot.model, ())
        return Sample(self.step, slot.model, data, self.findings, missing)

    def _note_complex(self, collected: Collected) -> None:
        for (kind, _), values in collected.data.items():
            if kind in TENSOR_KINDS and any(summary.is_complex for summary in values.values()):
                self.say("Complex tensors are described by their magnitudes.")

    def _run(
        self, writer: Writer, method: Callable[[Sample], Iterable[Record]], sample: Sample
    ) -> None:
        with self.guard(f"The writer {writer.name} failed", [writer]):
            self._reporter.send(method(sample) or (), self.step, self._sink, None)

    def _raise_if_asked(self) -> None:
        if self._raises and self._reporter.fatal is not None:
            error = FindingError(self._reporter.fatal)
            self.close(error)
            raise error
