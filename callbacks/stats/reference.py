"""The NumPy kernels. They define each measure, and serve every tensor that lives on the CPU."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..needs import Need
from .axes import axis_sums
from .buckets import KEY_SHIFT, KEYS, Buckets, key_of
from .flat import CHUNK, PROBE_SIZE, Flat, Floats, Widen, widen
from .kernels import Pending
from .median import LowerMedian
from .moments import Moments
from .summary import Summary

CENTER_SAMPLE = 128
# BLAS spreads longer dot products over threads, which then spin against the framework's own.
_DOT_LENGTH = 8192
# Float32 sums of rows this short are good to about 1e-7, while their squares stay in range.
_ROW, _LEAST_PEAK, _MOST_PEAK = 512, 1e-12, 1e15
_ONES = np.ones(_ROW, np.float32)


class NumpyKernels:
    """Kernels for anything that ``numpy.asarray`` takes."""

    def reduce(self, tensors: Mapping[str, Any], need: Need) -> Pending:
        return Pending.done({name: summarize(np.asarray(t), need) for name, t in tensors.items()})

    def keep(self, number: Any) -> float:
        if isinstance(number, float | int):
            return float(number)
        return float(np.mean(widen(np.asarray(number))))

    def transfer(self, arrays: Sequence[Any]) -> Sequence[Any]:
        return arrays


def summarize(
    array: NDArray[Any],
    need: Need,
    *,
    dense_shape: Sequence[int] | None = None,
    convert: Widen = widen,
) -> Summary:
    """Measure an array.

    Args:
        array: The values, which are only read.
        need: What to measure.
        dense_shape: For a sparse tensor, whose distinct stored values are ``array``. It gets
            moments, a histogram and a median, and none of the measures that depend on places.
        convert: Turns a piece of ``array`` into floats, for types that NumPy lacks.

    >>> summary = summarize(np.array([4.0, 1.0, 3.0, 2.0]), Need("weights", median=True))
    >>> summary.median, summary.moments.mean
    (2.0, 2.5)
    """
    shape = array.shape if dense_shape is None else tuple(dense_shape)
    implicit_zeros = math.prod(shape) - array.size
    values = Flat(array, convert)
    measures: dict[str, Any] = {}
    with np.errstate(all="ignore"):
        if need.moments:
            median = LowerMedian(values, implicit_zeros) if need.median else None
            moments, buckets = _count(values, implicit_zeros, need.histogram, median)
            measures.update(moments=moments, buckets=buckets)
            if median and moments.size and not moments.nans:
                measures["median"] = median.value()
        if dense_shape is None:
            if need.axes and array.size:
                measures["axes"] = axis_sums(np.atleast_1d(array), convert)
            if need.probe:
                measures["probe"] = values.sample(PROBE_SIZE).astype(np.float64)
            if need.examples:
                first = np.atleast_1d(array)[: need.examples]
                keeps_type = convert is widen and first.dtype.kind in "iub"
                measures["examples"] = np.array(first if keeps_type else convert(first))
    return Summary(shape, is_complex=array.dtype.kind == "c", **measures)


def _count(
    values: Flat, implicit_zeros: int, histogram: bool, median: LowerMedian | None
) -> tuple[Moments, Buckets | None]:
    sample = values.sample(CENTER_SAMPLE)
    unit = _unit(values) if sample.dtype == np.float64 else 1.0
    center = 0.0 if implicit_zeros > values.size else _center(sample) / unit
    is_around_zero = not center and sample.dtype == np.float32
    count = zeros = nans = positive_infinities = negative_infinities = 0
    minimum, maximum, total, squares = math.inf, -math.inf, 0.0, 0.0
    key_counts = None
    # One buffer serves every piece: fresh ones would cost more in page faults than the sums do.
    scratch = np.empty(min(values.size, CHUNK))

    for chunk in values:
        low, high = _extremes(chunk)
        if median:
            median.see(chunk)
        if not (math.isfinite(low) and math.isfinite(high)):
            nans += int(np.count_nonzero(np.isnan(chunk)))
            positive_infinities += int(np.count_nonzero(chunk == np.inf))
            negative_infinities += int(np.count_nonzero(chunk == -np.inf))
            chunk = chunk[np.isfinite(chunk)]
            if not chunk.size:
                continue
            low, high = _extremes(chunk)
        count += chunk.size
        minimum, maximum = min(minimum, low), max(maximum, high)
        offsets = scratch[: chunk.size]
        is_plain = is_around_zero and _LEAST_PEAK < max(-low, high) < _MOST_PEAK
        if is_plain and chunk.size >= _DOT_LENGTH:
            sums = _sums_by_row(chunk)
        else:
            offsets[:] = chunk
            if unit != 1:
                offsets /= unit
            if center:
                offsets -= center
            sums = _sums(offsets)
        total, squares = total + sums[0], squares + sums[1]
        may_have_zeros = low <= 0 <= high
        if histogram:
            narrow = chunk if is_around_zero else offsets.astype(np.float32)
            keys = np.right_shift(narrow.view(np.uint32), KEY_SHIFT, out=offsets.view(np.int64))
            tally = np.bincount(keys, minlength=KEYS)
            may_have_zeros &= not is_around_zero or bool(tally[0] or tally[KEYS // 2])
            key_counts = tally if key_counts is None else np.add(key_counts, tally, out=key_counts)
        if may_have_zeros:
            zeros += int(np.count_nonzero(chunk == 0))

    counts = count, zeros, nans, positive_infinities, negative_infinities
    moments = Moments.from_sums(counts, (minimum, maximum), (total, squares), center, unit)
    if implicit_zeros:
        moments += Moments.of_zeros(implicit_zeros)
    if not histogram:
        return moments, None
    if key_counts is None:
        key_counts = np.zeros(KEYS, np.int64)
    if implicit_zeros:
        key_counts[key_of(-center)] += implicit_zeros
    return moments, Buckets.from_keys(key_counts, moments, center, unit)


def _extremes(values: Floats) -> tuple[float, float]:
    return float(np.minimum.reduce(values)), float(np.maximum.reduce(values))


def _sums(values: NDArray[np.float64]) -> tuple[float, float]:
    """The sum of the values, and of their squares."""
    squares = 0.0
    for start in range(0, values.size, _DOT_LENGTH):
        piece = values[start : start + _DOT_LENGTH]
        squares += float(piece.dot(piece))
    return float(np.add.reduce(values)), squares


def _sums_by_row(values: Floats) -> tuple[float, float]:
    """The same for float32 values, of which only each row's two sums are widened."""
    cut = values.size - values.size % _ROW
    rows = values[:cut].reshape(-1, 1, _ROW)
    total = float((rows @ _ONES).sum(dtype=np.float64))
    squares = float((rows @ rows.transpose(0, 2, 1)).sum(dtype=np.float64))
    rest = _sums(values[cut:].astype(np.float64)) if cut < values.size else (0.0, 0.0)
    return total + rest[0], squares + rest[1]


def _center(sample: Floats) -> float:
    """A rough median, or zero when the values lie around zero anyway."""
    finite = sample[np.isfinite(sample)]
    if not finite.size:
        return 0.0
    finite.sort()
    median, tenth = float(finite[finite.size // 2]), finite.size // 10
    spread = float(finite[-1 - tenth]) - float(finite[tenth])
    return median if abs(median) > spread / 2 else 0.0


def _unit(values: Flat) -> float:
    """A power of two near the largest magnitude, which brings float64 into float32's range."""
    peaks = (np.abs(chunk).max(where=np.isfinite(chunk), initial=0) for chunk in values)
    return math.ldexp(1.0, math.frexp(max(peaks, default=0.0))[1] - 1)
