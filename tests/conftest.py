import gc
import os

# Machine code is a third of XLA's compile time, and tests run too briefly to repay it.
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0")

import keras
import pytest

# Before the framework starts. The first of them stays the default device.
if keras.backend.backend() == "jax":
    import jax

    jax.config.update("jax_num_cpu_devices", 3)
elif keras.backend.backend() == "tensorflow":
    import tensorflow as tf

    (cpu,) = tf.config.list_physical_devices("CPU")
    tf.config.set_logical_device_configuration(
        cpu, [tf.config.LogicalDeviceConfiguration()] * 3
    )


@pytest.fixture(autouse=True)
def _seeded():
    keras.utils.set_random_seed(0)
    yield
    keras.config.set_dtype_policy("float32")


@pytest.fixture(autouse=True)
def _own_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("KERAS_SFRL_CACHE", str(tmp_path_factory.mktemp("c") / "cache"))


@pytest.fixture(autouse=True)
def _short_collections():
    """Or each full collection would walk the graphs of all earlier tests."""
    gc.freeze()
    yield
    gc.collect()
