"""The model's graph, for the Graphs tab."""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace

from .. import tags
from ..needs import Need
from ..records import Graph, Node, Record
from ..sample import Sample
from ..writer import Cadence, Writer


class GraphWriter(Writer):
    """Writes the model's graph once, after its first step. Several models stand side by side.

    A model that cannot be traced gets one warning.

    >>> GraphWriter().name
    'graph'
    """

    name = "graph"
    every: Cadence = 1
    needs = (Need("graph"),)

    def __init__(self) -> None:
        super().__init__()
        self._traced: dict[str, Sequence[Node]] = {}
        self._is_written = False

    def start(self, sample: Sample) -> tuple[()]:
        # A callback's later fits go to the same folder. A new or resumed run may not.
        if sample.step == 0 or not self._is_written:
            self.every, self._is_written = 1, False
        return ()

    def write(self, sample: Sample) -> Iterator[Record]:
        self._traced[sample.model] = sample["graph"]["nodes"]
        if self._traced.keys() >= set(sample.models):  # A run has room for one graph only.
            yield from self.finish(sample)

    def finish(self, sample: Sample) -> Iterator[Record]:
        traced, self._traced = self._traced, {}
        if traced:
            self.every, self._is_written = sys.maxsize, True
        if nodes := [_inside(model, node) for model, own in traced.items() for node in own]:
            yield Graph(nodes)


def _inside(model: str, node: Node) -> Node:
    inputs = tuple((tags.join(model, name), port) for name, port in node.inputs)
    return replace(node, name=tags.join(model, node.name), inputs=inputs)
