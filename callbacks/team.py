"""How the ranks of a job merge sharded figures, and agree on the step at which to stop.

Rank 0 alone runs the model's writers, so only it knows what is due. It therefore leads. In a
meeting, which spans one step, it sends an agenda of what to measure; the others report their
shards' summaries and any wish to stop; and it closes with the step of the next meeting. A writer
that fails, or changes its cadence, changes only the agenda, and the ranks cannot fall out of step.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from .cluster import Cluster
from .collector import Collected, Collector
from .needs import Kind, Need
from .records import Finding
from .schedule import Source
from .stats.kernels import Kernels
from .stats.summary import Summary

SHARDED_KINDS: tuple[Kind, ...] = ("gradients", "old_weights", "weights")
#: The most steps between meetings, and so between a rank's finding and the stop.
HEARTBEAT = 10


@dataclass(frozen=True)
class Report:
    shards: Mapping[Source, Mapping[str, Summary]] = field(default_factory=dict)
    fatal: Finding | None = None
    problem: str = ""


class Team:
    """One rank's side of the meetings. Any method that talks may raise `PeerLost`.

    Attributes:
        agenda: What every rank measures on its shards in this step.
        collector: What a follower has measured for the agenda.
        fatal: The finding on which all ranks have agreed to stop.
    """

    def __init__(self, cluster: Cluster, kernels: Kernels, is_sharded: bool) -> None:
        self._cluster = cluster
        self.collector = Collector(kernels)
        self._others = range(1, cluster.size)
        self._next_meeting = 0
        self._problem = ""
        self.is_leader = cluster.rank == 0
        self.is_sharded = is_sharded
        self.is_meeting = False
        self.agenda: Mapping[Source, Need] = {}
        self.fatal: Finding | None = None

    def begin(
        self, step: int, ends_epoch: bool, wanted: Callable[[], Mapping[Source, Need]]
    ) -> None:
        if self.is_meeting or not (step >= self._next_meeting or ends_epoch):
            return
        self.is_meeting = True
        needs = wanted().items() if self.is_sharded else ()
        self.agenda = self._from_leader(
            "agenda", {k: n for k, n in needs if n.kind in SHARDED_KINDS}
        )

    def covers(self, key: Source, need: Need) -> bool:
        """Whether the other ranks will measure their part of this, if they hold any."""
        if not (self.is_sharded and need.kind in SHARDED_KINDS):
            return True
        return key in self.agenda and self.agenda[key] | need == self.agenda[key]

    def measure(self, key: Source, produce: Callable[[], Mapping[str, Any]], scale: Any) -> None:
        """On a follower, reduce what the agenda asks for. An error goes to the leader."""
        try:
            need = self.agenda[key] | Need(key[0], moments=scale is not None, optional=True)
            self.collector.add(key, need, produce(), scale, {})
        except Exception as error:
            self._problem = f"rank {self._cluster.rank} failed: {type(error).__name__}: {error}"

    def gather(self, fatal: Finding | None) -> Sequence[Report]:
        """The followers' reports on the leader, and none elsewhere."""
        if self.is_leader:
            return [self._cluster.receive(rank, "report") for rank in self._others]
        shards = {}
        try:
            for key, summaries in self.collector.collect().data.items():
                shards[key] = {name: each for name, each in summaries.items() if each.is_shard}
        except Exception as error:
            self._problem = f"rank {self._cluster.rank} failed: {type(error).__name__}: {error}"
        self._cluster.send(0, "report", Report(shards, fatal, self._problem))
        self._problem = ""
        return []

    def adjourn(self, step: int, next_due: int, fatal: Finding | None) -> None:
        next_meeting = min(step + HEARTBEAT, next_due) if self.is_sharded else step + HEARTBEAT
        self._next_meeting, self.fatal = self._from_leader("minutes", (next_meeting, fatal))
        self.is_meeting, self.agenda = False, {}

    def _from_leader(self, topic: str, message: Any) -> Any:
        if not self.is_leader:
            return self._cluster.receive(0, topic)
        for rank in self._others:
            self._cluster.send(rank, topic, message)
        return message


def merge_shards(collected: Collected, reports: Sequence[Report]) -> None:
    """Replace the leader's summaries of shards by those of the whole tensors."""
    for report in reports:
        if report.problem:
            raise RuntimeError(report.problem)
    for key, summaries in list(collected.data.items()):
        if key[0] not in SHARDED_KINDS or not any(each.is_shard for each in summaries.values()):
            continue
        if not all(key in report.shards for report in reports):  # A rank saw an overflow.
            del collected.data[key]
            continue
        for name, summary in list(summaries.items()):
            if summary.is_shard:
                parts = [
                    report.shards[key][name] for report in reports if name in report.shards[key]
                ]
                summaries[name] = replace(
                    Summary.of_shards([summary, *parts]), traits=summary.traits
                )
