"""Healthy set-ups, on which no rule may fire. Each trains under the callback that it is given."""

import torch
from torch import nn
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy, mse_loss

from .torch_runs import batches, mlp, train

STEPS = 300


def plain_mlp(callback):
    train(mlp(), callback, STEPS)


def deep_mlp_with_sgd(callback):
    model = mlp(6)
    train(model, callback, STEPS, torch.optim.SGD(model.parameters(), 0.05, momentum=0.9))


def conv_net(seed=0):
    torch.manual_seed(seed)
    block = [nn.Conv2d(1, 8, 3), nn.BatchNorm2d(8), nn.ReLU6(), nn.MaxPool2d(2), nn.Dropout(0.2)]
    return nn.Sequential(*block, nn.Flatten(), nn.Linear(72, 10))


def bias_before_batch_norm(callback):
    model = conv_net()
    train(model, callback, STEPS, torch.optim.SGD(model.parameters(), 0.01))


def frozen_backbone(callback):
    model = conv_net()
    model[:-1].requires_grad_(False).eval()
    train(model, callback, STEPS, torch.optim.Adam(model[-1].parameters(), 1e-2))


class Transformer(nn.Module):
    """Reads an image as eight rows."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.position = nn.Parameter(torch.zeros(8, 16))
        self.embed, self.head = nn.Linear(8, 16), nn.Linear(16, 10)
        layer = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True)
        self.encoder = nn.TransformerEncoder(layer, 2)

    def forward(self, x):
        return self.head(self.encoder(self.embed(x[:, 0]) + self.position).mean(1))


def small_transformer(callback):
    train(Transformer(), callback, STEPS)


def _warmed_up(model, optimizer, callback):
    peak = optimizer.param_groups[0]["lr"]

    def set_rate(step, _):
        optimizer.param_groups[0]["lr"] = peak * min(1, (step - 1) / 200)

    train(model, callback, STEPS, optimizer, set_rate)


def warm_up_from_zero(callback):
    model = mlp()
    _warmed_up(model, torch.optim.AdamW(model.parameters(), 1e-3), callback)


def zero_initialised_head(callback):
    model = mlp()
    nn.init.zeros_(model.head.weight)
    train(model, callback, STEPS)


def zero_initialised_head_with_a_slow_warm_up(callback):
    model = mlp()
    nn.init.zeros_(model.head.weight)
    _warmed_up(model, torch.optim.SGD(model.parameters(), 1e-3), callback)


def memorising_with_cyclic_restarts(callback):
    model, (x, y) = mlp(), next(batches(1))
    optimizer = torch.optim.Adam(model.parameters(), 1e-2)
    schedule = torch.optim.lr_scheduler.CosineAnnealingWarmRestarts(optimizer, 100)
    with callback.watch(model, optimizer) as vitals:
        for _ in range(STEPS):
            loss = cross_entropy(model(x), y)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            schedule.step()
            vitals.step(loss=loss)


def heads_that_take_turns(callback):
    torch.manual_seed(0)
    model = nn.ModuleList([mlp(1)[:-1], *(nn.Linear(32, 10) for _ in range(5))])
    optimizer = torch.optim.Adam(model.parameters(), 1e-3)
    with callback.watch(model, optimizer) as vitals:
        for step, (x, y) in enumerate(batches(STEPS)):
            loss = cross_entropy(model[1 + step % 5](model[0](x)), y)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            vitals.step(loss=loss)


def sparse_embedding(callback):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Embedding(50_000, 4, sparse=True), nn.Flatten(), nn.Linear(256, 10))
    optimizer = torch.optim.SGD(model.parameters(), 0.05)
    train(model, callback, STEPS, optimizer, lambda _, x: (x.flatten(1) * 16).long())


def autoencoder_with_a_saturating_output(callback):
    torch.manual_seed(0)
    layers = [nn.Flatten(), nn.Linear(64, 32), nn.Tanh(), nn.Linear(32, 64), nn.Sigmoid()]
    model = nn.Sequential(*layers, nn.Unflatten(1, (1, 8, 8)))
    nn.init.constant_(model[3].bias, -6)  # The usual start for targets that are mostly zeros.
    optimizer = torch.optim.Adam(model.parameters(), 1e-3)
    with callback.watch(model, optimizer) as vitals:
        for x, _ in batches(STEPS):
            loss = mse_loss(model(x), (x == 1).float(), reduction="sum")
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            vitals.step(loss=loss)


def gan(callback):
    torch.manual_seed(0)
    models = {
        "generator": nn.Sequential(nn.Linear(8, 32), nn.ReLU(), nn.Linear(32, 64), nn.Sigmoid()),
        "critic": nn.Sequential(nn.Linear(64, 32), nn.LeakyReLU(0.2), nn.Linear(32, 1)),
    }
    generator, critic = models.values()
    optimizers = {n: torch.optim.Adam(m.parameters(), 1e-3, (0.5, 0.99)) for n, m in models.items()}
    with callback.watch(models, optimizers) as vitals:
        for x, _ in batches(STEPS):
            fake = generator(torch.randn(32, 8))
            scores = critic(torch.cat([x.flatten(1), fake.detach()]))[:, 0]
            truth = (torch.arange(64) < 32).float()
            optimizers["critic"].zero_grad()
            binary_cross_entropy_with_logits(scores, truth).backward()
            optimizers["critic"].step()
            loss = binary_cross_entropy_with_logits(critic(fake), torch.ones(32, 1))
            optimizers["generator"].zero_grad()
            loss.backward()
            optimizers["generator"].step()
            vitals.step(loss=loss)


def float16_with_a_scaler(callback):
    model, scaler = mlp(), torch.amp.GradScaler("cpu", 2.0**30, growth_interval=20)
    optimizer = torch.optim.Adam(model.parameters(), 1e-3)
    with callback.watch(model, optimizer, scaler=scaler) as vitals:
        for x, y in batches(STEPS):
            with torch.autocast("cpu", torch.float16):
                loss = cross_entropy(model(x), y)
            optimizer.zero_grad()
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
            vitals.step(loss=loss)


SET_UPS = [
    plain_mlp,
    deep_mlp_with_sgd,
    bias_before_batch_norm,
    frozen_backbone,
    small_transformer,
    warm_up_from_zero,
    zero_initialised_head,
    zero_initialised_head_with_a_slow_warm_up,
    memorising_with_cyclic_restarts,
    heads_that_take_turns,
    sparse_embedding,
    autoencoder_with_a_saturating_output,
    gan,
    float16_with_a_scaler,
]
