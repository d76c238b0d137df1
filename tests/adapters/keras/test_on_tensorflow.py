from support.keras_backends import in_two_parts, run_on


@in_two_parts
def test_keras_on_tensorflow(marks):
    run_on("tensorflow", "per_backend", marks=marks)
