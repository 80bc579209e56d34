"""The JAX back end. Inside a trace, a `StatelessScope` stands in for assignment."""

import contextlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any

import jax
import jax.numpy as jnp
import keras

from keras_sfrl._types import Nested, Tensor
from keras_sfrl.backends import jax_xla
from keras_sfrl.backends.devices import gather
from keras_sfrl.backends.jax_devices import (
    devices,
    exchange,
    on_all_devices,
    process,
    scope,
    split,
    spread,
    whole_batches,
)
from keras_sfrl.backends.jax_xla import many_models

__all__ = [
    "devices",
    "exchange",
    "gather",
    "many_models",
    "process",
    "scope",
    "spread",
    "whole_batches",
]

Variables = Sequence[keras.Variable]
_MOST_UNROLLED_CHUNKS = 64

# Keras's scopes do not inherit from each other, so ours pass their values down.
_scope_values: ContextVar[dict[int, Tensor]] = ContextVar("scope_values")


@contextlib.contextmanager
def _holding(variables: Variables, values: Sequence[Tensor]) -> Iterator[dict]:
    """Gives `variables` these values, and yields all values by their variable's id."""
    held = keras.StatelessScope(collect_losses=True)
    held.state_mapping.update(_scope_values.get({}))
    held.state_mapping.update(zip(map(id, variables), values, strict=True))
    token = _scope_values.set(held.state_mapping)
    try:
        with held:
            yield held.state_mapping
    finally:
        _scope_values.reset(token)


def _read(variables: Variables) -> list[Tensor]:
    return [variable.value for variable in variables]


def _write(variables: Variables, values: Sequence[Tensor]) -> None:
    for variable, value in zip(variables, values, strict=True):
        variable.assign(value)


