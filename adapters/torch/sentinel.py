"""A cheap sign, at every step, of whether the update has made the weights NaN."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import nn

from . import modules

_MOST_VALUES = 4096
_VALUES_READ_ON_THE_CPU = 32


def first_weights(models: Iterable[nn.Module]) -> Callable[[], Any] | None:
    """A function that sums a small parameter near the input, to which any NaN in backward flows.

    Ask again now and then, since moving or casting a model gives its parameters new storage.
    """
    for model in models:
        for _, parameter in modules.each_parameter(model):
            is_plain = type(parameter) is nn.Parameter and parameter.is_floating_point()
            is_small = is_plain and 0 < parameter.numel() <= _MOST_VALUES
            if is_small and parameter.requires_grad and parameter.is_contiguous():
                return _reader(parameter.detach())
    return None


def _reader(values: torch.Tensor) -> Callable[[], Any]:
    is_cpu = values.is_cpu
    # The values are spread over the units, since one that was inactive gets no gradient.
    stride = -(-values.numel() // _VALUES_READ_ON_THE_CPU)
    part = values.reshape(-1)[::stride] if is_cpu else values
    address = part.data_ptr()

    def read() -> Any:
        if part.data_ptr() != address:  # Offloading frees a parameter's storage under its views.
            return None
        # On the CPU, Python adds these up faster than torch dispatches a sum.
        return sum(part.tolist()) if is_cpu else part.sum()

    return read
