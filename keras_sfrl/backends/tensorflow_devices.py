"""`tf.distribute.MirroredStrategy`.

Every replica gets the whole batch and runs the whole step, but for what goes through
`spread`. So all compute one and the same loss, and a derivative of it is the mean of
theirs, whether it comes from a replica's own rows or from the shared part.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar

import keras
import tensorflow as tf
from keras import ops, tree

from keras_sfrl._types import Nested, Tensor
from keras_sfrl.backends.devices import (
    Devices,
    require_no_keras_distribution,
    unsupported,
)
from keras_sfrl.backends.keras_internals import layers_of, losses_by_thread

_STRATEGIES = tf.distribute.MirroredStrategy, tf.distribute.OneDeviceStrategy
_SEED_STRIDE = 1_000_003
_spreads = ContextVar("spreads", default=True)


def devices(model: keras.Model) -> Devices:
    require_no_keras_distribution()
    strategy = model.distribute_strategy
    if not _has_strategy(model):
        return Devices()
    if not isinstance(strategy, _STRATEGIES):
        raise unsupported(type(strategy).__name__)
    for variable in model.variables + model.optimizer.variables:
        if not strategy.extended.variable_created_in_scope(variable.value):
            raise ValueError(
                "Make the encoder, the augmenter, the model and the optimizers inside "
                f"`strategy.scope()`. Made outside it: {variable.path}"
            )
    optimizers = [getattr(o, "inner_optimizer", o) for o in model.optimizer.optimizers]
    for option, is_set in {
        'gradients="jacobian"': model.gradients == "jacobian",
        "jit_compile=True": model.jit_compile,
        "steps_per_execution": model.steps_per_execution > 1,
        "gradient_accumulation_steps": any(
            optimizer.gradient_accumulation_steps for optimizer in optimizers
        ),
    }.items():
        if is_set and is_mirrored(model):
            raise ValueError(f"`{option}` does not work under MirroredStrategy.")
    return Devices(strategy.num_replicas_in_sync)


def scope(model: keras.Model) -> contextlib.AbstractContextManager:
    if _has_strategy(model) and not tf.distribute.has_strategy():
        return model.distribute_strategy.scope()
    return contextlib.nullcontext()


def _has_strategy(model: keras.Model) -> bool:
    is_current = model.distribute_strategy is tf.distribute.get_strategy()
    return tf.distribute.has_strategy() or not is_current


def is_mirrored(model: keras.Model) -> bool:
    return model.distribute_strategy.num_replicas_in_sync > 1


def _replica() -> tuple[int, int]:
    """Its index and their number. Outside `strategy.run`, that is 0 of 1."""
    context = tf.distribute.get_replica_context()
    if context is None or context.num_replicas_in_sync == 1:
        return 0, 1
    index = tf.get_static_value(context.replica_id_in_sync_group)
    return int(index), context.num_replicas_in_sync


def _summed(tensors: Nested) -> Nested:
    return tf.distribute.get_replica_context().all_reduce("SUM", tensors)


def spread(function: Callable, x: Nested) -> Tensor:
    index, replicas = _replica()
    if replicas == 1 or not _spreads.get():
        return function(x)
    rows = ops.shape(tree.flatten(x)[0])[0]
    share = -(-rows // replicas)
    # Past the end, the last row stands in, so that no replica's batch is empty.
    own = tf.minimum(index * share + tf.range(share), rows - 1)
    part = function(tree.map_structure(lambda whole: tf.gather(whole, own), x))
    # Unlike `all_gather`, a sum has derivatives of every order on every device.
    others = [[index * share, (replicas - index - 1) * share], [0, 0]]
    return _summed(tf.pad(part, others))[:rows]


def gather(rows: Nested) -> Nested:
    if _replica()[1] == 1:
        return rows

    def of_all(part: Tensor) -> Tensor:
        # GPUs exchange few types of integer.
        floats = part if part.dtype.is_floating else tf.cast(part, "float32")
        whole = tf.distribute.get_replica_context().all_gather(floats, axis=0)
        return tf.ensure_shape(tf.cast(whole, part.dtype), [None, *part.shape[1:]])

    return tree.map_structure(of_all, rows)


def mean_of_replicas(tensors: list[Tensor]) -> list[Tensor]:
    replicas = _replica()[1]
    return tensors if replicas == 1 else _summed([t / replicas for t in tensors])


def counted_once(gradients: list[Tensor]) -> list[Tensor]:
    """For an optimizer, which clips each replica's gradient and then sums them all."""
    # Not zeros: every replica's loss scaler must see an overflow.
    return [0 * gradient for gradient in gradients] if _replica()[0] else gradients


def own_copy(variable: keras.Variable) -> tf.Variable:
    """Assigning to a mirrored variable may need all replicas, which a `cond` cannot."""
    if not tf.distribute.has_strategy() or tf.distribute.in_cross_replica_context():
        return variable.value
    copies = tf.distribute.get_strategy().experimental_local_results(variable.value)
    return copies[_replica()[0]]


@contextlib.contextmanager
def random_state(
    seed: keras.random.SeedGenerator | None, of_rows: Sequence[keras.Variable]
) -> Iterator[None]:
    """Replicas would draw the same dropout mask, each for its own rows."""
    index = _replica()[0]
    copies = [own_copy(state) for state in of_rows if index]
    for state in copies:
        state.assign_add([index * _SEED_STRIDE, 0])
    yield
    for state in copies:
        state.assign_sub([index * _SEED_STRIDE, 0])


def with_replicated_layers(model: keras.Model, function: Callable) -> Callable:
    """While `function` runs, replicas share batch statistics, and not their penalties.

    Only then, since a model saved with `synchronized=True` opens on no other back end.
    """
    if not is_mirrored(model):
        return function
    layers = [x for part in model.networks.contrastive_layers for x in layers_of(part)]
    if any(map(_normalizes, layers)) and any(map(_makes_mask, layers)):
        raise ValueError(
            "Keras cannot synchronize batch normalization of masked inputs under "
            "MirroredStrategy. Use `LayerNormalization`, or DataParallel on JAX."
        )

    def replicated(*arguments: Nested) -> Nested:
        with contextlib.ExitStack() as undo:
            for layer in layers:
                changes = losses_by_thread()
                if _normalizes(layer):
                    changes["synchronized"] = True
                own = vars(layer)  # Keras's `__setattr__` is slow.
                undo.callback(own.update, {name: own[name] for name in changes})
                own.update(changes)
            return function(*arguments)

    return replicated


def _normalizes(layer: keras.Layer) -> bool:
    return isinstance(layer, keras.layers.BatchNormalization) and layer.trainable


def _makes_mask(layer: keras.Layer) -> bool:
    return isinstance(layer, keras.layers.Masking) or getattr(layer, "mask_zero", False)


def on_all_devices(model: keras.Model, function: Callable, spreads: bool) -> Callable:
    """Runs `function` on every replica, all of which come to the same result."""
    if not _has_strategy(model):
        return function
    strategy = model.distribute_strategy

    def replica(*arguments: Nested) -> Nested:
        _spreads.set(spreads)  # Each replica runs in a new thread.
        return function(*arguments)

    def run(*arguments: Nested) -> Nested:
        return strategy.experimental_local_results(strategy.run(replica, arguments))[0]

    return with_replicated_layers(model, run) if spreads else run
