"""Sums for each index along each axis of a tensor."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, eq=False, slots=True)
class AxisSums:
    """Each array has one entry per index, summed over the ``count`` values at that index."""

    count: int
    absolute: NDArray[np.float64]
    positive: NDArray[np.float64]
    total: NDArray[np.float64]
    squares: NDArray[np.float64]

    @classmethod
    def from_rows(cls, rows: NDArray[np.floating], elements: int) -> "AxisSums":
        """Finish a kernel's four rows, in the order of the fields, for a tensor of ``elements``."""
        return cls(elements // rows.shape[1], *rows.astype(np.float64))

    def scaled(self, factor: float) -> "AxisSums":
        absolute, total = self.absolute * factor, self.total * factor
        return AxisSums(self.count, absolute, self.positive, total, self.squares * factor**2)

    def __add__(self, other: "AxisSums") -> "AxisSums":
        return AxisSums(
            self.count + other.count,
            self.absolute + other.absolute,
            self.positive + other.positive,
            self.total + other.total,
            self.squares + other.squares,
        )
