from pathlib import Path

from support.processes import run_python


def test_the_cases_in_a_process_of_their_own():
    """Here, other tests' frameworks would slow each snapshot, and their threads add objects."""
    cases = Path(__file__).with_name("checker_cases.py")
    done = run_python("-m", "pytest", "-q", "-p", "no:cacheprovider", cases)
    assert " passed" in done.stdout
