"""What every callback has, whatever its framework and options."""

import os
import sys
from collections.abc import Mapping, Sequence
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Any

from .escape import printable
from .events.async_writer import AsyncWriter
from .monitor import Monitor
from .records import Finding
from .reporter import OnFinding
from .selection import Selection
from .stats.kernels import Kernels
from .writer import Writer

LogDir = str | os.PathLike[str] | None
STATE_VERSION = 1


class CallbackBase:
    """Owns the Monitor, the log folder and the step count. A mixin adds the constructor.

    It opens nothing until a fit begins, and pickles as its options and its step count.
    """

    def _configure(
        self,
        options: dict[str, Any],
        writers: Sequence[Writer],
        selection: Selection | None = None,
    ) -> None:
        """``options`` are the arguments with which ``__init__`` makes an equal callback."""
        _check_shared_options(**options)
        self._options = options
        log_dir = options["log_dir"]
        self._log_dir = None if log_dir is None else _expand(os.fspath(log_dir))
        self._restored_step: int | None = None
        self._monitor = Monitor(
            writers, selection=selection, on_finding=options["on_finding"], strict=options["strict"]
        )
        super().__init__()

    @property
    def findings(self) -> list[Finding]:
        """The findings that stand now."""
        return self._monitor.findings

    @property
    def log_dir(self) -> Path | str | None:
        """The folder in use (a string for a URL), or None until a fit has chosen one."""
        return self._log_dir

    def state_dict(self) -> dict[str, Any]:
        """What a checkpoint must hold for the curves to continue where it was saved."""
        return {"version": STATE_VERSION, "step": self._finished_steps()}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Continue from a checkpoint's `state_dict`."""
        if state_dict.get("version") != STATE_VERSION:
            raise ValueError(
                f"this trainvitals reads callback state of version {STATE_VERSION}, "
                f"not {dict(state_dict)!r}"
            )
        self._restored_step = self._monitor.step = int(state_dict["step"])

    def __getstate__(self) -> dict[str, Any]:
        return {**self.state_dict(), "options": self._options}

    def __setstate__(self, state: Mapping[str, Any]) -> None:
        type(self).__init__(self, **state["options"])
        self._monitor.step = state["step"]

    def _finished_steps(self) -> int:
        return self._monitor.step

    def _open(
        self,
        kernels: Kernels | None = None,
        models: Sequence[str] = ("",),
        *,
        default_dir: str | None = None,
        resumed_at: int | None = None,
    ) -> Monitor:
        """Begin a fit. An adapter gives ``resumed_at`` when its framework keeps no state for us."""
        if self._restored_step is not None:
            resumed_at, self._restored_step = self._restored_step, None

        def open_sink() -> AsyncWriter:
            summary_writer = self._options.get("summary_writer")
            if self._log_dir is None:
                self._log_dir = _choose_folder(summary_writer, default_dir)
            return AsyncWriter.for_run(
                self._log_dir,
                last_step=self._monitor.step,
                resumed=resumed_at is not None,
                summary_writer=summary_writer,
            )

        self._monitor.open(open_sink, kernels, models, resumed_at=resumed_at)
        return self._monitor


def _check_shared_options(log_dir: object, on_finding: OnFinding, strict: object, **_: Any) -> None:
    if not (log_dir is None or isinstance(log_dir, str | os.PathLike)):
        raise TypeError(f"log_dir must be a path or None, not {log_dir!r}")
    if log_dir == "":
        raise ValueError("log_dir is empty; leave it out to get a new folder under runs/")
    if not (callable(on_finding) or on_finding in ("warn", "stop", "raise", "silent")):
        raise ValueError(
            'on_finding must be "warn", "stop", "raise", "silent" or a function of the finding, '
            f"not {on_finding!r}"
        )
    if not isinstance(strict, bool):
        raise TypeError(f"strict must be True or False, not {strict!r}")


def _expand(log_dir: str) -> Path | str:
    return log_dir if "://" in log_dir else Path(log_dir).expanduser()


def _choose_folder(summary_writer: Any, default_dir: str | None) -> Path | str:
    if hasattr(summary_writer, "get_logdir"):
        return _expand(os.fspath(summary_writer.get_logdir()))
    folder = _expand(default_dir) if default_dir else _new_dated_folder()
    print(printable(f"trainvitals: logging to {folder}"), file=sys.stderr)
    return folder


def _new_dated_folder() -> Path:
    stem = datetime.now().strftime("%Y-%m-%d_%H-%M-%S")
    Path("runs").mkdir(exist_ok=True)
    for number in count(1):
        folder = Path("runs", stem if number == 1 else f"{stem}_{number}")
        try:
            folder.mkdir()
        except FileExistsError:
            continue
        break
    return folder
