import json
import pickle

import pytest

from support.allocator_logs import (
    EAGER_LOG,
    GPU_PEAK,
    LOG,
    PEAK,
    ROWS,
    allocation,
    free,
    output,
    raw_allocation,
    raw_free,
    record,
)
from trainvitals.callbacks import VitalsWarning
from trainvitals.callbacks.timeline import memory_timeline, peak_memory


def names(log):
    return [name for _, name, _, _ in memory_timeline(log)]


def test_all_six_records_give_rows_and_peaks():
    timeline = memory_timeline(LOG)
    assert timeline == ROWS
    assert timeline.complete and not timeline.problems
    assert [row.bytes for row in timeline.at_peak] == [6000, 4000, 256, 8]
    assert {name: part.peak_bytes for name, part in timeline.by_allocator().items()} == {
        "GPU_0_bfc": 10_000,
        "cpu": 508,
        "gpu_host_bfc": 256,
    }
    assert pickle.loads(pickle.dumps(timeline)) == timeline


def test_the_peak_is_an_int_like_any_other():
    peak = peak_memory(LOG)
    assert (peak, peak.complete, peak_memory(LOG, gpu_only=True)) == (PEAK, True, GPU_PEAK)
    assert repr(peak) == f"{peak}" == json.dumps(peak) == "10264"


@pytest.mark.parametrize(
    ("allocator", "is_gpu"),
    [
        *((name, True) for name in ["gpu_bfc", "GPU_0_bfc", "GPU_12_bfc", "gpu_async_0"]),
        *((name, False) for name in ["cpu", "mklcpu", "cuda_host_bfc", "gpu_host_bfc"]),
    ],
)
def test_gpu_allocators(allocator, is_gpu):
    assert peak_memory(allocation(1, 64, "a", allocator), gpu_only=True) == 64 * is_gpu


@pytest.mark.parametrize(
    ("kernels", "name"),
    [
        (["a", "b", "c"], "c"),
        (["Unknown", "b"], "b"),
        (["a", "Unknown (with attributes)"], "a"),
        (["Unknown", "Unknown (from Proto)"], "Unknown (from Proto)"),
        (["a", "UnknownOp"], "UnknownOp"),
        ([r"say \"hi\" }"], 'say "hi" }'),
    ],
)
def test_an_allocation_has_its_latest_real_name(kernels, name):
    log = allocation(13, 8, kernels[0]) + "".join(output(13, 8, each) for each in kernels[1:])
    assert names(log + free(13)) == [f"{name}(13-cpu)"] * 2


def test_an_id_that_is_used_again_after_its_free_is_a_new_allocation():
    log = allocation(1, 8, "a") + free(1) + allocation(1, 90, "b") + free(1)
    assert [(row.name[0], row.bytes) for row in memory_timeline(log)] == [
        ("a", 8),
        ("a", -8),
        ("b", 90),
        ("b", -90),
    ]


def test_an_allocation_that_is_logged_twice_counts_once():
    assert names(allocation(1, 8, "Unknown") + allocation(1, 8, "a")) == ["a(1-cpu)"]


def test_memory_from_before_the_log_and_empty_tensors_give_no_rows():
    empty = record(
        "TensorAllocation", 'kernel_name: "e" tensor { dtype: DT_FLOAT shape { dim { } } }'
    )
    assert names(output(6, 10**6, "weights") + empty + allocation(7, 8, "a")) == ["a(7-cpu)"]


def test_a_deferred_free_holds_its_memory_until_the_real_one():
    start = raw_allocation(1, 100, "a") + raw_free(1, deferred=True) + allocation(2, 10, "b")
    assert [row.bytes for row in memory_timeline(start + raw_free(1))] == [100, 10, -100]
    assert [row.bytes for row in memory_timeline(start)] == [100, -100, 10]


def test_version_1_prefix_any_field_order_and_requested_size():
    log = (
        "2017-01-01 00:00:00: I tensorflow/core/framework/log_memory.cc:35] __LOG_MEMORY__ "
        "MemoryLogTensorAllocation { tensor { allocation_description { allocation_id: 3 "
        'allocator_name: "gpu_bfc" requested_bytes: 12 } dtype: DT_FLOAT } kernel_name: "a" }\n'
        '__LOG_MEMORY__ MemoryLogTensorDeallocation { allocator_name: "gpu_bfc" allocation_id: 3 }'
    )
    assert [row[1:3] for row in memory_timeline(log)] == [
        ("a(3-gpu_bfc)", 12),
        ("a(3-gpu_bfc)", -12),
    ]


def test_an_eager_log_is_a_lower_bound():
    with pytest.warns(VitalsWarning, match=r"lower bound.* 3 frees .*eager.*tf\.function"):
        peak = peak_memory(EAGER_LOG)
    assert (peak.complete, repr(peak)) == (False, "at least 8")


def test_allocations_without_an_id_are_said():
    log = record("RawAllocation", 'operation: "a" num_bytes: 9 allocator_name: "cpu"')
    with pytest.warns(VitalsWarning, match="1 allocation without an id"):
        assert not memory_timeline(log).complete


def test_a_mix_of_processes_is_said():
    log = allocation(1, 8, "a", address=64) + allocation(1, 8, "a", address=128) + free(1) * 2
    with pytest.warns(VitalsWarning, match="several processes"):
        timeline = memory_timeline(log)
    assert (timeline.totals, timeline.complete) == ([8, 16, 8, 0], False)


@pytest.mark.parametrize("log", ["", "Epoch 1/3\nloss: 0.5\n"])
def test_no_records_says_how_to_log(log):
    with pytest.warns(VitalsWarning, match="TF_CPP_VMODULE=log_memory=2"):
        assert not peak_memory(log).complete


def test_what_is_no_log_is_refused():
    with pytest.raises(TypeError, match=r"log must be text.* not NoneType"):
        memory_timeline(None)
