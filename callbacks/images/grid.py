"""Tiles pictures into one."""

import numpy as np
from numpy.typing import NDArray

#: Of shape (pictures, height, width, channels), or one picture without the first axis.
Pixels = NDArray[np.uint8]


def tile(pictures: Pixels, columns: int = 8, padding: int = 2, fill: int = 0) -> Pixels:
    """Lay pictures out as ``torchvision.utils.make_grid`` does. A lone one gets no border.

    >>> tile(np.zeros((10, 4, 4, 3), np.uint8)).shape
    (14, 50, 3)
    """
    count, height, width, channels = pictures.shape
    if count == 1:
        return np.array(pictures[0])
    columns = min(columns, count)
    down, across = height + padding, width + padding
    shape = (-(-count // columns) * down + padding, columns * across + padding, channels)
    grid = np.full(shape, fill, np.uint8)
    for number, picture in enumerate(pictures):
        top, left = number // columns * down + padding, number % columns * across + padding
        grid[top : top + height, left : left + width] = picture
    return grid


def as_rgb(pictures: Pixels) -> Pixels:
    """Three channels are colours. Any other number are shown side by side, in grey."""
    if pictures.shape[-1] == 3:
        return pictures
    beside = np.concatenate(np.split(pictures, pictures.shape[-1], axis=-1), axis=-2)
    return np.repeat(beside, 3, axis=-1)


def enlarge(pictures: Pixels, least_width: int) -> Pixels:
    """Repeat each pixel a whole number of times, so that none is blurred."""
    factor = -(-least_width // pictures.shape[-2])
    return pictures.repeat(factor, axis=-3).repeat(factor, axis=-2)
