"""Callbacks for ``lightning.pytorch`` and ``pytorch_lightning``."""

from ..extras import require

require("lightning", "lightning", "pytorch_lightning")

from .callback import MemoryCallback, VitalsCallback  # noqa: E402

__all__ = ["MemoryCallback", "VitalsCallback"]
