"""Lines of TensorFlow's allocator log, in the form that version 2.22 writes."""

PREFIX = "I0000 00:00:1700000000.000001   77 log_memory.cc:34] __LOG_MEMORY__ MemoryLog"


def record(kind, body):
    return f"{PREFIX}{kind} {{ goo.gle/debugonly   {body} }}\n"


def allocation(id, size, kernel, allocator="cpu", kind="TensorAllocation", address=None):
    return record(
        kind,
        f'step_id: -42 kernel_name: "{kernel}" tensor {{ dtype: DT_UINT8 shape {{ dim {{ size: '
        f"{size} }} }} allocation_description {{ requested_bytes: {size - 1} allocated_bytes: "
        f'{size} allocator_name: "{allocator}" allocation_id: {id} has_single_reference: true '
        f"ptr: {address or 4096 * id} }} }}",
    )


def output(id, size, kernel, allocator="cpu"):
    return allocation(id, size, kernel, allocator, "TensorOutput")


def free(id, allocator="cpu"):
    return record("TensorDeallocation", f'allocation_id: {id} allocator_name: "{allocator}"')


def raw_allocation(id, size, operation, allocator="cpu"):
    return record(
        "RawAllocation",
        f'step_id: 2 operation: "{operation}" num_bytes: {size} ptr: 64 allocation_id: {id} '
        f'allocator_name: "{allocator}"',
    )


def raw_free(id, allocator="cpu", deferred=False):
    body = f'step_id: 2 operation: "free" allocation_id: {id} allocator_name: "{allocator}"'
    return record("RawDeallocation", body + " deferred: true" * deferred)


#: All six records, on three allocators that share ids.
LOG = "".join(
    [
        record("Step", 'step_id: 2 handle: "->/loss:0//;1"'),
        allocation(1, 8, "Unknown (from Proto)"),
        output(1, 8, "shape"),
        allocation(1, 4000, "a1", "GPU_0_bfc"),
        allocation(1, 256, "pinned", "gpu_host_bfc"),
        raw_allocation(2, 6000, "scratch", "GPU_0_bfc"),
        raw_free(2, "GPU_0_bfc"),
        allocation(2, 500, "late"),
        free(1, "GPU_0_bfc"),
    ]
)
ROWS = [
    (1, "shape(1-cpu)", 8, "cpu"),
    (3, "a1(1-GPU_0_bfc)", 4000, "GPU_0_bfc"),
    (4, "pinned(1-gpu_host_bfc)", 256, "gpu_host_bfc"),
    (5, "scratch(2-GPU_0_bfc)", 6000, "GPU_0_bfc"),
    (6, "scratch(2-GPU_0_bfc)", -6000, "GPU_0_bfc"),
    (7, "late(2-cpu)", 500, "cpu"),
    (8, "a1(1-GPU_0_bfc)", -4000, "GPU_0_bfc"),
]
PEAK, GPU_PEAK = 10_264, 10_000
EAGER_LOG = allocation(26, 8, "Unknown") + free(26) + free(29) + free(28) + free(27)
