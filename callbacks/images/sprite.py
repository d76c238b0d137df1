"""The Projector's thumbnails: one square picture that holds a small square one for each point."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from ..stats.summary import Summary
from .grid import Pixels, tile
from .levels import infer_range
from .panels import Style, draw

_MOST_SPRITE_SIZE = 4096
_MOST_THUMBNAIL_SIZE = 64
_CHUNK = 256


def sprite(images: NDArray[Any]) -> tuple[Pixels, int]:
    """The sprite, and the side of one thumbnail in it.

    >>> pixels, side = sprite(np.zeros((5, 1, 8, 8)))
    >>> pixels.shape, side
    ((24, 24, 3), 8)
    """
    columns = math.ceil(math.sqrt(len(images)))
    most = min(_MOST_THUMBNAIL_SIZE, _MOST_SPRITE_SIZE // columns)
    thumbnails = [_square(picture, most) for picture in _pictures(images)]
    thumbnails += [np.zeros_like(thumbnails[0])] * (columns**2 - len(images))
    return tile(np.stack(thumbnails), columns, padding=0), len(thumbnails[0])


def _pictures(images: NDArray[Any]) -> Iterator[Pixels]:
    """All share one scale, and only a chunk at a time is held as floats."""
    ends = np.array([np.nanmin(images), np.nanmax(images)], images.dtype)
    style = Style(value_range=infer_range(ends, may_stretch=True))
    for start in range(0, len(images), _CHUNK):
        chunk = images[start : start + _CHUNK]
        panels = draw({"input": Summary(chunk.shape, examples=chunk)}, _CHUNK, style)
        yield from panels["input"].pictures


def _square(picture: Pixels, most: int) -> Pixels:
    side = min(most, max(picture.shape[:2]))
    return np.asarray(ImageOps.pad(Image.fromarray(picture), (side, side)))
