"""Segmentation masks: telling them from images, and colouring them."""

import colorsys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .grid import Pixels

IGNORED_ID = 255
_GOLDEN_RATIO = 0.618034


def is_mask(target: NDArray[Any], prediction: NDArray[Any] | None, had_channels: bool) -> bool:
    """Whether a channels-last target holds class ids, or one-hot classes."""
    if target.shape[-1] > 1:
        is_one_hot = np.isin(target, (0, 1)).all() and (target.sum(axis=-1) == 1).all()
        return bool(is_one_hot) and target.shape[-1] != 3
    if not np.isfinite(target).all() or (target != np.round(target)).any():
        return False
    if prediction is not None and prediction.shape[-1] > 1:
        return True
    return not had_channels and target.dtype.kind in "ib"


def class_ids(array: NDArray[Any]) -> NDArray[np.int64]:
    """From ids, scores for each class, or one channel of logits or probabilities."""
    if array.shape[-1] > 1:
        return np.asarray(array.argmax(axis=-1), np.int64)
    values = np.nan_to_num(array[..., 0].astype(np.float64))
    if (values == np.round(values)).all():
        return values.astype(np.int64)
    return (values > decision_threshold(values)).astype(np.int64)


def decision_threshold(scores: NDArray[Any]) -> float:
    """Half for probabilities, and zero for logits."""
    return 0.5 if scores.min() >= 0 and scores.max() <= 1 else 0.0


def paint(ids: NDArray[np.int64]) -> Pixels:
    """An id has the same colour in every picture: 0 is dark grey, and ignored pixels are white."""
    present, places = np.unique(ids, return_inverse=True)
    palette = np.array([_colour(int(each)) for each in present], np.uint8)
    return np.asarray(palette[places.reshape(ids.shape)])


def _colour(class_id: int) -> tuple[int, ...]:
    if class_id < 0 or class_id == IGNORED_ID:
        return 255, 255, 255
    if class_id == 0:
        return 48, 48, 48
    brightness = (0.95, 0.7, 0.85)[(class_id - 1) // 8 % 3]
    colour = colorsys.hsv_to_rgb((class_id - 1) * _GOLDEN_RATIO % 1, 0.75, brightness)
    return tuple(round(255 * part) for part in colour)
