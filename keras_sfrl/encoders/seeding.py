"""Initial weights that follow from one seed."""

from collections.abc import Callable, Iterator

import keras
import numpy as np

Initializers = Iterator[keras.Initializer]


def initializers(
    kind: Callable[..., keras.Initializer], seed: int | None
) -> Initializers:
    """One for each layer, since a seeded initializer repeats its draws."""
    rng = np.random.default_rng(seed)
    while True:
        yield kind(seed=None if seed is None else int(rng.integers(2**30)))
