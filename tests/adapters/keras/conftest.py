"""Keras has one backend for each process, so the test_on_*.py files start the other tests."""

import os

if not os.environ.get("TRAINVITALS_TEST_BACKEND"):
    collect_ignore = ["per_backend"]
elif os.environ["TRAINVITALS_TEST_BACKEND"] == "jax":
    import jax

    jax.config.update("jax_num_cpu_devices", 2)
elif os.environ["TRAINVITALS_TEST_BACKEND"] == "tensorflow":
    import tensorflow as tf

    two_halves = [tf.config.LogicalDeviceConfiguration()] * 2
    tf.config.set_logical_device_configuration(
        tf.config.list_physical_devices("CPU")[0], two_halves
    )
