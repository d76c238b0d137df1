from support.keras_backends import run_on


def test_keras_on_tensorflow():
    run_on("tensorflow", "per_backend")
