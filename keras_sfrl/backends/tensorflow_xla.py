"""A repair for the derivatives of max pooling under TensorFlow's XLA."""

import contextlib
from collections.abc import Callable

import numpy as np
import tensorflow as tf

from keras_sfrl._types import Nested, Tensor

_EXACT_TANGENT = "KerasSfrlMaxPoolTangent"


def exact_max_pooling() -> contextlib.AbstractContextManager:
    """A context whose backward passes through max pooling differentiate exactly.

    XLA's own rule compares inputs at 16 bits, so it follows the wrong one of two
    close inputs, and the scores are silently off by a few percent.
    """
    rules = dict.fromkeys(["MaxPoolGrad", "MaxPool3DGrad"], _EXACT_TANGENT)
    return tf.compat.v1.get_default_graph().gradient_override_map(rules)


@tf.RegisterGradient(_EXACT_TANGENT)
def _tangent_at_maxima(op: tf.Operation, tangent: Tensor) -> tuple[None, None, Tensor]:
    inputs, pooled, _ = op.inputs
    window, strides = op.get_attr("ksize"), op.get_attr("strides")
    span = (tf.shape(pooled) - 1) * strides + 1
    missing = tf.maximum(span + window - 1 - tf.shape(inputs), 0)
    padding = tf.stack([missing // 2, missing - missing // 2], axis=1)
    inputs = tf.pad(inputs, padding, constant_values=inputs.dtype.min)
    tangent = tf.pad(tangent, padding)

    def at(tensor: Tensor, offset: tuple[int, ...]) -> Tensor:
        return tf.strided_slice(tensor, offset, span + offset, strides)

    first, *others = np.ndindex(*window)
    best, chosen = at(inputs, first), at(tangent, first)
    for offset in others:
        candidate = at(inputs, offset)
        chosen = tf.where(candidate > best, at(tangent, offset), chosen)
        best = tf.maximum(candidate, best)
    return None, None, tf.ensure_shape(chosen, pooled.shape)


def compiles_exactly(forward: Callable, inputs: Nested) -> bool:
    """`exact_max_pooling` does not reach into the bodies of loops and functions."""
    inputs = tf.nest.map_structure(tf.constant, inputs)
    graph = tf.function(forward, autograph=False).get_concrete_function(inputs).graph
    bodies = graph.as_graph_def().library.function
    return not any(n.op.startswith("MaxPool") for body in bodies for n in body.node_def)
