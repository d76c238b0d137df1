"""Decides what a batch is (labelled images, image pairs or masks) and draws each of its parts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..stats.summary import Summary
from . import captions, masks
from .grid import Pixels, as_rgb
from .levels import Range, infer_range, to_levels

# An axis this short, opposite a longer one, can only be the channels.
_MOST_CLEAR_CHANNELS = 5
_MOST_DRAWN_CHANNELS = 8


@dataclass(frozen=True)
class Style:
    """How to read the values. ``ImageGridWriter`` describes each field."""

    channels_last: bool | None = None
    value_range: Range | None = None
    mean: Sequence[float] | None = None
    std: Sequence[float] | None = None
    bgr: bool = False
    class_names: Sequence[str] = ()


@dataclass(frozen=True)
class Panel:
    """RGB pictures of one size, and a sentence on how to read them."""

    pictures: Pixels
    description: str


def draw(batch: Mapping[str, Summary], count: int, style: Style) -> dict[str, Panel]:
    """A panel for each of ``input``, ``prediction`` and ``target`` that can be shown."""
    arrays = {
        r: s.examples[:count]
        for r, s in batch.items()
        if s.examples is not None and s.examples.size
    }
    pictorial = {role: array for role, array in arrays.items() if _is_pictorial(array)}
    convention = any(summary.traits.unit_axis == -1 for summary in batch.values())
    is_last = (
        _is_channels_last(pictorial, convention)
        if style.channels_last is None
        else style.channels_last
    )
    images = {role: _channels_last(array, is_last) for role, array in pictorial.items()}

    panels = {}
    if "input" in images:
        panels["input"] = _photographs({"input": images["input"]}, style)["input"]
    elif "input" in arrays:
        panels["input"] = _rows(arrays["input"])
    outputs = {role: image for role, image in images.items() if role != "input"}
    target, prediction = outputs.get("target"), outputs.get("prediction")
    if target is not None and masks.is_mask(target, prediction, arrays["target"].ndim == 4):
        legend = "Classes by colour. 0 is dark grey, and ignored pixels are white."
        return panels | {
            r: Panel(masks.paint(masks.class_ids(m)), legend) for r, m in outputs.items()
        }
    if outputs:
        # With no target of its own, a model such as an autoencoder is measured by its input.
        peer = images.get("input") if target is None else target
        is_peer = peer is not None and all(peer.shape[-1] == m.shape[-1] for m in outputs.values())
        return panels | _photographs(outputs, style, peer if is_peer else None)
    if "input" in images:
        names = style.class_names or (batch["target"].traits.labels if "target" in batch else ())
        panels |= _captioned(panels["input"].pictures, arrays, names)
    return panels


def _is_pictorial(array: NDArray[Any]) -> bool:
    return array.ndim in (3, 4) and sum(size > 1 for size in array.shape[1:]) >= 2


def _is_channels_last(arrays: Mapping[str, NDArray[Any]], convention: bool) -> bool:
    # A prediction's channels may be many classes, so it has the last word.
    for role in ("input", "target", "prediction"):
        if role in arrays and arrays[role].ndim == 4:
            first, last = (arrays[role].shape[axis] <= _MOST_CLEAR_CHANNELS for axis in (1, 3))
            if first != last:
                return bool(last)
    return convention


def _channels_last(array: NDArray[Any], is_last: bool) -> NDArray[Any]:
    if array.ndim == 3:
        return array[..., None]
    return array if is_last else np.moveaxis(array, 1, -1)


def _photographs(
    images: Mapping[str, NDArray[Any]], style: Style, reference: NDArray[Any] | None = None
) -> dict[str, Panel]:
    """All on the scale of ``reference``, so that a dim prediction looks dim."""
    reference = next(iter(images.values())) if reference is None else reference
    black, white = ends = style.value_range or infer_range(
        _restored(reference, style), may_stretch=True
    )
    panels = {}
    for role, image in images.items():
        levels = to_levels(_restored(image, style)[..., :_MOST_DRAWN_CHANNELS], ends)
        channels, text = image.shape[-1], f"Black is {black:.3g} and white is {white:.3g}."
        if channels not in (1, 3):
            text += f" {levels.shape[-1]} of {channels} channels stand side by side."
        panels[role] = Panel(
            as_rgb(levels[..., ::-1] if style.bgr and channels == 3 else levels), text
        )
    return panels


def _restored(image: NDArray[Any], style: Style) -> NDArray[Any]:
    """Undo the standardisation of float images whose channels it fits."""
    mean, std = (np.atleast_1d(d if v is None else v) for v, d in [(style.mean, 0), (style.std, 1)])
    fits = {len(mean), len(std)} <= {1, image.shape[-1]}
    return image * std + mean if fits and image.dtype.kind == "f" else image


def _rows(array: NDArray[Any]) -> Panel:
    values = np.nan_to_num(
        array.reshape(len(array), -1)[:, :1024].astype(np.float64), posinf=0, neginf=0
    )
    low, high = float(values.min()), float(values.max())
    picture = to_levels(values, (low, high if high > low else low + 1))[None, ..., None]
    text = f"Not an image, so each example is a row. Black is {low:.3g} and white is {high:.3g}."
    return Panel(as_rgb(picture), text)


def _captioned(
    pictures: Pixels, arrays: Mapping[str, NDArray[Any]], names: Sequence[str]
) -> dict[str, Panel]:
    target, prediction = (
        arrays[role] if len(arrays.get(role, ())) == len(pictures) else None
        for role in ("target", "prediction")
    )
    texts, is_class = captions.captions(target, prediction, names)
    panels = {}
    for role, own in texts.items():
        colours, text = [captions.PLAIN] * len(own), f"Each input with its {role}."
        if role == "prediction" and is_class and "target" in texts:
            pairs = zip(own, texts["target"], strict=True)
            colours = [captions.RIGHT if ours == truth else captions.WRONG for ours, truth in pairs]
            text += " Green is right, and red is wrong."
        panels[role] = Panel(captions.with_captions(pictures, own, colours), text)
    return panels
