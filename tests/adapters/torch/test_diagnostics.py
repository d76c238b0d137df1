import copy
import gc
import io
import pickle
import tracemalloc

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from support.events import Run
from support.torch_runs import batches, hooks_left, mlp, train, vitals
from trainvitals.adapters.torch import TensorDiagnosticOptions, attach_diagnostics

EVERY_STATISTIC = ["mean", "rms", "stddev", "min", "max", "eigs"]


def report(diagnostics):
    text = io.StringIO()
    diagnostics.print_diagnostics(text)
    return text.getvalue().splitlines()


def stream_of(tensors, *options, **more):
    diagnostics = attach_diagnostics(nn.Identity(), TensorDiagnosticOptions(*options, **more))
    for tensor in tensors:
        diagnostics["x"].accumulate(tensor)
    return diagnostics


def randoms(*shapes):
    generator = torch.Generator().manual_seed(0)
    return [torch.randn(shape, generator=generator) for shape in shapes]


def test_every_statistic_over_all_batches_equals_numpys():
    tensors = [1000 + 0.01 * tensor for tensor in randoms((5, 4, 3), (9, 4, 3), (2, 4, 3))]
    figures = stream_of(tensors, stats=EVERY_STATISTIC).figures()["x"][1]
    rows = torch.cat(tensors).double().numpy().swapaxes(0, 1).reshape(4, -1)
    expected = {
        "mean-abs": np.abs(rows).mean(1),
        "pos-ratio": (rows > 0).mean(1),
        "mean": rows.mean(1),
        "rms": np.sqrt(np.square(rows).mean(1)),
        "stddev": rows.std(1),
        "min": rows.min(1),
        "max": rows.max(1),
        "eigs": np.linalg.svd(rows, compute_uv=False)[::-1] / np.sqrt(rows.shape[1]),
    }
    assert list(figures.values) == list(expected)
    for name, values in expected.items():
        np.testing.assert_allclose(figures.values[name], values, rtol=1e-4, err_msg=name)


@pytest.mark.parametrize(
    ("tensors", "line"),
    [
        ([torch.tensor(-2.5)], "size=1, mean-abs [2.5]"),
        ([torch.arange(10)], "size=10, mean-abs [0 1 2 3 4 5 6 7 8 9]"),
        ([torch.arange(21)], "size=21, mean-abs percentiles: [0 2 4 6 8 10 12 14 16 18 20]"),
        ([torch.full([31], 0.125)], f"size=31, mean-abs [{' '.join(['0.12'] * 31)}]"),
        (
            [torch.tensor([1, 2]), torch.tensor([3, 4]), torch.arange(5, 12)],
            "size=2..7, mean-abs percentiles: [1 2 3 4 5 6 7 8 9 10 11]",
        ),
        ([torch.tensor([1e-9, 1e5]).bfloat16(), torch.ones(0)], "size=2, mean-abs [1e-09 1e+05]"),
    ],
)
def test_the_format(tensors, line):
    assert report(stream_of(tensors, print_pos_ratio=False)) == [f"module=x, dim=0, {line}"]


def test_the_memory_limit_holds_and_says_what_it_cost():
    diagnostics = stream_of(randoms(*[(n, 5000, 30) for n in (200, 300)]), 4096, stats=["eigs"])
    assert diagnostics["x"].nbytes <= 4096
    notes = [figures.note for figures in diagnostics.figures()["x"]]
    assert "sample" in notes[0]
    assert "indices, to fit memory_limit" in notes[1]
    assert "eigs" in notes[2]


def test_a_sampled_pool_is_fair_to_early_and_late_batches():
    tensors = [torch.full([20 + n % 2], float(n)) for n in range(1000)]
    percentiles = stream_of(tensors, 2**16).figures()["x"][0].percentiles("mean-abs")
    np.testing.assert_allclose(percentiles, np.linspace(0, 999, 11), atol=60)
    assert (percentiles[0], percentiles[-1]) == (0, 999)


def test_memory_is_flat_over_ten_thousand_batches():
    model, sizes = nn.ReLU(), []
    with attach_diagnostics(model):
        for number in range(10_000):
            if number == 5000:
                tracemalloc.start()
            if number in (6000, 9999):
                gc.collect()
                sizes.append(tracemalloc.get_traced_memory()[0])
            model(torch.ones(3 + number % 2))
    tracemalloc.stop()
    assert sizes[1] - sizes[0] < 4000


@pytest.mark.parametrize("mode", ["plain", "reentrant", "not reentrant"])
def test_in_place_relu_and_checkpointing_change_no_figure(mode):
    def figures(in_place, mode):
        torch.manual_seed(0)
        model = nn.Sequential(nn.Linear(4, 5), nn.ReLU(in_place), nn.Linear(5, 2))
        with attach_diagnostics(model) as diagnostics:
            for x in randoms((2, 3, 4), (6, 3, 4)):
                x.requires_grad_()
                is_reentrant = mode == "reentrant"
                y = (
                    model(x)
                    if mode == "plain"
                    else checkpoint(model, x, use_reentrant=is_reentrant)
                )
                y.square().sum().backward()
        assert not hooks_left(model)
        return report(diagnostics)

    expected = figures(False, "plain")
    assert any(line.startswith("module=0.grad[0], dim=2") for line in expected)
    assert figures(True, mode) == expected


def test_tuples_and_hugging_face_outputs():
    from transformers import GPT2Config, GPT2LMHeadModel

    config = GPT2Config(
        vocab_size=20, n_positions=8, n_embd=8, n_layer=1, n_head=2, bos_token_id=0, eos_token_id=0
    )
    model, tokens = GPT2LMHeadModel(config), torch.arange(12).view(2, 6)
    with attach_diagnostics(model) as diagnostics:
        output = model(tokens, labels=tokens)
        output.loss.backward()
    assert {"<top-level>.grad[logits]", "transformer.h.0.attn.output[0]"} <= set(diagnostics)
    assert "lm_head.weight.param_grad" not in diagnostics  # It is tied to the embedding.
    (loss,) = diagnostics.figures()["<top-level>.output[loss]"]
    assert loss.values["mean-abs"] == pytest.approx(output.loss.item())


def test_copies_report_nothing_and_remove_ends_the_watch():
    model = mlp(1)
    model.fc0.requires_grad_(False)
    diagnostics, (x, _) = attach_diagnostics(model), next(batches(1))
    model(x).sum().backward()
    before = report(diagnostics)
    for other in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        other(x[:3]).sum().backward()
    diagnostics.remove()
    model(x[:3]).sum().backward()
    assert report(diagnostics) == before
    assert "fc0.weight.param_value" in diagnostics


def test_the_callback_reports_the_same_lines():
    model = mlp(1)
    optimizer = torch.optim.SGD(model.parameters(), 0.0)
    with attach_diagnostics(model) as diagnostics:
        train(model, vitals(), 1, optimizer)
    ((_, text),) = Run("run").texts("diagnostics")
    assert text.splitlines()[1:-1] == [line for line in report(diagnostics) if "<top" not in line]


@pytest.mark.parametrize(
    "options", [{"memory_limit": 0}, {"memory_limit": "1MB"}, {"stats": ["sum"]}]
)
def test_a_bad_option_is_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        TensorDiagnosticOptions(**options)
