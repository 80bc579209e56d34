"""What the file of a `FairContrastiveModel` holds, and how older files are read."""

from typing import Any, Self

import keras

from keras_sfrl.encoders import freezing

FORMAT_VERSION = 5
_LAYERS = ("encoder", "augmenter", "projector")
_SINCE_FORMAT_5 = ("augment_labeled", "repeat_unusual", "average_weights")
_SETTINGS = (
    "num_classes",
    "top_k",
    "temperature",
    "head_steps",
    "weighting",
    "gradients",
    "seed",
    "supervision",
    "whole_labeled_set",
    *_SINCE_FORMAT_5,
)


class Saves(keras.Model):
    """The model's side of Keras's saving."""

    @property
    def settings(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _SETTINGS}

    def save_own_variables(self, store: Any) -> None:
        self.progress.save(self, store)
        self.origin.save(store)

    def load_own_variables(self, store: Any) -> None:
        if self.compiled and not self.optimizer.built:
            self.optimizer.build()  # Or Keras would skip the optimizers' state.
        self.progress.load(self, store)
        self.origin.load(store)
        self.retrace_if_changed()

    def get_config(self) -> dict[str, Any]:
        layers = {name: getattr(self, name) for name in _LAYERS}
        return {
            **keras.Layer.get_config(self),
            **keras.saving.serialize_keras_object(layers),
            **self.settings,
            "format_version": FORMAT_VERSION,
        }

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Self:
        config = dict(config)
        require_known_format(version := config.pop("format_version"))
        if version == 1:  # It goes on training as it was trained.
            config["supervision"] = 0.0
        if version < 5:
            config |= dict.fromkeys(_SINCE_FORMAT_5, False)
        for name in _LAYERS:
            config[name] = keras.saving.deserialize_keras_object(
                config[name], custom_objects
            )
        return cls(**config)

    def get_build_config(self) -> dict[str, Any] | None:
        config = super().get_build_config()
        dtypes, flags = list(self._input_dtypes), freezing.flags_of(self.encoder)
        return config and {**config, "input_dtypes": dtypes, "trainable": flags}

    def build_from_config(self, config: dict[str, Any]) -> None:
        self._build_for(config["input_shape"], config["input_dtypes"])
        freezing.restore(self.encoder, config.get("trainable"))

    def get_compile_config(self) -> dict[str, Any]:
        config = super().get_compile_config()
        if not config:
            return config
        pair = config["optimizer"]["config"]
        return {
            **config,
            "optimizer": pair["encoder"],
            "head_optimizer": pair["head"],
            "jit_compile": self._jit_request,  # "auto" depends on the device.
            "auto_scale_loss": False,  # The saved optimizer has its scaler already.
        }

    def compile_from_config(self, config: dict[str, Any]) -> None:
        self.compile(**keras.saving.deserialize_keras_object(config))
        if self.built:
            self.optimizer.build()


def require_known_format(version: int) -> None:
    if version > FORMAT_VERSION:
        raise ValueError(
            f"This model has format version {version}, and this release reads up "
            f"to {FORMAT_VERSION}. Upgrade keras-sfrl."
        )
