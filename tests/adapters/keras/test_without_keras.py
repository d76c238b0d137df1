from support.processes import run_python


def test_the_error_names_the_extra():
    code = "import sys; sys.modules['keras'] = None; import trainvitals.adapters.keras"
    error = run_python("-c", code, check=False).stderr
    assert 'pip install "trainvitals[keras]"' in error
