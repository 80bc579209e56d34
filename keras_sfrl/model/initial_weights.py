"""Makes the initial weights that nobody seeded follow from the model's seed."""

import contextlib
import random
from collections.abc import Iterator

import keras
import numpy as np
from keras import ops

from keras_sfrl.backends.keras_internals import layers_of


def reseed(model: keras.Layer, rng: np.random.Generator) -> None:
    """Weights that were set, trained, loaded or frozen stay as they are."""
    unseeded = [
        (layer, start)
        for layer in layers_of(model)
        for start in vars(layer).values()
        if isinstance(start, keras.Initializer) and _is_unseeded(start)
    ]
    untouched = [
        (weight, start)
        for layer, start in unseeded
        for weight in layer.trainable_weights
        if _was_drawn_by(start, weight)
    ]
    for _, start in unseeded:
        start.seed = int(rng.integers(2**30))
    for weight, start in untouched:
        weight.assign(start(weight.shape, weight.dtype))


def _is_unseeded(start: keras.Initializer) -> bool:
    """Keras then draws a seed for it, and leaves that out of its configuration."""
    has_seed = isinstance(getattr(start, "seed", None), int)
    return has_seed and start.get_config().get("seed", 0) is None


def _was_drawn_by(start: keras.Initializer, weight: keras.Variable) -> bool:
    if len(weight.shape) < 2:  # Biases and scales start constant.
        return False
    drawn = ops.convert_to_numpy(start(weight.shape, weight.dtype))
    return np.array_equal(drawn, ops.convert_to_numpy(weight))


@contextlib.contextmanager
def seeded(seed: int | None) -> Iterator[None]:
    """For initializers made as layers build: Python's generator gives their seeds."""
    if seed is None:
        yield
        return
    state = random.getstate()
    random.seed(seed)
    try:
        yield
    finally:
        random.setstate(state)
