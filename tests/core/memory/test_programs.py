"""Whole programs under MemoryCallback, each in a process of its own."""

from pathlib import Path

import pytest

from support import leaks

LEAKY, HEALTHY = (Path(__file__).with_name(f"{kind}_programs.py") for kind in ("leaky", "healthy"))


@pytest.fixture(scope="module")
def leaky():
    return leaks.results(LEAKY)


@pytest.fixture(scope="module")
def healthy():
    return leaks.results(HEALTHY)


@pytest.mark.parametrize("name", leaks.names_in(LEAKY))
def test_a_leak_gets_one_right_finding(leaky, name):
    assert leaky[name] == []


@pytest.mark.parametrize("name", leaks.names_in(HEALTHY))
def test_a_healthy_program_is_left_alone(healthy, name):
    assert healthy[name] == []
