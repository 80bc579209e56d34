"""Leaves the GPUs to JAX or PyTorch when TensorFlow only feeds them data."""

import warnings
from types import ModuleType

import wrapt


def keep_tf_data_off_gpus() -> None:
    """Hides the GPUs from TensorFlow now or, if it is not imported yet, once it is."""
    wrapt.register_post_import_hook(_hide_gpus, "tensorflow")


def _hide_gpus(tf: ModuleType) -> None:
    try:
        tf.config.set_visible_devices([], "GPU")
    except RuntimeError:
        warnings.warn(
            "TensorFlow already holds GPU memory that training cannot use. "
            "Import keras_sfrl before you make a tf.data.Dataset.",
            stacklevel=1,
        )
