"""Checks on the arguments of the model, of `compile` and of `fit`."""

import math
import warnings
from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any

import keras

from keras_sfrl.backends.keras_internals import layers_without_jit


def refuse(name: str, rule: str, value: Any) -> ValueError:
    return ValueError(f"`{name}` must be {rule}. Received: {name}={value!r}")


def whole_number(name: str, value: Any, *, least: int, or_else: Sequence = ()) -> Any:
    """`value` as an int of at least `least`, unless it is one of `or_else`."""
    if (value is None or isinstance(value, str)) and value in or_else:
        return value
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        alternatives = "".join(f", or {other!r}" for other in or_else)
        raise refuse(name, f"a whole number of {least} or more{alternatives}", value)
    return int(value)


def positive_number(name: str, value: Any) -> float:
    if not isinstance(value, Real) or not 0 < float(value) < math.inf:
        raise refuse(name, "a number above 0", value)
    return float(value)


def share(name: str, value: Any) -> float:
    if not isinstance(value, Real) or not 0 <= float(value) <= 1:
        raise refuse(name, "a number from 0 to 1", value)
    return float(value)


def span(name: str, value: Any, most: float = math.inf) -> tuple[float, float]:
    is_pair = isinstance(value, Sequence) and len(value) == 2
    if not is_pair or not 0 < value[0] <= value[1] <= most:
        limit = "" if most == math.inf else f" and at most {most}"
        raise refuse(name, f"a pair (least, most), above 0{limit}", value)
    return float(value[0]), float(value[1])


def one_of(name: str, value: Any, choices: tuple) -> Any:
    if value not in choices:
        raise refuse(name, f"one of {choices}", value)
    return value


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
