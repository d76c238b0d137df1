from support.keras_backends import run_on


def test_keras_on_torch():
    run_on("torch", "per_backend")
