"""Chooses the examples whose labels would teach a model most.

The smallest margin does better than mixing in diverse or far-flung examples.
"""

import numpy as np
import pandas as pd


def doubts(
    probabilities: np.ndarray, positive: int | None, threshold: float | None
) -> np.ndarray:
    """The higher, the nearer each example is to being decided otherwise."""
    if threshold is None:
        second, first = np.partition(probabilities, -2, axis=1)[:, -2:].T
        return second - first
    own = probabilities[:, positive]
    above, below = own * (1 - threshold), (1 - own) * threshold
    return -np.abs(above - below) / np.maximum(above + below, 1e-300)


def pick(
    doubts: np.ndarray, prints: np.ndarray, is_done: np.ndarray, count: int
) -> np.ndarray:
    """The most doubtful rows, each with a fingerprint that no other or done row has."""
    seen = pd.Series(prints)
    rows = np.flatnonzero(~seen.duplicated() & ~seen.isin(prints[is_done]))
    if len(rows) > count:
        rows = np.sort(rows[np.argpartition(-doubts[rows], count)[:count]])
    return rows[np.argsort(-doubts[rows], kind="stable")]
