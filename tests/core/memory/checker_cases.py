import gc
import logging

import numpy as np
import pytest

from support.processes import run_script
from trainvitals.callbacks import MemoryChecker


class Thing:
    pass


THING = f"{__name__}.Thing"


def snapshots(work, count=5):
    with MemoryChecker() as checker:
        for number in range(count):
            work(number)
            checker.record_snapshot()
    return checker


def test_an_empty_loop_passes_from_the_first_use_in_a_process(tmp_path):
    run_script(
        """
        from trainvitals.callbacks import MemoryChecker

        with MemoryChecker() as checker:
            for _ in range(5):
                checker.record_snapshot()
        checker.assert_no_leak_if_all_possibly_except_one()
        checker.assert_no_new_objects()
        """,
        tmp_path,
    )


def test_garbage_and_replaced_values_are_no_leak():
    latest = [None]

    def work(number):
        cycle = [Thing(), np.zeros(3)]
        cycle.append(cycle)
        latest[0] = np.zeros(number + 1)

    checker = snapshots(work)
    checker.assert_no_leak_if_all_possibly_except_one()
    checker.assert_no_new_python_objects()


@pytest.mark.parametrize(
    ("make", "name"),
    [(np.zeros, "numpy.ndarray"), (bytes, "builtins.bytes"), (lambda size: Thing(), THING)],
)
def test_a_growing_list_fails_both_assertions(make, name):
    kept = []
    checker = snapshots(lambda number: kept.append(make(number + 10)), 4)
    with pytest.raises(AssertionError, match=rf"{name} +\+3  kept"):
        checker.assert_no_leak_if_all_possibly_except_one()
    with pytest.raises(AssertionError, match=rf"(?s)^New Python objects.*{name} +\+3"):
        checker.assert_no_new_objects()


def test_arrays_in_a_local_dict_that_the_collector_does_not_track_are_counted_once(capsys):
    cache = {}
    with MemoryChecker() as checker:
        for number in range(4):
            array = np.zeros(3)
            cache[number] = array, array
            checker.record_snapshot()
    report = checker.report()
    assert (report["numpy.ndarray"].count, report["numpy.ndarray"].holders) == (3, ("cache",))
    assert capsys.readouterr().out == f"{report}\n"


def test_a_larger_list_that_stands_still_is_not_named():
    still, kept = [Thing() for _ in range(4)], []
    report = snapshots(lambda number: kept.append(Thing())).report()
    assert report[THING].holders == ("kept",)
    assert report[THING].counts[0] >= len(still)


@pytest.mark.parametrize(("skipped", "fails"), [({2}, True), ({1, 3}, False)])
def test_one_flat_interval_is_forgiven_to_the_leak(skipped, fails):
    kept = []
    checker = snapshots(lambda number: number in skipped or kept.append(Thing()))
    if fails:
        with pytest.raises(AssertionError, match=THING):
            checker.assert_no_leak_if_all_possibly_except_one()
    else:
        checker.assert_no_leak_if_all_possibly_except_one()


def test_a_frozen_heap_is_mentioned_once(recwarn):
    gc.freeze()
    try:
        checker = snapshots(int, 2)
    finally:
        gc.unfreeze()
    checker.assert_no_new_objects()
    checker.assert_no_new_objects()
    assert ["gc.freeze()" in str(warning.message) for warning in recwarn] == [True]


def test_too_few_snapshots_cannot_tell():
    with pytest.raises(ValueError, match=r"at least 4 snapshots.*3 times"):
        snapshots(int, 3).assert_no_leak_if_all_possibly_except_one()
    with pytest.raises(ValueError, match="at least 2 snapshots"):
        snapshots(int, 1).assert_no_new_objects()


def test_allowances(caplog):
    kept = []
    checker = snapshots(lambda number: kept.append(Thing()), 3)
    with caplog.at_level(logging.WARNING):
        checker.assert_no_new_objects({THING: 2})
        assert caplog.messages == []
        checker.assert_no_new_objects(threshold={THING: 5})
    assert f"{THING} gained 2 of the 5 allowed" in caplog.text
    with pytest.raises(AssertionError, match="beyond the threshold"):
        checker.assert_no_new_objects({THING: 1})
    with pytest.raises(TypeError, match="threshold must be like"):
        checker.assert_no_new_objects(3)
