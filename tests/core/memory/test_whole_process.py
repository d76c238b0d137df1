from pathlib import Path

import pytest

from support.processes import run_python


@pytest.mark.parametrize("file", ["checker_cases.py", "find_leaks_cases.py"])
def test_the_cases_in_a_process_of_their_own(file):
    """Here, other tests' frameworks would slow each snapshot, and their threads add objects."""
    cases = Path(__file__).with_name(file)
    done = run_python("-m", "pytest", "-q", "-p", "no:cacheprovider", cases)
    assert " passed" in done.stdout
