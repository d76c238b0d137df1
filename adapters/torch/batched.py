"""Moments, histograms and medians of many tensors at once, with no wait for the device.

No shape here depends on a value. That rules out ``bincount`` and boolean indexing, which both
synchronise.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from trainvitals.callbacks.needs import Need
from trainvitals.callbacks.stats.buckets import KEY_SHIFT, KEYS, Buckets
from trainvitals.callbacks.stats.flat import PROBE_SIZE
from trainvitals.callbacks.stats.moments import Moments
from trainvitals.callbacks.stats.reference import CENTER_SAMPLE

from .packs import Packs, upload

_DIGIT_BITS = 11


def measure(packs: Packs, need: Need) -> dict[str, Tensor]:
    """Device arrays with one row for each tensor. `finish` reads a row."""
    arrays = {}
    if need.moments:
        arrays["counts"], arrays["extremes"] = _count(packs)
        unit = _unit(arrays["extremes"], packs.dtype)
        center = _center(packs) / unit
        arrays["frame"] = torch.stack([center, unit], dim=1)
        arrays.update(_sum_offsets(packs, center, unit, need.histogram))
    if need.median:
        arrays["median"] = _lower_median(packs)
    if need.probe:
        arrays["probe"] = packs.sample(PROBE_SIZE)
    return arrays


def finish(row: Mapping[str, NDArray[Any]], size: int) -> dict[str, Any]:
    """The fields of one tensor's summary."""
    fields: dict[str, Any] = {}
    if "counts" in row:
        finite, zeros, above, below = row["counts"].tolist()
        counts = finite, zeros, size - finite - above - below, above, below
        center, unit = row["frame"].tolist()
        extremes, sums = row["extremes"].tolist(), row["sums"].tolist()
        fields["moments"] = moments = Moments.from_sums(counts, extremes, sums, center, unit)
        if "keys" in row:
            fields["buckets"] = Buckets.from_keys(row["keys"], moments, center, unit)
        if "median" in row:
            fields["median"] = math.nan if moments.nans else float(row["median"])
    if "probe" in row:
        fields["probe"] = row["probe"][:size].astype(np.float64)
    return fields


def _count(packs: Packs) -> tuple[Tensor, Tensor]:
    counts = torch.zeros(len(packs), 4, dtype=torch.int64, device=packs.device)
    peaks = torch.full((len(packs), 2), -math.inf, dtype=packs.dtype, device=packs.device)
    for matrix, owners in packs:
        finite = matrix.isfinite()
        tests = torch.stack([finite, matrix == 0, matrix.isposinf(), matrix.isneginf()], dim=1)
        counts.index_add_(0, owners, tests.sum(dim=2))
        both = torch.stack([-matrix, matrix], dim=1).masked_fill_(~finite[:, None], -math.inf)
        peaks.scatter_reduce_(0, owners[:, None].expand(-1, 2), both.amax(dim=2), "amax")
    return counts, torch.stack([-peaks[:, 0], peaks[:, 1]], dim=1).double()


def _unit(extremes: Tensor, dtype: torch.dtype) -> Tensor:
    """A power of two near the largest magnitude, which brings float64 into float32's range."""
    peak = extremes.abs().amax(dim=1)
    if dtype != torch.float64:
        return torch.ones_like(peak)
    unit = peak / (2 * torch.frexp(peak).mantissa)
    return unit.nan_to_num(1.0, posinf=1.0)


def _center(packs: Packs) -> Tensor:
    """A rough median, or zero when the values lie around zero anyway."""
    sample = packs.sample(CENTER_SAMPLE).double().nan_to_num(math.inf, math.inf, math.inf)
    ordered, last = sample.sort(dim=1).values, sample.isfinite().sum(dim=1) - 1
    places = torch.stack([last // 10, last // 2, last - last // 10], dim=1).clamp(min=0)
    low, median, high = ordered.gather(1, places).unbind(dim=1)
    return torch.where(median.abs() > (high - low) / 2, median, 0.0)


def _sum_offsets(packs: Packs, center: Tensor, unit: Tensor, histogram: bool) -> dict[str, Tensor]:
    arrays = {"sums": torch.zeros(len(packs), 2, dtype=torch.float64, device=packs.device)}
    if histogram:
        dtype = torch.int32 if packs.sizes.max() < 2**31 else torch.int64
        arrays["keys"] = torch.zeros(len(packs), KEYS, dtype=dtype, device=packs.device)
    for matrix, owners in packs:
        finite = matrix.isfinite()
        offsets = (matrix / unit[owners, None]).sub_(center[owners, None]).masked_fill_(~finite, 0)
        if histogram:
            keys = (offsets.float().view(torch.int32) >> KEY_SHIFT) & (KEYS - 1)
            _tally(arrays["keys"], owners, keys, finite)
        sums = torch.stack([offsets.sum(dim=1), offsets.square_().sum(dim=1)], dim=1)
        arrays["sums"].index_add_(0, owners, sums)
    return arrays


def _lower_median(packs: Packs) -> Tensor:
    """Radix selection: each pass fixes the next bits of every tensor's median."""
    bits = torch.finfo(packs.dtype).bits
    integer = torch.int32 if bits == 32 else torch.int64
    rank = upload((packs.sizes - 1) // 2, packs.device)[:, None]
    prefix = torch.zeros(len(packs), 1, dtype=integer, device=packs.device)
    for known in range(bits, 0, -_DIGIT_BITS):
        shift = max(known - _DIGIT_BITS, 0)
        digits = 2 ** (known - shift)
        # The first digit holds the sign, so it is counted from the most negative value.
        bias = digits // 2 if known == bits else 0
        counts = torch.zeros(len(packs), digits, dtype=torch.int64, device=packs.device)
        for matrix, owners in packs:
            keys = _flip_negatives(matrix.view(integer), bits)
            is_inside = ~matrix.isnan() if bias else keys >> known == prefix[owners]
            _tally(counts, owners, ((keys >> shift) + bias) & (digits - 1), is_inside)
        is_passed = counts.cumsum(dim=1) <= rank
        rank = rank - (counts * is_passed).sum(dim=1, keepdim=True)
        prefix = prefix * digits + is_passed.sum(dim=1, keepdim=True, dtype=integer) - bias
    return _flip_negatives(prefix[:, 0], bits).view(packs.dtype)


def _flip_negatives(integers: Tensor, bits: int) -> Tensor:
    """Map floats' bits to integers of the same order, or back."""
    return integers ^ ((integers >> (bits - 1)) & ((1 << (bits - 1)) - 1))


def _tally(counts: Tensor, owners: Tensor, keys: Tensor, is_counted: Tensor) -> None:
    places = keys + owners[:, None] * counts.shape[1]
    counts.view(-1).index_add_(0, places.view(-1), is_counted.view(-1).to(counts.dtype))
