import gc
import os

# Machine code is a third of XLA's compile time, and tests run too briefly to repay it.
# On a GPU, timing kernels and summing in any order would make equal runs differ.
os.environ.setdefault(
    "XLA_FLAGS",
    "--xla_backend_optimization_level=0 "
    "--xla_gpu_autotune_level=0 --xla_gpu_deterministic_ops=true",
)
# A GPU's TensorFloat-32 keeps three digits, and the tests ask for four or more.
os.environ["NVIDIA_TF32_OVERRIDE"] = "0"
# Test processes share a GPU.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")

import keras
import pytest

# Before the framework starts. The first of them stays the default device.
if keras.backend.backend() == "jax":
    import jax

    jax.config.update("jax_num_cpu_devices", 3)
    if jax.default_backend() != "cpu":  # XLA's own kernels ignore NVIDIA's variable.
        os.environ["JAX_DEFAULT_MATMUL_PRECISION"] = "highest"
        jax.config.update("jax_default_matmul_precision", "highest")
elif keras.backend.backend() == "torch":
    import torch

    torch.backends.cudnn.deterministic = True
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
