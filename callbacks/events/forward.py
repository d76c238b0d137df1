"""Sends items to a user's tensorboardX or torch ``SummaryWriter``, through its public methods."""

import sys
from typing import Any

from ..records import Histogram, Image, Layout, Scalar, Text
from .destination import Destination
from .encode import histogram_fields
from .folder import Folder
from .items import GraphDef


class Forwarder(Destination):
    """Flushes the writer and never closes it. Side files still go to the folder."""

    def __init__(self, folder: Folder, summary_writer: Any) -> None:
        super().__init__(folder)
        self._writer = summary_writer
        self._sent_kinds: set[type] = set()

    def open(self) -> None:
        self.folder.create(for_events=False)

    def _stage_value(
        self, item: Scalar | Histogram | Image | Text, step: int, wall_time: float
    ) -> None:
        self._arm_for(item)
        when = {"global_step": step, "walltime": wall_time}
        if isinstance(item, Scalar):
            self._writer.add_scalar(item.tag, item.value, **when)
        elif isinstance(item, Histogram):
            fields = histogram_fields(item.buckets)
            limits, counts = fields.pop("bucket_limit"), fields.pop("bucket")
            self._writer.add_histogram_raw(
                item.tag, **fields, bucket_limits=limits, bucket_counts=counts, **when
            )
        elif isinstance(item, Image):
            self._writer.add_image(item.tag, item.pixels, dataformats="HWC", **when)
        else:
            self._writer.add_text(item.tag, item.markdown, **when)

    def _stage_layout(self, layout: Layout, wall_time: float) -> None:
        self._arm_for(layout)
        self._writer.add_custom_scalars(
            {
                name: {title: ["Multiline", list(patterns)] for title, patterns in charts.items()}
                for name, charts in layout.charts.items()
            }
        )

    def _stage_graph(self, graph: GraphDef, wall_time: float) -> None:
        """``add_graph`` takes only a torch model, and each library only its own class of event."""
        self._arm_for(graph)
        file_writer = self._writer.file_writer
        event = sys.modules[type(file_writer).__module__].Event(graph_def=graph.data)
        file_writer.add_event(event, walltime=wall_time)

    def _stage_purge(self, first_step: int, wall_time: float) -> None:
        """A ``SummaryWriter`` purges only through ``purge_step`` in its own constructor."""

    def _commit_events(self) -> None:
        self.folder.watchdog.arm()
        self._writer.flush()

    def _arm_for(self, item: object) -> None:
        # A first call may import parts of a framework, and encoding a large image takes a while.
        # Neither must pass for a stalled disk.
        may_be_slow = type(item) not in self._sent_kinds or isinstance(item, Image)
        self._sent_kinds.add(type(item))
        self.folder.watchdog.arm(extra_seconds=8.0 if may_be_slow else 0.0)
