from support.events import Run
from trainvitals.adapters.loop import MemoryCallback


def test_memory_is_read_at_the_first_step_and_then_on_cadence(tmp_path):
    with MemoryCallback(tmp_path, strict=True).watch() as memory:
        for _ in range(35):
            memory.step()
    assert Run(tmp_path).steps("memory/rss_bytes") == [1, 10, 20, 30]
