"""Checks on the arguments of the model, of `compile` and of `fit`."""

import warnings
from numbers import Integral, Real
from typing import Any

import keras

from keras_sfrl.backends.keras_internals import layers_without_jit
from keras_sfrl.checks import one_of, refuse


def layer(name: str, value: Any, *others: str | None) -> Any:
    if not isinstance(value, keras.Layer) and value not in others:
        alternatives = "".join(f", or {other!r}" for other in others)
        raise refuse(name, f"a Keras layer or model{alternatives}", value)
    return value


def top_k(value: Any) -> int | float | str:
    if isinstance(value, Integral):
        if value is not True and int(value) >= 1:
            return int(value)
    elif isinstance(value, Real):
        if 0 < float(value) <= 1:
            return float(value)
    elif value == "auto":
        return value
    rule = '"auto", a number of rows from 1 up, or a share above 0 and at most 1.0'
    raise refuse("top_k", rule, value)


def jit_compile(value: Any, run_eagerly: bool, model: keras.Model) -> bool | str:
    """Keras would drop compilation in these cases with a warning, or with none."""
    one_of("jit_compile", value, ("auto", True, False))
    if value is True and run_eagerly:
        raise refuse("jit_compile", "off with `run_eagerly`", value)
    if value and not run_eagerly and (blockers := layers_without_jit(model)):
        cause = f"The layers {blockers} set `supports_jit = False`"
        if value is True:
            raise ValueError(f'{cause}. Replace them, or pass jit_compile="auto".')
        if keras.backend.backend() == "jax":
            warnings.warn(f"{cause}, so training is not compiled.", stacklevel=3)
    return value


_ADVICE = {
    "x": "Pass the unlabeled examples first, or as `unlabeled`.",
    "y": "Pass the labels as `labeled=(x, y)`.",
    "sample_weight": "Pass it as `labeled=(x, y, sample_weight)`.",
    "loss": "The method fixes its losses; set `top_k` and `temperature` instead.",
    "loss_weights": "The method fixes its losses; use `class_weight` in `fit`.",
}


def no_others(method: str, others: dict[str, Any]) -> None:
    """Refuses the arguments of Keras's own `method` that have no meaning here."""
    for name, value in others.items():
        if value is not None or name not in _ADVICE:
            raise ValueError(f"`{method}` takes no `{name}`. {_ADVICE.get(name, '')}")
