"""From readings to findings: suspect sustained growth, hold an inquiry, then follow the leak."""

import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from .. import tags
from ..records import Notice, Record, Text, Withdrawal
from . import verdict, wording
from .growth import BLOCK, Growth, Trend
from .headroom import free_bytes
from .holders import Holder
from .inquiry import Inquiry, Scope
from .readings import Gauges, Reading, Signal
from .standing import Standing

KB = 1024
#: The least bytes a step, and bytes in all, that raise a suspicion. One float a step does not.
THRESHOLDS: dict[Signal, tuple[int, int]] = {
    "objects": (100, 12 * KB),
    "heap": (512, 64 * KB),
    "resident": (2 * KB, 512 * KB),
    "mapped": (2 * KB, 512 * KB),
    "device": (512, 64 * KB),
    "workers": (8 * KB, 1024 * KB),
}
WARM_UP_READINGS = 2
#: Readings between two looks, and the same when memory would not last that long.
GAP, URGENT_GAP, SCOUTING_GAP = 10, 2, 2
#: Slower growth, such as that of a history, is worth only a look at what is near.
WHOLE_HEAP_RATE = 2 * KB


@dataclass(slots=True)
class Case:
    """A suspicion, and how its inquiry stands.

    While it is scouting, two quick looks at what is near decide whether the whole heap, which
    takes seconds, has to be walked at all.
    """

    signal: Signal
    growth: Growth
    inquiry: Inquiry
    gap: int
    opened_at: int
    is_scouting: bool
    readings: int = 0
    level: float = 0.0
    has_waited: bool = False
    spans_fits: bool = False


