"""The encoder of rows of numbers."""

from collections.abc import Sequence

import keras

from keras_sfrl.encoders.seeding import initializers


def mlp(
    units: Sequence[int] = (256, 256, 128),
    *,
    dropout: float = 0.0,
    seed: int | None = None,
    name: str | None = None,
) -> keras.Sequential:
    """A multilayer perceptron, for rows of numbers.

    Args:
        units: the width of each layer. All but the last are followed by a ReLU, and
            the last is the size of the representation.
        dropout: the rate of dropout after each ReLU.
        seed: fixes the initial weights.
        name: the model's name.

    >>> mlp((32, 8))(keras.ops.ones((5, 3))).shape[1]
    8
    """
    if len(units) == 0:
        raise ValueError(f"`units` must name at least one layer. Received: {units}")
    starts = initializers(keras.initializers.GlorotUniform, seed)

    def dense(width: int, activation: str | None) -> keras.Layer:
        return keras.layers.Dense(width, activation, kernel_initializer=next(starts))

    layers = []
    for width in units[:-1]:
        layers.append(dense(width, "relu"))
        if dropout:
            layers.append(keras.layers.Dropout(dropout))
    return keras.Sequential([*layers, dense(units[-1], None)], name=name)
