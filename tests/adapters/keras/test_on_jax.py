from support.keras_backends import in_two_parts, run_on


@in_two_parts
def test_keras_on_jax(marks, tmp_path):
    # Many tests train the same model, which XLA then compiles only once.
    cache = {
        "JAX_COMPILATION_CACHE_DIR": str(tmp_path),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }
    run_on("jax", "per_backend", marks=marks, **cache)
