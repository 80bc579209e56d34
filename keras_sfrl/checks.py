"""Checks of arguments. Each error states the rule, and then the value received."""

import math
from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np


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


def flags(name: str, values: Any) -> np.ndarray:
    if not np.isin(values := np.asarray(values), (0, 1)).all():
        raise refuse(
            name, "True or False for each row", values[~np.isin(values, (0, 1))][0]
        )
    return values.astype(bool)
