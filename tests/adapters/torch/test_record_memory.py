import pickle
import sys
from contextlib import nullcontext
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from support.events import Run
from support.torch_runs import needs_a_gpu
from trainvitals.adapters.torch import (
    TimelineWriter,
    VitalsCallback,
    memory_internals,
    record_memory,
)
from trainvitals.adapters.torch.memory_internals import MemoryEvent
from trainvitals.adapters.torch.memory_recording import pair_up
from trainvitals.callbacks import VitalsWarning
from trainvitals.callbacks.timeline import Timeline, peak_memory
from trainvitals.callbacks.timeline.gaps import Gaps

MB = 4_000_000
CUDA = pytest.param("cuda:0", marks=needs_a_gpu)


@pytest.mark.parametrize("device", ["cpu", CUDA])
def test_a_peak_that_is_known_by_construction(device):
    earlier = torch.ones(3000, 1000, device=device)
    with record_memory() as timeline:
        del earlier
        a = torch.ones(1000, 1000, device=device)
        with torch.profiler.record_function("head"):
            b = a.repeat(2, 1)
        c = a.cos()
        del b
        c.sin()
    assert type(timeline) is Timeline and timeline.complete
    assert timeline.peak_bytes == pytest.approx(4 * MB, rel=0.01)
    assert peak_memory(timeline, gpu_only=True) == (device != "cpu") * timeline.peak_bytes
    names = [row.name.partition("(")[0] for row in timeline.at_peak]
    assert names == ["head/aten::repeat", "aten::ones", "aten::cos"]


def test_the_backward_pass_is_named_and_frees_of_an_earlier_recording_are_left_out():
    with record_memory():
        weight = torch.ones(1000, requires_grad=True)
        loss = weight.exp().sum()
    with record_memory() as timeline:
        loss.backward()
    assert timeline.at_peak[0].name.startswith("ExpBackward0(")
    assert (timeline.totals[-1], timeline.complete) == (4000, True)


def test_devices_are_apart_and_an_address_is_held_once():
    events = [
        MemoryEvent(1, "cuda:0", 64, 512, "a"),
        MemoryEvent(2, "cuda:1", 64, -512, ""),
        MemoryEvent(3, "cpu", 64, 8, "b"),
        MemoryEvent(4, "cpu", 64, 16, "c"),
    ]
    timeline = pair_up(reversed(events), Gaps())
    assert (timeline.totals, timeline.on_gpu().peak_bytes) == ([512, 520, 512, 528], 512)


def test_an_error_leaves_the_timeline_filled_and_torch_as_it_was():
    before = dict(vars(torch.autograd.profiler))
    with pytest.raises(RuntimeError, match="read it after"), record_memory() as timeline:
        torch.ones(10)
        print(timeline.peak_bytes)
    assert timeline.peak_bytes == 40
    assert vars(torch.autograd.profiler) == before and not memory_internals.is_profiler_in_use()


@pytest.mark.parametrize("warmup", [0, 1])
@pytest.mark.filterwarnings("ignore:Profiler won't be using warmup")
def test_a_profiler_that_runs_or_warms_up_is_left_alone(warmup):
    schedule = torch.profiler.schedule(wait=0, warmup=warmup, active=2)
    with torch.profiler.profile(schedule=schedule) as theirs:
        with pytest.raises(RuntimeError, match="already running"), record_memory():
            pass
        theirs.step()
        torch.ones(3).tanh()
    assert "aten::tanh" in {event.name for event in theirs.events()}


def test_recording_gives_way_to_a_profiler_that_starts():
    with pytest.warns(VitalsWarning, match="another profiler"), record_memory() as timeline:
        torch.ones(10)
        with torch.profiler.profile() as theirs:
            torch.ones(1000).tanh()
    assert (timeline.peak_bytes, timeline.complete) == (40, False)
    assert "aten::tanh" in {event.name for event in theirs.events()}


def test_a_loader_s_worker_does_not_go_on_recording():
    def is_profiled(_):
        return memory_internals.is_profiling_this_thread()

    loader = DataLoader([0], collate_fn=is_profiled, num_workers=1, multiprocessing_context="fork")
    with record_memory() as timeline:
        assert is_profiled(None) and list(loader) == [False]
        torch.ones(1000)
    assert timeline.complete and timeline.peak_bytes == pytest.approx(4000, rel=0.01)


class Marked(nn.Module):
    """Holds n MB for a moment in its nth training step, so a timeline tells which step it is of."""

    def __init__(self, fails_at=None):
        super().__init__()
        torch.manual_seed(0)
        self.layers = nn.Sequential(nn.Linear(4, 16), nn.Dropout(), nn.Tanh(), nn.Linear(16, 1))
        self.steps, self.fails_at = 0, fails_at

    def forward(self, x):
        self.steps += self.training
        torch.empty(self.steps * 10**6, dtype=torch.uint8)
        if self.steps == self.fails_at:
            raise MemoryError
        return self.layers(x)


def batches():
    x = torch.linspace(-1, 1, 6 * 8 * 4).reshape(-1, 4)
    return TensorDataset(x, x.sum(1, keepdim=True))


