"""Run code in a Python process of its own."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

TESTS = Path(__file__).parents[1]
ROOT = TESTS.parent


def environment(**variables):
    """The child can import ``support``, and keeps to one thread and to loopback."""
    path = os.pathsep.join(filter(None, [variables.pop("PYTHONPATH", ""), str(TESTS)]))
    quiet = {"OMP_NUM_THREADS": "1", "TF_CPP_MIN_LOG_LEVEL": "2", "MPLBACKEND": "Agg"}
    loopback = {"MASTER_ADDR": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo"}
    return {**os.environ, **quiet, **loopback, "PYTHONPATH": path, **variables}


def run_python(*arguments, cwd=None, timeout=500, check=True, **variables):
    done = subprocess.run(
        [sys.executable, *map(str, arguments)],
        cwd=cwd,
        env=environment(**variables),
        capture_output=True,
        text=True,
        timeout=timeout,
        check=False,
    )
    assert not (check and done.returncode), f"{done.stdout[-8000:]}\n{done.stderr[-8000:]}"
    return done


def run_script(source, folder, *arguments, **options):
    """Save ``source`` as script.py in ``folder``, and run it there."""
    script = Path(folder, "script.py")
    script.write_text(textwrap.dedent(source))
    return run_python(script, *arguments, cwd=folder, **options)
