"""When TensorFlow should use XLA, and a repair for XLA's max pooling."""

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


def resolve_jit_compile(
    requested: bool | str, forward: Callable, inputs: Nested
) -> bool:
    """Whether to use XLA, judged by the operations that `forward(inputs)` runs."""
    if not requested:
        return False
    inputs = tf.nest.map_structure(tf.constant, inputs)
    traced = tf.function(forward, jit_compile=True, autograph=False)
    graph = traced.get_concrete_function(inputs).graph.as_graph_def()
    nested = {node.op for part in graph.library.function for node in part.node_def}
    operations = nested | {node.op for node in graph.node}

    if any(name.startswith("MaxPool") for name in nested):
        if requested == "auto":
            return False
        raise ValueError(
            "XLA gives wrong scores for max pooling inside a loop or a nested "
            'tf.function. Pass jit_compile="auto" or False. Received: jit_compile=True'
        )
    if requested != "auto":
        return True
    on_cpu = not tf.config.list_logical_devices("GPU")
    if on_cpu and any("Conv" in name or "While" in name for name in operations):
        return False  # TensorFlow's own kernels are faster there.
    try:
        traced.experimental_get_compiler_ir(inputs)(stage="hlo")
    except (ValueError, tf.errors.OpError):
        return False  # An operation that XLA lacks.
    return True
