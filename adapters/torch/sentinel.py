"""A cheap sign, at every step, of whether the update has made the weights NaN."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import nn

from . import modules

_MOST_VALUES = 4096
_VALUES_READ_ON_THE_CPU = 64


def first_weights(models: Iterable[nn.Module]) -> Callable[[], Any] | None:
    """A function that sums a small parameter near the input, to which any NaN in backward flows.

    Ask again now and then, since moving or casting a model gives its parameters new storage.
    """
    for model in models:
        for parameter in modules.trainable(model).values():
            is_plain = type(parameter) is nn.Parameter and parameter.is_floating_point()
            if is_plain and 0 < parameter.numel() <= _MOST_VALUES:
                return _reader(parameter.detach())
    return None


def _reader(values: torch.Tensor) -> Callable[[], Any]:
    if values.is_cpu and values.dtype == torch.float32 and values.is_contiguous():
        # Python adds these up in a tenth of the time that torch takes to dispatch a sum.
        return partial(sum, np.from_dlpack(values).reshape(-1)[:_VALUES_READ_ON_THE_CPU].data)
    return values.sum
