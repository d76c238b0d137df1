"""Every use of torch's private names. A test fails when one of them moves."""

import sys
from typing import Any

import torch
from torch import Tensor, nn

_CHILDREN_OF_WRAPPERS = ("_orig_mod", "_checkpoint_wrapped_module", "_fsdp_wrapped_module")
_STEP_METHODS = ("forward", "training_step")


def is_wrapped_child(parent: nn.Module, name: str) -> bool:
    """Whether ``parent`` only wraps this child, whose name then belongs in no tag."""
    is_parallel = isinstance(parent, nn.DataParallel | nn.parallel.DistributedDataParallel)
    return name in _CHILDREN_OF_WRAPPERS or (is_parallel and name == "module")


def is_compiled(module: nn.Module) -> bool:
    """Whether calling this module runs compiled code, in which hooks cannot be added."""
    own = vars(module)
    return (
        "_orig_mod" in module._modules
        or own.get("_compiled_call_impl") is not None
        # Lightning unwraps a compiled module, and leaves the compiled methods on it.
        or any(hasattr(own.get(name), "_torchdynamo_orig_callable") for name in _STEP_METHODS)
        or isinstance(module, torch.jit.ScriptModule)
    )


def has_anything_been_compiled() -> bool:
    """Whether ``torch.compile`` has been called in this process, perhaps on a whole step."""
    frames = sys.modules.get("torch._dynamo.eval_frame")
    # Code that merely opts out of compilation, as every optimizer does, leaves a None there.
    return frames is not None and any(map(callable, frames.cached_backends.values()))


def is_in_backward() -> bool:
    """Whether a forward pass is activation checkpointing's second one."""
    return torch._C._current_graph_task_id() != -1


def is_tracing() -> bool:
    """Whether ``torch.jit.trace`` is recording, and would record our operations too."""
    return bool(torch._C._is_tracing())


def is_symbolic(tensor: Tensor) -> bool:
    """Whether it is a stand-in made by tracing or ``torch.func``, with no values to read."""
    is_fake = isinstance(tensor, torch._subclasses.FakeTensor)
    return is_fake or torch._C._functorch.is_functorch_wrapped_tensor(tensor)


def plain(tensor: Tensor) -> Tensor:
    """Detach it and drop its subclass, whose overrides could change or record what we do."""
    with torch._C.DisableTorchFunctionSubclass():
        detached = tensor.detach()
        is_wrapper = type(tensor).__torch_dispatch__ is not Tensor.__torch_dispatch__
        return detached if is_wrapper or type(detached) is Tensor else detached.as_subclass(Tensor)


def view_base(tensor: Tensor) -> Tensor | None:
    return tensor._base


def is_loss(module: nn.Module) -> bool:
    return isinstance(module, nn.modules.loss._Loss)


def has_channels_first(module: nn.Module) -> bool:
    return isinstance(
        module, nn.modules.conv._ConvNd | nn.modules.batchnorm._NormBase | nn.GroupNorm
    )


def loss_scale(scaler: Any) -> Any:
    """The scaler's factor, still on the device: ``get_scale()`` would wait for it."""
    if scaler is None or not scaler.is_enabled():
        return None
    return scaler._init_scale if scaler._scale is None else scaler._scale


def remaining_scale(scaler: Any, optimizer: Any) -> Any:
    """The factor that gradients carry: 1 after ``unscale_``, and None with no scaler."""
    scale = loss_scale(scaler)
    if scale is None:
        return None
    state = scaler._per_optimizer_states.get(id(optimizer))
    return scale if state is None or state["stage"].name == "READY" else 1.0


def is_dtensor(tensor: Tensor) -> bool:
    module = sys.modules.get("torch.distributed.tensor")
    return module is not None and isinstance(tensor, getattr(module, "DTensor", ()))


def default_store() -> Any:
    """The key-value store through which the processes of this job found each other."""
    return torch.distributed.distributed_c10d._get_default_store()
