"""Tells millions of objects apart by their addresses, with no Python work for each.

``id`` and NumPy's object arrays take 40 ns or more an object. A tuple already is an array of
addresses, so this reads them from there, and turns them back into objects that it still holds.
"""

import ctypes
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

Addresses = NDArray[np.uintp]

#: Pieces this small stay in the processor's cache from one pass to the next.
CHUNK = 2048
_OBJECTS = ctypes.POINTER(ctypes.py_object)


class Bag:
    """Holds every object that it is given, which keeps each of its addresses valid."""

    def __init__(self) -> None:
        self._held: list[tuple[Any, ...]] = []
        self._addresses = bytearray()
        self._taken: Addresses = np.empty(0, np.uintp)

    def add(self, objects: list[Any]) -> Addresses:
        """Put objects in, and return their addresses."""
        held = tuple(objects)
        self._held.append(held)
        raw = ctypes.string_at(id(held) + tuple.__basicsize__, len(held) * tuple.__itemsize__)
        self._addresses += raw
        return np.frombuffer(raw, np.uintp)

    def take_new(self) -> Iterator[list[Any]]:
        """Each object once and in chunks, with those that are added meanwhile."""
        while self._addresses:
            addresses, taken = self._drain()[0], self._taken
            if len(taken):
                found = taken.take(taken.searchsorted(addresses), mode="clip")
                addresses = addresses[found != addresses]
            self._taken = np.concatenate([taken, addresses])
            self._taken.sort(kind="stable")  # It only has to merge two runs.
            for start in range(0, len(addresses), CHUNK):
                yield _objects_at(addresses[start : start + CHUNK])

    def take_counts(self) -> Iterator[tuple[Any, int]]:
        """Each object, with the number of times that it was added."""
        total = len(self._addresses) // tuple.__itemsize__
        addresses, is_first = self._drain()
        counts = np.diff(np.flatnonzero(is_first), append=total)
        return zip(_objects_at(addresses), counts.tolist(), strict=True)

    def _drain(self) -> tuple[Addresses, NDArray[np.bool_]]:
        """The distinct addresses, and which of all the sorted ones they are."""
        addresses, self._addresses = np.frombuffer(self._addresses, np.uintp), bytearray()
        addresses.sort()
        is_first = np.ones(len(addresses), bool)
        is_first[1:] = addresses[1:] != addresses[:-1]
        return addresses[is_first], is_first


def _objects_at(addresses: Addresses) -> list[Any]:
    return ctypes.cast(addresses.ctypes.data, _OBJECTS)[: len(addresses)]
