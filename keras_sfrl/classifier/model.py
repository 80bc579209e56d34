"""A fitted classifier as one Keras model, which is what its file holds."""

import json
import os
import zipfile
from pathlib import Path
from typing import Any, NamedTuple, Self

import keras
import numpy as np
from keras import ops

from keras_sfrl._types import Matrix, Tensor
from keras_sfrl.backends.keras_internals import mark_as_called
from keras_sfrl.classifier.found_groups import FoundGroups
from keras_sfrl.export.servable import inference_network
from keras_sfrl.frames.classes import positive_index
from keras_sfrl.model.base import BaseModel
from keras_sfrl.model.fair_model import FairContrastiveModel
from keras_sfrl.model.saving import FORMAT_VERSION, require_known_format

_NARROW = 256


def batch_sizes(matrix: Matrix) -> tuple[int, ...]:
    """To predict in. They are few, because each is compiled anew."""
    if matrix.ndim > 2:
        return 4, 32
    return (16, 256, 4096) if matrix.shape[1] <= _NARROW else (16, 512)


def padded(batch: np.ndarray, rows: int) -> np.ndarray:
    return np.pad(batch, [(0, rows - len(batch))] + [(0, 0)] * (batch.ndim - 1))


class Outputs(NamedTuple):
    logits: np.ndarray
    features: np.ndarray
    memberships: np.ndarray


