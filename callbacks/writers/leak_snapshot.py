"""The memory curves."""

from collections.abc import Iterator

import psutil

from ..records import Record, Scalar
from ..sample import Sample
from ..writer import Writer


class LeakSnapshotWriter(Writer):
    """Writes the process's resident memory."""

    name = "leak_snapshot"
    every = 10
    on_every_rank = True

    def write(self, sample: Sample) -> Iterator[Record]:
        yield Scalar("memory/rss_bytes", psutil.Process().memory_info().rss)
