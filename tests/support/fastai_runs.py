"""fastai 2 learners on the digits, built from its own blocks and transforms."""

import numpy as np
import torch
from fastai.data.block import CategoryBlock, DataBlock, TransformBlock
from fastai.data.transforms import IndexSplitter, Normalize
from fastai.learner import Learner
from fastai.losses import MSELossFlat
from fastai.metrics import accuracy
from fastai.torch_core import set_seed
from fastai.vision.augment import Brightness
from fastai.vision.core import PILImageBW
from fastai.vision.data import ImageBlock
from fastai.vision.gan import GANLearner, basic_critic, basic_generator, generate_noise
from fastai.vision.learner import create_head
from sklearn.datasets import load_digits
from torch import nn

_DIGITS = load_digits()
PICTURES = (_DIGITS.images[:192] * 15).astype(np.uint8)
NAMES = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
#: 160 items in 10 batches train, and the last 32 validate.
TRAINING_ITEMS = 160
fetched = []


def picture(index):
    fetched.append(index)
    return PICTURES[index]


def negative(index):
    return 255 - PICTURES[index]


def name(index):
    return NAMES[_DIGITS.target[index]]


def _loaders(blocks, get_x, get_y, transforms=(), shuffle=True):
    set_seed(0)
    block = DataBlock(
        blocks,
        get_x=get_x,
        get_y=get_y,
        splitter=IndexSplitter(range(TRAINING_ITEMS, 192)),
        batch_tfms=[*transforms, Normalize.from_stats([0.5], [0.25], cuda=False)],
    )
    return block.dataloaders(list(range(192)), bs=16, shuffle=shuffle, num_workers=0, device="cpu")


def _two_groups(model):
    return [list(part.parameters()) for part in model]


def classifier(shuffle=False, **options):
    """A body and a head, as ``vision_learner`` makes them."""
    loaders = _loaders((ImageBlock(PILImageBW), CategoryBlock), picture, name, shuffle=shuffle)
    body = nn.Sequential(nn.Conv2d(1, 8, 3), nn.BatchNorm2d(8), nn.ReLU())
    model = nn.Sequential(body, create_head(8, 10, lin_ftrs=[16]))
    return Learner(loaders, model, metrics=accuracy, splitter=_two_groups, **options)


def image_to_image(augment=False, **options):
    blocks = ImageBlock(PILImageBW), ImageBlock(PILImageBW)
    loaders = _loaders(blocks, picture, negative, [Brightness(p=1.0)] * augment)
    layers = nn.Conv2d(1, 4, 3, padding=1), nn.BatchNorm2d(4), nn.Dropout(0.1), nn.Conv2d(4, 1, 1)
    return Learner(loaders, nn.Sequential(*layers), MSELossFlat(), **options)


def gan(**options):
    loaders = _loaders((TransformBlock, ImageBlock(PILImageBW)), generate_noise, picture)
    networks = basic_generator(8, 1, n_features=8), basic_critic(8, 1, n_features=8)
    return GANLearner.wgan(loaders, *networks, switch_eval=True, **options)


def untile(grid, count, size=8):
    """The grey pictures of a grid."""
    corners = [(2 + n // 8 * (size + 2), 2 + n % 8 * (size + 2)) for n in range(count)]
    return np.stack([grid[y : y + size, x : x + size, 0] for y, x in corners]).astype(int)


def as_levels(normalised):
    return ((torch.as_tensor(normalised).detach() * 0.25 + 0.5).clamp(0, 1) * 255).numpy()[:, 0]
