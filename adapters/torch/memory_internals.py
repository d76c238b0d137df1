"""The private names of torch's profiler that recording memory depends on."""

import gc
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch.autograd import profiler

_BACKWARD = "autograd::engine::evaluate_function: "
#: Every profiler passes through one of these before it takes over.
_ENTRANCES = ("_prepare_profiler", "_enable_profiler")


class MemoryEvent(NamedTuple):
    time: int
    device: str
    address: int
    size: int
    operation: str


def is_profiling_this_thread() -> bool:
    return torch._C._autograd._profiler_enabled()


def is_profiler_in_use() -> bool:
    """A profiler that is warming up is not enabled yet, but starting another would cancel it."""
    return is_profiling_this_thread() or any(
        getattr(each, "entered", False) and getattr(each, "kineto_results", None) is None
        for each in gc.get_referrers(profiler.profile)
        if type(each) is profiler.profile
    )


def before_next_profiler(give_way: Callable[[], None]) -> Callable[[], None]:
    """Call ``give_way`` just before another profiler starts. Returns what undoes this."""
    originals = {name: getattr(profiler, name) for name in _ENTRANCES}

    def guarded(original: Callable[..., Any]) -> Callable[..., Any]:
        def enter(*args: Any, **kwargs: Any) -> Any:
            give_way()
            return original(*args, **kwargs)

        return enter

    vars(profiler).update({name: guarded(original) for name, original in originals.items()})
    return lambda: vars(profiler).update(originals)


def memory_events(profile: Any) -> Iterator[MemoryEvent]:
    """Allocations and frees, in no order. The public list of events leaves out their addresses.

    Each is named by the ``record_function`` blocks around it and by the outermost operator,
    which is the one that the user called: inside, nearly all memory comes from ``aten::empty``.
    """
    kinds, scopes = torch._C._profiler._EventType, torch._C._profiler.RecordScope
    pending = [(root, "", False) for root in profile.kineto_results.experimental_event_tree()]
    while pending:
        event, path, is_named = pending.pop()
        kind, fields = event.typed
        if kind == kinds.Allocation:
            device = str(fields.device)
            yield MemoryEvent(event.start_time_ns, device, fields.ptr, fields.alloc_size, path)
        elif kind == kinds.TorchOp and not is_named:
            name = event.name.removeprefix(_BACKWARD)
            path = f"{path}/{name}" if path else name
            is_named = fields.scope != scopes.USER_SCOPE and ("::" in event.name)
        pending += [(child, path, is_named) for child in event.children]
