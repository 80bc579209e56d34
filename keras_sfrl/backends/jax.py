"""The JAX back end. Inside a trace, a `StatelessScope` stands in for assignment."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any

import jax
import jax.numpy as jnp
import keras

from keras_sfrl._types import Nested, Tensor

Variables = Sequence[keras.Variable]

# Keras's scopes do not inherit from each other, so ours pass their values down.
_scope_values: ContextVar[dict[int, Tensor]] = ContextVar("scope_values")


@contextlib.contextmanager
def _holding(variables: Variables, values: Sequence[Tensor]) -> Iterator[dict]:
    """Gives `variables` these values, and yields all values by their variable's id."""
    scope = keras.StatelessScope(collect_losses=True)
    scope.state_mapping.update(_scope_values.get({}))
    scope.state_mapping.update(zip(map(id, variables), values, strict=True))
    token = _scope_values.set(scope.state_mapping)
    try:
        with scope:
            yield scope.state_mapping
    finally:
        _scope_values.reset(token)


def _read(variables: Variables) -> list[Tensor]:
    return [variable.value for variable in variables]


def _write(variables: Variables, values: Sequence[Tensor]) -> None:
    for variable, value in zip(variables, values, strict=True):
        variable.assign(value)


class Derivatives:
    def __init__(self, function: Callable[[], tuple], weights: Variables) -> None:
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

    def pull_back(self, *cotangents: Tensor) -> list[Tensor]:
        return jax.linear_transpose(self._linear, self._values)(cotangents)[0]

    def push_forward(self, direction: list[Tensor]) -> Tensor:
        fixed = map(jnp.zeros_like, self._values[len(direction) :])
        return self._linear([*direction, *fixed])[0]

    def jacobian(self, count: int, chunk_size: int, reduce: Callable) -> list[Tensor]:
        first, *others = self.outputs

        def row(index: Tensor) -> list[Tensor]:
            chosen = jax.nn.one_hot(index, len(first), dtype=first.dtype)
            gradients = self.pull_back(chosen, *map(jnp.zeros_like, others))
            return [part[0] for part in reduce([g[None] for g in gradients[:count]])]

        return jax.lax.map(row, jnp.arange(len(first)), batch_size=chunk_size)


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


def make_function(
    model: keras.Model, function: Callable, variables: Variables
) -> Callable:
    def pure(values: list[Tensor], arguments: tuple) -> tuple[Any, list[Tensor]]:
        with _holding(variables, values):
            return function(*arguments), _read(variables)

    run = jax.jit(pure) if model.jit_compile and not model.run_eagerly else pure

    def stateful(*arguments: Nested) -> Any:
        result, values = run(_read(variables), arguments)
        _write(variables, values)
        return result

    return stateful


def framework_random_state(
    seed: keras.random.SeedGenerator | None,
) -> contextlib.nullcontext:
    return contextlib.nullcontext()


def resolve_jit_compile(
    requested: bool | str, forward: Callable, inputs: Nested
) -> bool:
    return bool(requested)


def device_name() -> str:
    device = jax.local_devices()[0]
    return "CPU" if device.platform == "cpu" else f"{device} ({device.device_kind})"


def is_distributed() -> bool:
    return jax.process_count() > 1
