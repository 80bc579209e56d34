"""Standardizes vectors, as a layer, so that it is saved and served with them."""

from collections.abc import Sequence
from typing import Any, Self

import keras
import numpy as np
from keras import ops

from keras_sfrl._types import Matrix, Tensor

# In deviations. A feature that hardly varied in training must not swamp the rest.
_FARTHEST = 10.0
_NUMBERS_AT_ONCE = 2**20


@keras.saving.register_keras_serializable(package="keras_sfrl")
class VectorEncoding(keras.layers.Layer):
    """
    Args:
        names: those of the features, if they came in a DataFrame.
    """

    def __init__(self, width: int, names: Sequence[str] = (), **kwargs: Any) -> None:
        super().__init__(**kwargs | {"dtype": "float32", "trainable": False})
        self.width, self.names = width, tuple(names)
        self.center = self.add_weight((width,), "zeros", trainable=False, name="center")
        self.factor = self.add_weight((width,), "ones", trainable=False, name="factor")
        self.built = True

    @classmethod
    def of(cls, vectors: Matrix, names: Sequence[str] = ()) -> Self:
        rows, width = vectors.shape
        origin, step = vectors[:1].astype(float), max(1, _NUMBERS_AT_ONCE // width)
        sums = np.zeros((2, width))
        for start in range(0, rows, step):
            offsets = vectors[start : start + step] - origin
            sums += offsets.sum(axis=0), np.square(offsets).sum(axis=0)
        mean, square = sums / rows
        deviation = np.sqrt(np.maximum(square - mean**2, 0))
        encoding = cls(width, names)
        factor = 1 / np.where(deviation > 1e-30, deviation, np.inf)
        encoding.set_weights([origin[0] + mean, factor])
        return encoding

    def call(self, vectors: Tensor) -> Tensor:
        standard = ops.subtract(vectors, self.center) * self.factor
        return ops.clip(standard, -_FARTHEST, _FARTHEST)

    def compute_output_shape(self, input_shape: tuple) -> tuple:
        return input_shape

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"width": self.width, "names": list(self.names)}
