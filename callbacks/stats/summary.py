"""All that a writer learns about one tensor."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .axes import AxisSums
from .buckets import Buckets
from .moments import Moments


@dataclass(frozen=True, slots=True)
class Traits:
    """What an adapter knows about a tensor, beyond its values.

    Attributes:
        unit_axis: The axis of a layer's units or an image's channels, if it is known.
        low: The least that the layer can give: 0 for a ReLU, -1 for a tanh.
        high: The most that it can give.
    """

    unit_axis: int | None = None
    low: float = -math.inf
    high: float = math.inf


@dataclass(frozen=True, eq=False, slots=True)
class Summary:
    """The measures that a `Need` asked for. The others are empty.

    Attributes:
        shape: The whole tensor's shape.
        median: The lower middle element, or NaN when there is a NaN or no element.
        axes: One entry for each axis. A scalar counts as one axis of size 1.
        examples: Integers and booleans keep their type; floats are float32 or float64.
        is_complex: Whether the figures are those of complex values' magnitudes.
        is_shard: Whether they cover only this process's part. Writers get the merged whole.
    """

    shape: tuple[int, ...]
    moments: Moments = field(default_factory=Moments)
    buckets: Buckets | None = None
    median: float = math.nan
    axes: tuple[AxisSums, ...] = ()
    probe: NDArray[np.float64] | None = None
    examples: NDArray[Any] | None = None
    is_complex: bool = False
    is_shard: bool = False
    traits: Traits = Traits()

    def scaled(self, factor: float) -> "Summary":
        """The summary of the tensor times a positive ``factor``."""
        return replace(
            self,
            moments=self.moments.scaled(factor),
            buckets=None if self.buckets is None else self.buckets.scaled(factor),
            median=self.median * factor,
            axes=tuple(axis.scaled(factor) for axis in self.axes),
            probe=None if self.probe is None else self.probe * factor,
            examples=None if self.examples is None else self.examples * factor,
        )
