"""What importing the package does to Keras and TensorFlow, once they are imported."""

import importlib
import warnings
from types import ModuleType

import wrapt

_SAVED_CLASSES = {
    "BackboneEncoder": "keras_sfrl.encoders.backbones",
    "Classifier": "keras_sfrl.model.heads",
    "FairContrastiveModel": "keras_sfrl.model.fair_model",
    "ImageAugmenter": "keras_sfrl.augmenters",
    "ImageModel": "keras_sfrl.images.classifier",
    "Pixels": "keras_sfrl.encoders.scaling",
    "TableAugmenter": "keras_sfrl.augmenters",
    "VectorAugmenter": "keras_sfrl.augmenters",
    "VectorEncoding": "keras_sfrl.vectors.encoding",
    "VectorModel": "keras_sfrl.vectors.classifier",
    "TableEncoding": "keras_sfrl.tables.encoding",
    "TableModel": "keras_sfrl.tables.classifier",
}


def install() -> None:
    wrapt.register_post_import_hook(_on_keras, "keras")
    # Only Keras can tell whose the GPUs are, and it must before TensorFlow takes them.
    wrapt.register_post_import_hook(
        lambda _: importlib.import_module("keras"), "tensorflow"
    )


def _on_keras(keras: ModuleType) -> None:
    # Stand-ins, because one of these modules may be the one that is importing Keras.
    for name, module in _SAVED_CLASSES.items():
        stand_in = wrapt.lazy_import(module, name)
        keras.saving.get_custom_objects().setdefault(f"keras_sfrl>{name}", stand_in)
    if keras.backend.backend() != "tensorflow":
        wrapt.register_post_import_hook(_hide_gpus, "tensorflow")


def _hide_gpus(tf: ModuleType) -> None:
    """Leaves the GPUs to JAX or PyTorch when TensorFlow only feeds them data."""
    try:
        tf.config.set_visible_devices([], "GPU")
    except RuntimeError:
        warnings.warn(
            "TensorFlow already holds GPU memory that training cannot use. "
            "Import keras_sfrl before you make a tf.data.Dataset.",
            stacklevel=1,
        )
