"""Runs contenders in turn, so that they share the machine's moods, and reports their spread."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Mapping
from statistics import median


def cpu_seconds(work: Callable[[], object]) -> float:
    """The whole process's CPU time, so that a writer thread's counts too."""
    began = time.process_time()
    work()
    return time.process_time() - began


def run_again(framework: str, *arguments: str) -> str:
    """What this script prints in a new process, since a process has one Keras backend."""
    variables = {**os.environ, "KERAS_BACKEND": framework.removeprefix("keras-")}
    command = [sys.executable, sys.argv[0], *arguments]
    done = subprocess.run(command, env=variables, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(done.stderr)
    return done.stdout


def in_each(frameworks: Iterable[str], measure: Callable[[str], None], title: str) -> None:
    """Measure the frameworks that the command line names, or all, each in its own process."""
    if sys.argv[1:2] == ["--here"]:
        measure(sys.argv[2])
        return
    print(title)
    for framework in sys.argv[1:] or frameworks:
        print(run_again(framework, "--here", framework), end="", flush=True)


def compare(title: str, contenders: Mapping[str, Callable[[], object]], rounds: int = 5) -> dict:
    """Print each one's median, range and ratio to the first, after a round to warm up."""
    times = [
        {name: cpu_seconds(work) for name, work in contenders.items()} for _ in range(rounds + 1)
    ]
    medians = {name: median(each[name] for each in times[1:]) for name in contenders}
    print(f"{title}: median (least to most) of {rounds} rounds")
    for name, middle in medians.items():
        own, ratio = [each[name] * 1e3 for each in times[1:]], middle / next(iter(medians.values()))
        print(
            f"  {name:28} {middle * 1e3:9.1f} ms ({min(own):.1f} to {max(own):.1f})  x{ratio:.3f}"
        )
    return medians
