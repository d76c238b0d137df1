"""Callbacks for ``model.fit`` in Keras 3, on TensorFlow, JAX and torch, and in ``tf_keras``."""

from ..extras import require

require("keras", "keras")

from .callback import MemoryCallback, VitalsCallback  # noqa: E402

__all__ = ["MemoryCallback", "VitalsCallback"]
