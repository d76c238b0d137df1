"""What only a real GPU can show."""

from contextlib import nullcontext

import lightning
import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.functional import cross_entropy

from contracts.kernel_suite import EVERYTHING, check_axes, check_moments
from support.events import Run
from support.processes import run_script
from support.torch_runs import assert_same_state, batches, mlp, needs_a_gpu, vitals
from trainvitals.adapters.lightning import VitalsCallback
from trainvitals.adapters.torch.kernels import TorchKernels

pytestmark = needs_a_gpu
OFTEN = dict.fromkeys(["gradients_every", "histograms_every", "activations_every"], 4)


@pytest.fixture
def deterministic(monkeypatch):
    monkeypatch.setenv("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    torch.use_deterministic_algorithms(True)
    yield
    torch.use_deterministic_algorithms(False)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_large_tensors_take_no_wait_and_little_memory(dtype):
    torch.manual_seed(0)
    shapes = [(32, 64, 100, 101), (2048, 2048), (2048, 2047), *[(512, 512, 3)] * 7]
    tensors = {str(n): torch.randn(each, device="cuda").to(dtype) for n, each in enumerate(shapes)}
    tensors["0"] = tensors["0"].relu().contiguous(memory_format=torch.channels_last)
    kernels, before = TorchKernels(), torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    torch.cuda.set_sync_debug_mode("error")
    try:
        with torch.autocast("cuda"):
            pending = kernels.reduce(tensors, EVERYTHING)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    examples = sum(2 * tensor[0].numel() * 4 for tensor in tensors.values())
    assert torch.cuda.max_memory_allocated() - before - examples < 64e6
    summaries = pending.finish(kernels.transfer(pending.arrays))
    for name in ("0", "2", "9"):
        values = tensors[name].double().numpy(force=True)
        check_moments(summaries[name], values)
        check_axes(summaries[name], values)


class Noisy(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        body = nn.Conv2d(1, 8, 3), nn.BatchNorm2d(8), nn.ReLU(inplace=True), nn.Dropout()
        self.net = nn.Sequential(*body, nn.Flatten(), nn.Linear(288, 10))

    def training_step(self, batch):
        return cross_entropy(self.net(batch[0]), batch[1])

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())


@pytest.mark.usefixtures("deterministic")
@pytest.mark.parametrize("precision", ["32-true", "16-mixed", "bf16-mixed"])
def test_training_is_untouched_and_the_figures_are_the_weights(precision):
    def trained(*callbacks):
        model, options = Noisy(), {"precision": precision, "callbacks": list(callbacks)}
        trainer = lightning.Trainer(max_epochs=1, devices=1, barebones=True, **options)
        trainer.fit(model, torch.utils.data.DataLoader(list(batches(12)), batch_size=None))
        return model

    callback = VitalsCallback("run", images_every=4, strict=True, **OFTEN)
    model = trained(callback)
    assert_same_state(model, trained())
    run, weights = Run("run"), model.net[5].weight.double().numpy(force=True)
    last = run.histograms("weights/net.5.weight")[12]
    assert (last.min, last.max, last.num) == (weights.min(), weights.max(), weights.size)
    assert last.sum_squares == pytest.approx(np.square(weights).sum(), rel=1e-6)
    assert run.steps("activations/net.2") == run.steps("images/train/input") == [1, 4, 8, 12]
    assert run.scalars("memory/device_bytes")[10] > weights.size * 4
    assert callback.findings == []


def test_a_step_that_is_captured_as_a_cuda_graph_trains_as_before():
    x, y = (part.cuda() for part in next(batches(1)))

    def trained(callback):
        model = mlp().cuda()
        optimizer, graph = torch.optim.SGD(model.parameters(), 0.1), torch.cuda.CUDAGraph()

        def step():
            optimizer.zero_grad()
            loss = cross_entropy(model(x), y)
            loss.backward()
            optimizer.step()
            return loss.detach()

        side = torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            step()
        torch.cuda.current_stream().wait_stream(side)
        with callback.watch(model, optimizer) if callback else nullcontext() as watch:
            with torch.cuda.graph(graph):
                loss = step()
            for _ in range(125):
                graph.replay()
                if watch:
                    watch.step(loss=loss)
        return model, loss.item()

    with pytest.warns(match="No optimizer step was seen"):
        model, last_loss = trained(vitals())
    assert_same_state(model, trained(None)[0])
    assert Run("run").scalars("metrics/train_loss")[125] == last_loss


def test_tensors_that_leak_on_the_device_are_traced_to_their_line(tmp_path):
    run_script(
        """
        import torch
        from trainvitals.adapters.loop import MemoryCallback

        def findings(most):
            model, outputs = torch.nn.Linear(256, 256).cuda(), []
            with MemoryCallback("run", on_finding="silent", strict=True).watch() as memory:
                for _ in range(500):
                    outputs.append(model(torch.randn(128, 256, device="cuda")).detach())
                    del outputs[:-most]
                    memory.step()
            return memory.findings

        assert findings(3) == []
        (leak,) = findings(1000)
        assert (leak.subject, leak.details["line"]) == ("outputs", 9), leak
        assert abs(leak.details["bytes_per_step"] / (128 * 256 * 4) - 1) < 0.1, leak
        """,
        tmp_path,
    )
