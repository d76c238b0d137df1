"""Finds what earlier fits have left behind, whether they share a callback or each have their own.

Memory is compared from the start of one fit to the start of the next, when the last model should
be gone. Frameworks cache compiled code for each fit, so only a holder of arrays counts here.
"""

import threading
import time
from collections.abc import Iterator

from .. import tags
from ..records import Record, Text, Withdrawal
from . import stacks, verdict, wording
from .headroom import free_bytes
from .holders import Holder
from .inquiry import Inquiry, Scope
from .origin import is_users_file
from .readings import Gauges, Reading

#: Bytes that a fit must leave: in all to get a look, and of arrays in a holder to be a leak.
LEAST_RISE, LEAST_DATA = 48 * 1024, 16 * 1024
#: Growth since the second fit that is worth a walk of the whole heap. It rises after each walk.
WHOLE_HEAP_RISE = 128 * 2**20


class Sweep:
    """The fits that one call of the user's outermost function makes."""

    def __init__(self, caller: object) -> None:
        self.caller = caller
        self.steps = 0
        self._fits = 0
        self._began = time.perf_counter()
        self._level: float | None = None
        self._risen, self._worth_a_walk = 0.0, float(WHOLE_HEAP_RISE)
        self._inquiry: Inquiry | None = None
        self._next_inquiry, self._inquiries = 0, 0
        self._leak: verdict.Leak | None = None
        self._amount: int | None = None

    def begin_fit(self, step: int, gauges: Gauges) -> Iterator[Record]:
        self._fits += 1
        if self._leak is not None:
            yield from self._follow(self._leak, step)
            return
        reading = gauges.read(force=True)
        rise = self._rise(reading)
        if self._inquiry is None:
            if rise < LEAST_RISE or self._fits < self._next_inquiry:
                return
            scope: Scope = "glance"
            if self._inquiries and self._risen >= self._worth_a_walk:
                scope, self._worth_a_walk = "heap", 4 * self._risen
            self._inquiry = Inquiry(gauges, scope, _holds_arrays)
        inquiry = self._inquiry
        inquiry.look(self._fits, reading if inquiry.scope == "glance" else inquiry.settle())
        suspects = list(filter(_holds_arrays, inquiry.holders))
        if inquiry.looks > 1 and (inquiry.is_complete or not suspects):
            self._inquiry = None
            self._inquiries += 1
            self._next_inquiry = self._fits + self._inquiries
            if suspects:
                self._leak = verdict.Leak("objects", suspects[0].rate, "heap", suspects[0])
                self._amount = None
                yield from self._follow(self._leak, step)
                yield Text(tags.LEAK_SNAPSHOT, wording.snapshot(inquiry, [self._leak], "fit"))

    def _rise(self, reading: Reading) -> float:
        level = reading.get("heap", reading["resident"]) + reading.get("device", 0)
        before, self._level = self._level, level
        rise = 0 if before is None else level - before
        self._risen += rise * (self._fits > 2)
        return rise

    def _follow(self, leak: verdict.Leak, step: int) -> Iterator[Record]:
        """Report it to each fit's callback, for as long as it goes on."""
        extent = leak.holder.probe.measure() if leak.holder else None
        before, self._amount = self._amount, extent.amount if extent else -1
        if before is not None and self._amount <= before:
            self._leak = None
            yield Withdrawal(wording.KIND, leak.subject, "the growth has levelled off")
            return
        fits = self._fits - 1
        seconds = (time.perf_counter() - self._began) / fits
        pace = wording.Pace(seconds, free_bytes(), "fit", max(1, self.steps / fits))
        yield wording.finding(leak, step, pace)


_current = threading.local()


def current_sweep() -> Sweep:
    """The sweep that the caller is part of. Fits of separate tests or jobs are not compared."""
    users = [frame for frame in stacks.this_thread() if is_users_file(frame.f_code.co_filename)]
    # A test runner's workers start from `python -c`, which is then the root of every test.
    files = [frame for frame in users if frame.f_code.co_filename != "<string>"] or users
    caller = (id(files[0]), files[0].f_code) if files else None
    sweep: Sweep | None = getattr(_current, "sweep", None)
    if sweep is None or sweep.caller != caller:
        sweep = _current.sweep = Sweep(caller)
    return sweep


def _holds_arrays(holder: Holder) -> bool:
    is_large = holder.data_rate >= LEAST_DATA or holder.contents.nature == "models"
    return is_large and holder.bound is None and not holder.is_reset
