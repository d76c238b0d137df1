import os
import sys

import pytest

# Several test processes share the machine, and one thread keeps sums repeatable.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("MPLBACKEND", "Agg")
pytest.register_assert_rewrite("support", "contracts")


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    """Default log folders and checkpoints stay out of the checkout."""
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def _with_nothing_left_compiled():
    """Once a process has used ``torch.compile``, the callback hooks no fit's first step."""
    yield
    internals = sys.modules.get("trainvitals.adapters.torch.internals")
    if internals and internals.has_anything_been_compiled():
        sys.modules["torch"].compiler.reset()
