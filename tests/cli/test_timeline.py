import gzip
import io
import json
import sys
from pathlib import Path

import PIL.Image
import pytest

from support.allocator_logs import EAGER_LOG, GPU_PEAK, LOG, PEAK, allocation
from trainvitals.cli.main import main


@pytest.fixture
def timeline(capsys):
    def run(*options, log=LOG, path="memory.log"):
        Path("memory.log").write_bytes(log if isinstance(log, bytes) else log.encode())
        try:
            status = main(["timeline", path, *options])
        except SystemExit as stop:
            status = stop.code
        return status, *capsys.readouterr()

    return run


def test_it_prints_each_allocator_s_peak_and_what_is_alive(timeline):
    assert timeline("--min-bytes", "100") == (
        0,
        """\
Peak: 10,264 bytes (10.3 kB)

GPU_0_bfc: 10,000 bytes (10 kB)
  bytes  share  alive at the peak
  6,000  60.0%  scratch(2-GPU_0_bfc)
  4,000  40.0%  a1(1-GPU_0_bfc)

cpu: 508 bytes
  bytes  share  alive at the peak
    500  98.4%  late(2-cpu)
      8   1.6%  (1 other)

gpu_host_bfc: 256 bytes
  bytes   share  alive at the peak
    256  100.0%  pinned(1-gpu_host_bfc)
""",
        "",
    )


def test_json(timeline):
    whole = json.loads(timeline("--json", "--min-bytes", "5e3")[1])
    assert (whole["peak_bytes"], whole["complete"]) == (PEAK, True)
    assert [row["name"] for row in whole["at_peak"]] == ["scratch(2-GPU_0_bfc)"]
    assert whole["allocators"]["cpu"]["peak_bytes"] == 508
    gpu = json.loads(timeline("--json", "--gpu-only")[1])
    assert (gpu["peak_bytes"], list(gpu["allocators"])) == (GPU_PEAK, ["GPU_0_bfc"])


def test_standard_input(timeline, monkeypatch):
    piped = io.BufferedReader(io.BytesIO(gzip.compress(LOG.encode("utf-16"))))
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(piped))
    assert json.loads(timeline("--json", path="-", log="")[1])["peak_bytes"] == PEAK


def test_an_eager_log_is_never_a_plain_peak(timeline):
    status, out, err = timeline(log=EAGER_LOG)
    assert status == 0 and out.startswith("Peak: at least 8 bytes; incomplete")
    assert "tf.function" in err
    result = json.loads(timeline("--json", log=EAGER_LOG)[1])
    assert (result["complete"], result["unmatched_frees"]) == (False, 3)


@pytest.mark.parametrize(
    ("log", "options", "note"),
    [
        (LOG + LOG[:99] + "\n", [], "1 damaged record, the first at line 10"),
        (LOG + LOG[:99], [], "stops inside its last record"),
        (allocation(1, 8, "a"), ["--gpu-only"], "no GPU allocator, only cpu"),
    ],
    ids=["damaged", "cut", "no gpu"],
)
def test_warnings_go_to_standard_error(timeline, log, options, note):
    status, out, err = timeline("--json", *options, log=log)
    assert status == 0 and note in err and note in json.loads(out)["warnings"][0]


def test_names_stay_text(timeline):
    out = timeline(log=allocation(1, 8, "[red]a\x1b]0;b\x07", "\x9bcpu"))[1]
    assert "[red]a\\x1b]0;b\\x07(1-\\x9bcpu)" in out and "\x9b" not in out


@pytest.mark.parametrize("name", ["peak.png", "peak"])
def test_plot(timeline, name):
    assert timeline("--plot", name)[0] == 0
    with PIL.Image.open(name) as image:
        assert image.width > 1000


@pytest.mark.parametrize(
    ("options", "given", "cause"),
    [
        ([], {"path": "missing.log"}, "cannot read missing.log: No such file"),
        ([], {"path": "."}, "Is a directory"),
        ([], {"log": "Epoch 1\n"}, "TF_CPP_VMODULE=log_memory=2"),
        ([], {"log": b"\x1f\x8b broken"}, "gzip data is cut off or corrupt"),
        ([], {"log": b"PK\x03\x04"}, "zip file"),
        (["--min-bytes", "-1"], {}, "whole number of bytes"),
        (["--min-bytes", "1MB"], {}, "whole number of bytes"),
        (["--plot", "missing/peak.png"], {}, "cannot save the plot"),
        (["--plot", "peak.docx"], {}, "'docx' is not supported"),
        (["--plot", "./memory.log"], {}, "the log itself"),
    ],
)
def test_bad_input_exits_with_its_cause(timeline, options, given, cause):
    status, _, err = timeline(*options, **given)
    assert status == 2 and cause in err


def test_without_matplotlib_the_extra_is_named(timeline, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    status, out, err = timeline("--plot", "peak.png")
    assert status == 2 and "10,264" in out and "trainvitals[plot]" in err
