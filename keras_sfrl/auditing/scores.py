"""What scores add to an audit: how well they rank, and whether they are true risks."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from keras_sfrl.auditing.effects import DOUBT, mean_effects
from keras_sfrl.auditing.intervals import ALPHA, Estimate, rates

CALIBRATION_BINS = 10


class Scored(NamedTuple):
    """Labeled rows. `scores` has a column for each of the classes `scored`."""

    group: np.ndarray
    true: np.ndarray
    scores: np.ndarray
    scored: np.ndarray
    person: np.ndarray | None

    @property
    def are_probabilities(self) -> bool:
        return bool(((self.scores >= 0) & (self.scores <= 1)).all())

    def by_group(self, groups: int) -> dict[str, Estimate]:
        alpha = ALPHA / len(self.scored)
        each = [
            _auc(self.group, self.true == label, scores, self.person, groups, alpha)
            for label, scores in zip(self.scored, self.scores.T, strict=True)
        ]
        found = {"auc": Estimate._make(np.mean(each, axis=0))}
        if self.are_probabilities:
            rows, claimed, happened = (t.sum(axis=1) for t in self._binned(groups))
            mean = claimed / np.maximum(rows, 1)
            seen = rates(happened, rows, self._effects(self.group, groups))
            found["calibration_error"] = Estimate(
                mean - seen.value, mean - seen.high, mean - seen.low
            )
        return found

    def calibration(self, groups: pd.Index) -> pd.DataFrame:
        rows, claimed, happened = self._binned(len(groups))
        group, band = np.nonzero(rows)
        effects = self._effects(self._cells(), rows.size).reshape(rows.shape)
        rows, seen = rows[group, band], rates(happened, rows, effects).at((group, band))
        curve = {
            "rows": rows,
            "mean_score": claimed[group, band] / rows,
            "observed": seen.value,
            "observed_low": seen.low,
            "observed_high": seen.high,
        }
        return pd.DataFrame(curve, groups[group])

    def _claims(self) -> tuple[np.ndarray, np.ndarray]:
        """Each row's highest score, and whether it came true."""
        top = self.scores.argmax(axis=1)
        return self.scores.max(axis=1), self.true == self.scored[top]

    def _cells(self) -> np.ndarray:
        """Each row's group and bin, as one number."""
        band = (self.scores.max(axis=1) * CALIBRATION_BINS).astype(int)
        return self.group * CALIBRATION_BINS + np.minimum(band, CALIBRATION_BINS - 1)

    def _binned(self, groups: int) -> list[np.ndarray]:
        """By group and bin: the rows, their summed scores, and how many came true."""
        cell, (claimed, happened) = self._cells(), self._claims()
        return [
            np.bincount(cell, weights, groups * CALIBRATION_BINS).reshape(groups, -1)
            for weights in (None, claimed, happened)
        ]

    def _effects(self, cell: np.ndarray, cells: int) -> np.ndarray:
        """A person's rows can be alike in what came true, or in the score's error."""
        if self.person is None:
            return np.ones(cells)
        claimed, happened = self._claims()
        values = happened, happened - claimed
        return np.maximum(*(mean_effects(cell, cells, self.person, v) for v in values))


def _auc(
    group: np.ndarray,
    event: np.ndarray,
    scores: np.ndarray,
    person: np.ndarray | None,
    groups: int,
    alpha: float,
) -> Estimate:
    ranks = pd.Series(scores).groupby(group).rank().to_numpy()
    positives = np.bincount(group, event, groups)
    negatives = np.bincount(group, ~event, groups)
    pairs = np.where(positives * negatives > 0, positives * negatives, np.nan)
    rank_sum = np.bincount(group, ranks * event, groups)
    auc = (rank_sum - positives * (positives + 1) / 2) / pairs
    if person is not None:
        placements, weights = _placements(group, event, ranks, positives, negatives)
        # Placements spread less than hits and misses do.
        effects = mean_effects(group, groups, person, placements, weights, DOUBT / 2)
        positives, negatives = positives / effects, negatives / effects
        pairs = pairs / effects**2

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


def _placements(
    group: np.ndarray,
    event: np.ndarray,
    ranks: np.ndarray,
    positives: np.ndarray,
    negatives: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """DeLong's: the share of each row's pairs that are in order, and the row's weight.

    Their weighted mean is the AUC.
    """
    # Each row's place in order of group and score, which ties share. It saves a sort.
    sizes = positives + negatives
    place = ((np.cumsum(sizes) - sizes)[group] + ranks).astype(int)
    tied = np.bincount(place, event)
    earlier = (np.cumsum(positives) - positives)[group]
    below = (np.cumsum(tied) - tied / 2)[place] - earlier  # Positives, in its group.
    positives, negatives = positives[group], negatives[group]
    in_order = np.where(event, ranks - 0.5 - below, positives - below)
    rivals = np.maximum(np.where(event, negatives, positives), 1)
    return in_order / rivals, 1 / np.where(event, positives, negatives)
