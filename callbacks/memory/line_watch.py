"""Finds the line that makes a holder grow, by measuring it between the user's lines."""

import linecache
import re
import sys
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from types import FrameType
from typing import Any

from . import stacks
from .holders import Holder
from .origin import is_users_file

#: What a line that adds to something looks like.
_KEEPS = re.compile(
    r"(append\w*|extend\w*|add|insert|update|setdefault|put\w*|write|push|setattr|cat\w*)\("
    r"|[]+|] ?=[^=]"
)


@dataclass(frozen=True, slots=True)
class Line:
    file: str
    number: int

    @property
    def source(self) -> str:
        return linecache.getline(self.file, self.number).strip()


class LineWatch:
    """Traces the training thread until each holder has grown a few times, or time is up.

    Attributes:
        was_refused: Whether a debugger or a coverage tool had the one tracer that a thread has.
    """

    ENOUGH_HITS = 3
    MOST_SECONDS = 2.0
    MOST_CALLS = 5_000_000

    def __init__(self, holders: Sequence[Holder]) -> None:
        self.was_refused = False
        self._holders = holders
        self._hits: dict[str, Counter[Line | None]] = {h.name: Counter() for h in holders}
        self._extents: list[Any] = []
        self._line: Line | None = None
        self._seconds, self._calls = 0.0, 0
        self._is_on = self._is_done = False

    def line_of(self, name: str) -> Line | None:
        """The line at which most of the growth was seen, if there is one."""
        hits = self._hits.get(name)
        if not hits:
            return None
        line, count = hits.most_common(1)[0]
        return line if 2 * count >= sum(hits.values()) else None

    def start(self) -> None:
        if self._is_on or self._is_done or not self._holders:
            return
        if sys.gettrace() is not None:
            self.was_refused = True
            return
        self._is_on = True
        self._extents = [holder.probe.measure() for holder in self._holders]
        self._line = None
        for frame in stacks.this_thread():
            if is_users_file(frame.f_code.co_filename) and frame.f_trace is None:
                frame.f_trace = self._on_line
        sys.settrace(self._on_call)

    def tidy(self) -> None:
        """Finish stopping, if the tracer has seen enough. It cannot do all of that itself."""
        if self._is_done:
            self.stop()

    def stop(self) -> None:
        if not self._is_on:
            return
        self._is_on = False
        if sys.gettrace() == self._on_call:
            sys.settrace(None)
        for frame in stacks.this_thread():
            if frame.f_trace == self._on_line:
                frame.f_trace = None
            stacks.forget(frame)

    def _on_call(self, frame: FrameType, event: str, argument: Any) -> Any:
        self._calls += 1
        if self._calls > self.MOST_CALLS or not self._is_on:
            self._give_up()
        elif is_users_file(frame.f_code.co_filename):
            return self._on_line(frame, event, argument)
        return None

    def _on_line(self, frame: FrameType, event: str, argument: Any) -> Any:
        if not self._is_on or self._is_done:
            frame.f_trace = None  # A generator that was suspended while we watched.
            return None
        began = time.perf_counter()
        try:
            self._measure()
        except Exception:  # An error here would surface in the user's own line.
            self._give_up()
        running: FrameType | None = frame
        if event == "return":
            callers = stacks.outwards(frame.f_back)
            running = next((f for f in callers if is_users_file(f.f_code.co_filename)), None)
        self._line = running and Line(running.f_code.co_filename, running.f_lineno)
        self._seconds += time.perf_counter() - began
        counts = [sum(hits.values()) for hits in self._hits.values()]
        if self._seconds > self.MOST_SECONDS or min(counts) >= self.ENOUGH_HITS:
            self._give_up()
        return self._on_line

    def _measure(self) -> None:
        for at, holder in enumerate(self._holders):
            before, self._extents[at] = self._extents[at], holder.probe.measure_while_tracing()
            if before and self._extents[at] and self._extents[at].exceeds(before):
                self._hits[holder.name][self._line if self._is_to_blame(holder) else None] += 1

    def _is_to_blame(self, holder: Holder) -> bool:
        """Another thread may have done it while this line ran, unless the line looks the part."""
        if self._line is None:
            return False
        source = self._line.source
        is_named = not holder.words.isdisjoint(re.findall(r"\w+", source))
        if any(is_users_file(frame.f_code.co_filename) for frame in stacks.other_threads()):
            return is_named and bool(_KEEPS.search(source))
        is_indirect = not holder.is_users or holder.contents.nature == "hooks"
        return is_named or is_indirect or not source or bool(_KEEPS.search(source))

    def _give_up(self) -> None:
        self._is_done = True
        if sys.gettrace() == self._on_call:
            sys.settrace(None)
