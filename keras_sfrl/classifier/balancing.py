"""Evens out found groups by shifting their logits, at a bounded loss of accuracy.

A class that is commoner in one group is predicted there on less evidence, which is most
of an odds gap. The shifts take back a multiple of that lean.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple, Self

import numpy as np
from scipy import special
from sklearn.neighbors import NearestNeighbors

from keras_sfrl.classifier.decisions import decide, margins, threshold_for_rate
from keras_sfrl.frames.cells import FEWEST_ROWS_TO_KEEP, warn

SUGGESTED = 0.01
CURVE = (0.0, 0.0025, 0.005, SUGGESTED, 0.02, 0.04)
_LEAST_GAIN = 0.05
_PRICE = 5  # The points of odds gap that a point of accuracy must buy.
_CAUTION = 1.15  # Probabilities are never quite true, and forecasts of cost run low.
_STRENGTHS = np.linspace(0, 1.5, 61)[1:]
_ROUNDS = 6


class Trade(NamedTuple):
    """
    Attributes:
        shifts: added to the logits, by group and class.
        gap: the odds gap that is then expected between the groups.
        cost: the accuracy that is expected to be lost.
    """

    shifts: np.ndarray
    gap: float
    cost: float


class Rule(NamedTuple):
    """`follow` gives the threshold under any shifts, if it depends on them."""

    positive: int | None
    threshold: float | None
    follow: Callable[[np.ndarray], float | None] | None = None


class Forecast:
    """What shifts would do to a sample of the training examples.

    It needs no labels, as it takes the calibrated probabilities for the truth.
    """

    def __init__(self, logits: np.ndarray, memberships: np.ndarray) -> None:
        self.logits, self.memberships = logits.astype(float), memberships.astype(float)
        self._truth = special.softmax(self.logits, axis=1)
        self._flags = np.eye(memberships.shape[1])[memberships.argmax(axis=1)]
        self._actual = self._flags.T @ self._truth
        self._known: dict[tuple[float, Rule], Trade] = {}

    @classmethod
    def blurred(cls, logits: np.ndarray, memberships: np.ndarray) -> Self:
        """It is saved, so each point becomes the mean of several that are near."""
        points = np.c_[logits, 10 * memberships]
        search = NearestNeighbors(n_neighbors=FEWEST_ROWS_TO_KEEP).fit(points)
        near = search.kneighbors(points, return_distance=False)
        return cls(logits[near].mean(axis=1), memberships[near].mean(axis=1))

    def selecting(
        self, share: float, positive: int, shifts: np.ndarray | None, rows: int | None
    ) -> float:
        """The threshold that selects that share of the first `rows`, or the nearest."""
        # Rounded, since equal inputs must stay a tie.
        scores = margins(self._shifted(shifts)[:rows], positive).round(4)
        cut = min(threshold_for_rate(scores, share), scores.max())
        if abs((reached := np.mean(scores >= cut)) - share) > 0.25 * share:
            warn(
                f"`select={share:g}` selects {reached:.1%}, the nearest share that "
                "there is, since examples with equal scores are selected together."
            )
        return float(special.expit(cut - 1e-4))

    def moves(self, positive: int, shifts: np.ndarray | None) -> np.ndarray:
        """How far those shifts move each group's log odds of that class."""
        moved = margins(self._shifted(shifts), positive)
        change = moved - margins(self.logits, positive)
        return change @ self._flags / np.maximum(self._flags.sum(axis=0), 1)

    def _shifted(self, shifts: np.ndarray | None) -> np.ndarray:
        return (
            self.logits if shifts is None else self.logits + self.memberships @ shifts
        )

    def trade(self, balance: float, rule: Rule) -> Trade:
        """The best one that costs at most `balance`, or none if that gains little."""
        if (balance, rule) not in self._known:
            idle = self._outcome(np.zeros_like(self._actual), rule)
            has_groups = self.memberships.shape[1] > 1
            trades = [
                idle,
                *(self._trades(balance, rule) if has_groups and balance else ()),
            ]
            best = min(trades, key=lambda trade: trade.gap + _PRICE * trade.cost)
            is_worth_it = idle.gap - best.gap >= _LEAST_GAIN
            self._known[balance, rule] = best if is_worth_it else idle
        return self._known[balance, rule]

    def _trades(self, balance: float, rule: Rule) -> Iterator[Trade]:
        overall = self._truth.mean(axis=0) + 1e-12
        rates = (self._actual + overall) / (self._flags.sum(axis=0)[:, None] + 1)
        lean = np.log(rates / overall)
        bias = np.zeros_like(overall)
        counts = np.bincount(self._decided(self.logits, rule), minlength=len(overall))
        for strength in _STRENGTHS:
            logits = self.logits - strength * self.memberships @ lean
            bias = bias + _restoring_bias(logits + bias, counts, rule)
            trade = self._outcome(bias - strength * lean, rule)
            if trade.cost > balance:
                return
            yield trade

    def _outcome(self, shifts: np.ndarray, rule: Rule) -> Trade:
        moved = rule._replace(threshold=rule.follow(shifts)) if rule.follow else rule
        before, after = (
            self._truth * (self._decided(z, by)[:, None] == np.arange(z.shape[1]))
            for z, by in ((self.logits, rule), (self._shifted(shifts), moved))
        )
        # A group that hardly has a class has no recall of it to speak of.
        actual = np.where(self._actual >= FEWEST_ROWS_TO_KEEP, self._actual, np.nan)
        recall = self._flags.T @ after / actual
        gap = np.nansum(np.fmax.reduce(recall) - np.fmin.reduce(recall))
        cost = _CAUTION * np.sum(before - after) / len(after)
        return Trade(shifts, float(gap), float(cost))

    @staticmethod
    def _decided(logits: np.ndarray, rule: Rule) -> np.ndarray:
        is_plain = rule.threshold is None
        scores = logits if is_plain else special.softmax(logits, axis=1)
        return decide(scores, rule.positive, rule.threshold)


