from support.events import Run
from trainvitals.adapters.loop import MemoryCallback


def test_memory_is_read_at_the_first_step_and_then_on_cadence(tmp_path):
    with MemoryCallback(tmp_path, strict=True).watch() as memory:
        for _ in range(35):
            memory.step()
    assert Run(tmp_path).steps("memory/rss_bytes") == [1, 10, 20, 30]


def test_a_roll_back_in_mid_loop_leaves_one_value_per_step():
    with MemoryCallback("run", memory_every=2, strict=True).watch() as memory:
        for step in range(1, 15):
            memory.step()
            if step == 4:
                saved = memory.state_dict()
            if step == 9:
                memory.load_state_dict(saved)
    assert Run(memory.log_dir).steps("memory/rss_bytes") == [1, 2, 4, 6, 8]
    assert memory.state_dict()["step"] == 9
