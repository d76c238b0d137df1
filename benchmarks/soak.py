"""A million scalars and 10,000 histograms: nothing may be lost, and memory must stay flat.

    python benchmarks/soak.py [SCALARS]

The file is read back record by record, with every checksum, step and value checked.
"""

import struct
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import google_crc32c
import numpy as np
import psutil
from tensorboard.compat.proto.event_pb2 import Event

from trainvitals.callbacks import AsyncWriter

SCALARS_PER_HISTOGRAM = 100
READINGS = 10
# While the disk works the queue swings between empty and this size, and that is not growth.
ALLOWED_GROWTH_BYTES = 8 * 2**20


def write(folder: str, scalars: int) -> list[int]:
    """Log it all, and give the resident memory after each tenth."""
    values, readings = np.random.default_rng(0).normal(size=1000), []
    with AsyncWriter(folder) as writer:
        for step in range(1, scalars + 1):
            writer.add_scalar(f"curves/{step % 50}", step, step)
            if step % SCALARS_PER_HISTOGRAM == 0:
                writer.add_histogram("histogram", values, step)
            if step % (scalars // READINGS) == 0:
                readings.append(psutil.Process().memory_info().rss)
    return readings


def events(folder: str) -> Iterator[Event]:
    """TensorBoard's own reader would spend minutes on checksums in pure Python."""
    (path,) = Path(folder).iterdir()
    with path.open("rb") as file:
        while header := file.read(12):
            data = file.read(struct.unpack("<Q", header[:8])[0])
            for part, stored in [(header[:8], header[8:]), (data, file.read(4))]:
                masked = (int.from_bytes(stored, "little") - 0xA282EAD8) % 2**32
                if (masked >> 17 | masked << 15) % 2**32 != google_crc32c.value(part):
                    raise SystemExit(f"a corrupt record before byte {file.tell()}")
            yield Event.FromString(data)


def count_in_order(folder: str) -> tuple[int, int]:
    """How many scalars and histograms arrived whole, with none missing before them."""
    scalars = histograms = 0
    for event in events(folder):
        for value in event.summary.value:
            if value.tag == "histogram":
                is_next = event.step == (histograms + 1) * SCALARS_PER_HISTOGRAM
                histograms += is_next and sum(value.histo.bucket) == 1000
            else:
                scalars += event.step == value.simple_value == scalars + 1
    return scalars, histograms


def main(scalars: int = 1_000_000) -> None:
    with tempfile.TemporaryDirectory() as folder:
        started = time.perf_counter()
        readings = write(folder, scalars)
        seconds = time.perf_counter() - started
        counts = count_in_order(folder)
    growth = max(readings[READINGS // 2 :]) - max(readings[: READINGS // 2])
    print(f"{counts[0]:,} scalars and {counts[1]:,} histograms, written in {seconds:.1f} s")
    print("resident MiB after each tenth:", *(f"{size / 2**20:.1f}" for size in readings))
    if counts != (scalars, scalars // SCALARS_PER_HISTOGRAM):
        raise SystemExit("records were lost")
    if growth > ALLOWED_GROWTH_BYTES:
        raise SystemExit(f"memory grew by {growth:,} bytes in the second half")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
