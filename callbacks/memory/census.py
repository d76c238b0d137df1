"""Counts live objects by type, those that the garbage collector does not list included.

Arrays, bytes, strings, and dicts that hold only those are found as referents of what it does
list. Each pass over the heap runs in C, and only the counts are kept.
"""

import gc
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import compress, filterfalse
from types import BuiltinFunctionType, FunctionType
from typing import Any
from weakref import ReferenceType

import numpy as np
from numpy.typing import NDArray

from . import origin, stacks
from .bag import CHUNK, Addresses, Bag
from .walk import CONTAINERS, length

#: Shorter containers are not fingerprinted: there are too many, and they hold too little.
LEAST_ITEMS = 4
#: These make up a third of all references, nearly all to their own names and code.
_CLOSED = frozenset({FunctionType, BuiltinFunctionType, ReferenceType})
_NESTING = frozenset({dict, tuple})

Mask = NDArray[np.bool_]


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
        return _count(held, gc.get_objects(), with_fingerprints)
    finally:
        if was_enabled:
            gc.enable()


def is_frozen() -> bool:
    """Whether ``gc.freeze()`` has set objects aside. Python 3.12 keeps a few hundred there."""
    return gc.get_freeze_count() > 2000


def rehearse() -> dict[str, int]:
    """Run the same code on a few objects."""
    return _count([], [[("a", 1.5), {}, 2, 3]], with_fingerprints=True).counts


def fingerprint(container: Any) -> int:
    """Changes when the container's length does."""
    return hash((id(container), length(container))) & 0xFFFFFFFF


def _count(held: list[Any], tracked: list[Any], with_fingerprints: bool) -> Census:
    kinds, loose = Bag(), Bag()
    containers: list[Any] = []

    def note(objects: list[Any]) -> Addresses:
        addresses = kinds.add(list(map(type, objects)))
        if with_fingerprints:
            plain = list(compress(objects, _is_among(addresses, CONTAINERS).tobytes()))
            containers.extend(compress(plain, map(LEAST_ITEMS.__le__, map(len, plain))))
        return addresses

    def open_up(objects: list[Any], chosen: Mask) -> None:
        referents = gc.get_referents(*compress(objects, chosen.tobytes()))
        loose.add(list(filterfalse(gc.is_tracked, referents)))

    # Python caches small integers and letters, so one more name for them is no new object.
    loose.add([*range(-5, 257), *map(chr, range(256)), *filterfalse(gc.is_tracked, held)])
    held.clear()
    while chunk := tracked[-CHUNK:]:
        del tracked[-CHUNK:]
        open_up(chunk, ~_is_among(note(chunk), _CLOSED))
    for chunk in loose.take_new():  # Untracked dicts and tuples have referents of their own.
        open_up(chunk, _is_among(note(chunk), _NESTING))

    counts: Counter[str] = Counter()
    for kind, count in kinds.take_counts():
        if not origin.is_own_class(kind):
            counts[origin.qualified_name(kind)] += count
    if not with_fingerprints:
        return Census(counts, None)
    return Census(counts, np.fromiter(map(fingerprint, containers), np.uint32))


def _is_among(addresses: Addresses, kinds: Iterable[type]) -> Mask:
    is_among = np.zeros(len(addresses), bool)
    for kind in kinds:
        is_among |= addresses == id(kind)
    return is_among
