"""Runs Keras tests in a process of their own, since a process has one Keras backend."""

import pytest

from .marks import repeat
from .processes import ROOT, TESTS, run_python

in_two_parts = pytest.mark.parametrize("marks", ["not repeat", repeat("repeat")])


def run_on(backend, *paths, marks="not repeat", **variables):
    paths = [TESTS / "adapters/keras" / path for path in paths]
    run_python(
        *("-m", "pytest", "-q", "--tb=short", "--disable-warnings", "-p", "no:cacheprovider"),
        *("-m", marks, *paths),
        cwd=ROOT,
        timeout=900,
        KERAS_BACKEND=backend,
        TRAINVITALS_TEST_BACKEND=backend,
        **variables,
    )
