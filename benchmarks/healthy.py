"""Healthy runs that are too slow for the tests. Any finding is a false alarm, and fails this."""

import inspect
import sys
import tempfile
from collections.abc import Iterator

import torch
import torchvision
from sklearn.datasets import load_digits
from torch.nn.functional import cross_entropy, interpolate

from trainvitals.adapters.torch import VitalsCallback

STEPS = 300


def resnet18_from_scratch() -> tuple[torch.nn.Module, torch.optim.Optimizer, Iterator]:
    digits, model = load_digits(), torchvision.models.resnet18(num_classes=10)
    images = interpolate(torch.tensor(digits.images[:, None] / 16).float(), 32).expand(
        -1, 3, -1, -1
    )
    labels = torch.tensor(digits.target)
    batches = (torch.randint(len(labels), (16,)) for _ in range(STEPS))
    losses = (cross_entropy(model(images[rows]), labels[rows]) for rows in batches)
    return model, torch.optim.SGD(model.parameters(), 0.01, momentum=0.9), losses


def fine_tuning_distilgpt2() -> tuple[torch.nn.Module, torch.optim.Optimizer, Iterator]:
    """The text is the source of a module of Python's own library."""
    from transformers import AutoModelForCausalLM, AutoTokenizer

    name = "distilbert/distilgpt2"
    model = AutoModelForCausalLM.from_pretrained(name).train()
    tokens = torch.tensor(
        AutoTokenizer.from_pretrained(name)(inspect.getsource(inspect), verbose=False).input_ids
    )
    windows = tokens.unfold(0, 32, 32)
    batches = (windows[torch.randint(len(windows), (1,))] for _ in range(STEPS))
    losses = (model(batch, labels=batch).loss for batch in batches)
    return model, torch.optim.AdamW(model.parameters(), 5e-5, fused=True), losses


def main() -> None:
    findings = []
    for set_up in (resnet18_from_scratch, fine_tuning_distilgpt2):
        torch.manual_seed(0)
        (model, optimizer, losses), made, seen = set_up(), [], []
        with tempfile.TemporaryDirectory() as folder:
            callback = VitalsCallback(
                folder, activations_every=100, on_finding=made.append, strict=True
            )
            with callback.watch(model, optimizer) as vitals:
                for loss in losses:
                    optimizer.zero_grad()
                    loss.backward()
                    optimizer.step()
                    vitals.step(loss=loss)
                    seen.append(loss.item())
        first, last = sum(seen[:20]) / 20, sum(seen[-20:]) / 20
        print(
            f"{set_up.__name__}: loss {first:.2f} to {last:.2f}, {len(made)} findings",
            *made,
            sep="\n",
        )
        findings += made
    sys.exit(bool(findings))


if __name__ == "__main__":
    main()
