"""The public methods, read back with TensorBoard's reader."""

import gc
import math
import pickle
import threading
import tracemalloc
from pathlib import Path

import numpy as np
import psutil
import pytest

from support.events import Run
from trainvitals.callbacks import AsyncWriter, Image, Scalar, Text, VitalsWarning


def event_files(folder):
    return sorted(Path(folder).glob("*tfevents*"))


def test_takes_the_argument_names_of_summary_writer():
    with AsyncWriter(log_dir="run") as writer:
        writer.add_scalar(tag="s", scalar_value=0.5, global_step=3, walltime=12.5)
        writer.add_histogram(tag="h", values=[1, 2, 6], global_step=4, bins="auto", walltime=13)
        writer.add_image(tag="i", img_tensor=np.ones((2, 5)), global_step=5, dataformats="HW")
        writer.add_text(tag="t", text_string="*é*", global_step=6, walltime=None)
        writer.add_scalar("no step", 1)
    run = Run("run")
    assert [(e.step, e.value, e.wall_time) for e in run.events.Scalars("s")] == [(3, 0.5, 12.5)]
    histogram = run.histograms("h")[4]
    assert (histogram.min, histogram.max, histogram.num) == (1, 6, 3)
    assert (histogram.sum, histogram.sum_squares) == pytest.approx((9, 41))
    assert run.images("i")[5].tolist() == [[255] * 5] * 2
    assert run.texts("t") == [(6, "*é*")]
    assert run.scalars("no step") == {0: 1}
    assert writer.dropped == 0


def test_a_value_is_captured_when_it_is_logged():
    number, values, pixels = np.array(1.0), np.ones(9), np.full((4, 4, 3), 7, np.uint8)
    with AsyncWriter("run") as writer:
        writer.add_scalar("s", number, 1)
        writer.add_histogram("h", values, 1)
        writer.add_image("i", pixels, 1)
        writer._add_records([Scalar("r", number), Image("j", pixels)], 1)
        number[...] = values[...] = pixels[...] = 0
    run = Run("run")
    assert run.scalars("s") == run.scalars("r") == {1: 1}
    assert run.histograms("h")[1].min == 1
    assert run.images("i")[1].min() == run.images("j")[1].min() == 7


def test_special_numbers_and_steps():
    values = [0.0, -1.5, math.inf, 1e300, True, np.int64(7), np.float16(0.5), np.ones((1, 1))]
    with AsyncWriter("run") as writer:
        for step, value in enumerate(values):
            writer.add_scalar("s", value, [step, float(step), np.array(step)][step % 3])
        writer.add_scalar("nan", math.nan, 2**40)
    run = Run("run")
    assert run.scalars("s") == dict(enumerate([0, -1.5, math.inf, math.inf, 1, 7, 0.5, 1]))
    assert math.isnan(run.scalars("nan")[2**40])


def test_histograms_of_awkward_tensors():
    with AsyncWriter("run") as writer:
        writer.add_histogram("some", [1, np.nan, np.inf, 3], 1)
        writer.add_histogram("all", [np.nan] * 3, 1)
        writer.add_histogram("empty", np.empty((0, 3)), 1)
        writer.add_histogram("one", 5, 1)
        with pytest.warns(VitalsWarning, match="magnitudes"):
            writer.add_histogram("complex", [3 + 4j], 1)
        writer.add_histogram("complex", [3 + 4j], 2)
    run = Run("run")
    assert run.tags() == {"some", "nonfinite/some", "nonfinite/all", "one", "complex"}
    assert (run.scalars("nonfinite/some"), run.scalars("nonfinite/all")) == ({1: 2}, {1: 3})
    assert [run.histograms(tag)[1].max for tag in ("some", "one", "complex")] == [3, 5, 5]


@pytest.mark.parametrize(
    ("method", "arguments", "message"),
    [
        ("add_scalar", ("x", "0.5"), "expected numbers"),
        ("add_scalar", ("x", None), "expected numbers"),
        ("add_scalar", ("x", [1, 2]), r"one number, not an array of shape \(2,\)"),
        ("add_scalar", ("x", 1j), "real"),
        ("add_scalar", (3, 1.0), "tag must be a str"),
        ("add_scalar", ("", 1.0), "empty"),
        ("add_scalar", ("x", 1.0, 1.5), "whole number"),
        ("add_scalar", ("x", 1.0, 2**63), "64 bits"),
        ("add_histogram", ("x", ["a"]), "expected numbers"),
        ("add_image", ("x", np.zeros((2, 8, 8))), "1, 3 or 4 channels"),
        ("add_image", ("x", np.zeros(8)), "2 to 4 axes"),
        ("add_image", ("x", np.zeros((8, 8)), 0, None, "CHW"), "does not fit"),
        ("add_text", ("x", b"bytes"), "must be a str"),
    ],
)
def test_a_bad_argument_raises_and_costs_only_itself(method, arguments, message):
    with AsyncWriter("run") as writer:
        writer.add_scalar("good", 1, 1)
        with pytest.raises((TypeError, ValueError), match=message):
            getattr(writer, method)(*arguments)
        writer.add_scalar("good", 2, 2)
    assert Run("run").tags() == {"good"}
    assert Run("run").scalars("good") == {1: 1, 2: 2}


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (Scalar("bad", "high"), "scalar 'bad' was dropped"),
        (Image("bad", np.zeros((2, 2, 3))), "must be uint8"),
        (Text("good", "clash"), "already in use for a scalar"),
        (Scalar("half a pair \ud800", 1.0), "was dropped"),
    ],
)
def test_a_bad_record_costs_only_itself(bad, message):
    with pytest.warns(VitalsWarning) as caught, AsyncWriter("run") as writer:
        for step in (1, 2, 3):
            writer._add_records([Scalar("good", step), bad, Scalar("after", step)], step)
    first, last = (str(warning.message) for warning in caught)
    assert message in first
    assert last.startswith("2 records were dropped")
    assert writer.dropped == 3
    assert Run("run").scalars("good") == Run("run").scalars("after") == {1: 1, 2: 2, 3: 3}


