"""Keras on torch."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from trainvitals.adapters.torch import sentinel
from trainvitals.adapters.torch.kernels import TorchKernels

from .base import Backend, Feed, State


class TorchBackend(Backend):
    traces = False  # torch.compile notices a new hook by itself, and keeps both versions.

    def kernels(self) -> TorchKernels:
        return TorchKernels()

    def is_eager(self, model: Any) -> bool:
        return bool(model.run_eagerly or not model.jit_compile)

    def take(self, feed: Feed, most: int) -> list[Any]:
        return list(feed)

    def measure(self, feed: Feed, most: int) -> tuple[int, Feed]:
        batches = list(feed)
        return len(batches), batches

    def feed(self, batch: Any) -> Feed:
        return [batch]

    def concrete(self, tensor: Any) -> Any:
        return tensor.detach()

    def copier(self, model: Any, variable: Any) -> Callable[[State], Any]:
        parameter = variable.value  # This runs at every step, and the property is slow.
        if not sentinel.can_serve(parameter):
            return lambda _: parameter.detach().sum()
        total, address = sentinel.summer(parameter), parameter.data_ptr()
        # Moving or casting the model gives the parameter other storage than the one summed.
        return lambda _: total() if parameter.data_ptr() == address else parameter.detach().sum()

    def unused_gradient(self, variable: Any) -> Any:
        return variable.value.grad

    @contextmanager
    def keeping_plain_state(self, model: Any) -> Iterator[None]:
        # Dropout draws from torch's generator, and wrapped torch modules update their buffers.
        saved = [(buffer, buffer.clone()) for buffer in model.buffers()]
        gradients = [(parameter, parameter.grad) for parameter in model.parameters()]
        for parameter, _ in gradients:
            parameter.grad = None
        devices = {p.device.index for p, _ in gradients if p.device.type == "cuda"}
        try:
            with torch.random.fork_rng(devices):
                yield
        finally:
            for buffer, value in saved:
                buffer.detach().copy_(value)
            for parameter, gradient in gradients:
                parameter.grad = gradient
