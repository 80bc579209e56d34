"""`jax.jit`, steered around two faults of XLA on a CPU, and its slow compiler."""

import contextlib
import functools
import math
import tempfile
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
from jax.experimental.compilation_cache import compilation_cache


def jit(function: Callable, donate: tuple = ()) -> Callable:
    # A new object each time: JAX would reuse the trace of an equal one, old k and all.
    with_options = functools.partial(
        jax.jit, lambda *arguments: function(*arguments), donate_argnums=donate
    )
    compiled = None

    def call(*arguments: Any) -> Any:
        nonlocal compiled
        if compiled is None:
            options = _exact_products()
            compiled = with_options(compiler_options=options)
            is_cpu = jax.default_backend() == "cpu"
            if is_cpu and _has_oversized_kernel(compiled.trace(*arguments).jaxpr):
                options = options | {"xla_disable_hlo_passes": "algsimp"}
                compiled = with_options(compiler_options=options)
        return compiled(*arguments)

    return call


@contextlib.contextmanager
def many_models() -> Iterator[None]:
    """Models of one shape share most programs, which JAX reuses only from a folder."""
    if jax.config.jax_compilation_cache_dir:
        yield
        return
    names = "jax_compilation_cache_dir", "jax_persistent_cache_min_compile_time_secs"
    before = [getattr(jax.config, name) for name in names]

    def configure(*values: Any) -> None:
        for name, value in zip(names, values, strict=True):
            jax.config.update(name, value)
        compilation_cache.reset_cache()

    with tempfile.TemporaryDirectory() as folder:
        configure(folder, 0.05)
        try:
            yield
        finally:
            configure(*before)


@functools.cache
def _exact_products() -> dict[str, str]:
    """Keeps XLA's CPU library to single products, where the release has that option.

    In jaxlib 0.10.2 it also takes products fused with sums, and at real batch sizes
    returns garbage for them (jax-ml/jax#39103), scores among it. Its convolutions
    are also half as fast as XLA's own.
    """
    options = {
        "xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT"
    }
    try:
        jax.jit(jnp.negative).lower(0.0).compile(options)
    except jax.errors.JaxRuntimeError:
        return {}
    return options


def _has_oversized_kernel(jaxpr: Any) -> bool:
    """Whether a kernel is larger than its feature map, as deep in a ResNet.

    XLA's simplifier then swaps the two, into a form that runs some fifty times slower.
    """
    for equation in jaxpr.eqns:
        if equation.primitive is jax.lax.conv_general_dilated_p:
            layouts = equation.params["dimension_numbers"][:2]
            places, taps = (
                math.prod(operand.aval.shape[axis] for axis in layout[2:])
                for operand, layout in zip(equation.invars, layouts, strict=True)
            )
            if taps > places:
                return True
        inner = (value for value in equation.params.values() if hasattr(value, "eqns"))
        if any(map(_has_oversized_kernel, inner)):
            return True
    return False
