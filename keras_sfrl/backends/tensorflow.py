"""The TensorFlow back end."""

import contextlib
import logging
from collections.abc import Callable, Iterator, Sequence

import keras
import tensorflow as tf

from keras_sfrl._types import Nested, Tensor
from keras_sfrl.backends import tensorflow_devices as replicas
from keras_sfrl.backends.devices import exchange, keras_own, process, whole_batches
from keras_sfrl.backends.tensorflow_devices import (
    devices,
    gather,
    random_state,
    scope,
    spread,
)
from keras_sfrl.backends.tensorflow_recomputation import differentiated, recomputed
from keras_sfrl.backends.tensorflow_xla import compiles_exactly, exact_max_pooling

__all__ = [
    "compiles_exactly",
    "devices",
    "exchange",
    "gather",
    "process",
    "random_state",
    "recomputed",
    "scope",
    "spread",
    "whole_batches",
]

Variables = Sequence[keras.Variable]
_ZERO = tf.UnconnectedGradients.ZERO


class Derivatives:
    def __init__(
        self,
        function: Callable[[], tuple],
        weights: Variables,
        direction: Sequence = (),
    ) -> None:
        self._sources = [weight.value for weight in weights]
        self._tape = tf.GradientTape(persistent=True, watch_accessed_variables=False)
        with self._tape, differentiated():
            self._tape.watch(self._sources)
            self.outputs = function()
        if direction:
            own = self._push_forward(list(direction))
            (self.tangent,) = replicas.mean_of_replicas([own])

    def _gradients(self, outputs: Nested, count: int, cotangents: Nested) -> list:
        sources = self._sources[:count]
        gradients = self._tape.gradient(outputs, sources, cotangents, _ZERO)
        # An embedding's gradient arrives as sparse slices.
        return [tf.convert_to_tensor(gradient) for gradient in gradients]

    def pull_back(self, *cotangents: Tensor) -> list[Tensor]:
        own = self._gradients(self.outputs, len(self._sources), cotangents)
        return replicas.mean_of_replicas(own)

    def _push_forward(self, direction: list[Tensor]) -> Tensor:
        # The backward pass is linear in its cotangent, so its own backward pass is
        # the tangent pass. A graph never runs the first of the two.
        cotangent = tf.zeros_like(self.outputs[0])
        if tf.executing_eagerly():
            with tf.GradientTape(watch_accessed_variables=False) as tape:
                tape.watch(cotangent)
                pulled = self._gradients(self.outputs[0], len(direction), cotangent)
            return tape.gradient(pulled, cotangent, direction, _ZERO)
        with exact_max_pooling():
            pulled = self._gradients(self.outputs[0], len(direction), cotangent)
        (tangent,) = tf.gradients(
            pulled, cotangent, direction, unconnected_gradients=_ZERO
        )
        return tangent

    def jacobian(self, count: int, chunk_size: int, reduce: Callable) -> list[Tensor]:
        size = tf.shape(self.outputs[0])[0]

        def chunk(start: Tensor) -> list[Tensor]:
            # XLA needs chunks of one size, so the last repeats its final row.
            rows = tf.minimum(start + tf.range(chunk_size), size - 1)
            with self._tape:
                entries = tf.gather(self.outputs[0], rows)
            gradients = self._tape.jacobian(
                entries,
                self._sources[:count],
                unconnected_gradients=_ZERO,
                experimental_use_pfor=not tf.executing_eagerly(),
            )
            return reduce(gradients)

        shapes = [tf.zeros([1, *s.shape], s.dtype) for s in self._sources[:count]]
        chunks = tf.map_fn(
            chunk,
            tf.range(0, size, chunk_size),
            fn_output_signature=[part.dtype for part in reduce(shapes)],
            parallel_iterations=1,
        )
        return [tf.reshape(part, [-1, *part.shape[2:]])[:size] for part in chunks]


class Snapshot:
    def __init__(self, variables: Variables) -> None:
        self._values = {id(v): replicas.own_copy(v).read_value() for v in variables}

    def restore_if(self, condition: Tensor, variables: Variables) -> None:
        copies = {id(variable): replicas.own_copy(variable) for variable in variables}

        def restore() -> None:
            for key, copy in copies.items():
                copy.assign(self._values[key])

        tf.cond(tf.convert_to_tensor(condition), restore, lambda: None)


def all_finite(variables: Variables) -> Tensor:
    sums = [tf.reduce_sum(tf.cast(v.value, "float32")) for v in variables]
    return tf.math.is_finite(tf.add_n(sums))


def apply_gradients(
    optimizer: keras.Optimizer, gradients: list[Tensor], weights: Variables
) -> None:
    optimizer.apply(replicas.counted_once(gradients), weights)


def run_step(model: keras.Model, step: Callable, data: Nested) -> dict:
    return step(data)


def make_train_function(model: keras.Model, keras_function: Callable) -> Callable:
    keras_function = replicas.with_replicated_layers(model, keras_function)
    if model.steps_per_execution > 1:
        return keras_function
    # Keras 3.15 reads inside the graph, which runs part of a step as a stream ends.
    return lambda batches: keras_function(iter([next(batches)]))


make_test_function = make_predict_function = keras_own


def make_function(
    model: keras.Model, function: Callable, variables: Variables, spreads: bool = False
) -> Callable:
    function = replicas.on_all_devices(model, function, spreads)
    if not model.run_eagerly:
        function = tf.function(function, jit_compile=model.jit_compile, autograph=False)
    return lambda *arrays: function(
        *tf.nest.map_structure(tf.convert_to_tensor, arrays)
    )


@contextlib.contextmanager
def many_models() -> Iterator[None]:
    """TensorFlow takes the first traces of many models for retraces of one."""

    def is_news(record: logging.LogRecord) -> bool:
        return "triggered tf.function retracing" not in record.getMessage()

    tf.get_logger().addFilter(is_news)
    try:
        yield
    finally:
        tf.get_logger().removeFilter(is_news)


def device_name() -> str:
    gpus = tf.config.list_logical_devices("GPU")
    return gpus[0].name.removeprefix("/device:") if gpus else "CPU"
