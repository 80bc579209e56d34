"""The first layer of an encoder of images."""

from typing import Any

import keras
from keras import ops

from keras_sfrl._types import Tensor
from keras_sfrl.streams.pixels import ReadsPixels, ValueRange, checked_range


@keras.saving.register_keras_serializable(package="keras_sfrl")
class Pixels(ReadsPixels):
    """Maps images from `value_range` to `to`."""

    def __init__(
        self,
        value_range: ValueRange = (0, 255),
        to: ValueRange = (-1, 1),
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.value_range, self.to = checked_range(value_range), checked_range(to)

    def call(self, images: Tensor) -> Tensor:
        (black, white), (low, high) = self.value_range, self.to
        images = ops.cast(images, self.compute_dtype)
        return (images - black) * ((high - low) / (white - black)) + low

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"value_range": self.value_range, "to": self.to}
