"""Pairs the two batch hooks, for steps that do not go through ``model.train_function``."""

import threading
from collections.abc import Mapping
from typing import Any

Logs = Mapping[str, Any] | None
_PATIENCE_SECONDS = 2.0


class BatchHooks:
    """Keras may deliver the end of a batch late, from another thread."""

    def __init__(self) -> None:
        self._first: int | None = None
        self._thread = 0
        self._ended: tuple[int, Logs] = (-1, None)
        self._delivered = threading.Event()
        self._patience = _PATIENCE_SECONDS

    def begin(self, batch: int) -> None:
        self._first, self._thread = batch, threading.get_ident()

    def end(self, batch: int, logs: Logs) -> bool:
        """Note the end of a batch, and say whether this is the thread that began it."""
        self._ended = batch, logs
        if not self._delivered.is_set():  # Setting it takes a lock, at every step.
            self._delivered.set()
        return self._thread == threading.get_ident()

    def forget(self) -> None:
        self._first = None

    def take(self, most: int) -> tuple[int, Logs]:
        """The number of batches that have begun and are not yet counted, and their logs."""
        first, self._first = self._first, None
        while first is not None:
            self._delivered.clear()
            last, logs = self._ended
            if first <= last < first + most:
                self._ended = -1, None
                return last - first + 1, logs
            if not self._delivered.wait(self._patience):
                self._patience = 0.0  # This loop does not call on_train_batch_end.
                return 1, None
        return 0, None
