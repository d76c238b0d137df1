"""Figures and names as the terminal and the page both show them."""

import math
from collections.abc import Sequence

from trainvitals.callbacks.health.rule import few as _few
from trainvitals.callbacks.timeline.gaps import counted
from trainvitals.callbacks.timeline.text import readable

__all__ = ["counted", "few", "figure", "is_bytes", "lines", "literal"]


def literal(text: str) -> str:
    r"""Spell out whatever a terminal would obey, or a font or XML cannot hold.

    >>> print(literal("层\x1b[31m\n"))
    层\x1b[31m\n
    """
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def lines(message: str) -> list[str]:
    return [literal(line.expandtabs(4)) for line in message.split("\n")]


def few(names: Sequence[object]) -> str:
    return _few(names, 3)


def is_bytes(tag: str) -> bool:
    return tag.endswith("_bytes")


def figure(value: float, tag: str = "") -> str:
    """
    >>> figure(0.012345), figure(12345.6), figure(1e-9), figure(2.5e8, "memory/rss_bytes")
    ('0.0123', '12,346', '1e-09', '250 MB')
    """
    if not math.isfinite(value):
        return "NaN" if math.isnan(value) else str(value)
    if is_bytes(tag):
        return readable(value)
    return f"{value:,.0f}" if 999.5 <= abs(value) < 1e7 else f"{value:.3g}"
