"""Shadow methods of single objects for the length of a ``with`` block."""

from collections.abc import Iterable
from typing import Any

_ABSENT = object()


class Patches:
    """Writes to each object's ``__dict__``, which keeps Keras from tracking what is put there.

    It can be entered again and again, at little cost.
    """

    def __init__(self, patches: Iterable[tuple[Any, str, Any]]) -> None:
        self._patches = [(vars(owner), name, value) for owner, name, value in patches]
        self._shadowed: list[tuple[dict[str, Any], str, Any]] = []

    def __enter__(self) -> None:
        for attributes, name, value in self._patches:
            self._shadowed.append((attributes, name, attributes.get(name, _ABSENT)))
            attributes[name] = value

    def __exit__(self, *_: object) -> None:
        while self._shadowed:
            attributes, name, value = self._shadowed.pop()
            if value is _ABSENT:
                attributes.pop(name, None)
            else:
                attributes[name] = value
