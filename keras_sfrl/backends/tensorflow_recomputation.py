"""Recomputation on TensorFlow, whose own `recompute_grad` has no second derivative."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar

import tensorflow as tf

from keras_sfrl._types import Nested, Tensor

_is_differentiated = ContextVar("is_differentiated", default=False)


@contextlib.contextmanager
def differentiated() -> Iterator[None]:
    """Only in here does `recomputed` act, so that no export holds its gradient."""
    token = _is_differentiated.set(True)
    try:
        yield
    finally:
        _is_differentiated.reset(token)


def recomputed(function: Callable, *arguments: Tensor) -> tuple[Tensor, Nested]:
    if not _is_differentiated.get():
        return function(*arguments)
    fixed = [tf.stop_gradient(argument) for argument in arguments]
    output, others = function(*fixed)
    shape, dtype = tf.shape(output), output.dtype

    def pull_back(inputs: Sequence[Tensor], cotangent: Tensor) -> list[Tensor]:
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(inputs)
            again, _ = function(*inputs)
        return tape.gradient(again, inputs, cotangent)

    def push_forward(*tangents: Tensor) -> Tensor:
        inputs, cotangent = _after(tangents[0], fixed), tf.zeros(shape, dtype)
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(cotangent)
            pulled = pull_back(inputs, cotangent)
        return tape.gradient(pulled, cotangent, list(tangents))

    @tf.custom_gradient
    def backward(cotangent: Tensor) -> tuple[list[Tensor], Callable]:
        cotangent = tf.stop_gradient(cotangent)
        return pull_back(_after(cotangent, fixed), cotangent), push_forward

    @tf.custom_gradient
    def forward(*_: Tensor) -> tuple[Tensor, Callable]:
        return tf.identity(output), backward

    return forward(*arguments), others


def _after(signal: Tensor, inputs: Sequence[Tensor]) -> list[Tensor]:
    """The same values, which no compiler can use before `signal` is there.

    It would otherwise merge the second forward pass with the first, and keep it all.
    """
    first, *others = inputs
    probe = tf.reshape(signal, [-1])[0]
    zero_unless_nan = tf.where(tf.math.is_nan(probe), probe, tf.zeros_like(probe))
    return [first + tf.cast(zero_unless_nan, first.dtype), *others]
