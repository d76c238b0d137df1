"""Where the thread puts items: event files and side files in a run's folder."""

from collections import deque

from .. import tags
from ..records import Embedding, Histogram, Image, Layout, Scalar, Text
from . import findings_file, projector
from .encode import Encoder, graph_event, layout_event, purge_event, steps_in
from .folder import Folder
from .items import Continuation, GraphDef, Item, Report, SideFile
from .ledger import Ledger
from .names import is_ours

_HEAD_BYTES = 2**20
_TAGGED = (Scalar, Histogram, Image, Text)


class Destination:
    """Items are staged one by one, then committed together. Only the thread calls those two.

    Attributes:
        holds_earlier_run: Whether the folder has steps of a run that has ended.
    """

    def __init__(self, folder: Folder) -> None:
        self.folder = folder
        self.ledger = Ledger(folder.location)
        self.holds_earlier_run = False
        self._encoder = Encoder()
        self._frames: list[bytes] = []
        self._side_files: deque[SideFile] = deque()
        self._kinds: dict[str, type] = {}
        self._layout = Layout({})
        self._last_report_step = -1

    def open(self) -> None:
        self.folder.create(for_events=True)
        self.holds_earlier_run = any(map(self._has_steps, filter(is_ours, self.folder.names())))

    @property
    def unwritten(self) -> int:
        """The staged records. A finding has a frame and a line, and the frame goes first."""
        lines = sum(file.appends for file in list(self._side_files))
        return max(len(self._frames), lines) + len(self._side_files) - lines

    def stage(self, item: Item, step: int, wall_time: float) -> None:
        """An error here is the item's own fault, and costs only the item."""
        if isinstance(item, _TAGGED):
            kind = self._kinds.setdefault(item.tag, type(item))
            if kind is not type(item):  # TensorBoard would hide one kind, or fail on both.
                raise ValueError(f"the tag is already in use for a {kind.__name__.lower()}")
            self._stage_value(item, step, wall_time)
        elif isinstance(item, Report):
            self._side_files.append(SideFile(findings_file.NAME, item.line, appends=True))
            # The Rust loader forgets a tag's points when its step repeats or goes back.
            self._last_report_step = max(item.step, self._last_report_step + 1)
            self.stage(Text(tags.FINDINGS, item.markdown), self._last_report_step, wall_time)
        elif isinstance(item, Layout):
            # A run's last layout replaces the others, so it must hold every callback's charts.
            old = self._layout.charts
            new = {name: {**old.get(name, {}), **charts} for name, charts in item.charts.items()}
            merged = Layout({**old, **new})
            self._stage_layout(merged, wall_time)
            self._layout = merged
        elif isinstance(item, Continuation):
            latest = -1 if item.resumed else self._last_report_step
            self._last_report_step = max(item.last_step, latest)
            if item.resumed:
                self._stage_purge(item.last_step + 1, wall_time)
        elif isinstance(item, Embedding):
            self._side_files.extend([SideFile(*file) for file in projector.files(item)])
        elif isinstance(item, GraphDef):
            self._stage_graph(item, wall_time)
        else:
            self._side_files.append(item)

    def commit(self) -> None:
        """Write all that is staged. After an error, a later call writes exactly the rest."""
        self._commit_events()
        while self._side_files:
            file = self._side_files[0]
            write = self.folder.append_lines if file.appends else self.folder.replace
            try:
                write(file.name, self._contents(file))
            except (IsADirectoryError, PermissionError) as error:
                # Waiting will not mend this, and must not hold up the events.
                message = f"Cannot write {file.name} in {self.folder.location}: {error.strerror}."
                self.ledger.say_once(file.name, message)
            self._side_files.popleft()

    def close(self) -> None:
        self._frames.clear()
        self._side_files.clear()
        self._kinds.clear()
        self._encoder = Encoder()
        self.folder.close()

    def _stage_value(
        self, item: Scalar | Histogram | Image | Text, step: int, wall_time: float
    ) -> None:
        self._frames.append(self._encoder.event(item, step, wall_time))

    def _stage_layout(self, layout: Layout, wall_time: float) -> None:
        self._frames.append(layout_event(layout, wall_time))

    def _stage_graph(self, graph: GraphDef, wall_time: float) -> None:
        self._frames.append(graph_event(graph.data, wall_time))

    def _contents(self, file: SideFile) -> bytes:
        if file.name != projector.CONFIG:
            return file.data
        self.folder.watchdog.arm()
        return projector.with_entry(self.folder.read(file.name), file.data)

    def _stage_purge(self, first_step: int, wall_time: float) -> None:
        self._frames.append(purge_event(first_step, wall_time))

    def _commit_events(self) -> None:
        if self.folder.restore():
            self.ledger.news.append(
                f"The log folder {self.folder.location}, or the event file in it, was deleted. "
                "It is made again with a new file; what had been written there is gone."
            )
            if self._layout.charts:
                self._stage_layout(self._layout, 0.0)
        self.folder.write_events(self._frames)

    def _has_steps(self, name: str) -> bool:
        try:
            head = self.folder.read(name, _HEAD_BYTES)
        except OSError:
            return False
        return len(head) == _HEAD_BYTES or any(step > 0 for step in steps_in(head))
