"""ResNet-50 under Lightning on a GPU, with batches that are already there."""

import logging
import time
import warnings
from itertools import cycle, islice

import lightning
import torch
import torchvision

BATCH = 128


class ResNet(lightning.LightningModule):
    """In mixed precision and channels-last, as it trains fastest."""

    def __init__(self) -> None:
        super().__init__()
        self.net = torchvision.models.resnet50().to(memory_format=torch.channels_last)

    def training_step(self, batch):
        return torch.nn.functional.cross_entropy(self.net(batch[0]), batch[1])

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 1e-3, momentum=0.9)


def fit(steps: int, *callbacks: lightning.Callback) -> float:
    """The wall-clock seconds of a fit, until the logs are closed and the GPU has finished."""
    logging.disable(logging.INFO)
    warnings.filterwarnings("ignore", module="lightning")
    torch.manual_seed(0)
    torch.backends.cudnn.benchmark = True
    images = torch.randn(8, BATCH, 224, 224, 3, device="cuda").permute(0, 1, 4, 2, 3)
    labels = torch.randint(1000, (8, BATCH), device="cuda")
    batches = list(islice(cycle(zip(images, labels, strict=True)), steps))
    loader, module = torch.utils.data.DataLoader(batches, batch_size=None), ResNet().cuda()
    trainer = lightning.Trainer(
        max_epochs=1, devices=1, precision="bf16-mixed", barebones=True, callbacks=list(callbacks)
    )
    torch.cuda.synchronize()
    began = time.perf_counter()
    trainer.fit(module, loader)
    torch.cuda.synchronize()
    return time.perf_counter() - began
