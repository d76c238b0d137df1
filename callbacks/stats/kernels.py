"""What each framework implements so that tensors are reduced on their own device."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, Protocol

from ..needs import Need


@dataclass(frozen=True)
class Pending:
    """Small arrays that are still on the device, and how to finish them on the host."""

    arrays: Sequence[Any]
    finish: Callable[[Sequence[Any]], Mapping[str, Any]]

    @classmethod
    def done(cls, values: Mapping[str, Any]) -> "Pending":
        return cls((), lambda _: values)

    @classmethod
    def join(cls, parts: Sequence["Pending"]) -> "Pending":
        def finish(arrays: Sequence[Any]) -> dict[str, Any]:
            values: dict[str, Any] = {}
            remaining = iter(arrays)
            for part in parts:
                values.update(part.finish(list(islice(remaining, len(part.arrays)))))
            return values

        return cls([array for part in parts for array in part.arrays], finish)


class Kernels(Protocol):
    """Only `transfer` may wait for the device."""

    def reduce(self, tensors: Mapping[str, Any], need: Need) -> Pending:
        """Start to make a `Summary` of each tensor that has data, keeping their order.

        The tensors may be changed or freed as soon as this returns, so keep no reference to them.
        """

    def keep(self, number: Any) -> Any:
        """Copy one number (the mean, if there are several), free of any autograd graph."""

    def transfer(self, arrays: Sequence[Any]) -> Sequence[Any]:
        """Bring results of `reduce` and `keep` to the host as NumPy arrays; floats pass through."""
