"""Finds the groups that training inputs fall into, so long as they are no classes."""

import warnings
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import special
from sklearn.cluster import KMeans
from sklearn.metrics import calinski_harabasz_score
from sklearn.utils.extmath import randomized_svd

_COUNTS = (2, 3, 4)
_COMPONENTS = 32
_SMALLEST_SHARE, _FEWEST_ROWS = 0.02, 10
# Of the predictions' variance. Groups that a label only leans on explain less.
_MOST_EXPLAINED = 0.6
# Of the labels' variance. A mere cut through one cloud, whose members are not distinct,
# may explain only part of what the model does.
_DISTINCT, _MOST_OF_LABELS, _MOST_OF_SKILL = 0.95, 0.5, 0.6
_ROUNDS, _RIDGE = 10, 0.01


class Known(NamedTuple):
    """Examples that were labeled at random."""

    vectors: np.ndarray
    classes: np.ndarray


class Partition(NamedTuple):
    """An example's membership of each group is `softmax(vector @ kernel + bias)`."""

    kernel: np.ndarray
    bias: np.ndarray

    def memberships(self, vectors: np.ndarray) -> np.ndarray:
        return special.softmax(self._scores(vectors), axis=1)

    def groups(self, vectors: np.ndarray) -> np.ndarray:
        return self._scores(vectors).argmax(axis=1)

    def _scores(self, vectors: np.ndarray) -> np.ndarray:
        return vectors @ self.kernel.astype(vectors.dtype) + self.bias


def find_groups(
    vectors: np.ndarray, probabilities: np.ndarray, labeled: Known, seed: int
) -> Partition | None:
    """The largest group comes first. `probabilities` are the model's, of each class.

    They and the `labeled` vectors serve only to pass over clusters that are classes.
    """
    is_usual = _is_usual(vectors)
    if not is_usual.all():
        vectors, probabilities = vectors[is_usual], probabilities[is_usual]
    center = vectors.mean(axis=0)
    count = min(_COMPONENTS, *vectors.shape)
    axes = randomized_svd(vectors - center, count, random_state=seed)[2].T.astype(float)
    points = ((vectors - center) @ axes.astype(vectors.dtype)).astype(float)
    # Where the classes are what inputs differ in most, groups show within classes.
    within = points - _explained(points, probabilities)
    for clustered in points, within:
        for kernel, bias in _partitions(clustered, seed):
            found = Partition(axes @ kernel, bias - center @ axes @ kernel)
            sizes = np.bincount(found.groups(vectors), minlength=len(bias))
            is_large = sizes.min() >= max(_FEWEST_ROWS, _SMALLEST_SHARE * len(points))
            if is_large and not _are_classes(found, vectors, probabilities, labeled):
                order = np.argsort(-sizes, kind="stable")
                return Partition(found.kernel[:, order], found.bias[order])
    return None


def _is_usual(vectors: np.ndarray) -> np.ndarray:
    """k-means would spend a cluster on a few outliers."""
    distances = np.linalg.norm(vectors - vectors.mean(axis=0), axis=1)
    return distances <= 2 * np.quantile(distances, 1 - _SMALLEST_SHARE)


def _partitions(points: np.ndarray, seed: int) -> Iterator[Partition]:
    """Those whose clusters stand furthest apart come first."""
    if len(points) < 2 * _FEWEST_ROWS:
        return
    with warnings.catch_warnings(action="ignore"):  # Of too few distinct points.
        found = [KMeans(n, n_init=3, random_state=seed).fit(points) for n in _COUNTS]
    whole = [k.labels_ for k in found if len({*k.labels_}) == k.n_clusters]
    for group in sorted(whole, key=lambda g: -calinski_harabasz_score(points, g)):
        yield _refined(points, np.eye(group.max() + 1)[group])


def _refined(points: np.ndarray, memberships: np.ndarray) -> Partition:
    """As Gaussians of one shape, which k-means takes for round. `points` are centered.

    scikit-learn's mixture cannot start from memberships.
    """
    total = points.T @ points / len(points)
    total += _RIDGE * total.diagonal().mean() * np.eye(len(total))
    for _ in range(_ROUNDS):
        shares = memberships.mean(axis=0) + 1e-12
        centers = points.T @ memberships / (len(points) * shares)
        kernel = np.linalg.solve(total - shares * centers @ centers.T, centers)
        partition = Partition(kernel, np.log(shares) - (centers * kernel).sum(0) / 2)
        memberships = partition.memberships(points)
    return partition


def _explained(values: np.ndarray, by: np.ndarray) -> np.ndarray:
    """By least squares. Each row of `by` sums to 1, so it needs no intercept."""
    return by @ np.linalg.lstsq(by, values, rcond=1e-6)[0]


def _are_classes(
    partition: Partition, vectors: np.ndarray, probabilities: np.ndarray, labeled: Known
) -> bool:
    """Whether some set of the groups is nearly some set of the classes."""
    if _overlap(partition.groups(vectors), probabilities) > _MOST_EXPLAINED:
        return True
    # With few labels, clusters can follow the classes better than the model does.
    present, classes = np.unique(labeled.classes, return_inverse=True)
    overlap = _overlap(partition.groups(labeled.vectors), np.eye(len(present))[classes])
    chance = min(0.9, (len(present) + len(partition.bias) - 3) / len(classes))
    of_labels = (overlap - chance) / (1 - chance)
    mean = probabilities.mean(axis=0)
    skill = probabilities.var(axis=0).sum() / np.sum(mean * (1 - mean) + 1e-12)
    is_distinct = partition.memberships(vectors).max(axis=1).mean() >= _DISTINCT
    return of_labels > (_MOST_OF_LABELS if is_distinct else _MOST_OF_SKILL * skill)


def _overlap(group: np.ndarray, shares: np.ndarray) -> float:
    """Their largest squared canonical correlation, after the trivial one of 1."""
    flags = (group[:, None] == np.unique(group)).astype(float)
    flags /= np.linalg.norm(flags, axis=0)
    squares = np.linalg.eigvalsh(flags.T @ _explained(flags, shares))
    return float(squares[-2]) if len(squares) > 1 else 0.0
