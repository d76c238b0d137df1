"""The argument of ``add_image`` as uint8 of shape (height, width, channels)."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..stats.flat import widen

_CHANNELS = (1, 3, 4)
_COLUMNS = 8
# Resampling and models overshoot, so a range is still recognised up to these limits.
_MOST_OF_SIGNED_RANGE = 8.0
_MOST_OF_UNIT_RANGE = 2.0
_LEAST_OF_UNSIGNED_RANGE = -0.25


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
    return _tile(_levels(batch))


def _infer_axes(shape: tuple[int, ...]) -> str:
    """Channels come first, as in ``SummaryWriter``, unless only the last axis can hold them."""
    if len(shape) == 2:
        return "HW"
    if len(shape) not in (3, 4):
        raise ValueError(f"an image must have 2 to 4 axes, not the shape {shape}")
    is_last = shape[-1] in _CHANNELS and shape[-3] not in _CHANNELS
    return ("NHWC" if is_last else "NCHW")[-len(shape) :]


def _levels(batch: NDArray[Any]) -> NDArray[np.uint8]:
    if batch.dtype == np.uint8:
        return batch
    values = widen(batch)
    finite = np.isfinite(values)
    low, high = values.min(where=finite, initial=0), values.max(where=finite, initial=0)
    if batch.dtype.kind == "u" and batch.dtype.itemsize == 2 and high > 255:
        black, white = 0, 65535
    elif low < _LEAST_OF_UNSIGNED_RANGE and high <= _MOST_OF_SIGNED_RANGE:
        black, white = -1, 1
    else:
        is_unit = high <= (1 if batch.dtype.kind in "iu" else _MOST_OF_UNIT_RANGE)
        black, white = 0, 1 if is_unit else 255
    clipped = np.clip(np.nan_to_num(values, nan=black), black, white)
    return np.asarray(np.rint((clipped - black) * (255 / (white - black))), np.uint8)


def _tile(batch: NDArray[np.uint8]) -> NDArray[np.uint8]:
    count, height, width, channels = batch.shape
    columns = min(count, _COLUMNS)
    rows = -(-count // columns)
    if rows * columns > count:
        batch = np.pad(batch, [(0, rows * columns - count), (0, 0), (0, 0), (0, 0)])
    grid = batch.reshape(rows, columns, height, width, channels).swapaxes(1, 2)
    return grid.reshape(rows * height, columns * width, channels)
