"""Running a model on data of our own choosing, so that its training cannot tell."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn
from torch.utils.data import IterableDataset

from trainvitals.callbacks.random_state import host_random_state_kept


@contextmanager
def random_state_kept() -> Iterator[None]:
    """Put back the global generators of Python, NumPy and torch."""
    # Asking for the state of a GPU that is not in use would start it.
    devices = [torch.cuda.current_device()] if torch.cuda.is_initialized() else []
    with host_random_state_kept(), torch.random.fork_rng(devices, device_type="cuda"):
        yield


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """No gradient, dropout or batch statistics. Each layer then gets its own mode back."""
    modes = {module: module.training for module in model.modules()}
    try:
        for module in modes:
            module.training = False
        with random_state_kept(), torch.no_grad():
            yield
    finally:
        for module, mode in modes.items():
            module.training = mode


def first_batch(loader: Any, count: int) -> Any:
    """Collate a torch loader's first items, without touching its sampler or its workers."""
    if isinstance(loader.dataset, IterableDataset):
        raise TypeError("a fixed batch cannot be taken from a stream without using it up")
    size = min(count, loader.batch_size or count, len(loader.dataset))
    return loader.collate_fn([loader.dataset[index] for index in range(size)])
