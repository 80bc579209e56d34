"""What a model keeps of the groups that it found in its training inputs."""

import math
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
from keras import ops
from scipy import special

from keras_sfrl._types import Matrix, Tensor
from keras_sfrl.classifier.balancing import Forecast
from keras_sfrl.classifier.clustering import find_groups

_FEWEST_ROWS, _MOST_ROWS, _MOST_NUMBERS = 1000, 5000, 10_000_000


def sample_of(matrix: Matrix, width: int, seed: int) -> np.ndarray:
    """Enough to find groups in. `width` is what each becomes, if that is more."""
    numbers = max(width, math.prod(matrix.shape[1:]))
    count = np.clip(_MOST_NUMBERS // numbers, _FEWEST_ROWS, _MOST_ROWS)
    rows = np.random.default_rng(seed).permutation(len(matrix))[:count]
    return matrix[np.sort(rows)]


class FoundGroups(keras.layers.Layer):
    """Gives each example's membership of each group, and holds their `Forecast`."""

    def __init__(self, shapes: list[list[int]], **kwargs: Any) -> None:
        super().__init__(**kwargs | {"dtype": "float32", "trainable": False})
        self.kernel, self.bias, self.logits, self.memberships = (
            self.add_weight(tuple(shape), "zeros", trainable=False) for shape in shapes
        )
        self.built = True

    @property
    def shapes(self) -> list[list[int]]:
        return [list(weight.shape) for weight in self.weights]

    def forecast(self) -> Forecast:
        return Forecast(*map(np.asarray, self.get_weights()[2:]))

    def call(self, vectors: Tensor) -> Tensor:
        return ops.softmax(ops.add(ops.matmul(vectors, self.kernel), self.bias))


def learn_groups(
    vectors: np.ndarray, logits: np.ndarray, seed: int
) -> tuple[FoundGroups | None, np.ndarray]:
    """And each example's group. If none are found, all examples are in one."""
    partition = find_groups(vectors, special.softmax(logits, axis=1), seed)
    if partition is None:
        return None, np.zeros(len(vectors), int)
    forecast = Forecast.blurred(logits, partition.memberships(vectors))
    weights = [*partition, forecast.logits, forecast.memberships]
    layer = FoundGroups([list(part.shape) for part in weights])
    layer.set_weights(weights)
    return layer, partition.groups(vectors)


def typical_rows(
    matrix: Matrix, group: np.ndarray, count: int, vectors_of: Callable
) -> dict[int, np.ndarray]:
    """For each group that occurs, those nearest to its mean, of up to a thousand."""
    found = {}
    for place in np.unique(group):
        members = np.flatnonzero(group == place)
        rows = members[:: -(-len(members) // _FEWEST_ROWS)]
        vectors = vectors_of(matrix[rows])
        distances = np.linalg.norm(vectors - vectors.mean(axis=0), axis=1)
        found[int(place)] = rows[np.argsort(distances, kind="stable")[:count]]
    return found