def test_a_write_after_close_raises_even_while_another_writer_is_open():
    with AsyncWriter("run"):
        writer = AsyncWriter("run")
        writer.close()
        writer.close()
        writer.flush()
        for call in (writer.add_scalar, writer.add_histogram):
            with pytest.raises(ValueError, match="is closed"):
                call("x", 1)


def test_order_is_kept_for_each_thread():
    def log(tag):
        for step in range(1500):
            writer.add_scalar(tag, step, step)
            if step % 100 == 0:
                writer.add_histogram(f"h{tag}", np.arange(50), step)
                writer.flush()

    with AsyncWriter("run", max_queue_bytes=20_000) as writer:
        threads = [threading.Thread(target=log, args=(tag,)) for tag in "abcd"]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    run = Run("run")
    for tag in "abcd":
        assert run.steps(tag) == list(range(1500))
        assert run.steps(f"h{tag}") == list(range(0, 1500, 100))


def test_a_record_larger_than_the_queue_is_written():
    with AsyncWriter("run", max_queue_bytes=1) as writer:
        for step in range(3):
            writer.add_image("i", np.zeros((3, 64, 64)), step)
    assert Run("run").steps("i") == [0, 1, 2]


def test_writers_of_one_folder_share_a_file_and_a_thread(tmp_path):
    threads = threading.active_count()
    (tmp_path / "link").symlink_to("run")
    writers = [AsyncWriter(name) for name in ("run", tmp_path / "run", "./run/", "link")]
    assert threading.active_count() == threads + 1
    for step, writer in enumerate(writers):
        writer.add_scalar("s", step, step)
        writer.close()
        assert Run("run").steps("s") == list(range(step + 1))
    assert len(event_files("run")) == 1
    assert threading.active_count() == threads


@pytest.mark.parametrize("closes", [True, False])
def test_200_writers_leave_nothing_behind(closes):
    def use(numbers):
        for number in numbers:
            writer = AsyncWriter(f"runs/{number}")
            writer.add_scalar("s", number, 1)
            if closes:
                writer.close()

    use(range(200, 210))
    gc.collect()
    threads, descriptors = threading.active_count(), psutil.Process().num_fds()
    tracemalloc.start()
    use(range(200))
    assert (threading.active_count(), psutil.Process().num_fds()) == (threads, descriptors)
    gc.collect()
    kept = tracemalloc.take_snapshot().filter_traces([tracemalloc.Filter(True, "*/events/*")])
    tracemalloc.stop()
    assert sum(trace.size for trace in kept.traces) < 20_000
    assert [Run(f"runs/{n}").scalars("s") for n in (0, 199)] == [{1: 0}, {1: 199}]


@pytest.mark.parametrize("name", ["a b/é ü", "~/run", Path("deep/er/run"), "a[0]*"])
def test_folder_names(name, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    folder = Path(name).expanduser().absolute()
    with AsyncWriter(name) as writer:
        monkeypatch.chdir(tmp_path.parent)
        writer.add_scalar("s", 1, 1)
    (file,) = event_files(folder)
    assert Run(file).scalars("s") == {1: 1}


@pytest.mark.parametrize("name", ["taken", "taken/run"])
def test_a_file_in_the_way(name):
    Path("taken").write_text("mine")
    with pytest.raises(OSError, match=r"cannot log to .*taken is a file, and a folder is needed"):
        AsyncWriter(name)
    assert Path("taken").read_text() == "mine"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"log_dir": None}, "log_dir"),
        ({"log_dir": ""}, "log_dir"),
        ({"log_dir": "run", "max_queue_bytes": 0}, "max_queue_bytes"),
        ({"log_dir": "run", "max_queue_bytes": "1MB"}, "max_queue_bytes"),
    ],
)
def test_a_bad_option_is_named(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        AsyncWriter(**options)


def test_pickling_says_what_to_do_instead():
    with AsyncWriter("run") as writer, pytest.raises(TypeError, match="open another"):
        pickle.dumps(writer)
