"""``VitalsCallback()`` with defaults, beside the same run without it. Aim: at most 2% more time.

    python benchmarks/overhead.py [--frameworks ...] [--models ...] [--steps N] [--rounds N]

Whole runs differ by a few percent on a shared machine, which hides what is measured here. So the
cost is also estimated inside the watched run: its CPU time, less that of as many typical steps.
"""

import argparse
import sys
import tempfile
import time
from importlib import import_module
from statistics import median

import numpy as np
from comparison import run_again
from overhead_runs import FRAMEWORKS, MODELS


def timed(fit, steps: int, make_callback) -> tuple[float, float]:
    """CPU seconds of a fit, and those of its slow steps beyond their neighbours' median."""
    with tempfile.TemporaryDirectory() as folder:
        marks = [time.process_time()]
        fit(
            steps,
            make_callback and make_callback(folder),
            lambda: marks.append(time.process_time()),
        )
        marks.append(time.process_time())
    lengths = np.diff(marks)
    # Something is due at every fifth step. A hook may run before our mark or after it.
    busy = [n for n in range(len(lengths)) if n < 2 or (n + 1) % 5 in (0, 1)]
    quiet = np.setdiff1d(range(len(lengths)), busy)
    typical = np.interp(busy, quiet, lengths[quiet])
    return marks[-1] - marks[0], float((lengths[busy] - typical).sum())


def measure(framework: str, model: str, steps: int, rounds: int) -> None:
    adapter = import_module(f"trainvitals.adapters.{framework.partition('-')[0]}")
    fit = FRAMEWORKS[framework](model)

    def make_callback(folder: str):
        return adapter.VitalsCallback(folder, strict=True)

    timed(fit, 12, None)
    first, second = (timed(fit, 12, make_callback)[0] for _ in range(2))
    pairs = [(timed(fit, steps, None), timed(fit, steps, make_callback)) for _ in range(rounds)]
    whole = [100 * (watched[0] / plain[0] - 1) for plain, watched in pairs]
    inside = [100 * (watched[1] - plain[1]) / plain[0] for plain, watched in pairs]
    step_ms = median(plain[0] for plain, _ in pairs) / steps * 1e3
    print(
        f"{framework:17}{model:12}{step_ms:6.1f} ms a step;"
        f" whole run {median(whole):+.1f}% ({min(whole):+.1f} to {max(whole):+.1f});"
        f" sampled steps {median(inside):+.1f}% ({min(inside):+.1f} to {max(inside):+.1f});"
        f" once, to compile {first - second:.1f} s"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--frameworks", nargs="+", choices=FRAMEWORKS, default=list(FRAMEWORKS))
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--here", action="store_true", help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.here:
        measure(given.frameworks[0], given.models[0], given.steps, given.rounds)
        return
    for model in given.models:
        for framework in given.frameworks:
            one = f"--here --frameworks {framework} --models {model}"
            print(run_again(framework, *sys.argv[1:], *one.split()), end="", flush=True)


if __name__ == "__main__":
    main()
