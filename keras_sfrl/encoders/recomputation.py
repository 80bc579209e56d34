"""Trades time for memory: a backward pass computes each block's activations again."""

import itertools
from collections.abc import Sequence

import keras
from keras import ops

from keras_sfrl._types import Tensor
from keras_sfrl.backends import backend


def recompute_between(model: keras.Model, joints: Sequence[keras.KerasTensor]) -> None:
    """Makes `model` keep, from its first joint to its last, only the joints.

    Its layers, weights and saved file stay as they are. Keras's `RematScope` will
    not do: it keeps the input of every layer, and has no tangent on TensorFlow.

    Args:
        joints: tensors through which all of the model's graph passes, in order. No
            layer between two of them may be random, or add a loss of its activations.
    """
    ends = itertools.pairwise([model.input, *joints, model.output])
    first, *blocks, last = (keras.Model(start, stop) for start, stop in ends)

    def call(inputs: Tensor, training: bool | None = None, mask: None = None) -> Tensor:
        x = first(inputs, training=training)
        for block in blocks:
            x = _recomputed(block, x, training)
        return last(x, training=training)

    model.call = call


def _recomputed(block: keras.Model, x: Tensor, training: bool | None) -> Tensor:
    """Batch statistics move once, however often the block runs."""
    statistics = block.non_trainable_variables
    before = [ops.convert_to_tensor(variable) for variable in statistics]

    def pure(x: Tensor, *weights: Tensor) -> tuple[Tensor, list[Tensor]]:
        return block.stateless_call(weights, before, x, training=training)

    weights = map(ops.convert_to_tensor, block.trainable_variables)
    output, after = backend.recomputed(pure, x, *weights)
    if training:
        for variable, value in zip(statistics, after, strict=True):
            variable.assign(value)
    return output
