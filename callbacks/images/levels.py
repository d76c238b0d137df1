"""From values on any scale to levels 0 to 255."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..stats.flat import widen

Range = tuple[float, float]

# Resampling and models overshoot, so a range is still recognised up to these limits.
_MOST_OF_UNIT_RANGE = 2.0
_MOST_OF_SIGNED_RANGE = 8.0
_LEAST_OF_UNSIGNED_RANGE = -0.25
# Signed values that reach beyond this have been standardised, rather than scaled to -1..1.
_LEAST_OF_STANDARDISED = 1.5


def infer_range(array: NDArray[Any], *, may_stretch: bool = False) -> Range:
    """The values of black and white.

    Args:
        array: An image, or a batch of them.
        may_stretch: Give the extremes of values that fit no usual range, as standardised ones do.

    >>> [infer_range(np.array(ends)) for ends in ([0, 1.02], [-1, 0.9], [0, 200.0])]
    [(0, 1), (-1, 1), (0, 255)]
    """
    if array.dtype == np.uint8:
        return 0, 255
    values = widen(array)
    finite = np.isfinite(values)
    low = float(values.min(where=finite, initial=0))
    high = float(values.max(where=finite, initial=0))
    peak = max(-low, high)
    if array.dtype == np.uint16 and high > 255:
        return 0, 65535
    if low < _LEAST_OF_UNSIGNED_RANGE and high <= _MOST_OF_SIGNED_RANGE:
        return (low, high) if may_stretch and peak > _LEAST_OF_STANDARDISED else (-1, 1)
    if may_stretch and (peak > 255 * _MOST_OF_UNIT_RANGE or low < -high / 4):
        return (low, high) if peak > _LEAST_OF_STANDARDISED else (0, 1)
    return 0, 255 if high > (1 if array.dtype.kind in "iu" else _MOST_OF_UNIT_RANGE) else 1


def to_levels(array: NDArray[Any], ends: Range) -> NDArray[np.uint8]:
    """Values outside the range clip, and NaN is black."""
    black, white = ends
    if array.dtype == np.uint8 and ends == (0, 255):
        return array
    clipped = np.clip(np.nan_to_num(widen(array), nan=black), black, white)
    return np.asarray(np.rint((clipped - black) * (255 / (white - black))), np.uint8)
