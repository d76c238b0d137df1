import numpy as np
import pytest

from support.events import Run
from trainvitals.callbacks import AsyncWriter

RAMP = np.arange(256).reshape(8, 32)


def decoded(image, **options):
    with AsyncWriter("run") as writer:
        writer.add_image("i", image, 1, **options)
    return Run("run").images("i")[1].astype(int)


@pytest.mark.parametrize(
    "image",
    [
        RAMP.astype(np.uint8),
        RAMP,
        RAMP.astype(np.uint16) * 257,
        RAMP / 255,
        (RAMP / 255).astype(np.float16),
        RAMP.astype(np.float32),
        RAMP / 127.5 - 1,
    ],
)
def test_one_ramp_in_every_range(image):
    assert decoded(image).tolist() == RAMP.tolist()


@pytest.mark.parametrize(
    ("values", "levels"),
    [
        ([-0.02, 0.2, 1.02], [0, 51, 255]),
        ([-1.1, 0.2, 2.6], [0, 153, 255]),
        ([-3.0, 51.0, 260.0], [0, 51, 255]),
        ([-3, 51, 300], [0, 51, 255]),
        ([np.nan, 0.2, np.inf, -np.inf], [0, 51, 255, 0]),
        ([0.0, 0.1], [0, 26]),
        ([False, True], [0, 255]),
    ],
)
def test_overshoot_clips_and_a_dim_picture_stays_dim(values, levels):
    assert decoded(np.array([values])).tolist() == [levels]


@pytest.mark.parametrize(
    ("shape", "order", "dataformats"),
    [
        ((32, 48, 3), (0, 1, 2), None),
        ((32, 48, 3), (2, 0, 1), None),
        ((32, 48, 4), (2, 0, 1), "CHW"),
        ((32, 48, 3), (1, 0, 2), "WHC"),
        ((3, 3, 3), (2, 0, 1), None),
        ((3, 3, 3), (0, 1, 2), "HWC"),
    ],
)
def test_axes(shape, order, dataformats):
    picture = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
    assert (decoded(picture.transpose(order), dataformats=dataformats) == picture).all()


def test_a_batch_is_tiled_eight_to_a_row():
    batch = np.arange(1, 11, dtype=np.uint8).reshape(10, 1, 1, 1) * np.ones((1, 2, 5), np.uint8)
    expected = np.kron([[1, 2, 3, 4, 5, 6, 7, 8], [9, 10, 0, 0, 0, 0, 0, 0]], np.ones((2, 5)))
    assert decoded(batch, dataformats="NCHW").tolist() == expected.tolist()
