"""Catches what a model was given and what it gave, where the framework does not pass them on."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import nn
from torch.nn.modules.module import register_module_forward_hook

from . import internals


class PredictionTap:
    """Keeps the last outermost call that any of the models has finished, until it is removed.

    A LightningModule's step often calls its children rather than the module itself, so a child
    with parameters counts too. Its parent's call ends later, and then takes its place.
    """

    def __init__(
        self, models: Iterable[nn.Module], accepts: Callable[[], bool] = lambda: True
    ) -> None:
        self._accepts = accepts
        self._outer = {
            id(module)
            for model in models
            for module in (model, *model.children())
            if next(module.parameters(), None) is not None
        }
        self.seen: dict[str, Any] = {}
        self._handle = register_module_forward_hook(self._after)

    def remove(self) -> None:
        self._handle.remove()

    def _after(self, module: nn.Module, args: tuple[Any, ...], output: Any) -> None:
        if torch.compiler.is_compiling() or internals.is_in_backward() or not self._accepts():
            return
        if id(module) in self._outer:
            self.seen.update(input=args, prediction=output)
        elif internals.is_loss(module) and len(args) > 1:
            self.seen["target"] = args[1]
