"""A model as the writers of weight images, embeddings and the graph see it.

These writers each want another small part of a model. So an adapter offers a `Network`, which has
read nothing yet, and the writer asks it for that part while the step is still at its end.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from .stats.summary import Traits

Values = NDArray[np.float32]


class Unavailable(Exception):
    """The set-up rules something out. The message says why."""


@dataclass(frozen=True)
class Weight:
    """A parameter that is still on its device.

    Attributes:
        read: Copies one slice of each axis to the host.
        traits: ``unit_axis`` is that of the layer's outputs, or of a table's rows.
        input_axis: For convolution filters alone, the axis of the input's channels.
    """

    shape: tuple[int, ...]
    read: Callable[[tuple[slice, ...]], Values]
    traits: Traits
    input_axis: int | None = None


class Network(Protocol):
    """Valid only during the `Writer.write` that gets it."""

    def weights(self) -> Mapping[str, Weight]:
        """The parameters that ``include`` and ``exclude`` let through."""

    def tables(self) -> Mapping[str, Weight]:
        """The embedding tables that they let through, by their layers' names."""

    def layer_names(self) -> Collection[str]: ...

    def outputs(self, layers: Sequence[str], batch: Any) -> Mapping[str, Values]:
        """What those layers give for a batch of inputs, at inference and with no side effect."""
