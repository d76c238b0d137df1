"""Weight images, embeddings and the graph, from torch."""

import pickle
import random
from collections import OrderedDict
from pathlib import Path

import fsspec
import numpy as np
import pytest
import torch
from torch import nn

from support.events import Run
from support.processes import run_python
from support.projector import Projector, edges, graphs_written
from support.torch_runs import assert_same_state, digits, hooks_left, mlp, train, vitals
from trainvitals.callbacks import VitalsWarning
from trainvitals.callbacks.writers import EmbeddingsWriter, GraphWriter, WeightImagesWriter

RED, BLUE, WHITE, GREEN = (200, 30, 30), (30, 80, 190), (255, 255, 255), (0, 200, 0)


def one_step(model, *writers, log_dir="run", inputs=None, **options):
    off = {"gradients_every": None, "activations_every": None}
    with vitals(log_dir, writers=writers, **off | options).watch(model) as watch:
        watch.step()
        if inputs is not None:  # Once any test has compiled a model, a first step is not hooked.
            model(inputs)
            watch.step()


def where(picture, colour):
    """The middle of the pixels of a colour, as shares of the height and the width."""
    return (np.argwhere((picture == colour).all(axis=-1)).mean(axis=0) + 0.5) / picture.shape[:2]


class Restless(nn.Module):
    """Changes all that it can on each call, in any mode."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        random.seed(0)
        self.table = nn.Embedding(40, 4, max_norm=0.5)
        self.norm, self.drop, self.head = nn.BatchNorm1d(256), nn.Dropout(), nn.Linear(256, 10)
        self.register_buffer("seen", torch.zeros(()))
        self.calls = 0

    def forward(self, x):
        self.calls += 1
        self.seen += 1
        hidden = self.drop(self.norm(self.table(x.mul_(16).long()).flatten(1)))
        if hidden.sum() > 0:
            hidden = hidden + torch.rand(()) + random.random()
        return self.head(hidden) / (self.calls + self.seen)


def test_a_dense_kernel_has_a_row_for_each_unit_and_keeps_zero_white():
    model = nn.Linear(8, 4)
    with torch.no_grad():
        model.weight.zero_()[0, 7], model.weight[3, 0], model.weight[1, 1] = 2, -2, torch.nan
        model.bias.zero_()[2] = 1e-6
    one_step(model, WeightImagesWriter())
    kernel, bias = (Run("run").images(f"weight_images/{n}")[1] for n in ("weight", "bias"))
    assert where(kernel, RED) == pytest.approx([0.5 / 4, 7.5 / 8])
    assert where(kernel, BLUE) == pytest.approx([3.5 / 4, 0.5 / 8])
    assert where(kernel, GREEN) == pytest.approx([1.5 / 4, 1.5 / 8])
    assert (kernel == WHITE).all(axis=-1).mean() == 29 / 32
    assert where(bias, RED) == pytest.approx([0.5, 2.5 / 4])


@pytest.mark.parametrize(("kind", "at"), [(nn.Conv2d, (3, 0)), (nn.ConvTranspose2d, (0, 3))])
def test_filters_have_a_row_for_each_output_channel(kind, at):
    model = kind(2, 4, 3)
    with torch.no_grad():
        model.weight.zero_()[at][0, 2] = 1
    one_step(model, WeightImagesWriter())
    found = where(Run("run").images("weight_images/weight")[1], RED)
    assert found == pytest.approx([(3 + 0.5 / 3) / 4, 2.5 / 3 / 2], abs=0.01)


def test_pictures_are_bounded_for_any_shape_and_say_what_is_left_out():
    model = nn.ModuleDict(
        {
            "dense": nn.Linear(900, 700).bfloat16(),
            "colour": nn.Conv2d(3, 400, 7),
            "wide": nn.Conv2d(200, 200, 3),
            "point": nn.Conv2d(200, 200, 1),
            "line": nn.Conv1d(1, 40, 500),
            "cube": nn.Conv3d(4, 4, 7),
            "others": nn.ParameterList([torch.ones(1, 50, 300), torch.ones(()), torch.ones(0)]),
        }
    )
    one_step(model, WeightImagesWriter(), exclude="cube.bias", histograms_every=None)
    run = Run("run")
    assert len(run.tags("weight_images/")) == 12
    for tag in run.tags("weight_images/"):
        assert 128 <= max(run.images(tag)[1].shape) <= 520, tag
    described = run.events.SummaryMetadata("weight_images/dense.weight").summary_description
    assert "first 128 x 128 of its 700 x 900" in described
    assert described in run.texts("legends/weight_images")[0][1]


def test_tables_are_shown_by_default_and_each_sample_replaces_the_last():
    model = Restless()
    callback = vitals(embeddings_every=2)
    train(model, callback, steps=2)
    files = sorted(Path("run/projector").rglob("*"))
    train(model, callback, steps=4)
    assert sorted(Path("run/projector").rglob("*")) == files
    assert np.array_equal(Projector("run").points("table"), model.table.weight.detach())
    assert Run("run").steps("embeddings/table") == [1, 2, 4, 6]


def test_awkward_labels_stay_one_label_each():
    labels = ["a\tb", "c\nd", "", " ", "e\r", "é\u2028", b"bytes", torch.tensor(7)]
    model = nn.ModuleDict({'the "é" one': nn.Embedding(8, 3)})
    one_step(model, EmbeddingsWriter(labels=labels))
    expected = [r"a\tb", r"c\nd", '""', '" "', r"e\r", r"é\u2028", "bytes", "7"]
    assert Projector("run").labels('the "é" one') == expected


def test_what_is_left_out_or_changed_is_said():
    model = nn.ModuleDict({"big": nn.Embedding(50, 4), "small": nn.Embedding(3, 4)})
    model.small.weight.data[0, 0] = torch.inf
    with pytest.warns(VitalsWarning) as said:
        one_step(model, EmbeddingsWriter(labels=range(50), layers=["*", "typo"], max_values=40))
    texts = ["table named 'typo'", "first 10 of the 50 points of big", "small as 0", "no labels"]
    assert all(text in str(each.message) for text, each in zip(texts, said, strict=True))
    projector = Projector("run")
    assert np.array_equal(projector.points("big"), model.big.weight.detach()[:10])
    assert projector.labels("big") == [str(n) for n in range(10)]
    assert projector.points("small")[0, 0] == 0
    with pytest.warns(VitalsWarning, match="has no embedding table"):
        one_step(mlp(), log_dir="other", embeddings_every=1)


def test_outputs_on_data_come_in_batches_with_labels_and_thumbnails():
    images, labels = (each[:50] for each in digits())
    model, sizes = mlp(), []
    model.register_forward_pre_hook(lambda _, args: sizes.append(len(args[0])))
    data = images.double().numpy()
    options = {"data": data, "labels": labels, "thumbnails": images, "batch_size": 16}
    with vitals(writers=[EmbeddingsWriter("epoch", layers="act1", **options)]).watch(model) as w:
        w.step()
        w.epoch()
    assert sizes == [16, 16, 16, 2]
    projector = Projector("run")
    assert projector.points("act1") == pytest.approx(model[:5](images).detach().numpy(), abs=1e-6)
    assert projector.labels("act1") == [str(n) for n in labels.tolist()]
    for number in (0, 49):
        expected = (images[number, 0] * 255).numpy()
        assert projector.thumbnail("act1", number)[..., 0] == pytest.approx(expected, abs=0.51)


@pytest.mark.parametrize(
    ("options", "text"),
    [
        ({"data": np.ones((3, 2))}, "layers must"),
        ({"data": [1, 2], "layers": "a"}, "data must be an array"),
        ({"data": (np.ones(3), np.ones(4)), "layers": "a"}, "as many"),
        ({"data": np.ones(3), "layers": "a", "labels": "ab"}, "labels must"),
        ({"data": np.ones(3), "layers": "a", "labels": [1]}, "labels has 1 entries and data 3"),
        ({"thumbnails": np.ones((3, 2))}, "thumbnails must"),
        ({"batch_size": 0}, "batch_size"),
    ],
)
def test_bad_options_are_named(options, text):
    with pytest.raises((TypeError, ValueError), match=text):
        EmbeddingsWriter(**options)


def test_training_is_untouched():
    plain = Restless()
    train(plain, steps=4)
    model = Restless()
    data = torch.linspace(0, 2.4, 20 * 64).view(20, 1, 8, 8)
    writers = [GraphWriter(), WeightImagesWriter(1), EmbeddingsWriter(1, layers="norm", data=data)]
    callback = pickle.loads(pickle.dumps(vitals(writers=writers)))
    train(model, callback, steps=4)
    assert_same_state(model, plain)
    assert (model.calls, model.training, hooks_left(model)) == (4, True, 0)
    assert edges("run")["head/linear"]
    assert Projector("run").points("norm").shape == (20, 256)


def test_the_graph_follows_branches_and_is_written_once():
    class Residual(nn.Module):
        def __init__(self):
            super().__init__()
            self.fc, self.act = nn.Linear(64, 64), nn.ReLU(inplace=True)

        def forward(self, x):
            return self.act(x + self.act(self.fc(x)))

    model = nn.Sequential(OrderedDict(flat=nn.Flatten(), block=Residual()))
    callback = vitals(writers=[GraphWriter()])
    for _ in range(2):
        train(model, callback, steps=2)
    assert edges("run") == {
        "input": [],
        "flat/flatten": ["input"],
        "block/fc/linear": ["flat/flatten"],
        "block/act/relu": ["block/fc/linear"],
        "block/add": ["flat/flatten", "block/act/relu"],
        "block/act-2/relu": ["block/add"],
        "output": ["block/act-2/relu"],
    }
    shape = Run("run").events.Graph().node[1].attr["_output_shapes"].list.shape[0]
    assert [each.size for each in shape.dim] == [32, 64]
    assert graphs_written("run") == 1


def test_several_models_share_a_graph_and_a_step_may_call_their_parts():
    parts = nn.ModuleDict({"a": nn.Linear(2, 2), "b": nn.Linear(2, 2)})
    models = {"parts": parts, "late": nn.Linear(2, 1)}
    with vitals(writers=[GraphWriter()], activations_every=None).watch(models) as watch:
        for step in range(4):
            with torch.autocast("cpu", torch.bfloat16):
                hidden = parts.b(input=parts.a(torch.ones(1, 2)))
                if step == 2:
                    models["late"](hidden)
            watch.step()
    graph = edges("run")
    assert (graph["parts/b/linear"], graph["late/linear"]) == (["parts/a/linear"], ["late/input"])
    assert graphs_written("run") == 1


def test_a_model_that_cannot_be_traced_gets_one_warning():
    def refuse(layer, _):
        assert layer.training, "only for training"

    model = mlp()
    model.fc1.register_forward_pre_hook(refuse)
    with pytest.warns(VitalsWarning, match="cannot be traced.*only for training") as said:
        train(model, vitals(writers=[GraphWriter()]), steps=3)
    assert (len(said), graphs_written("run"), hooks_left(model), model.training) == (1, 0, 1, True)


def test_a_compiled_model_says_what_it_lacks():
    model = mlp()
    model.fc0.compile(backend="eager")
    embeddings = EmbeddingsWriter(1, layers="fc1", data=digits()[0][:4])
    with pytest.warns(VitalsWarning, match="compiled") as said:
        one_step(model, GraphWriter(), WeightImagesWriter(), embeddings)
    assert len(said) == 2
    assert "weight_images/fc0.weight" in Run("run").tags()


def test_a_compiled_wrapper_gives_the_outputs_of_the_model_inside():
    model, images = mlp(), digits()[0][:4]
    one_step(torch.compile(model, backend="eager"), EmbeddingsWriter(layers="fc0", data=images))
    assert np.array_equal(Projector("run").points("fc0"), model[:2](images).detach())


def fit_in_lightning(net, pairs, **options):
    import lightning

    from trainvitals.adapters.lightning import VitalsCallback

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.net = net

        def forward(self, x):
            return self.net(x)

        def training_step(self, batch):
            return nn.functional.mse_loss(self.net(batch[0]), batch[1])

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    callbacks = [VitalsCallback("run", **options)]
    trainer = lightning.Trainer(accelerator="cpu", max_epochs=2, callbacks=callbacks, **quiet)
    trainer.fit(Module(), torch.utils.data.DataLoader(pairs, 8))


def fit_in_fastai(net, pairs, **options):
    from fastai.basics import DataLoader, DataLoaders, Learner, MSELossFlat

    from trainvitals.adapters.fastai import VitalsCallback

    loaders = DataLoaders(DataLoader(pairs, 8), DataLoader(pairs, 8))
    model = nn.Sequential(OrderedDict(net=net))
    Learner(loaders, model, MSELossFlat(), cbs=[VitalsCallback("run", **options)]).fit(2)


@pytest.mark.parametrize("fit", [fit_in_lightning, fit_in_fastai])
def test_a_framework_on_torch_gets_all_three(fit):
    net = nn.Sequential(nn.Embedding(7, 3), nn.Flatten(), nn.Linear(6, 1))
    x = torch.arange(32).view(16, 2) % 7
    outputs = EmbeddingsWriter("epoch", layers="net.2", data=x)
    writers = [GraphWriter(), WeightImagesWriter("epoch"), EmbeddingsWriter("epoch"), outputs]
    fit(net, [(row, torch.ones(1)) for row in x], writers=writers, memory_every=None, strict=True)
    assert edges("run")["net/2/linear"] == ["net/1/flatten"]
    assert Run("run").steps("weight_images/net.2.bias") == [2, 4]
    assert np.array_equal(Projector("run").points("net.0"), net[0].weight.detach())
    assert np.array_equal(Projector("run").points("net.2"), net(x).detach())


def test_a_url_gets_the_same_files():
    model = nn.Sequential(nn.Embedding(5, 3))
    options = {"inputs": torch.arange(5), "embeddings_every": 1}
    one_step(model, GraphWriter(), log_dir="memory://whole/run", **options)
    fsspec.filesystem("memory").get("/whole/run", "copy", recursive=True)
    fsspec.filesystem("memory").rm("/whole", recursive=True)
    assert np.array_equal(Projector("copy").points("0"), model[0].weight.detach())
    assert edges("copy")["0/embedding"] == ["input"]


@pytest.mark.parametrize("library", ["tensorboardX", "torch.utils.tensorboard"])
def test_a_summary_writer_gets_the_graph_and_keeps_its_own_embeddings(library):
    model = nn.Sequential(nn.Embedding(5, 3))
    with __import__(library, fromlist=["*"]).SummaryWriter("own") as writer:
        writer.add_embedding(np.eye(3), tag="mine")
        options = {"inputs": torch.arange(5), "embeddings_every": 1, "summary_writer": writer}
        one_step(model, GraphWriter(), log_dir="own", **options)
    assert list(Projector("own").embeddings) == ["mine:00000", "0"]
    assert edges("own")["0/embedding"] == ["input"]


def test_tensorflow_is_not_imported():
    program = """
import sys, torch
from trainvitals.adapters.torch import VitalsCallback
from trainvitals.callbacks.writers import GraphWriter
model = torch.nn.Embedding(5, 3)
with VitalsCallback("run", writers=[GraphWriter()], embeddings_every=1).watch(model) as vitals:
    model(torch.arange(5))
    vitals.step()
assert "tensorflow" not in sys.modules
"""
    run_python("-c", program)
    assert edges("run")["embedding"] == ["input"]
    assert list(Projector("run").embeddings) == ["embedding"]
