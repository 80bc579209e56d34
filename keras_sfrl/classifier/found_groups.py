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
from keras_sfrl.classifier.clustering import Known, Partition, find_groups

_FEWEST_ROWS, _MOST_ROWS, _MOST_NUMBERS = 1000, 20_000, 3_000_000
_MOST_ROWS_TO_CLUSTER, _MOST_LOGITS = 5000, 50_000


def sample_rows(matrix: Matrix, width: int, classes: int, seed: int) -> np.ndarray:
    """Enough to forecast from. `width` is that of an encoded example."""
    numbers = max(width, math.prod(matrix.shape[1:]))
    most = min(_MOST_NUMBERS // numbers, _MOST_LOGITS // classes, _MOST_ROWS)
    order = np.random.default_rng(seed).permutation(len(matrix))
    return np.sort(order[: max(_FEWEST_ROWS, most)])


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
        scores = ops.add(ops.matmul(vectors, self.kernel), self.bias)
        return ops.softmax(scores) if self.bias.shape[0] > 1 else ops.ones_like(scores)


def learn_groups(
    vectors: np.ndarray,
    logits: np.ndarray,
    is_labeled: np.ndarray,
    labeled: Known,
    seed: int,
) -> tuple[FoundGroups, np.ndarray]:
    """And each example's group. If none are found, all examples are in one.

    The forecast has the unlabeled examples first, and forgets any other order.
    """
    some = slice(None, None, -(-len(vectors) // _MOST_ROWS_TO_CLUSTER))
    partition = find_groups(
        vectors[some], special.softmax(logits[some], axis=1), labeled, seed
    )
    partition = partition or Partition(np.zeros((vectors.shape[1], 1)), np.zeros(1))
    order = np.lexsort([logits[:, 0], is_labeled])
    forecast = Forecast.blurred(logits[order], partition.memberships(vectors)[order])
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
