from support.keras_backends import run_on


def test_keras_on_jax():
    run_on("jax", "per_backend")
