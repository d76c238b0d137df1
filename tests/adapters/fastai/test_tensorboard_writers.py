import random
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from fastai.callback.core import Callback

from support import fastai_runs
from support.events import Run
from support.fastai_runs import PICTURES, TRAINING_ITEMS, as_levels, untile
from support.oracles import gradient_statistics
from support.processes import run_python, run_script
from support.torch_runs import assert_same_state, assert_statistics
from trainvitals.adapters.fastai import (
    GANTensorboardWriter,
    ImageGenTensorboardWriter,
    LearnerTensorboardWriter,
)

NINE = list(gradient_statistics([[0.0]]))[:9]
GRIDS = {f"{s}_{r}_images" for s in ("Train", "Valid") for r in ("orig", "gen", "real")}


class Gradients(Callback):
    """Each step's statistics of the network that it trains, computed in NumPy."""

    def __init__(self):
        self.by_step = {}

    def before_step(self):
        gradients = [p.grad.numpy() for p in self.model.parameters() if p.requires_grad]
        self.by_step[self.train_iter + 1] = gradient_statistics(gradients)


@pytest.mark.parametrize("way", ["callbacks", "add_cb", "cbs"])
def test_the_learner_writers_tags_and_figures(way, tmp_path):
    learn, truth = fastai_runs.classifier(), Gradients()
    base = str(tmp_path) if way == "cbs" else tmp_path
    writer = LearnerTensorboardWriter(learn, base, "run", 5, 10, 4, strict=True)
    {"callbacks": learn.callbacks.append, "add_cb": learn.add_cb, "cbs": id}[way](writer)
    writer.tbwriter.add_scalar("mine", 1.0, 0)
    learn.fit(2, cbs=[truth, *[writer] * (way == "cbs")])
    writer.tbwriter.add_scalar("mine", 2.0, 1)
    writer.tbwriter.flush()

    run = Run("run")
    assert run.tags() == {
        *("mine", "metrics/train_loss", "metrics/valid_loss", "metrics/accuracy"),
        *(f"model/weights/{name}" for name, _ in learn.model.named_parameters()),
        *(f"model_stats/gradients/{name}" for name in NINE),
    }
    assert run.scalars("mine") == {0: 1, 1: 2}
    assert run.steps("metrics/train_loss") == [1, 5, 10, 15, 20]
    assert run.steps("model/weights/0.0.bias") == [1, 10, 20]
    assert run.scalars("metrics/valid_loss")[20] == pytest.approx(learn.recorder.values[1][1])
    assert_statistics(run, 12, truth.by_step[12], group="model_stats/gradients", names=NINE)
    assert len(list(Path("run").glob("events*"))) == 1


def test_image_grids_show_one_fixed_decoded_batch_of_each_set():
    learn = fastai_runs.image_to_image()
    learn.callbacks.append(
        ImageGenTensorboardWriter(learn, ".", "run", visual_iters=10, strict=True)
    )
    learn.fit(2, 1e-2)
    run = Run("run")
    assert run.tags("Train") | run.tags("Valid") == GRIDS
    for split, first in [("Train", 0), ("Valid", TRAINING_ITEMS)]:
        inputs = PICTURES[first : first + 16]
        assert run.steps(f"{split}_gen_images") == [1, 10, 20]
        for step in (1, 20):
            np.testing.assert_allclose(
                untile(run.images(f"{split}_orig_images")[step], 16), inputs, atol=1
            )
            np.testing.assert_allclose(
                untile(run.images(f"{split}_real_images")[step], 16), 255 - inputs, atol=1
            )
        predicted = learn.model.eval()((torch.tensor(inputs[:, None]) / 255 - 0.5) / 0.25)
        shown = untile(run.images(f"{split}_gen_images")[20], 16)
        np.testing.assert_allclose(shown, as_levels(predicted), atol=1.01)