def loop(writers, model=None, after_step=lambda: None, epochs=1):
    model = model or Marked()
    optimizer = torch.optim.Adam(model.parameters())
    callback = VitalsCallback("run", writers=writers, strict=True) if writers else None
    with callback.watch(model, optimizer) if callback else nullcontext() as vitals:
        for _ in range(epochs):
            for x, y in DataLoader(batches(), 8):
                optimizer.zero_grad()
                loss = nn.functional.mse_loss(model(x), y)
                loss.backward()
                optimizer.step()
                if vitals:
                    vitals.step(loss)
                after_step()
            if vitals:
                vitals.epoch()
    return model


def lightning_fit(writers, **options):
    import lightning

    from trainvitals.adapters.lightning import VitalsCallback

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.model = Marked()

        def training_step(self, batch):
            return nn.functional.mse_loss(self.model(batch[0]), batch[1])

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters())

    module = Module()
    lightning.Trainer(
        max_epochs=1,
        accelerator="cpu",
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        callbacks=[VitalsCallback("run", writers=writers, strict=True)] if writers else [],
        **options,
    ).fit(module, DataLoader(batches(), 8))
    return module


def fastai_fit(writers):
    from fastai.data.core import DataLoaders
    from fastai.learner import Learner

    from trainvitals.adapters.fastai import VitalsCallback

    loaders = DataLoaders.from_dsets(batches(), batches(), bs=8, shuffle=False, device="cpu")
    learner = Learner(loaders, Marked(), loss_func=nn.MSELoss())
    with learner.no_logging():
        learner.fit(1, cbs=[VitalsCallback("run", writers=writers, strict=True)] if writers else [])
    return learner.model


def check_recorded(writer, step):
    assert step * 10**6 <= writer.timeline.peak_bytes < step * 10**6 + 50_000
    run = Run("run")
    ((at, text),) = run.texts("memory/at_peak")
    assert f"in step {step}" in text and f"| {step},000,000 |" in text
    assert list(run.images("memory/timeline")) == [at]
    assert not memory_internals.is_profiler_in_use()
    return at


@pytest.mark.parametrize(
    ("fit", "step"), [(loop, 1), (loop, 2), (loop, 6), (lightning_fit, 4), (fastai_fit, 4)]
)
def test_the_writer_records_its_step_and_leaves_training_alone(fit, step):
    writer = TimelineWriter(step)
    watched, plain = fit([writer]), fit([])
    assert check_recorded(writer, step) == step
    assert all(map(torch.equal, watched.parameters(), plain.parameters()))


def test_the_first_step_of_an_epoch_and_a_writer_that_is_used_again():
    writer = TimelineWriter(7)
    with pytest.warns(VitalsWarning, match="ended after step 6, and step 7 was chosen"):
        loop([writer])
    Path("run").rename("earlier")
    loop([writer], epochs=2)
    assert check_recorded(writer, 7) == 7
    assert pickle.loads(pickle.dumps(writer)).step == 7


def test_a_step_that_fails_is_still_shown():
    writer = TimelineWriter(3)
    with pytest.raises(MemoryError):
        loop([writer], Marked(fails_at=3))
    check_recorded(writer, 3)


@pytest.mark.filterwarnings("ignore:.*Profiler clears events")
def test_the_writer_waits_for_a_scheduled_profiler():
    writer, schedule = (
        TimelineWriter(2),
        torch.profiler.schedule(wait=1, warmup=1, active=1, repeat=1),
    )
    with (
        pytest.warns(VitalsWarning, match="is of step 5: another profiler ran in step 2"),
        torch.profiler.profile(schedule=schedule) as theirs,
    ):
        loop([writer], after_step=theirs.step)
    assert check_recorded(writer, 5) == 5
    assert sum(event.name == "aten::tanh" for event in theirs.events()) == 1


def test_the_writer_gives_up_on_a_profiler_that_never_ends():
    with pytest.warns(VitalsWarning, match="steps 1 to 10"), torch.profiler.profile() as theirs:
        loop([TimelineWriter(1)], epochs=2)
    assert sum(event.name == "aten::tanh" for event in theirs.events()) == 12


def test_beside_lightning_s_own_profiler():
    from lightning.pytorch.profilers import PyTorchProfiler

    theirs = PyTorchProfiler(dirpath=".", filename="theirs", export_to_chrome=False)
    with pytest.warns(VitalsWarning, match="another profiler"):
        lightning_fit([TimelineWriter(2)], profiler=theirs)
    assert "aten::tanh" in {event.name for event in theirs.function_events}


def test_without_matplotlib_there_is_still_the_table(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.warns(VitalsWarning, match=r"no plot.*trainvitals\[plot\]"):
        loop([TimelineWriter()])
    assert Run("run").steps("memory/at_peak") == [3]


@pytest.mark.parametrize(("step", "error"), [(0, ValueError), (2.5, TypeError), (True, TypeError)])
def test_a_bad_step_is_named(step, error):
    with pytest.raises(error, match="step must be"):
        TimelineWriter(step)
