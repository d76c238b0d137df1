"""Draws a corner of a parameter: a matrix, convolution filters or a vector."""

import math

import numpy as np

from ..network import Values, Weight
from .grid import Pixels, enlarge, tile
from .levels import to_levels

NEGATIVE, ZERO, POSITIVE, NON_FINITE = (30, 80, 190), (255, 255, 255), (200, 30, 30), (0, 200, 0)
_LINES = 60
_LEAST_SIZE = 256
_MOST_FILTER_SIZE = 32
_COLOURS = (
    "Blue is negative, white is zero and red is positive, up to the largest magnitude in the "
    "picture. Green is NaN or infinite."
)


def draw(weight: Weight, most: int) -> tuple[Pixels, str]:
    """A picture of about ``most`` by ``most`` values at the most, and how to read it."""
    rank = len(weight.shape)
    unit = (weight.traits.unit_axis or 0) % rank
    if weight.input_axis is None:
        picture, shown, legend = _matrix(weight, unit, most)
    else:
        picture, shown, legend = _filters(weight, unit, weight.input_axis % rank, most)
    if shown != weight.shape:
        legend += f" Only the first {_size(shown)} of its {_size(weight.shape)} values are drawn."
    return picture, legend


def _matrix(weight: Weight, unit: int, most: int) -> tuple[Pixels, tuple[int, ...], str]:
    others = [axis for axis in range(len(weight.shape)) if axis != unit]
    values = _corner(weight, {unit: most if others else most * 4} | _share(weight, others, most))
    matrix = np.moveaxis(values, unit, 0).reshape(values.shape[unit], -1)
    layout = "A row for each unit, and a column for each input."
    if not others:
        matrix, layout = matrix.T, "A column for each unit."
    picture = _enlarged(_diverging(matrix))
    if not others:
        picture = picture[:1]
    # A strip of a few pixels would be drawn as a hairline.
    for axis in (0, 1):
        picture = picture.repeat(-(-max(picture.shape) // 8 // picture.shape[axis]), axis)
    return picture, values.shape, f"{layout} {_COLOURS}"


def _filters(
    weight: Weight, unit: int, source: int, most: int
) -> tuple[Pixels, tuple[int, ...], str]:
    space = [axis for axis in range(len(weight.shape)) if axis not in (unit, source)]
    limits = _share(weight, space[-1:], _MOST_FILTER_SIZE)
    limits |= _share(weight, space[:-1], _MOST_FILTER_SIZE)
    height, width = math.prod(limits[axis] for axis in space[:-1]), limits[space[-1]]
    down, across = max(1, most // height), max(1, most // width)
    channels = weight.shape[source]
    is_colour = channels == 3 and len(space) == 2 and height * width > 1
    is_tiled = is_colour or channels == 1
    limits |= {unit: down * across, source: 3} if is_tiled else {unit: down, source: across}
    values = _corner(weight, limits)
    filters = values.transpose(unit, source, *space)
    filters = filters.reshape(*filters.shape[:2], height, width)
    columns = min(across, math.ceil(math.sqrt(len(filters)))) if is_tiled else filters.shape[1]
    layout = "A tile for each filter."
    if is_colour:
        pictures = to_levels(_scaled(filters).transpose(0, 2, 3, 1), (-1, 1))
        pictures[~np.isfinite(filters).all(axis=1)] = NON_FINITE
        colours = "Its three input channels are red, green and blue. Mid-grey is zero."
    else:
        pictures, colours = _diverging(filters).reshape(-1, height, width, 3), _COLOURS
        if not is_tiled:
            layout = "A row of tiles for each filter, and a column for each input channel."
    # Enlarging before tiling keeps the lines between the tiles thin.
    longest = max(columns * width, len(pictures) // columns * height)
    factor = max(1 if height * width == 1 else 3, _LEAST_SIZE // longest)
    pictures = enlarge(pictures, width * factor)
    grid = tile(pictures, columns, padding=0 if factor < 3 else 1 + factor // 6, fill=_LINES)
    return grid, values.shape, f"{layout} {colours}"


def _share(weight: Weight, axes: list[int], most: int) -> dict[int, int]:
    """Lengths for these axes whose product is at most ``most``. The last axis is served first."""
    limits = {}
    for axis in reversed(axes):
        limits[axis] = min(weight.shape[axis], most)
        most //= limits[axis]
    return limits


def _corner(weight: Weight, limits: dict[int, int]) -> Values:
    return weight.read(tuple(slice(limits[axis]) for axis in range(len(weight.shape))))


def _scaled(values: Values) -> Values:
    finite = np.where(np.isfinite(values), values, np.float32(0))
    return np.asarray(finite / (np.abs(finite).max() or 1), np.float32)


def _diverging(values: Values) -> Pixels:
    scaled, stops = _scaled(values), np.array([NEGATIVE, ZERO, POSITIVE])
    channels = [np.interp(scaled, (-1, 0, 1), levels) for levels in stops.T]
    colours: Pixels = np.rint(np.stack(channels, axis=-1)).astype(np.uint8)
    colours[~np.isfinite(values)] = NON_FINITE
    return colours


def _enlarged(picture: Pixels) -> Pixels:
    return enlarge(picture, picture.shape[1] * max(1, _LEAST_SIZE // max(picture.shape[:2])))


def _size(shape: tuple[int, ...]) -> str:
    return " x ".join(map(str, shape))
