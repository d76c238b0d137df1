"""Exact order statistics without a copy of the tensor."""

import math

import numpy as np

from .flat import Flat

_MOST_PARTITIONED = 2**15


def lower_median(values: Flat, implicit_zeros: int = 0) -> float:
    """The lower middle element of ``values``, which hold no NaN, and some more zeros."""
    rank = (values.size + implicit_zeros - 1) // 2
    if implicit_zeros:
        negatives = sum(np.count_nonzero(chunk < 0) for chunk in values)
        if negatives <= rank < negatives + implicit_zeros:
            return 0.0
        if rank >= negatives:
            rank -= implicit_zeros
    return _select(values, rank)


def _select(values: Flat, rank: int) -> float:
    """Bracket the element with a sample, then partition only what lies inside the bracket."""
    if values.size > _MOST_PARTITIONED:
        sample = np.sort(values.sample(2 ** round(math.log2(values.size) * 0.68)))
        # Four standard deviations of the element's place in the sample, at the least.
        place, margin = rank * len(sample) // values.size, int(2 * math.sqrt(len(sample)))
        low = sample[place - margin] if place >= margin else -np.inf
        high = sample[place + margin] if place + margin < len(sample) else np.inf
        found = _select_between(values, rank, float(low), float(high))
        if found is not None:
            return found
    everything = np.concatenate(list(values))
    everything.partition(rank)
    return float(everything[rank])


def _select_between(values: Flat, rank: int, low: float, high: float) -> float | None:
    up_to_low, parts = 0, []
    for chunk in values:
        above = chunk > low
        up_to_low += chunk.size - int(np.count_nonzero(above))
        above &= chunk < high
        parts.append(chunk.compress(above))
    inside = np.concatenate(parts)
    if 0 <= rank - up_to_low < inside.size:
        inside.partition(rank - up_to_low)
        return float(inside[rank - up_to_low])
    # Values equal to a bound were left out, since a tensor may be mostly zeros.
    if rank < up_to_low:
        return low if rank >= sum(np.count_nonzero(chunk < low) for chunk in values) else None
    return high if rank < sum(np.count_nonzero(chunk <= high) for chunk in values) else None
