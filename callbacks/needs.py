"""What a writer can ask for."""

from dataclasses import dataclass
from typing import Literal, get_args

from .images.batches import Pick

# In the order in which they arise during a step.
Kind = Literal[
    "inputs",
    "activations",
    "output_gradients",
    "gradients",
    "old_weights",
    "weights",
    "train_batch",
    "valid_batch",
    "metrics",
    "learning_rates",
    "history",
    "epoch_metrics",
    "graph",
    "network",
]
KINDS: tuple[Kind, ...] = get_args(Kind)

#: Not reduced: a model's ``nodes``, and the ``network`` that `network.Network` describes.
WHOLE_KINDS: tuple[Kind, ...] = ("graph", "network")
#: Offered once for each model, under the names of its parameters or layers.
MODEL_KINDS = frozenset(KINDS[: KINDS.index("train_batch")] + WHOLE_KINDS)
#: Subject to ``include`` and ``exclude``.
LAYER_KINDS = MODEL_KINDS - {"inputs", *WHOLE_KINDS}
BATCH_KINDS: frozenset[Kind] = frozenset({"train_batch", "valid_batch"})
#: Reduced by the kernels.
TENSOR_KINDS = MODEL_KINDS - {*WHOLE_KINDS} | BATCH_KINDS
#: Single numbers, which may still be on the device.
NUMBER_KINDS = frozenset({"metrics", "learning_rates", "epoch_metrics"})


@dataclass(frozen=True)
class Need:
    """One kind of data that a writer needs, and what to measure on each tensor of it.

    Attributes:
        kind: A property of `Sample`, such as ``"gradients"``.
        moments: Counts, extremes, mean, deviation and norm.
        histogram: Buckets that count every finite value.
        median: The exact lower middle element.
        axes: Sums for each index along each axis.
        probe: The values at a few thousand scattered places, the same ones at every step.
        examples: This many entries from the start of the first axis.
        pick: For a batch, a function that finds its input, prediction and target.
        optional: Do not wait for it: `Sample` gives an empty mapping in a step that lacks it.

    >>> both = Need("weights", median=True) | Need("weights", examples=4)
    >>> both.median, both.examples
    (True, 4)
    """

    kind: Kind
    moments: bool = False
    histogram: bool = False
    median: bool = False
    axes: bool = False
    probe: bool = False
    examples: int = 0
    pick: Pick | None = None
    optional: bool = False

    def __post_init__(self) -> None:
        if self.kind not in KINDS:
            raise ValueError(f"kind must be one of {', '.join(KINDS)}, not {self.kind!r}")
        if self.histogram or self.median:  # Both are built on the counts and extremes.
            object.__setattr__(self, "moments", True)

    def __or__(self, other: "Need") -> "Need":
        return Need(
            self.kind,
            moments=self.moments or other.moments,
            histogram=self.histogram or other.histogram,
            median=self.median or other.median,
            axes=self.axes or other.axes,
            probe=self.probe or other.probe,
            examples=max(self.examples, other.examples),
            pick=self.pick or other.pick,
            optional=self.optional and other.optional,
        )
