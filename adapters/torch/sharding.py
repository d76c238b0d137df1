"""How a model's parameters are spread over the processes of a job."""

from collections.abc import Iterable

from torch import nn

from . import internals


def is_sharded(models: Iterable[nn.Module]) -> bool:
    """Whether any parameter is a DTensor, as under FSDP2 and tensor parallelism."""
    return any(internals.is_dtensor(each) for model in models for each in model.parameters())


def unsupported_scheme(models: Iterable[nn.Module]) -> str | None:
    """The name of a scheme under which a parameter is only a nameless piece of the whole."""
    for model in models:
        for module in model.modules():
            classes = {f"{kind.__module__}.{kind.__name__}" for kind in type(module).__mro__}
            if any(name.endswith(".FullyShardedDataParallel") for name in classes):
                return "FullyShardedDataParallel (FSDP1)"
            if any(name.startswith("deepspeed.") for name in classes):
                return "DeepSpeed"
        if any(hasattr(parameter, "ds_id") for parameter in model.parameters()):
            return "DeepSpeed ZeRO-3"
    return None
