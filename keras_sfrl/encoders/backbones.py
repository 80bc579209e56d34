"""A pretrained network as an encoder."""

from collections.abc import Callable, Sequence
from difflib import get_close_matches
from typing import Any, Self

import keras
from keras import layers, tree

from keras_sfrl._types import Nested, Tensor
from keras_sfrl.encoders import freezing
from keras_sfrl.encoders.dense import mlp
from keras_sfrl.encoders.scaling import Pixels
from keras_sfrl.streams.pixels import ValueRange


@keras.saving.register_keras_serializable(package="keras_sfrl")
class BackboneEncoder(keras.Model):
    """Saves which of its layers are frozen."""

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "flags": freezing.flags_of(self)}

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Self:
        config = dict(config)
        flags = config.pop("flags")
        encoder = super().from_config(config, custom_objects)
        freezing.restore(encoder, flags)
        return encoder


def from_backbone(
    backbone: keras.Model,
    image_shape: tuple[int, int, int],
    *,
    preprocessing: Callable | None,
    trainable: bool | str = False,
    adapter: Sequence[int] = (256, 128),
    value_range: ValueRange = (0, 255),
    seed: int | None = None,
) -> keras.Model:
    """Puts preprocessing before a backbone, and pooling and an adapter after it.

    Args:
        backbone: from `keras.applications` with `include_top=False`, from KerasHub, or
            your own. Its feature maps or tokens are averaged.
        image_shape: the height, width and channels of your images. Gray ones are
            repeated to the backbone's channels.
        preprocessing: what the backbone was trained behind, for values from 0 to 255:
            its `preprocess_input`, or its KerasHub `ImageConverter`. None if it has
            none. It becomes part of the encoder.
        trainable: False freezes the backbone, and True fine-tunes it. A layer's name
            freezes the layers before that one. This changes `backbone` itself.
        adapter: the widths of an MLP on top. Empty for none.
        value_range: the values of black and white in your images.
        seed: fixes the adapter's initial weights.
    """
    _freeze(backbone, trainable)
    images = keras.Input(image_shape)
    x = Pixels(value_range, to=(0, 255))(images)
    layout = getattr(backbone, "input", None)
    if x.shape[-1] == 1 and layout is not None:
        x = keras.ops.repeat(x, tree.flatten(layout)[0].shape[-1] or 1, axis=-1)
    if preprocessing is not None:
        x = preprocessing(x)
    if isinstance(layout, dict) and len(layout) == 1:
        x = dict.fromkeys(layout, x)
    x = _pooled(backbone(x))
    if len(adapter):
        x = mlp(adapter, seed=seed, name="adapter")(x)
    return BackboneEncoder(images, x, name="encoder")


def _freeze(backbone: keras.Model, trainable: bool | str) -> None:
    frozen = []
    if isinstance(trainable, str):
        names = [layer.name for layer in backbone.layers]
        if trainable not in names:
            raise ValueError(
                f"The backbone has no layer {trainable!r}. "
                f"The nearest is {get_close_matches(trainable, names, 1, 0)[0]!r}."
            )
        frozen = backbone.layers[: names.index(trainable)]
    freezing.set_trainable(backbone, bool(trainable))
    for layer in frozen:
        layer.trainable = False


def _pooled(output: Nested) -> Tensor:
    first, *others = tree.flatten(output)
    if others:
        raise ValueError(
            "The backbone must have one output. Choose it, as in "
            f"`keras.Model(backbone.input, backbone.output[key])`. Received: {output}"
        )
    pooling = {3: layers.GlobalAveragePooling1D, 4: layers.GlobalAveragePooling2D}
    return pooling[first.ndim]()(first) if first.ndim in pooling else first
