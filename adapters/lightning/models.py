"""The networks inside a LightningModule, and the optimizers that train them."""

from collections.abc import Sequence
from typing import Any

from torch import nn

from ..torch.modules import parameter_ids


def split(
    module: nn.Module, optimizers: Sequence[Any]
) -> tuple[dict[str, nn.Module], dict[str, Any]]:
    """Name the models and optimizers.

    A module is one model, unless its optimizers each train children of their own, as in a GAN.
    Then each child is a model, so that one that sits a step out still gets its samples.
    """
    if len(optimizers) < 2:
        return {"": module}, {"": optimizers[0]} if optimizers else {}
    children = {name: {*map(id, child.parameters())} for name, child in module.named_children()}
    trained = [
        [name for name, ids in children.items() if ids & parameter_ids(optimizer)]
        for optimizer in optimizers
    ]
    names = [name for names in trained for name in names]
    has_own_parameters = next(module.parameters(recurse=False), None) is not None
    if has_own_parameters or not all(trained) or len(set(names)) < len(names):
        return {"": module}, {f"optimizer_{n}": each for n, each in enumerate(optimizers)}
    models = {name: module.get_submodule(name) for name, ids in children.items() if ids}
    return models, dict(zip(map("+".join, trained), optimizers, strict=True))
