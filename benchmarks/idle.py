"""What a step on which nothing is due costs in a torch loop. Aim: at most 20 microseconds."""

import tempfile
import time
from statistics import median, quantiles

import torch

from trainvitals.adapters.torch import MemoryCallback, VitalsCallback

STEPS = 3000


def main() -> None:
    model = torch.nn.Sequential(torch.nn.Linear(16, 16), torch.nn.Tanh(), torch.nn.Linear(16, 1))
    optimizer, x = torch.optim.SGD(model.parameters(), 0.01), torch.randn(8, 16)
    for kind in (VitalsCallback, MemoryCallback):
        times = []
        with tempfile.TemporaryDirectory() as folder:
            callback = kind(folder, strict=True)
            with callback.watch(model, optimizer) as vitals:
                for step in range(1, STEPS + 1):
                    loss = model(x).square().mean()
                    optimizer.zero_grad()
                    loss.backward()
                    optimizer.step()
                    began = time.perf_counter()
                    vitals.step(loss=loss)
                    if step % 5 in (1, 2, 3):  # Nothing is due in this step or the next.
                        times.append((time.perf_counter() - began) * 1e6)
        low, *_, high = quantiles(times, n=10)
        print(
            f"{kind.__name__}: median {median(times):.1f} us (10% to 90%: {low:.1f} to {high:.1f})"
        )


if __name__ == "__main__":
    main()
