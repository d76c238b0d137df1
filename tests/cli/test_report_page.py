"""The HTML report, in a real browser."""

import base64
import io
import math
import shutil
from pathlib import Path
from xml.etree import ElementTree

import matplotlib
import numpy as np
import PIL.Image
import pytest
from playwright.sync_api import sync_playwright

from support.torch_runs import mlp, train, vitals
from trainvitals.callbacks import AsyncWriter, Finding
from trainvitals.cli.main import main

QUIET = "background-networking", "component-update", "quic", "sync"
MEASURES = ["Gradient norm", "Update ratio", "Dead fraction"]
RED, BLACK = (209, 36, 47), (22, 24, 29)


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    assert program, "these tests need chromium on the PATH"
    arguments = [*(f"--disable-{name}" for name in QUIET), "--no-first-run"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=arguments)
        yield browser
        browser.close()


@pytest.fixture
def show(browser):
    """Opens the report of a folder, and checks that it asks for nothing and runs nothing."""
    # The page's own policy would stop a request before it could be seen.
    context = browser.new_context(offline=True, bypass_csp=True)

    def call(folder):
        assert main(["report", folder, "--html", "new/page.html"]) == 0
        page, requests, complaints = context.new_page(), [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: complaints.append(message.text))
        page.on("pageerror", lambda error: complaints.append(error))
        url = Path("new/page.html").resolve().as_uri()
        page.goto(url)
        assert [each for each in requests if not each.startswith("data:")] == [url]
        assert complaints == [] and page.locator("script").count() == 0
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        return page

    yield call
    context.close()


def chart(page, title):
    return page.get_by_alt_text(f"{title}, by step", exact=True)


def words(image):
    svg = ElementTree.fromstring(base64.b64decode(image.get_attribute("src").partition(",")[2]))
    return [text.text for text in svg.findall(".//{*}text")]


def share_of(colour, image):
    """For each row of pixels, the share that has this colour."""
    pixels = np.asarray(PIL.Image.open(io.BytesIO(image.screenshot())).convert("RGB"))
    return (pixels == colour).all(2).mean(1)


def test_a_healthy_and_a_sick_run(show):
    options = {"gradients_every": 10, "activations_every": 10, "memory_every": 10}
    train(mlp(), vitals("healthy", **options))
    model = mlp()
    model.fc1.bias.data[:] = -20
    (finding,) = train(model, vitals("sick", **options))

    healthy, sick = show("healthy"), show("sick")
    assert "No findings" in healthy.inner_text("body")
    assert finding.message in sick.inner_text("article")
    for title in ["metrics/train_loss", "memory/rss_bytes", *MEASURES]:
        assert "#1 dead-units" in words(chart(sick, title))
        assert "#1 dead-units" not in words(chart(healthy, title))
    names = [name for name, _ in model.named_parameters()]
    assert [word for word in words(chart(sick, "Gradient norm")) if word in names] == names

    assert share_of(BLACK, chart(healthy, "Gradient norm")).max() < 0.1
    without_gradient = np.flatnonzero(share_of(BLACK, chart(sick, "Gradient norm")) > 0.5)
    assert len(without_gradient) > 50 and without_gradient[0] < 40  # The first layers, at the top.


def test_names_stay_text(show):
    names = ["<script>alert(1)</script>", '"><img src=x>', r"$x$ $\frac$", "_a [red] &lt; 层"]
    with AsyncWriter("runs/<b>a") as writer:
        for name in names:
            writer.add_scalar(f"{name} loss", 1, 1)
            writer.add_scalar(f"gradient_norm/{name}", 0, 1)
            writer._add_records([Finding(name, 1, name, f"{name}\n    {name}", {name: name})], 1)
        writer.add_scalar("gradient_norm/bell\x07\uffff", 1, 1)
    with AsyncWriter("runs/b") as writer:
        writer.add_scalar(names[0], 1, 1)
    with matplotlib.rc_context({"text.usetex": True}):  # A user's own settings must not matter.
        page = show("runs")

    for article, name in zip(page.locator("article").all(), names, strict=True):
        assert article.inner_text().count(name) == 4
    assert page.locator("b").count() == 0 and "<b>a" in page.inner_text("table")
    assert {*names, r"bell\x07\uffff"} <= set(words(chart(page, "Gradient norm")))
    assert {f"{name} loss" for name in names} <= set(words(page.locator("img").first))
    assert chart(page, names[0]).count() == 1


def test_several_models_ranks_and_odd_values(show):
    with AsyncWriter("run") as writer:
        for step in range(1, 401):
            writer.add_scalar("loss", 3e38 / step**9 if step < 300 else math.nan, step)
            writer.add_scalar("never_finite", -math.inf, step)
            model = "critic" if step % 2 else "generator"
            writer.add_scalar(f"gradient_stats/{model}/global_norm", 1, step)
            writer.add_scalar(f"gradient_norm/{model}/fc", math.nan if step % 2 else 1e-40, step)
    for rank in range(2):
        with AsyncWriter(f"run/rank_{rank}") as writer:
            writer.add_scalar("memory/rss_bytes", rank * 1e9, 5)
    page = show("run")
    assert "NaN or infinite" in words(chart(page, "loss"))
    assert {"rank 0", "rank 1"} <= set(words(chart(page, "memory/rss_bytes")))
    assert share_of(RED, chart(page, "Gradient norm in critic")).max() > 0.5
    assert share_of(RED, chart(page, "Gradient norm in generator")).max() == 0


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ("run", "is a folder"),
        ("run/findings.jsonl", "a run's own log"),
        ("run/findings.jsonl/page.html", "cannot save the page"),
    ],
)
def test_a_page_that_cannot_be_saved_harms_nothing(target, message, capsys):
    with AsyncWriter("run") as writer:
        writer._add_records([Finding("a", 1, "b", "c")], 1)
    before = Path("run/findings.jsonl").read_bytes()
    assert main(["report", "run", "--html", target]) == 2
    assert message in capsys.readouterr().err
    assert Path("run/findings.jsonl").read_bytes() == before