class ClassifierModel(BaseModel):
    """Takes a `Reader`'s matrix, and gives `Outputs`. Its logits are not balanced.

    Args:
        network: its encoder starts with the reader's `encoding`, if there is one.
        facts: all else that the classifier knows, as JSON's types.
        has_linear: whether a linear model of that encoding adds to the logits.
        found_groups: they read that encoding or, if there is none, the features.
    """

    def __init__(
        self,
        network: FairContrastiveModel,
        facts: dict[str, Any],
        has_linear: bool = False,
        found_groups: FoundGroups | None = None,
        **kwargs: Any,
    ) -> None:
        kwargs["dtype"] = "float32"
        super().__init__(**kwargs)
        self.network = network
        self._facts = json.dumps(facts)  # As text, which Keras leaves alone.
        self.scale = self.add_weight(
            shape=(), initializer="ones", trainable=False, name="scale"
        )
        self.found_groups = found_groups
        self.linear = None
        if has_linear:
            self.linear = keras.layers.Dense(network.num_classes, dtype="float32")
            self.linear.build((None, self.encoding.width))
        self.built = True
        mark_as_called(self)

    def weighted(self, scale: float, linear: list[np.ndarray] | None) -> Self:
        self.scale.assign(scale)
        if self.linear is not None:
            self.linear.set_weights(linear)
        return self

    @property
    def facts(self) -> dict[str, Any]:
        return json.loads(self._facts)

    def update_facts(self, **facts: Any) -> None:
        self._facts = json.dumps(self.facts | facts)

    @property
    def encoding(self) -> keras.Layer:
        return self.network.encoder.layers[0]

    @property
    def has_encoding(self) -> bool:
        return True

    def call(self, inputs: Tensor) -> tuple[Tensor, ...]:
        logits, features = self._outputs(inputs, self.scale)
        if self.found_groups is None:
            return logits, features, ops.ones_like(logits[:, :1])
        return logits, features, self._memberships(inputs, features)

    def _outputs(self, inputs: Tensor, scale: Tensor) -> tuple[Tensor, Tensor]:
        features = self.network.networks.features(inputs)
        logits = ops.multiply(self.network.head(features), scale)
        if self.linear is not None:
            logits += self.linear(self.encoding(inputs))
        return logits, features

    def _memberships(self, inputs: Tensor, features: Tensor) -> Tensor:
        assert self.found_groups is not None
        vectors = self.encoding(inputs) if self.has_encoding else features
        return self.found_groups(vectors)

    def run(self, matrix: Matrix, *outputs: str) -> list[np.ndarray]:
        """Those of the `Outputs`, for any number of rows."""
        results, sizes = [], batch_sizes(matrix)
        for start in range(0, max(1, len(matrix)), sizes[-1]):
            batch = matrix[start : start + sizes[-1]]
            size = next(size for size in sizes if size >= len(batch))
            every = Outputs(*self.predict_on_batch(padded(batch, size)))
            results.append([getattr(every, name)[: len(batch)] for name in outputs])
        return [np.concatenate(parts) for parts in zip(*results, strict=True)]

    def grouped_by(self, batch: np.ndarray) -> np.ndarray:
        """The vectors that the found groups read."""
        if self.has_encoding:
            size = batch_sizes(batch)[-1]
            parts = np.split(batch, range(size, len(batch), size))
            return np.concatenate(
                [ops.convert_to_numpy(self.encoding(p)) for p in parts]
            )
        return self.run(batch, "features")[0]

    def logits_and_vectors(self, batch: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Through what training has compiled, where `run` would compile anew."""
        features = self.network.embed(batch, batch_sizes(batch)[-1])
        vectors = self.grouped_by(batch) if self.has_encoding else features
        kernel, bias = self.network.head.get_weights()
        logits = float(self.scale.numpy()) * (features.astype(float) @ kernel + bias)
        if self.linear is not None:
            kernel, bias = self.linear.get_weights()
            logits += vectors @ kernel + bias
        return logits, vectors

    def for_serving(self, shifts: np.ndarray | None) -> keras.Model:
        """`shifts` are a `Trade`'s. With none, it holds nothing of the found groups."""
        inputs, matrix = self._served_inputs()
        logits, features = self._outputs(matrix, float(self.scale.numpy()))
        if shifts is not None:
            shift = keras.layers.Dense(shifts.shape[1], use_bias=False, dtype="float32")
            logits += shift(self._memberships(matrix, features))
            shift.set_weights([shifts])
        return inference_network(inputs, logits, features)

    def _served_inputs(self) -> tuple[Tensor, Tensor]:
        """What an export's network takes, and the `Reader`'s matrix of that."""
        inputs = self.network.inference_parts().inputs
        return inputs, inputs

    def get_config(self) -> dict[str, Any]:
        return {
            **keras.Layer.get_config(self),
            "network": keras.saving.serialize_keras_object(self.network),
            "facts": self._facts,
            "has_linear": self.linear is not None,
            "found_groups": self.found_groups and self.found_groups.shapes,
            "format_version": FORMAT_VERSION,
        }

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Self:
        config = dict(config)
        require_known_format(version := config.pop("format_version"))
        network = keras.saving.deserialize_keras_object(config.pop("network"))
        facts = json.loads(config.pop("facts"))
        shapes = config.pop("found_groups", None)  # Formats 1 to 3 have none.
        found = shapes and FoundGroups(shapes)
        return cls(network, _migrated(facts, version), found_groups=found, **config)


def _migrated(facts: dict[str, Any], version: int) -> dict[str, Any]:
    settings, classes = facts.get("settings", {}), facts["classes"]
    if version < 2:  # It was trained with these values, which had no names.
        settings = {"supervision": 0.0, "epsilon": 1e-7, "blend": 0.0} | settings
    is_reversed = positive_index(classes, None) == 0
    if version < 3 and is_reversed and settings.get("positive") is None:
        settings["positive"] = classes[1]  # Letter case decided which was last.
    return facts | {"settings": settings}


def load_model(path: str | os.PathLike, custom_objects: Any = None) -> keras.Model:
    if not Path(path).is_file():
        raise FileNotFoundError(f"There is no file {path}.")
    if Path(path).suffix != ".keras" or not zipfile.is_zipfile(path):
        raise ValueError(f"{path} is not a .keras model, or it is damaged.")
    return keras.saving.load_model(path, custom_objects, compile=False)
