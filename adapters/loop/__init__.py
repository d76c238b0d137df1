"""Memory monitoring for any loop at all. It needs no framework."""

from .callback import MemoryCallback

__all__ = ["MemoryCallback"]
