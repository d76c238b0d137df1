"""Runs Keras tests in a process of their own, since a process has one Keras backend."""

from .processes import ROOT, TESTS, run_python


def run_on(backend, *paths, **variables):
    paths = [TESTS / "adapters/keras" / path for path in paths]
    run_python(
        *("-m", "pytest", "-q", "--tb=short", "--disable-warnings", "-p", "no:cacheprovider"),
        *paths,
        cwd=ROOT,
        KERAS_BACKEND=backend,
        TRAINVITALS_TEST_BACKEND=backend,
        **variables,
    )
