"""Counts live objects by type, those that the garbage collector does not list included.

Arrays, bytes, strings, and dicts that hold only those are found as referents of what it does
list. Each pass over the heap runs in C, and only the counts are kept.
"""

import gc
from collections import Counter
from dataclasses import dataclass
from itertools import compress, filterfalse
from types import BuiltinFunctionType, FunctionType
from typing import Any
from weakref import ReferenceType

import numpy as np
from numpy.typing import NDArray

from . import origin, stacks
from .walk import CONTAINERS, length

#: Shorter containers are not fingerprinted: there are too many, and they hold too little.
LEAST_ITEMS = 4
#: Pieces this small stay in the processor's cache from one pass to the next.
CHUNK = 1024
#: These make up a third of all references, nearly all to their own names and code.
_CLOSED = frozenset({FunctionType, BuiltinFunctionType, ReferenceType})
_PLAIN = frozenset(CONTAINERS)
_NESTING = frozenset({dict, tuple})


@dataclass(frozen=True, slots=True)
class Census:
    """Counts by qualified type name, and on request the `fingerprint` of each container."""

    counts: dict[str, int]
    fingerprints: NDArray[np.uint32] | None


def take(*, with_fingerprints: bool = False) -> Census:
    """Collect, then count everything but objects of our own types."""
    gc.collect()
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        # Only dicts and tuples, which may hold a leak: a loop's counter is none.
        held = [
            value
            for frame in stacks.this_thread()
            for value in stacks.variables(frame).values()
            if type(value) in _NESTING
        ]
        return _Tally(with_fingerprints).count(held, gc.get_objects())
    finally:
        if was_enabled:
            gc.enable()


def rehearse() -> dict[str, int]:
    """Run the same code on a few objects."""
    return _Tally(True).count([], [[("a", 1.5), {}, 2, 3]]).counts


def fingerprint(container: Any) -> int:
    """Changes when the container's length does."""
    return hash((id(container), length(container))) & 0xFFFFFFFF


class _Tally:
    def __init__(self, with_fingerprints: bool) -> None:
        self._kinds: Counter[type] = Counter()
        self._containers: list[Any] | None = [] if with_fingerprints else None

    def count(self, held: list[Any], tracked: list[Any]) -> Census:
        # Python caches small integers and letters, so one more name for them is no new object.
        loose = [*range(-5, 257), *map(chr, range(256)), *filterfalse(gc.is_tracked, held)]
        held.clear()
        for start in range(0, len(tracked), CHUNK):
            chunk = tracked[start : start + CHUNK]
            kinds = self._note(chunk)
            opened = compress(chunk, [kind not in _CLOSED for kind in kinds])
            loose += filterfalse(gc.is_tracked, gc.get_referents(*opened))
        tracked.clear()

        counted = np.empty(0, np.intp)
        while loose:  # Untracked dicts and tuples have referents of their own.
            fresh, counted = _not_yet_counted(loose, counted)
            nesting = compress(fresh, map(_NESTING.__contains__, self._note(fresh)))
            loose = list(filterfalse(gc.is_tracked, gc.get_referents(*nesting)))

        counts: Counter[str] = Counter()
        for kind, count in self._kinds.items():
            if not origin.is_own_class(kind):
                counts[origin.qualified_name(kind)] += count
        if self._containers is None:
            return Census(counts, None)
        return Census(counts, np.fromiter(map(fingerprint, self._containers), np.uint32))

    def _note(self, objects: list[Any]) -> list[type]:
        kinds = list(map(type, objects))
        self._kinds.update(kinds)
        if self._containers is not None:
            plain = list(compress(objects, map(_PLAIN.__contains__, kinds)))
            self._containers += compress(plain, map(LEAST_ITEMS.__le__, map(len, plain)))
        return kinds


def _not_yet_counted(
    objects: list[Any], counted: NDArray[np.intp]
) -> tuple[list[Any], NDArray[np.intp]]:
    """Each object once, unless its address is in ``counted``; and all addresses, sorted."""
    boxed = np.fromiter(objects, object, len(objects))
    addresses = np.frombuffer(boxed.tobytes(), np.intp)  # Several times faster than id().
    order = addresses.argsort()
    addresses = addresses[order]
    is_new = np.concatenate([[True], addresses[1:] != addresses[:-1]])
    if len(counted):
        is_new &= counted.take(counted.searchsorted(addresses), mode="clip") != addresses
    merged = np.sort(np.concatenate([counted, addresses[is_new]]), kind="stable")
    return boxed[order[is_new]].tolist(), merged
