"""A queue of records, and the thread that encodes and writes them."""

import os
import queue
import socket
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..records import Record
from .encode import summary_event, version_event


class AsyncWriter:
    """Writes records to an event file from a thread of its own."""

    def __init__(self, log_dir: str | os.PathLike[str]) -> None:
        Path(log_dir).mkdir(parents=True, exist_ok=True)
        name = f"events.out.tfevents.{time.time_ns()}.{socket.gethostname()}.{os.getpid()}"
        self._file = Path(log_dir, name).open("xb")  # noqa: SIM115
        self._file.write(version_event(time.time()))
        self._queue: queue.Queue[tuple[Sequence[Record], int, float] | None] = queue.Queue(64)
        self._thread = threading.Thread(target=self._drain, name="trainvitals", daemon=True)
        self._thread.start()

    @classmethod
    def for_run(
        cls, log_dir: Path | str, *, last_step: int, resumed: bool, summary_writer: Any = None
    ) -> "AsyncWriter":
        """The writer of one fit, whose first step follows ``last_step``."""
        return cls(log_dir)

    def add_records(self, records: Sequence[Record], step: int) -> None:
        self._queue.put((records, step, time.time()))

    def close(self) -> None:
        self._queue.put(None)
        self._thread.join()
        self._file.close()

    def _drain(self) -> None:
        while (item := self._queue.get()) is not None:
            self._file.write(summary_event(*item))
            self._file.flush()
