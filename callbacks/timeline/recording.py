"""What a live source of timelines offers."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol

from .model import Timeline, fill, warn_of_problems


class Busy(RuntimeError):
    """Another profiler is running, and there can be only one."""


class Recording(Protocol):
    """Begins as it is made."""

    def stop(self) -> Timeline: ...


@contextmanager
def recorded(kind: type[Recording]) -> Iterator[Timeline]:
    """Fill the timeline also after an error, since running out of memory is one."""
    timeline = Timeline(None)
    recording = kind()
    try:
        yield timeline
    finally:
        fill(timeline, recording.stop())
    warn_of_problems(timeline)
