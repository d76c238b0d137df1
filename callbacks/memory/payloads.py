"""The bytes that arrays, tensors and autograd graphs keep outside Python's own objects.

Nothing here computes, synchronises or unpacks. A type is recognised by the names of its bases, so
that no framework is imported.
"""

import math
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any

from .origin import qualified_name

#: Measured on torch: the C++ objects behind a tensor, and behind a node of its graph.
TENSOR_BYTES = 400
NODE_BYTES = 600
MOST_NODES = 200_000

#: Bytes of data, bytes of bookkeeping, autograd nodes, and objects that it keeps unseen.
Payload = tuple[int, int, int, list[Any]]


class Scales:
    """Weighs payloads for one walk, counting each storage and each graph node once."""

    def __init__(self) -> None:
        self._storages: set[int] = set()
        # A node's Python object, and so its id, lasts only while somebody holds it.
        self._nodes: dict[int, Any] = {}
        self._saved_names: dict[type, list[str]] = {}

    def for_type(self, kind: type) -> Callable[[Any], Payload] | None:
        for base in type.__dict__["__mro__"].__get__(kind):
            name = qualified_name(base)
            if name == "torch.Tensor":
                return self._tensor
            if name in _SIMPLE:
                return _SIMPLE[name]
            if name.startswith("jax") and name.endswith(".ArrayImpl"):
                return _jax_array
        return None

    def _tensor(self, tensor: Any) -> Payload:
        with plain_tensors():
            data, nodes = self._storage(tensor), 0
            hooks = tensor_hooks(tensor)
            if (node := tensor.grad_fn) is not None:
                saved, nodes = self._graph(node)
                data += saved
            elif tensor.grad is not None:
                data += self._storage(tensor.grad)
        return data, TENSOR_BYTES + nodes * NODE_BYTES, nodes, [hooks] if hooks else []

    def _storage(self, tensor: Any) -> int:
        if tensor.is_sparse:
            return self._storage(tensor._values()) + self._storage(tensor._indices())
        if tensor.is_meta:
            return 0
        storage = tensor.untyped_storage()
        if storage._cdata in self._storages:
            return 0
        self._storages.add(storage._cdata)
        return int(storage.nbytes())

    def _graph(self, last: Any) -> tuple[int, int]:
        waiting, before, data = [last], len(self._nodes), 0
        while waiting and len(self._nodes) < MOST_NODES:
            node = waiting.pop()
            if node is None or id(node) in self._nodes:
                continue
            self._nodes[id(node)] = node
            with suppress(RuntimeError, AttributeError):
                waiting += [earlier for earlier, _ in node.next_functions]
                data += self._saved(node)
        return data, len(self._nodes) - before

    def _saved(self, node: Any) -> int:
        # The plain `_saved_*` attributes would run unpack hooks, and so redo checkpointed work.
        if type(node) not in self._saved_names:
            names = [name for name in dir(type(node)) if name.startswith("_raw_saved_")]
            self._saved_names[type(node)] = names
        data = 0
        for name in self._saved_names[type(node)]:
            found = getattr(node, name)
            for saved in found if isinstance(found, tuple) else [found]:
                packed = getattr(saved, "data", None)
                if isinstance(packed, sys.modules["torch"].Tensor):
                    data += self._storage(packed)
        return data


def plain_tensors() -> AbstractContextManager[Any]:
    """Keep tensor subclasses and modes from seeing our reads."""
    switch = getattr(sys.modules.get("torch._C"), "DisableTorchFunction", nullcontext)
    return switch()


def is_tensor(value: object) -> bool:
    return issubclass(type(value), getattr(sys.modules.get("torch"), "Tensor", ()))


def tensor_hooks(tensor: Any) -> Any:
    with plain_tensors():
        return tensor._backward_hooks


def graph_age(tensor: Any) -> int:
    """A number that rises whenever an operation is added behind ``tensor``."""
    with plain_tensors():
        node = tensor.grad_fn
        return 0 if node is None else int(node._sequence_nr()) + 1


def visible_bytes(value: Any) -> int:
    """The bytes that an array or tensor shows, which for a view is less than it keeps."""
    if is_tensor(value):
        with plain_tensors():
            return int(value.numel() * value.element_size())
    if qualified_name(type(value)).endswith(".EagerTensor"):
        return _eager_tensor(value)[0]
    return int(value.nbytes)


def _numpy_array(array: Any) -> Payload:
    kept = list(array.flat[:10_000]) if array.dtype.kind == "O" else []
    if array.base is None:
        return array.nbytes, 32, 0, kept
    return 0, 32, 0, [array.base, *kept]


def _jax_array(array: Any) -> Payload:
    return 0 if array.is_deleted() else array.nbytes, TENSOR_BYTES, 0, []


def _eager_tensor(tensor: Any) -> Payload:
    return math.prod(tensor._shape_tuple()) * tensor.dtype.size, TENSOR_BYTES, 0, []


def _picture(image: Any) -> Payload:
    is_loaded = vars(image).get("_im", vars(image).get("im")) is not None
    depth = 1 if image.mode in ("1", "L", "P") else 4
    return image.width * image.height * depth * is_loaded, 0, 0, []


def _buffer(value: Any) -> Payload:
    with memoryview(value) as view:
        return view.nbytes, 0, 0, []


def _anonymous_map(value: Any) -> Payload:
    try:
        is_a_file = value.size() > 0
    except OSError:
        is_a_file = False
    return 0 if is_a_file else len(value), 0, 0, []


def _text_stream(stream: Any) -> Payload:
    return sys.modules["_io"].StringIO.tell(stream), 0, 0, []


def _byte_stream(stream: Any) -> Payload:
    return sys.modules["_io"].BytesIO.tell(stream), 0, 0, []


_SIMPLE: dict[str, Callable[[Any], Payload]] = {
    "numpy.ndarray": _numpy_array,
    "tensorflow.python.framework.ops.EagerTensor": _eager_tensor,
    "PIL.Image.Image": _picture,
    "builtins.bytearray": lambda data: (len(data), 0, 0, []),
    "array.array": lambda array: (len(array) * array.itemsize, 0, 0, []),
    "_ctypes.Array": _buffer,
    "mmap.mmap": _anonymous_map,
    "_io.StringIO": _text_stream,
    "_io.BytesIO": _byte_stream,
}
