"""Captures what native code writes to standard error, which never passes ``sys.stderr``."""

import errno
import mmap
import os
import sys
import tempfile
from contextlib import suppress
from typing import IO

_STDERR = 2
#: Innermost last.
_active: list["Capture"] = []


class Capture:
    """Points descriptor 2 at a temporary file. Unlike a pipe, that can never block a writer."""

    def __init__(self) -> None:
        self._file: IO[bytes] | None = None
        self._saved: int | None = None
        self._captured = b""

    def getvalue(self) -> str:
        """What has been written so far. It also works after the block."""
        return self.getbytes().decode(errors="replace")

    def getbytes(self) -> bytes:
        if self._file is None:
            return self._captured
        _flush()
        size = os.fstat(self._file.fileno()).st_size
        if not size:
            return b""
        # Reading would move the position that the file shares with descriptor 2.
        with mmap.mmap(self._file.fileno(), size, access=mmap.ACCESS_READ) as view:
            return view[:]

    def __enter__(self) -> "Capture":
        if self._file is not None:
            raise RuntimeError("this capture is already running; call capture_stderr() again")
        _flush()
        self._saved = _duplicate_stderr()
        try:
            self._file = _open_file()
            os.dup2(self._file.fileno(), _STDERR)
        except BaseException:
            self._close()
            raise
        _active.append(self)
        return self

    def __exit__(self, *_: object) -> None:
        if self._file is None:
            return
        try:
            _flush()
            if self is not _active[-1]:
                # A later capture outlives this one, and must restore what this one would have.
                later = _active[_active.index(self) + 1]
                later._saved, self._saved = self._saved, later._saved
            elif self._saved is None:
                os.close(_STDERR)
            else:
                os.dup2(self._saved, _STDERR)
            self._captured = self.getbytes()
        finally:
            _active.remove(self)
            self._close()

    def _close(self) -> None:
        file, saved, self._file, self._saved = self._file, self._saved, None, None
        if saved is not None:
            os.close(saved)
        if file is not None:
            file.close()


def capture_stderr() -> Capture:
    r"""Capture the whole process's standard error in a ``with`` block, native code's included.

    >>> import os
    >>> with capture_stderr() as stderr:
    ...     _ = os.write(2, b"from C++\n")
    >>> stderr.getvalue()
    'from C++\n'
    """
    return Capture()


def is_capturing() -> bool:
    return bool(_active)


def _duplicate_stderr() -> int | None:
    """None if the process has no standard error, as a daemon may not."""
    try:
        return os.dup(_STDERR)
    except OSError as error:
        if error.errno != errno.EBADF:
            raise
        return None


def _open_file() -> IO[bytes]:
    file = tempfile.TemporaryFile("a+b", buffering=0)  # noqa: SIM115
    if file.fileno() != _STDERR:
        return file
    with file:  # It took the place of a closed standard error.
        return os.fdopen(os.dup(_STDERR), "a+b", buffering=0)


def _flush() -> None:
    for stream in (sys.stderr, sys.__stderr__):
        with suppress(OSError, ValueError):
            if stream is not None:
                stream.flush()
