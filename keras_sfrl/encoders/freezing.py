"""Keeps frozen layers frozen in a saved model. KerasHub's backbones would thaw."""

import keras

from keras_sfrl.backends.keras_internals import layers_of

Flags = list[list]


def flags_of(model: keras.Layer) -> Flags | None:
    """Each layer's type and whether it is trainable, unless all are."""
    flags = [[type(layer).__name__, layer.trainable] for layer in layers_of(model)]
    return None if all(trainable for _, trainable in flags) else flags


def set_trainable(layer: keras.Layer, trainable: bool) -> None:
    """And all within it. TensorFlow would skip an assignment of the same value."""
    layer.trainable = not trainable
    layer.trainable = trainable


def restore(model: keras.Layer, flags: Flags | None) -> None:
    layers = layers_of(model)  # Each comes before those within it.
    if flags and [kind for kind, _ in flags] == [type(x).__name__ for x in layers]:
        for layer, (_, trainable) in zip(layers, flags, strict=True):
            if layer.trainable != trainable:
                layer.trainable = trainable
        return
    # With no flags to go by, a frozen model of trainable layers is one that thawed.
    for layer in layers:
        if not layer.trainable and all(x.trainable for x in layers_of(layer)[1:]):
            set_trainable(layer, False)
