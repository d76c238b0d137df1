import json
import os
import sys
from importlib import metadata
from pathlib import Path
from types import SimpleNamespace

import pytest

from support.events import Run
from support.processes import run_python
from trainvitals.adapters.tensorflow import record_memory, vlog
from trainvitals.callbacks.timeline import memory_timeline

SWITCHES = ["TF_CPP_VMODULE", "TF_CPP_MIN_LOG_LEVEL", "TF_CPP_MIN_VLOG_LEVEL"]


@pytest.fixture(scope="module")
def logged(tmp_path_factory):
    folder = tmp_path_factory.mktemp("logged")
    program = Path(__file__).with_name("logged_program.py")
    done = run_python(program, cwd=folder, check=False, KERAS_BACKEND="tensorflow")
    said = "\n".join(line for line in done.stderr.splitlines() if "__LOG_MEMORY__" not in line)
    assert done.stdout, said
    return SimpleNamespace(results=json.loads(done.stdout), stderr=said, folder=folder)


@pytest.fixture
def environment(monkeypatch):
    monkeypatch.setattr(os, "environ", {k: v for k, v in os.environ.items() if k not in SWITCHES})
    return os.environ


@pytest.mark.parametrize("case", ["function", "traced inside", "nested", "session"])
def test_three_tensors_of_4_mb(logged, case):
    result = logged.results[case]
    assert result["peak"] == pytest.approx(12_000_000, rel=0.01)
    assert sorted(result["names"][:3]) == ["Cos", "Fill", "Sin"]
    assert result["complete"] and not result["warnings"]


@pytest.mark.parametrize("case", ["eager", "eager, kept"])
def test_eager_operations_make_a_lower_bound(logged, case):
    result = logged.results[case]
    (warning,) = result["warnings"]
    assert not result["complete"] and "lower bound" in warning and "tf.function" in warning


def test_an_empty_block_is_complete(logged):
    assert logged.results["nothing"] == {"peak": 0, "complete": True, "names": [], "warnings": []}


def test_the_installed_version_s_log_is_read_from_a_capture_and_a_file(logged):
    timeline = memory_timeline(logged.folder / "real.log")
    probe = 8  # The recording inside the capture ends with a tensor of two floats.
    assert timeline.peak_bytes == logged.results["outer peak"] == 12_000_000 + probe


def test_other_output_is_not_lost(logged):
    assert logged.stderr.count("the user's own words") == 1
    assert "ValueError: raised between steps" in logged.stderr


def test_the_writer_records_a_keras_step_and_leaves_training_alone(logged):
    assert logged.results["identical"]
    activation = 100 * 5000 * 4
    assert activation < logged.results["step peak"] < 6 * activation
    run = Run(logged.folder / "run0")
    ((step, text),) = run.texts("memory/at_peak")
    assert step == 3 and f"| {activation:,} |" in text
    assert list(run.images("memory/timeline")) == [3]


def test_an_early_import_is_told_what_to_set(environment):
    import tensorflow as tf

    advice = "TF_CPP_VMODULE=log_memory=2 TF_CPP_MIN_LOG_LEVEL=0 .*vlog"
    with pytest.raises(RuntimeError, match=advice):
        vlog()
    with tf.Graph().as_default(), pytest.raises(RuntimeError, match=advice), record_memory():
        pass
    environment["TF_CPP_VMODULE"] = "log_memory=2"  # Too late to have an effect.
    with pytest.raises(RuntimeError, match=advice), record_memory():
        pass


@pytest.mark.parametrize(
    ("version", "level", "expected"),
    [
        ("2.22.0", 1, ["log_memory=2,executor=1", "0", None]),
        ("2.22.0", 3, ["log_memory=3,executor=1", "0", None]),
        ("2.22.0", 0, ["log_memory=0,executor=1", "3", None]),
        ("1.15.5", 1, ["executor=1,log_memory=1", "0", "1"]),
    ],
)
def test_vlog_suits_the_installed_version(environment, monkeypatch, version, level, expected):
    monkeypatch.delitem(sys.modules, "tensorflow", raising=False)
    monkeypatch.setattr(metadata, "version", lambda name: version)
    environment.update(TF_CPP_VMODULE="executor=1,log_memory=1", TF_CPP_MIN_LOG_LEVEL="3")
    vlog(level)
    assert [environment.get(name) for name in SWITCHES] == expected


@pytest.mark.parametrize(("level", "error"), [(-1, ValueError), ("1", TypeError)])
def test_a_bad_level_is_named(level, error):
    with pytest.raises(error, match="level must be"):
        vlog(level)
