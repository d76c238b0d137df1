"""A real TensorBoard follows the logs live, with each of its loaders."""

import io
import shutil

import numpy as np
import PIL.Image
import pytest

from support.tensorboard_server import LOADERS, TensorBoard
from trainvitals.callbacks import AsyncWriter, Finding, Scalar, VitalsWarning
from trainvitals.callbacks.records import Layout


@pytest.fixture(scope="module")
def logs(tmp_path_factory):
    return tmp_path_factory.mktemp("logs")


@pytest.fixture(scope="module")
def boards(logs):
    with TensorBoard(logs, LOADERS[0]) as first, TensorBoard(logs, LOADERS[1]) as second:
        yield first, second


def expect_curve(boards, run, tag, points):
    for board in boards:
        board.wait_for(lambda board=board: board.scalars(run, tag), points)


def fit(folder, steps, value, *records, resumed=False):
    with AsyncWriter._for_run(folder, last_step=steps[0] - 1, resumed=resumed) as writer:
        for step in steps:
            writer._add_records([Scalar("loss", value)], step)
        writer._add_records(records, steps[-1])
    return [(step, value) for step in steps]


def test_every_kind_of_record(logs, boards):
    pixels = np.arange(60, dtype=np.uint8).reshape(4, 5, 3)
    with AsyncWriter(logs / "kinds") as writer:
        writer._add_records([Layout({"a": {"x": ["s"]}}), Layout({"b": {"y": ["s"]}})], 0)
        writer.add_histogram("h", np.arange(1000), 1)
        writer.add_histogram("h", [2, 2], 2)
        writer.add_image("i", pixels, 1, dataformats="HWC")
        writer.add_text("t", "**bold**", 1)
        writer.add_scalar("s", 0.5, 1)
    expect_curve(boards, "kinds", "s", [(1, 0.5)])
    for board in boards:
        drawn = [
            (b[0][0], b[-1][1], sum(n for *_, n in b)) for _, b in board.histograms("kinds", "h")
        ]
        assert drawn == [(0, 999, 1000), (2, 2, 2)]
        ((_, png),) = board.images("kinds", "i")
        assert (np.asarray(PIL.Image.open(io.BytesIO(png))) == pixels).all()
        assert board.texts("kinds", "t") == [(1, "<p><strong>bold</strong></p>")]
        layout = board.json("plugin/custom_scalars/layout")
        assert [category["title"] for category in layout["category"]] == ["a", "b"]


def test_two_open_writers_and_repeated_fits_are_followed_live(logs, boards):
    with AsyncWriter(logs / "live") as first, AsyncWriter(logs / "live") as second:
        for step, writer in enumerate([second, first]):
            writer.add_scalar("s", 1, step)
            expect_curve(boards, "live", "s", [(n, 1) for n in range(step + 1)])
    points = [point for step in range(2, 14) for point in fit(logs / "live", [step], 2)]
    expect_curve(boards, "live", "loss", points)


def test_a_resume_leaves_one_value_for_each_step(logs, boards):
    folder = logs / "resumed"
    early, late = Finding("k", 50, "a", "early"), Finding("k", 140, "b", "late")
    first = fit(folder, range(1, 151), 1, early, late)
    expect_curve(boards, "resumed", "loss", first)
    second = fit(folder, range(101, 131), 2, resumed=True)
    expect_curve(boards, "resumed", "loss", first[:100] + second)
    for board in boards:
        kept, withdrawal = board.texts("resumed", "findings")
        assert "early" in kept[1]
        assert "withdrawn" in withdrawal[1]
    third = fit(folder, range(121, 126), 3, resumed=True)
    expect_curve(boards, "resumed", "loss", first[:100] + second[:20] + third)


def test_findings_of_one_step_or_out_of_order_all_show(logs, boards):
    findings = [Finding("k", step, name, name) for step, name in [(9, "x"), (9, "y"), (2, "z")]]
    points = fit(logs / "findings", [10], 1, *findings, Scalar("last", 1))
    expect_curve(boards, "findings", "last", points)
    for board in boards:
        texts = [text for _, text in board.texts("findings", "findings")]
        assert [text.splitlines()[-1] for text in texts] == ["<p>x</p>", "<p>y</p>", "<p>z</p>"]


def test_a_run_after_a_torn_file_and_after_a_deleted_folder(logs, boards):
    points = fit(logs / "torn", [1, 2, 3], 1)
    (file,) = (logs / "torn").iterdir()
    file.write_bytes(file.read_bytes()[:-7])
    expect_curve(boards, "torn", "loss", points[:2] + fit(logs / "torn", [3, 4], 2, resumed=True))
    with pytest.warns(VitalsWarning, match="deleted"), AsyncWriter(logs / "torn") as writer:
        shutil.rmtree(logs / "torn")
        writer.add_scalar("again", 1, 5)
    expect_curve(boards[:1], "torn", "again", [(5, 1)])
    # A running Python loader keeps asking for the deleted file, and never looks further.
    with TensorBoard(logs / "torn", "python") as restarted:
        expect_curve([restarted], ".", "again", [(5, 1)])
