"""The variables of running functions, which the garbage collector does not show."""

import sys
import threading
from collections.abc import Iterator
from inspect import CO_OPTIMIZED
from types import FrameType
from typing import Any

from .origin import is_own_file


def outwards(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        yield frame
        frame = frame.f_back


def this_thread() -> list[FrameType]:
    """The running frames that are not ours, outermost first."""
    return [f for f in outwards(sys._getframe(1)) if not is_own_file(f.f_code.co_filename)][::-1]


def other_threads() -> list[FrameType]:
    tops = sys._current_frames()
    del tops[threading.get_ident()]
    frames = [frame for top in tops.values() for frame in outwards(top)]
    return [frame for frame in frames if not is_own_file(frame.f_code.co_filename)]


def variables(frame: FrameType) -> dict[str, Any]:
    """Copy a function's variables. Never call this from a trace function: see `forget`."""
    if not frame.f_code.co_flags & CO_OPTIMIZED:
        return {}
    copied = dict(frame.f_locals)
    forget(frame)
    return copied


def forget(frame: FrameType) -> None:
    """Empty the copy of its variables that a frame keeps, up to Python 3.12, once they are read.

    That copy would keep alive whatever the function deletes or replaces later. Python writes it
    back into the frame when a trace function returns, so there it must be left whole.
    """
    code = frame.f_code
    if sys.version_info >= (3, 13) or not code.co_flags & CO_OPTIMIZED:
        return
    copy = frame.f_locals
    only_the_frame_has_it = 3  # The frame, `copy`, and the argument; `locals()` would add one.
    if sys.getrefcount(copy) <= only_the_frame_has_it:
        for name in (*code.co_varnames, *code.co_cellvars, *code.co_freevars):
            copy.pop(name, None)
