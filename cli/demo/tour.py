"""The three runs of the demo, whatever the framework."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from rich.console import Console
from rich.progress import Progress
from sklearn.datasets import load_digits

from trainvitals.callbacks import Finding

BATCH_SIZE = 32
STEPS_PER_EPOCH = 45
LEARNING_RATE = 2e-3
_OPTIONS = {
    "scalars_every": 10,
    "gradients_every": 25,
    "histograms_every": 50,
    "activations_every": 50,
    "images_every": "epoch",
    "on_finding": "silent",
}

Split = tuple[NDArray[np.float32], NDArray[np.int64]]


@dataclass(frozen=True)
class Job:
    """One run. Images have the shape (count, 8, 8).

    Attributes:
        hidden_bias: The hidden layer's initial bias. Far below zero, it kills the ReLU after it.
        options: For ``VitalsCallback``.
    """

    train: Split
    valid: Split
    epochs: int
    seed: int
    hidden_bias: float
    options: dict[str, Any]
    after_step: Callable[[], None]


class Gallery:
    """The planted leak: it draws a picture at every step, and keeps them all."""

    def __init__(self, images: NDArray[np.float32]) -> None:
        self.images = images
        self.pictures: list[NDArray[np.float32]] = []

    def draw(self) -> None:
        picture = self.images[:BATCH_SIZE].repeat(4, axis=1).repeat(4, axis=2)
        self.pictures.append(picture)


def tour(train: Callable[[Job], list[Finding]], log_dir: Path) -> None:
    digits = load_digits()
    order = np.random.default_rng(0).permutation(len(digits.images))
    images, labels = (digits.images[order] / 16).astype(np.float32), digits.target[order]
    cut = BATCH_SIZE * STEPS_PER_EPOCH
    seeds = count()
    console = Console(highlight=False, markup=False, emoji=False, soft_wrap=True)

    def run(name: str, epochs: int, hidden_bias: float = 0, gallery: Gallery | None = None) -> None:
        with Progress(console=console) as progress:
            task = progress.add_task(f"{name:10}", total=epochs * STEPS_PER_EPOCH)

            def after_step() -> None:
                if gallery is not None:
                    gallery.draw()
                progress.advance(task)

            splits = (images[:cut], labels[:cut]), (images[cut:], labels[cut:])
            options = {"log_dir": log_dir / name, **_OPTIONS}
            findings = train(Job(*splits, epochs, next(seeds), hidden_bias, options, after_step))
        for finding in findings:
            console.print(str(finding), style="yellow")
        if not findings:
            console.print("No findings.", style="green")

    run("healthy", epochs=10)
    run("dead-layer", epochs=3, hidden_bias=-10)
    run("leak", epochs=12, gallery=Gallery(images))
