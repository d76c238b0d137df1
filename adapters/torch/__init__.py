"""Monitoring for hand-written PyTorch loops, and diagnostics for any torch model."""

from ..extras import require

require("torch", "torch")

from trainvitals.callbacks.diagnostics.options import TensorDiagnosticOptions  # noqa: E402

from .callback import MemoryCallback, VitalsCallback  # noqa: E402
from .diagnostics import attach_diagnostics  # noqa: E402
from .memory_recording import TimelineWriter, record_memory  # noqa: E402

__all__ = [
    "MemoryCallback",
    "TensorDiagnosticOptions",
    "TimelineWriter",
    "VitalsCallback",
    "attach_diagnostics",
    "record_memory",
]
