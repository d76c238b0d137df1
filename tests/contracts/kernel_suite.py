"""What every set of kernels must give. Subclass `KernelSuite` as ``Test...`` to run it."""

import math

import numpy as np
import pytest
from tensorboard.plugins.distribution.compressor import compress_histogram

from trainvitals.callbacks import Need

EVERYTHING = Need("weights", histogram=True, median=True, axes=True, probe=True, examples=2)


def _cases():
    random = np.random.default_rng(0)
    normal = random.standard_normal(100_000)
    sparse = normal * (random.random(100_000) < 0.3)
    as_float32 = {
        "normal": normal.reshape(100, 10, 100),
        "narrow": 1 + 0.01 * normal,
        "far from zero": 1000 + 0.01 * normal,
        "heavy tails": random.standard_cauchy(100_000),
        "log-normal": np.exp(2 * normal),
        "uniform": random.random(100_000),
        "negative": -np.exp(normal),
        "huge": 1e30 * normal[:5000],
        "tiny": 1e-30 * normal[:5000],
        "both ends of float32": [-3e38, 3e38, 3e38, 3e38],
        "mostly zeros": sparse,
        "after a relu": np.maximum(normal + 0.3, 0),
        "two values": np.sign(normal),
        "sorted": np.sort(normal),
        "one zero column": normal.reshape(-1, 8) * (np.arange(8) > 0),
        "all equal": np.full(70, 0.1),
        "all zeros": np.zeros((3, 4)),
        "one value": [2.5],
        "0-d": -4.0,
        "empty": np.zeros((0, 3)),
        "all NaN": np.full(5, np.nan),
        "some NaN": [1, np.nan, -np.inf, 3, np.inf, np.inf, 0],
        "some infinite": [1, -np.inf, 3, np.inf, np.inf, 0],
    }
    return {name: np.asarray(values, np.float32) for name, values in as_float32.items()} | {
        "float16": normal[:5000].astype(np.float16) * np.float16(1e4),
        "float64": 1 + 1e-12 * normal[:5000],
        "huge float64": 1e200 * normal[:5000],
        "tiny float64": 1e-200 * normal[:5000],
        "int8": np.array([-128, 127, 5, 0], np.int8),
        "int32": np.array([2**31 - 1, -(2**24) - 1, 7], np.int32),
        "bool": np.array([True, False, True]),
        "complex": np.array([3 + 4j, -5j, 0], np.complex64),
    }


CASES = _cases()
SMOOTH = ["normal", "narrow", "far from zero", "heavy tails", "log-normal", "uniform", "negative"]


def as_float64(array):
    return np.abs(array.astype(complex)) if array.dtype.kind == "c" else array.astype(np.float64)


