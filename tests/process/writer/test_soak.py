from support.processes import ROOT, run_python


def test_a_long_run_loses_nothing_and_memory_stays_flat():
    """The benchmark fails by itself on a loss or on growth. This is a fifth of its length."""
    done = run_python(ROOT / "benchmarks" / "soak.py", 200_000)
    assert done.stdout.startswith("200,000 scalars and 2,000 histograms")