def test_the_batch_is_fetched_again_only_when_the_data_changes():
    learn = fastai_runs.image_to_image()
    learn.callbacks.append(
        ImageGenTensorboardWriter(learn, ".", "run", visual_iters=3, strict=True)
    )

    def fetched_beyond_training():
        fastai_runs.fetched.clear()
        learn.fit(1)
        return len(fastai_runs.fetched) - len(PICTURES)

    assert fetched_beyond_training() >= 32
    assert fetched_beyond_training() == 0
    learn.dls = fastai_runs.image_to_image().dls
    assert fetched_beyond_training() >= 32


@pytest.mark.parametrize(
    ("build", "writer"),
    [
        (lambda: fastai_runs.image_to_image(augment=True), ImageGenTensorboardWriter),
        (fastai_runs.gan, GANTensorboardWriter),
    ],
)
def test_drawing_leaves_training_and_every_mode_untouched(build, writer):
    def fit(is_watched):
        learn, modes = build(), []
        if is_watched:
            learn.callbacks.append(writer(learn, ".", "run", 1, 1, 1, 1, strict=True))
        note = Callback(
            before_batch=lambda _: modes.append([m.training for m in learn.model.modules()])
        )
        learn.fit(2, 1e-3, cbs=note)
        return learn.model, (modes, random.random(), np.random.random(), torch.rand(1))

    (plain, plain_rest), (watched, watched_rest) = fit(False), fit(True)
    assert_same_state(plain, watched)
    assert plain_rest == watched_rest
    assert len(Run("run").steps("Train_gen_images")) == 20


def test_each_network_of_a_gan_has_statistics_from_a_step_that_trained_it():
    learn, truth = fastai_runs.gan(), Gradients()
    learn.callbacks.append(GANTensorboardWriter(learn, ".", "run", 5, 10, 10, 10, strict=True))
    learn.fit(1, 1e-3, cbs=truth)
    run = Run("run")
    for group, steps in {"gen_model_stats": [6], "crit_model_stats": [1, 10]}.items():
        assert run.steps(f"{group}/gradients/avg_norm") == steps
        assert_statistics(
            run, steps[-1], truth.by_step[steps[-1]], group=f"{group}/gradients", names=NINE
        )
    for name in ("generator", "critic"):
        network = getattr(learn.model, name)
        assert run.tags(name) == {f"{name}/weights/{key}" for key, _ in network.named_parameters()}
    assert run.tags() >= GRIDS | {"metrics/train_loss", "metrics/gen_loss", "metrics/crit_loss"}
    np.testing.assert_allclose(
        untile(run.images("Train_real_images")[10], 16), PICTURES[:16], atol=1
    )
    assert untile(run.images("Train_gen_images")[10], 16).std() > 0


def test_an_exported_learner_loads_where_trainvitals_is_missing(tmp_path):
    learn = fastai_runs.image_to_image()
    learn.callbacks.append(ImageGenTensorboardWriter(learn, ".", "run", strict=True))
    learn.fit(1)
    learn.export("model.pkl")
    learn.fit(1)
    assert Run("run").steps("metrics/valid_loss") == [10, 20]
    script = """
        import sys
        sys.modules["trainvitals"] = None
        from fastai.learner import load_learner
        print(load_learner("model.pkl").predict(0)[1].shape)
    """
    assert "[1, 8, 8]" in run_script(script, tmp_path).stdout


@pytest.mark.parametrize("option", [{"loss_iters": 0}, {"visual_iters": 0.5}, {"base_dir": None}])
def test_a_bad_option_is_named(option):
    with pytest.raises((TypeError, ValueError), match=next(iter(option))):
        ImageGenTensorboardWriter(**{"learn": None, "base_dir": ".", "name": "run"} | option)


def test_on_fastai_1(tmp_path):
    folder = Path(sys.prefix, "fastai1")
    assert folder.is_dir(), "`make test` installs fastai 1 there"
    run_python(Path(__file__).with_name("on_fastai_1.py"), cwd=tmp_path, PYTHONPATH=str(folder))
