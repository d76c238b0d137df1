import gc
import os

import psutil
import pytest

from support.allocator_logs import LOG, ROWS
from support.processes import run_script
from trainvitals.callbacks.timeline import capture_stderr, memory_timeline


@pytest.fixture(autouse=True)
def _restores_and_closes(capfd):
    gc.collect()  # Other tests' garbage may hold descriptors.
    before = psutil.Process().num_fds()
    yield
    assert psutil.Process().num_fds() == before
    os.write(2, b"back")
    assert capfd.readouterr().err == "back"


def test_it_can_be_read_inside_and_after_the_block():
    with capture_stderr() as stderr:
        assert stderr.getvalue() == ""
        os.write(2, LOG[:100].encode())
        assert stderr.getvalue() == LOG[:100]
        os.write(2, LOG[100:].encode())
    assert memory_timeline(stderr) == ROWS


def test_it_restores_after_an_error_and_holds_more_than_a_pipe():
    with pytest.raises(KeyboardInterrupt), capture_stderr() as stderr:
        os.write(2, b"x" * 2**21 + b"\xff")
        raise KeyboardInterrupt
    assert stderr.getvalue() == "x" * 2**21 + "\ufffd"


def test_captures_nest():
    with capture_stderr() as outer:
        os.write(2, b"a")
        with capture_stderr() as inner:
            os.write(2, b"b")
            with pytest.raises(RuntimeError, match="already running"), inner:
                pass
        os.write(2, b"c")
    assert (outer.getvalue(), inner.getvalue()) == ("ac", "b")


def test_captures_may_end_out_of_order():
    with capture_stderr() as first:
        os.write(2, b"a")
        second = capture_stderr().__enter__()
    os.write(2, b"b")
    second.__exit__()
    assert (first.getvalue(), second.getvalue()) == ("a", "b")


def test_a_failure_to_open_leaves_nothing_behind(monkeypatch, tmp_path):
    with monkeypatch.context() as patch, pytest.raises(FileNotFoundError):
        patch.setattr("tempfile.tempdir", str(tmp_path / "gone"))
        capture_stderr().__enter__()


def test_python_s_own_buffer_and_a_closed_stderr(tmp_path):
    source = """
        import os, sys
        from trainvitals.callbacks.timeline import capture_stderr
        sys.stderr.write("before")
        with capture_stderr() as first:
            sys.stderr.write("inside")
        os.close(2)
        with capture_stderr() as second:
            os.write(2, b"daemon")
        print(first.getvalue(), second.getvalue(), os.dup(1))
    """
    done = run_script(source, tmp_path)
    assert (done.stdout, done.stderr) == ("inside daemon 2\n", "before")
