"""Keras has one backend for each process, so the test_on_*.py files start these tests."""

import os

collect_ignore_glob = [] if os.environ.get("TRAINVITALS_TEST_BACKEND") else ["test_*.py"]
