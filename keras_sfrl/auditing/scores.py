"""What scores add to an audit: how well they rank, and whether they are true risks."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from keras_sfrl.auditing.intervals import ALPHA, Estimate, rates

CALIBRATION_BINS = 10


class Scored(NamedTuple):
    """Labeled rows. `scores` has a column for each of the classes `scored`."""

    group: np.ndarray
    true: np.ndarray
    scores: np.ndarray
    scored: np.ndarray

    @property
    def are_probabilities(self) -> bool:
        return bool(((self.scores >= 0) & (self.scores <= 1)).all())

    def by_group(self, groups: int) -> dict[str, Estimate]:
        alpha = ALPHA / len(self.scored)
        each = [
            _auc(self.group, self.true == label, scores, groups, alpha)
            for label, scores in zip(self.scored, self.scores.T, strict=True)
        ]
        found = {"auc": Estimate._make(np.mean(each, axis=0))}
        if self.are_probabilities:
            rows, claimed, happened = (t.sum(axis=1) for t in self._binned(groups))
            mean, seen = claimed / np.maximum(rows, 1), rates(happened, rows)
            found["calibration_error"] = Estimate(
                mean - seen.value, mean - seen.high, mean - seen.low
            )
        return found

    def calibration(self, groups: pd.Index) -> pd.DataFrame:
        rows, claimed, happened = self._binned(len(groups))
        group, band = np.nonzero(rows)
        rows, seen = rows[group, band], rates(happened, rows).at((group, band))
        curve = {
            "rows": rows,
            "mean_score": claimed[group, band] / rows,
            "observed": seen.value,
            "observed_low": seen.low,
            "observed_high": seen.high,
        }
        return pd.DataFrame(curve, groups[group])

    def _binned(self, groups: int) -> list[np.ndarray]:
        """By group and bin: the rows, their summed scores, and how many came true.

        Of several classes' scores, each row's highest is judged.
        """
        top = self.scores.argmax(axis=1)
        claimed, happened = self.scores.max(axis=1), self.true == self.scored[top]
        band = np.minimum(claimed * CALIBRATION_BINS, CALIBRATION_BINS - 1).astype(int)
        cell = self.group * CALIBRATION_BINS + band
        return [
            np.bincount(cell, weights, groups * CALIBRATION_BINS).reshape(groups, -1)
            for weights in (None, claimed, happened)
        ]


def _auc(
    group: np.ndarray, event: np.ndarray, scores: np.ndarray, groups: int, alpha: float
) -> Estimate:
    ranks = pd.Series(scores).groupby(group).rank().to_numpy()
    positives = np.bincount(group, event, groups)
    negatives = np.bincount(group, ~event, groups)
    pairs = np.where(positives * negatives > 0, positives * negatives, np.nan)
    rank_sum = np.bincount(group, ranks * event, groups)
    auc = (rank_sum - positives * (positives + 1) / 2) / pairs

    def is_plausible(area: np.ndarray) -> np.ndarray:
        """By Hanley and McNeil's variance, with Newcombe's symmetric sample size."""
        size = (positives + negatives) / 2 - 1
        spread = 1 + size * ((1 - area) / (2 - area) + area / (1 + area))
        variance = area * (1 - area) * spread / pairs
        return (auc - area) ** 2 <= special.ndtri(alpha / 2) ** 2 * variance

    def bound(outside: np.ndarray) -> np.ndarray:
        inside = auc
        for _ in range(30):
            middle = (inside + outside) / 2
            fits = is_plausible(middle)
            inside = np.where(fits, middle, inside)
            outside = np.where(fits, outside, middle)
        return inside

    return Estimate(auc, bound(np.zeros(groups)), bound(np.ones(groups)))
