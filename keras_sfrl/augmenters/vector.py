"""Views of embeddings, such as those of texts or images."""

from typing import Any

import keras
from keras import ops

from keras_sfrl import checks
from keras_sfrl._types import Tensor
from keras_sfrl.augmenters.donors import donor_distance


@keras.saving.register_keras_serializable(package="keras_sfrl")
class VectorAugmenter(keras.layers.Layer):
    """Moves each vector part of the way towards another one, and adds noise.

    The move stays among the directions in which the data vary. Both follow the batch's
    own spread, so the vectors' scale and origin do not matter. Outside training it
    returns its input.

    Args:
        mix: a view moves up to this share of the way to another row of the batch.
        noise: the deviation of Gaussian noise, as a share of each feature's own.
        seed: fixes the draws outside `fit`. Inside it, the model's seed does.
    """

    def __init__(
        self,
        mix: float = 0.3,
        noise: float = 0.5,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        kwargs["dtype"] = "float32"
        super().__init__(**kwargs)
        self.mix = checks.share("mix", mix)
        self.noise = checks.positive_number("noise", noise) if noise else 0.0
        self.seed = seed
        self.seed_generator = keras.random.SeedGenerator(seed)

    def build(self, input_shape: tuple) -> None:
        if len(input_shape) != 2 or not isinstance(input_shape[-1], int):
            raise ValueError(
                f"Vectors must be of shape (batch, features). Received: {input_shape}"
            )

    def call(self, vectors: Tensor, training: bool = False) -> Tensor:
        if not training:
            return vectors
        vectors, rows = ops.cast(vectors, "float32"), ops.shape(vectors)[0]
        draws = keras.random.uniform((rows, 2), 0, 1, "float32", self.seed_generator)
        distance = donor_distance(draws[:, 0], rows)
        others = ops.take(vectors, (ops.arange(rows) + distance) % rows, axis=0)
        noise = keras.random.normal(
            ops.shape(vectors), 0, self.noise, "float32", self.seed_generator
        )
        moved = vectors + self.mix * draws[:, 1:] * (others - vectors)
        return moved + noise * ops.std(vectors, axis=0)

    def compute_output_shape(self, input_shape: tuple) -> tuple:
        return input_shape

    def get_config(self) -> dict[str, Any]:
        settings = {"mix": self.mix, "noise": self.noise, "seed": self.seed}
        return super().get_config() | settings
