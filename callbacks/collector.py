"""Holds what a step has reduced on the device, until one transfer brings it to the host."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

import numpy as np

from .needs import NUMBER_KINDS, TENSOR_KINDS, Kind, Need
from .schedule import Source
from .stats.kernels import Kernels, Pending
from .stats.summary import Summary, Traits

History = dict[str, list[tuple[int, float]]]
_OF_AN_UPDATE: tuple[Kind, ...] = ("output_gradients", "gradients", "old_weights")


@dataclass
class Collected:
    """A step's data, on the host."""

    data: dict[Source, dict[str, Any]] = field(default_factory=dict)
    without_gradient: dict[str, list[str]] = field(default_factory=dict)
    history: History = field(default_factory=dict)


@dataclass(frozen=True)
class _Offer:
    source: Source
    pending: Pending
    scale: Any
    traits: Mapping[str, Traits]


class Collector:
    """Gathers the offers of one step, and the tracked numbers of many.

    Attributes:
        tracked: The name, step and value of each number that waits for the next transfer.
    """

    def __init__(self, kernels: Kernels) -> None:
        self.kernels = kernels
        self._offers: list[_Offer] = []
        self._without_gradient: dict[str, list[str]] = {}
        self.offered: dict[Source, set[str]] = {}
        self.tracked: list[tuple[str, int, Any]] = []

    def add(
        self,
        source: Source,
        need: Need,
        values: Mapping[str, Any],
        scale: Any,
        traits: Mapping[str, Traits],
    ) -> None:
        """Reduce ``values`` now. Of two values with one name in a step, the first counts."""
        kind, model = source
        seen = self.offered.get(source, set())
        fresh = {name: value for name, value in values.items() if name not in seen}
        present = {name: value for name, value in fresh.items() if value is not None}
        if kind in TENSOR_KINDS:
            pending = self.kernels.reduce(present, need)
        elif kind in NUMBER_KINDS:
            pending = Pending(
                [self.kernels.keep(value) for value in present.values()],
                lambda arrays: dict(zip(present, map(float, arrays), strict=True)),
            )
        else:
            pending = Pending.done(present)
        if kind == "gradients":
            missing = self._without_gradient.setdefault(model, [])
            missing.extend(name for name in fresh if name not in present)
        kept_scale = None if scale is None else self.kernels.keep(scale)
        self._offers.append(_Offer(source, pending, kept_scale, traits))
        self.offered.setdefault(source, seen).update(fresh)

    def retract(self, source: Source) -> None:
        self._offers = [offer for offer in self._offers if offer.source != source]
        self.offered.pop(source, None)
        if source[0] == "gradients":
            self._without_gradient.pop(source[1], None)

    def discard(self) -> None:
        """Forget this step's offers."""
        self._offers, self._without_gradient, self.offered = [], {}, {}

    def collect(self) -> Collected:
        """Move everything to the host in one transfer."""
        offers, tracked = self._offers, self.tracked
        collected = Collected(without_gradient=self._without_gradient)
        self.discard()
        self.tracked = []

        arrays = [value for _, _, value in tracked]
        for offer in offers:
            arrays += [1.0 if offer.scale is None else offer.scale, *offer.pending.arrays]
        on_host = iter(self.kernels.transfer(arrays))

        with np.errstate(all="ignore"):
            for (name, step, _), value in zip(tracked, on_host, strict=False):
                total = value.astype(float).sum() if getattr(value, "ndim", 0) else value
                collected.history.setdefault(name, []).append((step, float(total)))
        for offer in offers:
            values = _finish(offer, on_host)
            collected.data.setdefault(offer.source, {}).update(values)
        # Under loss scaling an overflow is routine: the optimizer skips the step, and so do we.
        scaled = {offer.source for offer in offers if offer.scale is not None}
        for model in {key[1] for key in scaled if _overflowed(collected.data[key])}:
            for kind in _OF_AN_UPDATE:
                collected.data.pop((kind, model), None)
        return collected


def _finish(offer: _Offer, on_host: Iterator[Any]) -> dict[str, Any]:
    scale = float(next(on_host))
    values = dict(offer.pending.finish(list(islice(on_host, len(offer.pending.arrays)))))
    if scale != 1.0:
        values = {name: summary.scaled(1 / scale) for name, summary in values.items()}
    for name in values.keys() & offer.traits.keys():
        values[name] = replace(values[name], traits=offer.traits[name])
    return values


def _overflowed(summaries: Mapping[str, Summary]) -> bool:
    return any(summary.moments.nonfinite for summary in summaries.values())
