import sys

import pytest
from matplotlib import pyplot

from support.allocator_logs import EAGER_LOG, GPU_PEAK, LOG, PEAK, allocation
from support.processes import run_python
from trainvitals.callbacks import VitalsWarning
from trainvitals.callbacks.timeline import (
    Timeline,
    memory_timeline,
    plot_memory_timeline,
    print_memory_timeline,
)
from trainvitals.callbacks.timeline.plot import pixels_of
from trainvitals.callbacks.timeline.text import markdown


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    pyplot.close("all")


def legend(axes):
    return [text.get_text() for text in axes.get_legend().get_texts()]


def test_hidden_rows_stay_in_the_printed_total(capsys):
    print_memory_timeline(LOG, ignore_less_than_bytes=4000)
    assert [line.split() for line in capsys.readouterr().out.splitlines()] == [
        ["index", "bytes", "total", "name"],
        ["3", "4000", "4008", "a1(1-GPU_0_bfc)"],
        ["5", "6000", "10264", "scratch(2-GPU_0_bfc)"],
        ["6", "-6000", "4264", "scratch(2-GPU_0_bfc)"],
        ["8", "-4000", "764", "a1(1-GPU_0_bfc)"],
        ["Peak:", "10,264", "bytes"],
    ]
    print_memory_timeline(LOG, gpu_only=True)
    assert capsys.readouterr().out.endswith("Peak: 10,000 bytes\n")


def test_the_plot_steps_through_the_totals_and_names_the_holders():
    axes = plot_memory_timeline(LOG, ignore_less_than_bytes=5000)
    total = axes.lines[0]
    assert total.get_drawstyle() == "steps-post"
    assert list(total.get_ydata()) == [0, 8, 4008, 4264, PEAK, 4264, 4764, 764, 764]
    assert list(total.get_xdata()) == [0, 0, 0, 0, 1, 2, 2, 2, 3]
    assert legend(axes) == ["total", "peak", "6 kB  scratch(2-GPU_0_bfc)"]
    assert [text.get_text() for text in axes.texts] == ["scratch(2-GPU_0_bfc)"]
    assert axes.get_xlabel() and axes.get_ylabel()

    given = pyplot.subplots()[1]
    assert plot_memory_timeline(LOG, gpu_only=True, ax=given) is given
    assert max(given.lines[0].get_ydata()) == GPU_PEAK


def test_every_view_flags_a_lower_bound(capsys):
    with pytest.warns(VitalsWarning):
        timeline = memory_timeline(EAGER_LOG)
    print_memory_timeline(timeline)
    title = plot_memory_timeline(timeline).get_title(loc="left")
    for shown in [capsys.readouterr().out, title, markdown(timeline), repr(timeline)]:
        assert "at least 8 " in shown


@pytest.mark.filterwarnings("error")
def test_names_stay_text(capsys):
    timeline = memory_timeline(allocation(1, 64, "$_^$|<b>\x07層"))
    print_memory_timeline(timeline)
    assert "$_^$|<b>\\x07層" in capsys.readouterr().out
    assert "<b>" not in markdown(timeline)
    assert pixels_of(timeline).shape[2] == 3


@pytest.mark.filterwarnings("error")
def test_an_empty_timeline_can_be_drawn():
    assert pixels_of(Timeline([])).std() > 0


def test_many_small_allocations_are_a_ramp_and_not_one_jump():
    axes = plot_memory_timeline(Timeline((i, f"op({i}-cpu)", 10, "cpu") for i in range(5000)))
    assert len(set(axes.lines[0].get_xdata())) > 400


def test_a_long_table_still_adds_up_to_the_peak():
    table = markdown(Timeline((i, f"op({i}-cpu)", 10, "cpu") for i in range(100)))
    assert table.count("| 10 |") == 30 and table.endswith("| (70 others) | 700 | 70.0% |")


@pytest.mark.parametrize("view", [print_memory_timeline, plot_memory_timeline])
@pytest.mark.parametrize(("size", "error"), [(-1, ValueError), ("1MB", TypeError)])
def test_a_bad_size_is_named(view, size, error):
    with pytest.raises(error, match="ignore_less_than_bytes"):
        view(LOG, ignore_less_than_bytes=size)


def test_without_matplotlib_the_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(ModuleNotFoundError, match=r"trainvitals\[plot\]"):
        plot_memory_timeline(LOG)


def test_importing_loads_no_framework_and_no_matplotlib():
    program = (
        "import sys, trainvitals.callbacks.timeline, trainvitals.adapters.tensorflow;"
        "print(*{'matplotlib', 'tensorflow', 'torch', 'keras'} & set(sys.modules))"
    )
    assert run_python("-c", program).stdout.strip() == ""
