"""Exact order statistics without a copy of the tensor."""

import math

import numpy as np

from .flat import Flat, Floats

_MOST_PARTITIONED = 2**15


class LowerMedian:
    """Finds the lower middle element of ``values`` and some more zeros.

    A sample brackets the element, so that only what lies inside the bracket is partitioned. The
    caller shows each piece to `see`, while it has that in the cache anyway.
    """

    def __init__(self, values: Flat, implicit_zeros: int = 0) -> None:
        self._values = values
        self._rank = _rank_among_stored(values, implicit_zeros)
        self._bracket: tuple[float, float] | None = None
        self._up_to_low = 0
        self._inside: list[Floats] = []
        if self._rank is not None and values.size > _MOST_PARTITIONED:
            self._bracket = _bracket(values, self._rank)

    def see(self, chunk: Floats) -> None:
        if self._bracket is not None:
            is_inside = chunk > self._bracket[0]
            self._up_to_low += chunk.size - int(np.count_nonzero(is_inside))
            is_inside &= chunk < self._bracket[1]
            self._inside.append(chunk.compress(is_inside))

    def value(self) -> float:
        """The median, provided that there are values and none is NaN."""
        values, rank = self._values, self._rank
        if rank is None:
            return 0.0
        if self._bracket is not None:
            low, high = self._bracket
            if 0 <= rank - self._up_to_low < sum(map(len, self._inside)):
                return _select(self._inside, rank - self._up_to_low)
            # Values equal to a bound were left out, since a tensor may be mostly zeros.
            if rank < self._up_to_low:
                if rank >= sum(np.count_nonzero(chunk < low) for chunk in values):
                    return low
            elif rank < sum(np.count_nonzero(chunk <= high) for chunk in values):
                return high
        return _select(list(values), rank)


def _rank_among_stored(values: Flat, implicit_zeros: int) -> int | None:
    """The median's place among the values, or None if it is one of the implicit zeros."""
    rank = (values.size + implicit_zeros - 1) // 2
    if implicit_zeros:
        negatives = sum(np.count_nonzero(chunk < 0) for chunk in values)
        if rank >= negatives:
            return rank - implicit_zeros if rank >= negatives + implicit_zeros else None
    return rank


def _bracket(values: Flat, rank: int) -> tuple[float, float]:
    sample = values.sample(2 ** round(math.log2(values.size) * 0.68))
    sample.sort()
    # Four standard deviations of the element's place in the sample, at the least.
    place, margin = rank * len(sample) // values.size, int(2 * math.sqrt(len(sample)))
    low = float(sample[place - margin]) if place >= margin else -math.inf
    return low, float(sample[place + margin]) if place + margin < len(sample) else math.inf


def _select(parts: list[Floats], rank: int) -> float:
    joined = np.concatenate(parts)
    joined.partition(rank)
    return float(joined[rank])
