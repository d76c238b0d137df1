"""The argument of ``add_image`` as uint8 of shape (height, width, channels)."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..images.grid import tile
from ..images.levels import infer_range, to_levels

_CHANNELS = (1, 3, 4)


def to_pixels(array: NDArray[Any], dataformats: str | None) -> NDArray[np.uint8]:
    """Order the axes, tile a batch, and scale to 0..255, clipping what lies outside.

    >>> to_pixels(np.array([[0.0, 0.5, 1.02]]), "HW")[0, :, 0].tolist()
    [0, 128, 255]
    """
    axes = _infer_axes(array.shape) if dataformats is None else dataformats.upper()
    if (
        len(axes) != array.ndim
        or len(set(axes)) != len(axes)
        or not {*"HW"} <= {*axes} <= {*"NHWC"}
    ):
        raise ValueError(
            f"dataformats={dataformats!r} does not fit an image of shape {array.shape}"
        )
    for missing in sorted({*"NC"} - {*axes}):
        array, axes = array[np.newaxis], missing + axes
    batch = array.transpose([axes.index(axis) for axis in "NHWC"])
    if batch.shape[3] not in _CHANNELS or not batch.size:
        raise ValueError(
            "an image needs pixels with 1, 3 or 4 channels, not {} of {}x{} with {} channels. "
            "Name the axes with dataformats, such as 'HWC'".format(*batch.shape)
        )
    return tile(to_levels(batch, infer_range(batch)), padding=0)


def _infer_axes(shape: tuple[int, ...]) -> str:
    """Channels come first, as in ``SummaryWriter``, unless only the last axis can hold them."""
    if len(shape) == 2:
        return "HW"
    if len(shape) not in (3, 4):
        raise ValueError(f"an image must have 2 to 4 axes, not the shape {shape}")
    is_last = shape[-1] in _CHANNELS and shape[-3] not in _CHANNELS
    return ("NHWC" if is_last else "NCHW")[-len(shape) :]
