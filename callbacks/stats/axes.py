"""Sums for each index along each axis of a tensor."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .flat import CHUNK, Widen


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


def axis_sums(array: NDArray[Any], convert: Widen) -> tuple[AxisSums, ...]:
    """The sums of every axis of an array that has at least one axis and one value.

    The array is read once, as a matrix that is about square. The sums of its rows and columns are
    small, and give those of the leading and the trailing axes.
    """
    order = np.argsort([-abs(stride) for stride in array.strides], kind="stable").tolist()
    shape = [array.shape[axis] for axis in order]
    cut = squarest_cut(shape)
    matrix = array.transpose(order).reshape(math.prod(shape[:cut]), -1)
    height, width = matrix.shape
    rows, columns = np.empty((4, height)), np.zeros((4, width))
    stride = min(height, max(1, CHUNK // 2 // width))
    scratch = np.empty((4, stride, width), convert(matrix[:1, :1]).dtype)
    for start in range(0, height, stride):
        block = convert(matrix[start : start + stride])
        terms = scratch[:, : len(block)]
        np.abs(block, out=terms[0])
        terms[1], terms[2] = block > 0, block
        np.square(block, out=terms[3])
        rows[:, start : start + stride] = np.einsum("sij->si", terms)
        columns += terms.sum(axis=1)
    found = [*_marginals(rows, shape[:cut]), *_marginals(columns, shape[cut:])]
    return tuple(AxisSums.from_rows(found[order.index(n)], array.size) for n in range(len(shape)))


def squarest_cut(shape: Sequence[int]) -> int:
    """How many leading axes make up the rows of the matrix that is nearest to a square."""
    return min(range(len(shape)), key=lambda n: max(math.prod(shape[:n]), math.prod(shape[n:])))


def _marginals(sums: NDArray[np.float64], shape: list[int]) -> list[NDArray[np.float64]]:
    splits = [(4, math.prod(shape[:axis]), size, -1) for axis, size in enumerate(shape)]
    return [np.einsum("sijk->sj", sums.reshape(split)) for split in splits]
