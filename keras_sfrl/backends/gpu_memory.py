"""Lets the processes of a parallel search share a GPU."""

import os


def share_among_tuners() -> None:
    """TensorFlow and JAX would take most of it at their first operation.

    A lone process keeps that habit, which guards it against fragmentation.
    """
    if "KERASTUNER_TUNER_ID" in os.environ:
        os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