def summary(idle: Trade, tried: Trade, balance: float) -> str:
    """`tried` is the trade of `balance` or, if that is 0, of the suggested one."""
    setting = f"`balance={balance or SUGGESTED:g}`"
    if len(idle.shifts) == 1:
        return f"The inputs fall into no clear groups, so {setting} does nothing."
    apart = (
        f"The model found {len(idle.shifts)} groups in its inputs, and expects an odds "
        f"gap of {100 * idle.gap:.0f} points between them."
    )
    if not tried.shifts.any():
        return f"{apart} {setting} would hardly narrow that, so it does nothing."
    return (
        f"{apart} {setting} {'is' if balance else 'would be'} expected to bring that "
        f"to {100 * tried.gap:.0f}, for {100 * tried.cost:z.1f} points of accuracy, by "
        "treating the groups differently."
    )


def _restoring_bias(logits: np.ndarray, counts: np.ndarray, rule: Rule) -> np.ndarray:
    """With it, each class is predicted as often as `counts` says.

    Otherwise a narrower gap could be a moved threshold in disguise.
    """
    bias, positive, threshold = np.zeros(len(counts)), rule.positive, rule.threshold
    if threshold is not None:
        assert positive is not None
        leads = margins(logits, positive) - special.logit(threshold)
        bias[positive] = -_cuts(leads[:, None], counts[[positive]])[0]
        return bias
    # Each class goes half of the way, as its rivals move too. For two, that is exact.
    for _ in range(1 if len(counts) == 2 else _ROUNDS):
        moved = logits + bias
        second, first = np.partition(moved, -2, axis=1)[:, -2:].T[..., None]
        bias -= _cuts(moved - np.where(moved == first, second, first), counts) / 2
    return bias


def _cuts(leads: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """For each column, a value that `counts` of it exceed; 0 if that is all or none."""
    rising, columns = np.sort(leads, axis=0), np.arange(len(counts))
    place = np.clip(len(rising) - counts, 1, len(rising) - 1)
    cuts = (rising[place - 1, columns] + rising[place, columns]) / 2
    return np.where((counts > 0) & (counts < len(rising)), cuts, 0)