def check_moments(summary, expected):
    """Compare a summary's moments, median and histogram with the float64 array ``expected``."""
    moments, finite = summary.moments, expected[np.isfinite(expected)]
    assert summary.shape == expected.shape
    assert (moments.count, moments.size) == (finite.size, expected.size)
    assert moments.zeros == np.sum(expected == 0)
    assert moments.nans == np.sum(np.isnan(expected))
    assert moments.positive_infinities == np.sum(expected == np.inf)
    assert summary.buckets.counts.sum() == finite.size
    if moments.nans or not expected.size:
        assert math.isnan(summary.median)
    else:
        assert summary.median == np.sort(expected, axis=None)[(expected.size - 1) // 2]
    if not finite.size:
        return
    peak = np.abs(finite).max() or 1.0
    assert (moments.minimum, moments.maximum) == (finite.min(), finite.max())
    assert moments.mean / peak == pytest.approx((finite / peak).mean(), rel=1e-6, abs=1e-9)
    spread = ((finite - finite[0]) / peak).std()
    assert moments.std / peak == pytest.approx(spread, rel=1e-6, abs=0)
    if finite.size == expected.size:
        assert moments.norm == pytest.approx(math.hypot(*finite), rel=1e-6, abs=0)
    edges, counts = summary.buckets.edges, summary.buckets.counts
    assert len(edges) - 1 == len(counts) <= 256
    assert (edges[0], edges[-1]) == (finite.min(), finite.max())
    assert edges[0] <= edges[1]
    assert (np.diff(edges[1:]) > 0).all()
    # A value that lies on an edge, to within float32's rounding, may count on either side of it.
    ordered, slack = np.sort(finite), 1e-6 * np.abs(edges[1:] - np.median(finite))
    assert (np.searchsorted(ordered, edges[1:] - slack, "left") <= np.cumsum(counts)).all()
    assert (np.searchsorted(ordered, edges[1:] + slack, "right") >= np.cumsum(counts)).all()


def check_axes(summary, values):
    assert len(summary.axes) == values.ndim
    for axis, sums in enumerate(summary.axes):
        rows = np.moveaxis(values, axis, 0).reshape(values.shape[axis], -1)
        assert sums.count == rows.shape[1]
        np.testing.assert_array_equal(sums.positive, (rows > 0).sum(1))
        np.testing.assert_allclose(sums.absolute, np.abs(rows).sum(1), rtol=1e-5)
        np.testing.assert_allclose(sums.total, rows.sum(1), rtol=1e-5, atol=1e-3)
        np.testing.assert_allclose(sums.squares, (rows**2).sum(1), rtol=1e-5)


def percentile_error(buckets, values):
    """The worst error of the lines that TensorBoard draws, as a share of the 7% to 93% band."""
    drawn = compress_histogram(np.stack([buckets.edges[:-1], buckets.edges[1:], buckets.counts], 1))
    basis_points, lines = np.array(drawn).T
    exact = np.quantile(np.asarray(values, np.float64), basis_points / 10_000)
    return np.abs(lines - exact).max() / (exact[-2] - exact[1])


class KernelSuite:
    """A subclass sets ``kernels``, and defines ``tensor`` and ``bfloat16``."""

    kernels = None

    def tensor(self, array):
        """The framework's tensor with the values and type of a NumPy array."""
        raise NotImplementedError

    def bfloat16(self, array):
        """A float32 NumPy array as the framework's bfloat16 tensor."""
        raise NotImplementedError

    def summaries(self, tensors, need=EVERYTHING):
        pending = self.kernels.reduce(tensors, need)
        return pending.finish(self.kernels.transfer(pending.arrays))

    @pytest.fixture(scope="class")
    @classmethod
    def measured(cls):
        suite = cls()
        return suite.summaries({name: suite.tensor(array) for name, array in CASES.items()})

    def test_order_is_kept(self, measured):
        assert list(measured) == list(CASES)

    @pytest.mark.parametrize("case", CASES)
    def test_moments_median_and_histogram(self, measured, case):
        check_moments(measured[case], as_float64(CASES[case]))
        assert measured[case].is_complex == (case == "complex")

    @pytest.mark.parametrize("case", SMOOTH)
    def test_drawn_percentiles_are_within_a_hundredth_of_the_band(self, measured, case):
        assert percentile_error(measured[case].buckets, CASES[case]) < 0.01

    @pytest.mark.parametrize("case", ["normal", "one zero column", "0-d", "bool", "float16"])
    def test_axis_sums(self, measured, case):
        check_axes(measured[case], np.atleast_1d(as_float64(CASES[case])))

    @pytest.mark.parametrize("case", ["normal", "int8", "bool", "0-d"])
    def test_examples(self, measured, case):
        np.testing.assert_array_equal(measured[case].examples, np.atleast_1d(CASES[case])[:2])
        assert measured[case].examples.dtype.kind == CASES[case].dtype.kind

    def test_probe_is_small_fair_and_repeatable(self, measured):
        probe = measured["one zero column"].probe
        assert 1000 < probe.size <= 4096
        assert np.mean(probe == 0) == pytest.approx(1 / 8, abs=0.03)
        doubled = {"doubled": self.tensor(CASES["one zero column"] * 2)}
        again = self.summaries(doubled, Need("weights", probe=True))["doubled"].probe
        np.testing.assert_array_equal(again, probe * 2)
        assert sorted(measured["int8"].probe) == sorted(CASES["int8"])

    def test_bfloat16_keeps_its_extremes(self):
        tensor = self.bfloat16(np.array([1e-9, 1e5, 1.0], np.float32))
        summary = self.summaries({"b": tensor})["b"]
        assert summary.moments.minimum == pytest.approx(1e-9, rel=0.01, abs=0)
        assert summary.moments.maximum == pytest.approx(1e5, rel=0.01)
        assert summary.median == 1.0

    def test_numbers_are_kept_and_transferred(self):
        numbers = [
            self.tensor(np.array(2.5, np.float32)),
            self.tensor(np.array([1, 2], np.int32)),
            7,
        ]
        on_host = self.kernels.transfer([*map(self.kernels.keep, numbers), 0.25])
        assert [float(number) for number in on_host] == [2.5, 1.5, 7.0, 0.25]
