"""Encoders of images, to train from scratch."""

from collections.abc import Sequence

import keras
from keras import layers

from keras_sfrl._types import Tensor
from keras_sfrl.encoders.recomputation import recompute_between
from keras_sfrl.encoders.scaling import Pixels
from keras_sfrl.encoders.seeding import Initializers, initializers
from keras_sfrl.streams.pixels import ValueRange

Steps = Sequence[tuple[int, int, int]]  # Each convolution's width, size and stride.


def conv_net(
    filters: Sequence[int] = (16, 32, 64),
    *,
    value_range: ValueRange = (0, 255),
    seed: int | None = None,
) -> keras.Sequential:
    """A small network that trains on a CPU, for images of about 28 to 64 pixels.

    The representation is the last feature map, flattened. So shallow a network sees
    only patches, and pooling them would leave it with textures and no shapes.

    Args:
        filters: the width of each block: a 3×3 convolution of stride 2, batch
            normalization and a ReLU. Add a block for each doubling of the image's side.
        value_range: the values of black and white in the images.
        seed: fixes the initial weights.
    """
    if len(filters) == 0:
        raise ValueError(f"`filters` must name at least one block. Received: {filters}")
    stack, starts = [Pixels(value_range)], _initializers(seed)
    for width in filters:
        stack += [*_convolution(width, 3, 2, starts), layers.ReLU()]
    return keras.Sequential([*stack, layers.Flatten()], name="conv_net")


def resnet50(
    *,
    small_stem: bool = True,
    channels: int = 3,
    value_range: ValueRange = (0, 255),
    seed: int | None = None,
    recompute: bool = False,
) -> keras.Model:
    """The paper's encoder, with 2,048 outputs. It needs a GPU.

    Args:
        small_stem: starts with one 3×3 convolution, for images of up to about 64
            pixels. False is ImageNet's stem, which shrinks them fourfold.
        channels: 3 for color images, 1 for gray ones.
        value_range, seed: as in `conv_net`.
        recompute: trains in a fraction of the memory, and more slowly, by computing
            each block's activations again when they are needed. Scores and updates
            are the same. A saved model does not keep this setting.
    """
    blocks = [
        [(width, 1, 1), (width, 3, stride), (4 * width, 1, 1)]
        for width, stride in _blocks((3, 4, 6, 3))
    ]
    return _resnet(
        "resnet50", blocks, small_stem, channels, value_range, seed, recompute
    )


def resnet18(
    *,
    small_stem: bool = True,
    channels: int = 3,
    value_range: ValueRange = (0, 255),
    seed: int | None = None,
    recompute: bool = False,
) -> keras.Model:
    """As `resnet50`, with 512 outputs and under half the work."""
    blocks = [
        [(width, 3, stride), (width, 3, 1)] for width, stride in _blocks((2, 2, 2, 2))
    ]
    return _resnet(
        "resnet18", blocks, small_stem, channels, value_range, seed, recompute
    )


def _resnet(
    name: str,
    blocks: Sequence[Steps],
    small_stem: bool,
    channels: int,
    value_range: ValueRange,
    seed: int | None,
    recompute: bool,
) -> keras.Model:
    images, starts = keras.Input((None, None, channels)), _initializers(seed)
    joints = [_stem(Pixels(value_range)(images), small_stem, starts)]
    for steps in blocks:
        joints.append(_residual(joints[-1], steps, starts))
    model = keras.Model(images, layers.GlobalAveragePooling2D()(joints[-1]), name=name)
    if recompute:
        recompute_between(model, joints)
    return model


def _initializers(seed: int | None) -> Initializers:
    return initializers(keras.initializers.HeUniform, seed)


def _convolution(
    width: int, size: int, stride: int, starts: Initializers
) -> tuple[keras.Layer, keras.Layer]:
    convolution = layers.Conv2D(
        width, size, stride, "same", use_bias=False, kernel_initializer=next(starts)
    )
    # Labeled rows use the moving statistics, which Keras's 0.99 would leave far behind.
    return convolution, layers.BatchNormalization(momentum=0.9)


def _convolve(
    x: Tensor, width: int, size: int, stride: int, starts: Initializers
) -> Tensor:
    convolve, normalize = _convolution(width, size, stride, starts)
    return normalize(convolve(x))


def _stem(x: Tensor, is_small: bool, starts: Initializers) -> Tensor:
    if is_small:
        return layers.ReLU()(_convolve(x, 64, 3, 1, starts))
    x = layers.ReLU()(_convolve(x, 64, 7, 2, starts))
    return layers.MaxPooling2D(3, 2, "same")(x)


def _blocks(counts: Sequence[int]) -> list[tuple[int, int]]:
    """The width and stride of each, given how many each stage has."""
    return [
        (64 * 2**stage, 2 if stage and not block else 1)
        for stage, count in enumerate(counts)
        for block in range(count)
    ]


def _residual(x: Tensor, steps: Steps, starts: Initializers) -> Tensor:
    branch = _convolve(x, *steps[0], starts)
    for step in steps[1:]:
        branch = _convolve(layers.ReLU()(branch), *step, starts)
    width, stride = steps[-1][0], max(stride for _, _, stride in steps)
    if (x.shape[-1], stride) != (width, 1):
        x = _convolve(x, width, 1, stride, starts)
    return layers.ReLU()(layers.Add()([x, branch]))
