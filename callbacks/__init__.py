"""The framework-neutral core: what to measure, when, and where it is written."""

from .alerts import FindingError, VitalsWarning
from .events.async_writer import AsyncWriter
from .memory.checker import MemoryChecker
from .memory.jobs import find_leaks
from .needs import Need
from .records import Finding, Histogram, Image, Scalar, Text
from .sample import Sample
from .writer import Writer

__all__ = [
    "AsyncWriter",
    "Finding",
    "FindingError",
    "Histogram",
    "Image",
    "MemoryChecker",
    "Need",
    "Sample",
    "Scalar",
    "Text",
    "VitalsWarning",
    "Writer",
    "find_leaks",
]