class Detector:
    """Finds leaks in one callback's steps. It carries on from one fit to the next."""

    def __init__(self) -> None:
        self.gauges = Gauges()
        self.standing: dict[str, Standing] = {}
        self._trends = {signal: Trend(*least) for signal, least in THRESHOLDS.items()}
        #: What our own inquiries have added to each signal.
        self._offsets: dict[Signal, float] = defaultdict(float)
        self._withdrawn: dict[str, Standing] = {}
        self._case: Case | None = None
        self._trusts_scouting = True
        self._readings = self._step = 0
        self._steps_per_reading = 1.0
        self._seconds_per_step = 0.0
        self._block_began = 0, time.perf_counter()

    def resume(self, step: int) -> None:
        """A fit begins."""
        if step < self._step:  # Resumed from a checkpoint: the history no longer lines up.
            self._case = None
            self._trends = {signal: Trend(*least) for signal, least in THRESHOLDS.items()}
        self._step = step
        if self._case is not None:
            self._case.spans_fits = True
            self._case.inquiry.watch.start()

    def pause(self) -> None:
        """A fit ends."""
        if self._case is not None:
            self._case.inquiry.watch.stop()

    def observe(self, step: int, reading: Reading) -> Iterator[Record]:
        self._readings += 1
        self._step = step
        if self._readings <= WARM_UP_READINGS:
            self._block_began = step, time.perf_counter()
            return
        for signal, trend in self._trends.items():
            if signal in reading:
                trend.add(step, reading[signal] - self._offsets[signal])
        if self._case is not None:
            yield from self._pursue(self._case, step)
        if (self._readings - WARM_UP_READINGS) % BLOCK == 0:
            self._close_blocks(step, reading)
        for subject, standing in list(self.standing.items()):
            if reason := standing.reason_to_withdraw(step):
                self._withdrawn[subject] = self.standing.pop(subject)
                yield Withdrawal(wording.KIND, subject, reason)

    def _close_blocks(self, step: int, reading: Reading) -> None:
        (began, began_s), now = self._block_began, time.perf_counter()
        self._block_began = step, now
        self._steps_per_reading = max(1, step - began) / BLOCK
        if self._case is None:  # An inquiry slows the steps down.
            self._seconds_per_step = (now - began_s) / max(1, step - began)
        closed = [signal for signal, trend in self._trends.items() if trend.close_block()]
        found = {signal: growth for signal in closed if (growth := self._trends[signal].growth())}
        # Resident memory also rises as malloc fragments, and as pages are first touched.
        if found.pop("mapped", None) is None or "heap" in found:
            found.pop("resident", None)
        if not found:
            return
        signal = max(found, key=lambda signal: found[signal].rate)
        if self._case is None or found[signal].rate > 8 * self._case.growth.rate:
            self._open(signal, found, step, reading)

    def _open(
        self, signal: Signal, found: dict[Signal, Growth], step: int, reading: Reading
    ) -> None:
        self._close()
        growth = found[signal]
        scope: Scope = "glance"
        if signal == "workers":
            scope = "none"
        elif sum(growth.rate for growth in found.values()) >= WHOLE_HEAP_RATE:
            scope = "near" if growth.is_steady and self._trusts_scouting else "heap"
        free = self._free(signal, reading)
        is_urgent = free is not None and free < 10 * GAP * growth.rate * self._steps_per_reading
        inquiry = Inquiry(self.gauges, scope, self._is_suspect)
        gap = URGENT_GAP if is_urgent else GAP
        self._case = Case(signal, growth, inquiry, gap, step, is_scouting=scope == "near")
        self._look(self._case, step)

    def _pursue(self, case: Case, step: int) -> Iterator[Record]:
        case.inquiry.watch.tidy()
        case.readings += 1
        growth, value = case.growth, self._trends[case.signal].last
        steps = step - case.inquiry.step
        if value < growth.base + 0.3 * growth.rise:
            return self._drop(case)
        if case.is_scouting and case.readings >= SCOUTING_GAP:
            return self._choose_scope(case, step)
        if case.readings < case.gap:
            return None
        # Growth in bursts, as in validation, is waited for, so that each interval holds one.
        enough = 0.2 * growth.rate * steps if growth.is_steady else 0.3 * growth.stair
        # Our own look leaves free pages behind, which hide growth from the resident size.
        if value - case.level < enough and not (case.signal == "resident" and growth.is_steady):
            case.has_waited = True
            patience = max(2 * GAP * self._steps_per_reading, 1.2 * (case.opened_at - growth.since))
            return self._drop(case) if steps > patience else None
        self._look(case, step)
        if self._case is case and case.inquiry.is_complete:
            yield from self._conclude(case, step)
        return None

    def _choose_scope(self, case: Case, step: int) -> None:
        scout, before = case.inquiry, self.gauges.read(force=True)
        scout.look(step, before)
        scope: Scope = "near" if verdict.is_explained(scout, case.growth.rate) else "heap"
        scout.surveys.clear()
        self._discount(before, self.gauges.read(force=True))
        case.inquiry, case.is_scouting = Inquiry(self.gauges, scope, self._is_suspect), False
        # Growth that stopped a moment ago is not worth the walk: wait for it to go on.
        if scope == "near" or scout.intervals[0].rate(case.signal) > 0 or case.signal == "resident":
            self._look(case, step)
        else:
            case.inquiry.step, case.readings = step, case.gap

    def _look(self, case: Case, step: int) -> None:
        inquiry = case.inquiry
        settled = inquiry.settle()
        case.readings = 0
        case.level = settled.get(case.signal, 0) - self._offsets[case.signal]
        if case.level < case.growth.base + 0.3 * case.growth.rise:  # It was garbage.
            self._trends[case.signal].add(step, case.level)
            self._drop(case)
            return
        inquiry.look(step, settled, last_only=case.has_waited)
        self._discount(settled, inquiry.level)
        if not inquiry.is_complete:
            inquiry.watch.start()

    def _conclude(self, case: Case, step: int) -> Iterator[Record]:
        inquiry = case.inquiry
        suspects = list(filter(self._is_suspect, inquiry.holders))
        leaks = verdict.judge(inquiry, case.signal, suspects, case.has_waited)
        if case.spans_fits:  # Each fit compiles and caches, which only looks like a native leak.
            leaks = [leak for leak in leaks if leak.holder and leak.holder.is_users] or [
                leak for leak in leaks if leak.cause != "native" and leak.holder is None
            ]
        patience = GAP * self._steps_per_reading
        if not case.growth.is_steady or case.has_waited:
            patience = max(patience, 2.5 * inquiry.intervals[-1].steps)
        pace = wording.Pace(self._seconds_per_step, self._free(case.signal, inquiry.level))
        for leak in leaks:
            if leak.subject not in self.standing:
                earlier = self._withdrawn.pop(leak.subject, None)
                wait = max(patience, 2 * earlier.patience if earlier else 0)
                trend = self._trends[case.signal]
                self.standing[leak.subject] = Standing(leak, trend, step, wait, case.growth.rate)
                yield wording.finding(leak, step, pace, tracer_was_busy=inquiry.watch.was_refused)
        for holder in inquiry.holders:
            if pace.free is not None and (message := wording.overflow(holder, pace.free)):
                yield Notice(message)
        yield Text(tags.LEAK_SNAPSHOT, wording.snapshot(inquiry, leaks))

        self._account_for(case, 2 * patience)
        self._close()

    def _account_for(self, case: Case, steps: float) -> None:
        """Keep the growth that an inquiry has judged from raising a suspicion again."""
        inquiry = case.inquiry
        most = float("inf")
        seen = min(interval.rate(case.signal) for interval in inquiry.intervals)
        if inquiry.scope in ("glance", "near") and not verdict.is_explained(inquiry, seen):
            most = WHOLE_HEAP_RATE + sum(holder.rate for holder in inquiry.holders)
            self._trusts_scouting &= inquiry.scope == "glance"
        for signal, trend in self._trends.items():
            if (signal == "workers") == (case.signal == "workers"):
                rates = [interval.rate(signal) for interval in inquiry.intervals]
                before = trend.rate_over(case.inquiry.step - case.growth.since) or 0
                trend.allow(1.5 * min(most, max(before, *rates)), steps)
                trend.set_aside()
        if not inquiry.holders:
            self._trends[case.signal].least_rise *= 2

    def _drop(self, case: Case) -> None:
        """The growth ended or was given back. Each false alarm makes the next one harder."""
        self._trends[case.signal].least_rise *= 2
        for signal, trend in self._trends.items():
            if (signal == "workers") == (case.signal == "workers"):
                trend.set_aside()
        self._close()

    def _close(self) -> None:
        if self._case is not None:
            inquiry, self._case = self._case.inquiry, None
            inquiry.watch.stop()
            before = self.gauges.read(force=True)
            inquiry.surveys.clear()
            self._discount(before, self.gauges.read(force=True))

    def _discount(self, before: Reading, after: Reading) -> None:
        for signal in before.keys() & after.keys() - {"workers"}:
            self._offsets[signal] += after[signal] - before[signal]

    def _is_suspect(self, holder: Holder) -> bool:
        earlier = self._withdrawn.get(holder.name)
        return verdict.is_suspect(holder) and not (earlier and holder.size < 1.5 * earlier.size)

    @staticmethod
    def _free(signal: Signal, reading: Reading) -> float | None:
        return reading.get("device_free") if signal == "device" else free_bytes()
