"""The devices that a model trains on, and what a back end does if it has just one."""

import contextlib
import dataclasses
from collections.abc import Callable

import keras
import numpy as np

from keras_sfrl._types import Nested


@dataclasses.dataclass(frozen=True)
class Devices:
    """
    Attributes:
        count: the devices of all processes together.
        process: the index of this one.
        auto_shard: whether every process is given all the data, to take its part of.
    """

    count: int = 1
    processes: int = 1
    process: int = 0
    auto_shard: bool = True


def unsupported(setup: str) -> NotImplementedError:
    return NotImplementedError(
        f"Training under {setup} would take negatives, top k and weights per device, "
        "which is another method. Use `keras.distribution.DataParallel` on JAX, for "
        "one machine or several, or `tf.distribute.MirroredStrategy` on TensorFlow."
    )


def require_no_keras_distribution() -> None:
    if (distribution := keras.distribution.distribution()) is not None:
        raise unsupported(f"{type(distribution).__name__} on {keras.backend.backend()}")


def keras_own(model: keras.Model, keras_function: Callable) -> Callable:
    return keras_function


def scope(model: keras.Model) -> contextlib.AbstractContextManager:
    return contextlib.nullcontext()


def whole_batches() -> contextlib.AbstractContextManager:
    return contextlib.nullcontext()


def spread(function: Callable, x: Nested) -> Nested:
    return function(x)


def gather(rows: Nested) -> Nested:
    return rows


def exchange(numbers: np.ndarray) -> np.ndarray:
    return numbers[None]


def process() -> tuple[int, int]:
    return 0, 1
