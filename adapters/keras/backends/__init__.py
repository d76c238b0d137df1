"""What differs between TensorFlow, JAX and torch. Only the backend in use is imported."""

import keras

from .base import Backend


def current_backend() -> Backend:
    name = keras.config.backend()
    if name == "tensorflow":
        from .tensorflow import TensorFlowBackend

        return TensorFlowBackend()
    if name == "jax":
        from .jax import JaxBackend

        return JaxBackend()
    if name == "torch":
        from .torch import TorchBackend

        return TorchBackend()
    raise ValueError(f"trainvitals supports Keras on TensorFlow, JAX and torch, not on {name}")
