import codecs
import gzip
import io
import json
import lzma
import tracemalloc
from pathlib import Path

import pytest

from support.allocator_logs import LOG, ROWS, allocation, free, record
from trainvitals.callbacks import VitalsWarning
from trainvitals.callbacks.timeline import memory_timeline

LINES = LOG.splitlines()


def each_line(form):
    return "".join(form(line) for line in LINES).encode()


def wrapped(line):
    return "".join(f"{line[at : at + 80]}\r\n" for at in range(0, len(line), 80))


FORMS = {
    "crlf": each_line("{}\r\n".format),
    "cr": each_line("{}\r".format),
    "no last newline": LOG.encode().rstrip(),
    "byte-order mark": LOG.encode("utf-8-sig"),
    "utf-16": LOG.replace("\n", "\r\n").encode("utf-16"),
    "utf-16 big-endian": codecs.BOM_UTF16_BE + LOG.encode("utf-16-be"),
    "utf-16 unmarked": LOG.encode("utf-16-le"),
    "utf-16 cut in a character": (LOG + "x").encode("utf-16")[:-1],
    "utf-32": LOG.encode("utf-32"),
    "wrapped by PowerShell": each_line(lambda line: wrapped(f"python : {line}")),
    "gzip": gzip.compress(LOG.encode()),
    "gzip of utf-16": gzip.compress(LOG.encode("utf-16")),
    "gzip in two members": gzip.compress(LOG[:500].encode()) + gzip.compress(LOG[500:].encode()),
    "colour": each_line("\x1b[2m\x1b[36m(worker pid=7)\x1b[0m \x1b[31m{}\x1b[0m\n".format),
    "grep's colour": LOG.replace("LOG_MEM", "\x1b[01;31m\x1b[KLOG_MEM\x1b[m\x1b[K").encode(),
    "launchers": each_line('[1,0]<stderr>:[rank0]: 3: {{"job": 1}} {}\n'.format),
    "docker's json": each_line(lambda line: json.dumps({"log": f"{line}\n"}) + "\n"),
    "progress bars": each_line("Epoch 1\n 3/9 ━━ loss: 0.5\b\b\r 4/9 ━━{}\n".format),
    "binary output": b"\xff\x00\x81\n" + LOG.encode() + b"\x00" * 512,
    "no-break spaces": LOG.replace(" ", "\xa0").encode(),
    "two records a line": LOG.replace("\n", "", 3).encode(),
}


class Drip(io.RawIOBase):
    """A pipe at its slowest."""

    def __init__(self, data):
        self.data = io.BytesIO(data)

    def read(self, size):
        return self.data.read(1)


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_clean_result_from_every_source(form):
    path = Path("memory.log")
    path.write_bytes(FORMS[form])
    with path.open("rb") as binary, path.open() as text:
        sources = [path, "memory.log", binary, text, io.BytesIO(FORMS[form]), Drip(FORMS[form])]
        for source in sources:
            timeline = memory_timeline(source)
            assert (timeline, timeline.complete) == (ROWS, True)
        assert not binary.closed and not text.closed


def test_a_file_is_read_from_where_it_stands():
    Path("memory.log").write_text(allocation(99, 8, "header") + LOG)
    with Path("memory.log").open() as file:
        next(file)
        assert memory_timeline(file) == ROWS


def test_a_last_line_may_be_cut_anywhere():
    last = allocation(99, 10**6, "cut").rstrip()
    for length in range(len(last)):
        timeline = memory_timeline(LOG + last[:length])
        assert (timeline, timeline.complete) == (ROWS, True), length


@pytest.mark.parametrize(
    "damaged",
    [
        allocation(9, 64, "a")[:-30] + "\n",
        allocation(9, 64, "a").replace("allocated_bytes: 64", "allocated_bytes: 6x4"),
        allocation(9, 64, "a").replace("allocated_bytes: 64", "allocated_bytes: -64"),
        allocation(9, 64, "a").replace("allocated_bytes: 64", "allocated_bytes: " + "9" * 5000),
        allocation(9, 64, "a").replace('allocator_name: "cpu" ', ""),
        allocation(9, 64, "a").replace("requested_bytes: 63 allocated_bytes: 64", ""),
        allocation(9, 64, "a").replace("ptr", "allocation_id"),
        allocation(9, 64, "a").replace("tensor {", "Epoch 2/9 tensor {"),
        record("Mystery", "step_id: 1"),
        record("TensorDeallocation", ""),
    ],
    ids=range(10),
)
def test_damaged_records_are_counted_from_their_first_line(damaged):
    log = "starting\r\n" + LOG + damaged + "other output\n" + damaged
    with pytest.warns(VitalsWarning, match="2 damaged records, the first at line 11,"):
        timeline = memory_timeline(log)
    assert (timeline, timeline.complete) == (ROWS, False)


@pytest.mark.parametrize("ending", ["", "\n"])
def test_a_long_line_is_skipped_and_counted(ending):
    long = "x" * 1_000_001
    with pytest.warns(VitalsWarning, match="2 lines of over 1 MB, the first at line 2."):
        timeline = memory_timeline(f"first\n{long}\n{LOG}{long}{ending}")
    assert (timeline, timeline.complete) == (ROWS, True)
    with pytest.warns(VitalsWarning, match="with records in them"):
        timeline = memory_timeline(LOG + free(1).rstrip() + long * 2 + ending)
    assert (timeline, timeline.complete) == (ROWS, False)
    assert memory_timeline(LINES[0].rjust(1_000_000) + "\n" + "\n".join(LINES[1:])) == ROWS


def test_memory_stays_flat_however_much_is_unpacked():
    packed = gzip.compress(
        b"x" * 30_000_000 + b"\n" + (b"y" * 99 + b"\n") * 50_000 + LOG.encode(), 1
    )
    tracemalloc.start()
    try:
        with pytest.warns(VitalsWarning, match="1 line of over"):
            assert memory_timeline(packed) == ROWS
        assert tracemalloc.get_traced_memory()[1] < 5_000_000
    finally:
        tracemalloc.stop()


def test_cut_gzip_gives_its_start():
    with pytest.warns(VitalsWarning, match="gzip data is cut off"):
        timeline = memory_timeline(FORMS["gzip"][:-8])
    assert (timeline, timeline.complete) == (ROWS, False)


def test_other_archives_are_named():
    with pytest.raises(ValueError, match="xz file; unpack it"):
        memory_timeline(lzma.compress(LOG.encode()))
