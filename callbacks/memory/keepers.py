"""Names the containers that have taken up new objects of some types."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np

from . import census, origin, paths
from .survey import name_children
from .walk import Tree, length

MOST_KEEPERS = 3


def find(growth: Mapping[str, int], fingerprints: bytes) -> dict[str, list[str]]:
    """For each type, the paths of containers that hold enough of it and have changed length.

    ``fingerprints`` are those of the containers before the growth.
    """
    unchanged = set(np.frombuffer(fingerprints, np.uint32).tolist())
    tree = Tree(whole_heap=True)
    objects, parents = tree.objects, tree.parents
    names: dict[int, str] = {}
    # Each object's nearest container that has changed, with parents coming before children.
    keepers = [-1] * len(objects)
    held: dict[str, Counter[int]] = defaultdict(Counter)
    for at, value in enumerate(objects):
        parent = parents[at]
        keeper = keepers[parent] if parent >= 0 else -1
        name = names.get(id(type(value))) or origin.qualified_name(type(value))
        names[id(type(value))] = name
        if keeper >= 0 and name in growth:
            held[name][keeper] += 1
        is_changed = (
            keeper < 0
            and parent >= 0
            and at not in tree.own
            and (length(value) or 0) >= (1 if at < tree.near else census.LEAST_ITEMS)
            and _has_changed(objects[parent], value, unchanged)
        )
        keepers[at] = at if is_changed else keeper
    return {
        name: [
            _spell(tree, at)
            for at, count in sorted(held[name].items(), key=lambda item: abs(item[1] - gained))
            if 0.5 * gained <= count and (length(objects[at]) or 0) >= min(gained, 2)
            if count <= 2 * gained or (length(objects[at]) or 0) >= census.LEAST_ITEMS
        ][:MOST_KEEPERS]
        for name, gained in growth.items()
    }


def _has_changed(parent: Any, container: Any, unchanged: set[int]) -> bool:
    if type(container) is tuple or census.fingerprint(container) in unchanged:
        return False
    return not paths.is_plumbing(parent, container)


def _spell(tree: Tree, at: int) -> str:
    line = [tree.objects[at]]
    while (at := tree.parents[at]) >= 0:
        line.append(tree.objects[at])
    objects, links = [line.pop()], []
    for value in reversed(line):
        if not paths.is_plumbing(objects[-1], value):
            links.append(name_children(objects[-1]).get(id(value), paths.Link("hidden", None)))
            objects.append(value)
    return paths.spell(objects, links)
