"""Memory timelines and graph-mode initialisation. Importing this does not import TensorFlow."""

from ..extras import require

require("tensorflow", "tensorflow")

from .initialize import smart_initialize  # noqa: E402
from .log_switch import vlog  # noqa: E402
from .memory_recording import TimelineWriter, record_memory  # noqa: E402

__all__ = ["TimelineWriter", "record_memory", "smart_initialize", "vlog"]
