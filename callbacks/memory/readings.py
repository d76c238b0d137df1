"""The always-on signals. Those whose cost depends on the process are read as time allows."""

import ctypes
import os
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Literal, TypeVar

import psutil

from .devices import read_devices

#: All in bytes. ``resident`` leaves out pages of files, ``objects`` is Python's own allocator,
#: and ``mapped`` is the address space that malloc does not account for.
Signal = Literal[
    "rss",
    "resident",
    "heap",
    "objects",
    "mapped",
    "workers",
    "device",
    "device_peak",
    "device_free",
]
Reading = dict[Signal, float]
T = TypeVar("T")

#: Python counts its small blocks but not their bytes. This is about the size of a typical one.
BLOCK_BYTES = 64


class Ration:
    """Keeps one gauge to a share of the run's time, by skipping it until it has paid its way."""

    #: Each reading earns as if at least this long had passed, so a cheap gauge is never skipped.
    LEAST_S = 0.05

    def __init__(self, share: float = 0.001) -> None:
        self._share, self._debt_s = share, 0.0

    def earn(self, elapsed_s: float, factor: float = 1) -> None:
        self._debt_s = max(0.0, self._debt_s - factor * self._share * max(self.LEAST_S, elapsed_s))

    def spend(self, read: Callable[[], T], force: bool = False) -> T | None:
        if self._debt_s > 0 and not force:
            return None
        began = time.thread_time()
        value = read()
        self._debt_s = time.thread_time() - began
        return value


class Gauges:
    """Reads this process, its workers and its devices.

    Attributes:
        is_hasty: Whether growth is under inquiry, and so worth more of the run's time.
    """

    #: A rise of resident memory that makes the costly gauges worth more of the run's time.
    RISE_BYTES = 256 * 1024
    HASTE = 25

    def __init__(self) -> None:
        self._process = psutil.Process()
        self._heap, self._objects, self._device = Ration(0.003), Ration(), Ration(0.003)
        self._workers = Workers()
        self.is_hasty = False
        self._read_at = time.perf_counter()
        self._resident_at_heap = 0.0
        self._readings_since_heap = 0

    def read(self, *, force: bool = False) -> Reading:
        """A signal is missing if it does not exist here or, unless forced, must wait its turn."""
        now = time.perf_counter()
        elapsed_s, self._read_at = now - self._read_at, now
        if self._process.pid != os.getpid():
            self._process = psutil.Process()
        info = self._process.memory_info()
        resident = info.rss - getattr(info, "shared", 0)
        reading: Reading = {"rss": info.rss, "resident": resident}

        self._readings_since_heap += 1
        is_rising = resident - self._resident_at_heap > self.RISE_BYTES
        haste = self.HASTE if self.is_hasty else 1
        is_overdue = is_rising and self._readings_since_heap > 3
        self._heap.earn(elapsed_s, self.HASTE if is_overdue else haste)
        if mallinfo := load_mallinfo():
            if heap := self._heap.spend(mallinfo, force):
                self._resident_at_heap, self._readings_since_heap = resident, 0
                reading["heap"] = heap.uordblks + heap.hblkhd
                reading["mapped"] = info.vms - heap.arena - heap.hblkhd
        else:
            reading["mapped"] = info.vms

        self._objects.earn(elapsed_s, haste)
        if blocks := self._objects.spend(sys.getallocatedblocks, force):
            reading["objects"] = blocks * BLOCK_BYTES
        self._device.earn(elapsed_s, haste)
        if device := self._device.spend(read_devices, force):
            reading["device"], reading["device_peak"] = device.used, device.peak
            if device.limit:
                reading["device_free"] = device.limit - device.used
        if workers := self._workers.read(elapsed_s, force):
            reading["workers"] = workers
        return reading


class Workers:
    """The private memory of this process's `multiprocessing` children, as loaders' workers are.

    The exact figure takes the kernel milliseconds for each worker, so between exact readings it
    is moved by the change in the worker's resident memory.
    """

    def __init__(self) -> None:
        self._rough, self._exact = Ration(), Ration()
        self._processes: dict[int, psutil.Process] = {}
        self._shared: dict[int, int] = {}
        self._turn = 0

    def read(self, elapsed_s: float, force: bool) -> int | None:
        # psutil's children() would read every process on the machine.
        multiprocessing = sys.modules.get("multiprocessing")
        self._rough.earn(elapsed_s)
        self._exact.earn(elapsed_s)
        if multiprocessing is None:
            return None
        pids = [child.pid for child in multiprocessing.active_children()]
        if not pids:
            return None
        resident = self._rough.spend(lambda: self._resident(pids), force)
        if not resident:
            return None
        self._shared = {pid: size for pid, size in self._shared.items() if pid in resident}
        self._exact.spend(lambda: self._measure_shared(resident))
        return sum(max(0, size - self._shared.get(pid, 0)) for pid, size in resident.items())

    def _resident(self, pids: list[int]) -> dict[int, int]:
        known, self._processes, sizes = self._processes, {}, {}
        for pid in pids:
            with suppress(psutil.Error):
                process = known.get(pid) or psutil.Process(pid)
                info = process.memory_info()
                self._processes[pid], sizes[pid] = process, info.rss - getattr(info, "shared", 0)
                if pid not in known and self._shared:
                    # Workers are forked alike, so a sibling's figure serves until its own turn.
                    self._shared[pid] = min(sizes[pid], *self._shared.values())
        return sizes

    def _measure_shared(self, resident: dict[int, int]) -> None:
        self._turn += 1
        pid = list(resident)[self._turn % len(resident)]
        with suppress(psutil.Error):
            self._shared[pid] = resident[pid] - self._processes[pid].memory_full_info().uss
            for sibling in resident:
                self._shared.setdefault(sibling, self._shared[pid])


class Mallinfo(ctypes.Structure):
    _fields_ = tuple(
        (name, ctypes.c_size_t)
        for name in (
            *("arena", "ordblks", "smblks", "hblks", "hblkhd"),
            *("usmblks", "fsmblks", "uordblks", "fordblks", "keepcost"),
        )
    )


@cache
def load_mallinfo() -> Callable[[], Mallinfo] | None:
    """glibc's ``mallinfo2``, if it exists and describes the allocator that is in use."""
    try:
        # PyDLL keeps the GIL, which a busy thread would be slow to hand back.
        function = ctypes.PyDLL(None).mallinfo2  # type: ignore[arg-type]
    except (AttributeError, OSError, TypeError):
        return None
    function.restype = Mallinfo
    # Under a preloaded jemalloc, glibc's heap is all but empty.
    info = function()
    return function if info.uordblks + info.hblkhd > 2**20 else None
