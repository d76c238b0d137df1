"""Kernels for TensorFlow and JAX. Keras on torch uses those of the torch adapter."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from trainvitals.callbacks.needs import Need
from trainvitals.callbacks.stats.kernels import Pending
from trainvitals.callbacks.stats.reference import summarize


@dataclass(frozen=True)
class Stored:
    """The values that a tensor holds. A sparse one has a ``dense_shape``, and zeros elsewhere."""

    values: Any
    dense_shape: tuple[int, ...] | None = None


class KerasKernels(ABC):
    """Reads tensors on the CPU in place with NumPy, and reduces the others where they are."""

    @abstractmethod
    def stored(self, tensor: Any) -> Stored | None:
        """A tensor's values as a plain tensor, or None if they are not numbers."""

    @abstractmethod
    def is_on_host(self, tensor: Any) -> bool: ...

    @abstractmethod
    def compile(self, function: Any) -> Any: ...

    @abstractmethod
    def transfer(self, arrays: Sequence[Any]) -> Sequence[Any]: ...

    def is_local(self, tensor: Any) -> bool:
        return self.is_on_host(tensor)

    def reduce(self, tensors: Mapping[str, Any], need: Need) -> Pending:
        summaries = {}
        for name, tensor in tensors.items():
            stored = self.stored(tensor)
            if stored is not None:
                values = np.asarray(stored.values)
                summaries[name] = summarize(values, need, dense_shape=stored.dense_shape)
        return Pending.done(summaries)

    def keep(self, number: Any) -> Any:
        return number if not getattr(number, "shape", ()) else np.mean(np.asarray(number))
