"""Checks that run in a process where ``import fastai`` finds version 1.0.61."""

import functools
from pathlib import Path

import fastai
import numpy as np
import torch
from fastai.basic_data import DataBunch
from fastai.basic_train import Learner, load_learner
from fastai.callback import Callback
from fastai.metrics import accuracy
from fastai.vision import ImageImageList, gan
from PIL import Image
from torch import nn
from torch.utils.data import TensorDataset

from support.events import Run
from support.oracles import gradient_statistics
from support.torch_runs import assert_same_state, assert_statistics, digits, mlp
from trainvitals.adapters import fastai as ours

assert fastai.__version__ == "1.0.61"
# fastai 1 loads its own pickles, which torch now refuses by default.
torch.load = functools.partial(torch.load, weights_only=False)
X, Y = (part[:192] for part in digits())
NINE = list(gradient_statistics([[0.0]]))[:9]
PICTURES = (X[:, 0] * 255).byte().numpy()


class Gradients(Callback):
    _order = -5

    def __init__(self, model):
        self.model, self.by_step = model, {}

    def on_backward_end(self, iteration, **_):
        gradients = [p.grad.numpy() for p in self.model.parameters() if p.requires_grad]
        self.by_step[iteration + 1] = gradient_statistics(gradients)


def classifier(**options):
    data = DataBunch.create(
        TensorDataset(X[:160], Y[:160]), TensorDataset(X[160:], Y[160:]), bs=16, num_workers=0
    )
    return Learner(data, mlp(), loss_func=nn.CrossEntropyLoss(), metrics=accuracy, **options)


def image_pairs():
    Path("pictures").mkdir(exist_ok=True)
    paths = [Path(f"pictures/{number}.png") for number in range(192)]
    for path, picture in zip(paths, PICTURES, strict=True):
        Image.fromarray(picture).save(path)
    torch.manual_seed(0)
    pairs = ImageImageList(paths).split_by_idx(list(range(160, 192))).label_from_func(Path)
    return pairs.databunch(bs=16, num_workers=0).normalize(([0.5] * 3, [0.25] * 3), do_y=True)


def first_picture(grid):
    return grid[2:10, 2:10, 0].astype(int)


def check_callbacks_append():
    plain = classifier().clip_grad(1e-3)
    plain.fit(2)
    learn = classifier().clip_grad(1e-3)
    learn.callbacks.append(
        ours.LearnerTensorboardWriter(learn, Path(), "append", 5, 10, 4, strict=True)
    )
    learn.callbacks.append(ours.MemoryCallback("memory", strict=True))
    learn.fit(2, callbacks=[truth := Gradients(learn.model)])
    assert_same_state(plain.model, learn.model)
    loss, hits = learn.recorder.val_losses[-1], learn.recorder.metrics[-1][0]
    learn.lr_find(num_it=25, stop_div=False)
    learn.validate()
    learn.get_preds()

    run = Run("append")
    assert run.steps("metrics/train_loss") == [1, 5, 10, 15, 20]
    assert run.steps("model/weights/head.bias") == [1, 10, 20]
    found = run.scalars("metrics/valid_loss")[20], run.scalars("metrics/accuracy")[20]
    np.testing.assert_allclose(found, (loss, hits), rtol=1e-6)
    assert_statistics(run, 12, truth.by_step[12], group="model_stats/gradients", names=NINE)
    assert Run("memory").steps("memory/rss_bytes") == [1, 10, 20]


def check_callback_fns_and_export():
    writer = functools.partial(
        ours.ImageGenTensorboardWriter, base_dir=Path(), name="fns", visual_iters=10, strict=True
    )
    learn = Learner(image_pairs(), nn.Conv2d(3, 3, 1), loss_func=nn.MSELoss(), callback_fns=writer)
    learn.callbacks.append(ours.LearnerTensorboardWriter(learn, ".", "beside", strict=True))
    learn.fit(1)
    learn.fit(1)
    run = Run("fns")
    assert run.steps("Valid_gen_images") == [1, 10, 20]
    for tag, index in {"Train_orig_images": 0, "Valid_real_images": 160}.items():
        np.testing.assert_allclose(first_picture(run.images(tag)[20]), PICTURES[index], atol=1)
    learn.export()
    assert b"trainvitals" not in (learn.path / "export.pkl").read_bytes()
    assert_same_state(load_learner(learn.path).model, learn.model)


def check_gan():
    networks = nn.Conv2d(3, 3, 1), gan.basic_critic(8, 3, n_features=8)
    learn = gan.GANLearner.wgan(image_pairs(), *networks, switch_eval=True, show_img=False)
    learn.callbacks.append(ours.GANTensorboardWriter(learn, ".", "gan", 5, 10, 10, 10, strict=True))
    learn.fit(1, 1e-3, callbacks=[truth := Gradients(learn.model)])
    run = Run("gan")
    for group, step in {"gen_model_stats": 6, "crit_model_stats": 10}.items():
        assert_statistics(run, step, truth.by_step[step], group=f"{group}/gradients", names=NINE)
    assert run.tags("generator") == {"generator/weights/weight", "generator/weights/bias"}
    np.testing.assert_allclose(
        first_picture(run.images("Train_real_images")[10]), PICTURES[0], atol=1
    )


if __name__ == "__main__":
    check_callbacks_append()
    check_callback_fns_and_export()
    check_gan()
