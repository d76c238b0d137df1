"""Which operation holds the memory at the peak, from an allocator's log or a live recording."""

from .capture import capture_stderr
from .model import Timeline
from .plot import plot_memory_timeline
from .replay import memory_timeline, peak_memory
from .text import print_memory_timeline

__all__ = [
    "Timeline",
    "capture_stderr",
    "memory_timeline",
    "peak_memory",
    "plot_memory_timeline",
    "print_memory_timeline",
]
