"""A classifier's labels and predictions, written under its input pictures."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from .grid import Pixels, enlarge
from .masks import decision_threshold

PLAIN, RIGHT, WRONG = (70, 70, 70), (20, 110, 50), (185, 30, 30)
_LEAST_WIDTH = 64
_FONT_SHARES = (0.9, 0.7, 0.5)
_MOST_NUMBERS = 3


def captions(
    target: NDArray[Any] | None, prediction: NDArray[Any] | None, names: Sequence[str]
) -> tuple[dict[str, list[str]], bool]:
    """The captions of each role, and whether they name classes rather than give numbers."""
    given = {"target": target, "prediction": prediction}
    rows = {r: a.reshape(len(a), -1).astype(np.float64) for r, a in given.items() if a is not None}
    truth, guess = rows.get("target"), rows.get("prediction")

    def name(class_id: int) -> str:
        return names[class_id] if 0 <= class_id < len(names) else str(class_id)

    if truth is None or (truth.shape[1] > 1 and _are_shares(truth)):
        is_class = all(values.shape[1] > 1 for values in rows.values())
        chosen = {role: values.argmax(axis=1)[:, None] for role, values in rows.items()}
    elif np.isin(truth, (0, 1)).all() and (guess is None or guess.shape == truth.shape):
        is_class, chosen = True, {}
        for role, values in rows.items():
            is_on = values > decision_threshold(values)
            chosen[role] = (
                is_on if truth.shape[1] == 1 else np.where(is_on, range(is_on.shape[1]), -1)
            )
    else:
        is_whole = truth.shape[1] == 1 and bool((truth == np.round(truth)).all())
        is_class = is_whole and all(
            v.shape[1] > 1 or (v == np.round(v)).all() for v in rows.values()
        )
        chosen = {r: v.argmax(axis=1)[:, None] if v.shape[1] > 1 else v for r, v in rows.items()}
    if not is_class:
        return {role: [_numbers(row) for row in values] for role, values in rows.items()}, False
    texts = {
        role: [",".join(name(int(each)) for each in row if each >= 0) or "-" for row in values]
        for role, values in chosen.items()
    }
    return texts, True


def with_captions(
    pictures: Pixels, texts: Sequence[str], colours: Sequence[tuple[int, int, int]]
) -> Pixels:
    """Add a coloured strip of text under each RGB picture, enlarging small ones to fit it."""
    pictures = enlarge(pictures, _LEAST_WIDTH)
    # TensorBoard shrinks a grid to a few hundred pixels, so the text must grow with the picture.
    width = pictures.shape[2]
    height, strips = width * 3 // 8, []
    for text, colour in zip(texts, colours, strict=True):
        strip, shown = Image.new("RGB", (width, height), colour), " ".join(text.split())
        for share in _FONT_SHARES:
            font = ImageFont.load_default(height * share)
            if font.getlength(shown) <= width - 4:
                break
        while font.getlength(shown) > width - 4 and len(shown) > 3:
            shown = shown.removesuffix("..")[:-1] + ".."
        ImageDraw.Draw(strip).text((width / 2, height / 2), shown, "white", font, anchor="mm")
        strips.append(np.asarray(strip))
    return np.concatenate([pictures, np.stack(strips)], axis=1)


def _are_shares(rows: NDArray[np.float64]) -> bool:
    """One-hot labels, also when they are smoothed or mixed."""
    return bool((rows >= 0).all() and np.allclose(rows.sum(axis=1), 1, atol=1e-3))


def _numbers(row: NDArray[np.float64]) -> str:
    return " ".join(f"{value:.3g}" for value in row[:_MOST_NUMBERS])