class Derivatives:
    def __init__(
        self,
        function: Callable[[], tuple],
        weights: Variables,
        direction: Sequence = (),
    ) -> None:
        def pure(values: list[Tensor]) -> tuple[tuple, dict[int, Tensor]]:
            with _holding(weights, values) as current:
                before = dict(current)
                outputs = function()
            moved = {key: v for key, v in current.items() if v is not before.get(key)}
            return outputs, moved

        self._values = _read(weights)
        self.outputs, self._linear, moved = jax.linearize(
            pure, self._values, has_aux=True
        )
        _scope_values.get().update(moved)
        if direction:
            fixed = map(jnp.zeros_like, self._values[len(direction) :])
            self.tangent = self._linear([*direction, *fixed])[0]

    def pull_back(self, *cotangents: Tensor) -> list[Tensor]:
        return jax.linear_transpose(self._linear, self._values)(cotangents)[0]

    def jacobian(self, count: int, chunk_size: int, reduce: Callable) -> list[Tensor]:
        first, *others = self.outputs

        def row(index: Tensor) -> list[Tensor]:
            chosen = jax.nn.one_hot(index, len(first), dtype=first.dtype)
            return self.pull_back(chosen, *map(jnp.zeros_like, others))[:count]

        def chunk(start: Tensor, _: None) -> tuple[Tensor, list[Tensor]]:
            rows = reduce(jax.vmap(row)(start + jnp.arange(chunk_size)))
            return jax.lax.optimization_barrier((start + chunk_size, rows))

        # On a CPU, XLA runs convolutions inside a loop some forty times slower.
        length = -(-len(first) // chunk_size)
        unroll = (
            jax.default_backend() == "cpu"
            and length <= _MOST_UNROLLED_CHUNKS
            and "conv_general" in str(jax.make_jaxpr(row)(0))
        )
        # An eager `scan` would be compiled, and without the options of `jax_xla`.
        with jax.disable_jit(not isinstance(first, jax.core.Tracer)):
            _, chunks = jax.lax.scan(chunk, 0, length=length, unroll=unroll)
        return [part.reshape(-1, *part.shape[2:])[: len(first)] for part in chunks]


def recomputed(function: Callable, *arguments: Tensor) -> tuple[Tensor, Nested]:
    return jax.checkpoint(function)(*arguments)


class Snapshot:
    def __init__(self, variables: Variables) -> None:
        self._values = {id(variable): variable.value for variable in variables}

    def restore_if(self, condition: Tensor, variables: Variables) -> None:
        for v in variables:
            v.assign(jnp.where(condition, self._values[id(v)], v.value))


def all_finite(variables: Variables) -> Tensor:
    return jnp.isfinite(sum(jnp.sum(v, dtype="float32") for v in _read(variables)))


def apply_gradients(
    optimizer: keras.Optimizer, gradients: list[Tensor], weights: Variables
) -> None:
    # A loss scaler's `apply` assigns inside `cond`, which would leak tracers.
    values, slots = optimizer.stateless_apply(
        _read(optimizer.variables), gradients, _read(weights)
    )
    _write([*weights, *optimizer.variables], [*values, *slots])


def run_step(
    model: keras.Model, step: Callable, state: tuple, data: Nested
) -> tuple[dict, tuple]:
    groups = [model.trainable_variables, model.non_trainable_variables]
    if len(state) == 4:  # Evaluation leaves the optimizer out.
        groups.append(model.optimizer.variables)
    groups.append(model.metrics_variables)
    with _holding([v for group in groups for v in group], jax.tree.leaves(state)):
        return step(data), tuple(_read(group) for group in groups)


def _compiled(
    model: keras.Model, function: Callable, spreads: bool, donate: tuple = ()
) -> Callable:
    if model.run_eagerly or not model.jit_compile:
        return function
    return jax_xla.jit(on_all_devices(function) if spreads else function, donate)


def make_train_function(model: keras.Model, keras_function: Callable) -> Callable:
    """Replaces Keras's function, which cannot be given compiler options."""
    step = _compiled(model, model.train_step, spreads=True, donate=(0,))

    def train_function(state: tuple, batches: Iterator) -> tuple[dict, tuple]:
        # Read first: an error in the data must not strand a state that was donated.
        taken = list(itertools.islice(batches, model.steps_per_execution))
        if not taken:
            raise StopIteration
        for batch in taken:
            logs, state = step(state, batch)
        return logs, state

    return train_function


def _inference(model: keras.Model, step: Callable, donate: tuple = ()) -> Callable:
    def on_batch(state: tuple, batch: Nested) -> tuple:
        return step(state, split(batch))

    # Each process works alone, as it may have been given other rows than the rest.
    return _compiled(model, on_batch, jax.process_count() == 1, donate)


def make_test_function(model: keras.Model, keras_function: Callable) -> Callable:
    if model.steps_per_execution > 1:
        return keras_function
    step = _inference(model, model.test_step, donate=(0,))
    return lambda state, batches: step(state, next(batches))


def make_predict_function(model: keras.Model, keras_function: Callable) -> Callable:
    if model.steps_per_execution > 1:
        return keras_function
    step = _inference(model, model.predict_step)

    def predict_function(state: tuple, batches: Iterator) -> tuple:
        outputs, non_trainable = step(state, next(batches))
        return outputs, (state[0], non_trainable)

    return predict_function


def make_function(
    model: keras.Model, function: Callable, variables: Variables, spreads: bool = False
) -> Callable:
    def pure(values: list[Tensor], arguments: tuple) -> tuple[Any, dict[int, Tensor]]:
        with _holding(variables, values):
            result, after = function(*arguments), enumerate(_read(variables))
        return result, {i: value for i, value in after if value is not values[i]}

    run = _compiled(model, pure, spreads)

    def stateful(*arguments: Nested) -> Any:
        result, changed = run(_read(variables), arguments)
        for index, value in changed.items():
            variables[index].assign(value)
        return result

    return stateful


def random_state(
    seed: keras.random.SeedGenerator | None, of_rows: Variables
) -> contextlib.nullcontext:
    return contextlib.nullcontext()


def compiles_exactly(forward: Callable, inputs: Nested) -> bool:
    return True


def device_name() -> str:
    device = jax.local_devices()[0]
    return "CPU" if device.platform == "cpu" else f"{device} ({device.device_kind})"
