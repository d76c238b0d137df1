import ctypes
import json
import tracemalloc

import pytest

from trainvitals.callbacks import find_leaks


def test_growth_is_given_by_file_by_traceback_and_by_call():
    kept = []

    def job():
        kept.append(bytes(1_000_000 if not kept else 50_000))

    report = find_leaks(job, repeats=5)
    assert len(kept) == 5
    assert report.bytes_per_call == pytest.approx(50_000, rel=0.02)
    assert report.process_bytes_per_call == pytest.approx(50_000, rel=0.5)
    assert [files[0].file for files in report.by_file] == [__file__] * 4
    assert report.by_file[-1][0].size == pytest.approx(1_200_000, rel=0.01)
    assert report.by_traceback[0].frames == ((__file__, job.__code__.co_firstlineno + 1),)
    assert "kept.append(bytes(" in str(report)
    assert not tracemalloc.is_tracing()


def test_garbage_is_no_growth():
    def job():
        cycle = [bytes(100_000)]
        cycle.append(cycle)

    assert abs(find_leaks(job, repeats=4).bytes_per_call) < 100


def test_include_filters_both_sides():
    kept, text = [], json.dumps("x" * 30_000)
    report = find_leaks(
        lambda: kept.append((bytes(500_000), json.loads(text))), repeats=4, include="*/json/*"
    )
    assert report.bytes_per_call == pytest.approx(30_000, rel=0.02)
    assert all("json" in file.file for files in report.by_file for file in files)


def test_native_growth_shows_beside_the_traced():
    libc, blocks = ctypes.CDLL(None), []
    libc.malloc.restype, libc.free.argtypes = ctypes.c_void_p, [ctypes.c_void_p]
    report = find_leaks(lambda: blocks.append(ctypes.memset(libc.malloc(4_000_000), 1, 4_000_000)))
    for block in blocks:
        libc.free(block)
    assert report.bytes_per_call < 1000
    assert report.process_bytes_per_call == pytest.approx(4_000_000, rel=0.1)
    assert "not traced" in str(report)


def test_tracemalloc_is_left_as_it_was():
    with pytest.raises(ZeroDivisionError):
        find_leaks(lambda: 1 / 0)
    assert not tracemalloc.is_tracing()
    tracemalloc.start(3)
    try:
        find_leaks(list, repeats=2)
        assert (tracemalloc.is_tracing(), tracemalloc.get_traceback_limit()) == (True, 3)
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("option", [{"repeats": 1}, {"frames": 0}, {"top": 2.5}, {"include": 3}])
def test_a_bad_option_is_named(option):
    with pytest.raises((TypeError, ValueError), match=next(iter(option))):
        find_leaks(list, **option)
