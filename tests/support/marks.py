import pytest


def repeat(*values):
    """A test case for ``make test-repeats``."""
    return pytest.param(*values, marks=pytest.mark.repeat)
