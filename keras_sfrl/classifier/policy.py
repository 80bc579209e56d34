"""From logits to decisions, under the settings that may change after `fit`."""

import dataclasses
import functools
from typing import Any

import numpy as np
from scipy import special

from keras_sfrl.classifier import balancing, decisions
from keras_sfrl.classifier.balancing import Forecast, Rule, Trade
from keras_sfrl.classifier.recall import Reach, UnseenScores

_FEWEST_UNLABELED = 100
TRAIN_AGAIN = (
    "This model is from before keras-sfrl 0.7, and has no found groups, `balance` or "
    "`select`. Train it again, or do without them and audit with `groups` (--groups)."
)


@dataclasses.dataclass(frozen=True)
class Evidence:
    """What training left to decide by.

    Attributes:
        unlabeled: how many of the forecast's examples have no label.
    """

    forecast: Forecast | None
    unlabeled: int
    unseen: UnseenScores | None
    policies: dict[tuple, "Policy"] = dataclasses.field(default_factory=dict)

    def policy(self, *settings: Any) -> "Policy":
        """Each is kept, since it takes far longer to work out than a row to predict."""
        return self.policies.setdefault(settings, Policy(self, *settings))


@dataclasses.dataclass(frozen=True)
class Policy:
    evidence: Evidence = dataclasses.field(repr=False, compare=False)
    positive: int | None
    given_threshold: float | None
    recall: float | None
    select: float | None
    balance: float

    @property
    def _forecast(self) -> Forecast:
        if self.evidence.forecast is None:
            raise ValueError(TRAIN_AGAIN)
        return self.evidence.forecast

    def trade(self, balance: float) -> Trade:
        follow = self._threshold if self.recall else None
        rule = Rule(self.positive, self._threshold(None), follow)
        return self._forecast.trade(balance, rule)

    @functools.cached_property
    def shifts(self) -> np.ndarray | None:
        """Those of the logits, by found group, unless `balance` changes nothing."""
        shifts = self.trade(self.balance).shifts if self.balance else None
        return shifts if shifts is not None and shifts.any() else None

    @functools.cached_property
    def threshold(self) -> float | None:
        return self._threshold(self.shifts)

    def _threshold(self, shifts: np.ndarray | None) -> float | None:
        if self.recall is not None:
            return self._reach(shifts).threshold
        if self.select is None or self.positive is None:
            return self.given_threshold
        rows = self.evidence.unlabeled
        counted = rows if rows >= _FEWEST_UNLABELED else None
        return self._forecast.selecting(self.select, self.positive, shifts, counted)

    @property
    def reach(self) -> Reach:
        return self._reach(self.shifts)

    def _reach(self, shifts: np.ndarray | None) -> Reach:
        unseen = self.evidence.unseen
        if unseen is None or unseen.positive != self.positive or self.recall is None:
            raise ValueError(
                "`recall` needs out-of-fold scores of the positive class, which "
                "training makes only if it gets a `recall` (--recall). Train again "
                "with one."
            )
        return unseen.reach(self.recall, self._forecast.moves(unseen.positive, shifts))

    def probabilities(self, logits: np.ndarray, memberships: np.ndarray) -> np.ndarray:
        shifts, logits = self.shifts, logits.astype(float)
        moved = logits if shifts is None else logits + memberships @ shifts
        return special.softmax(moved, axis=1)

    def decide(self, probabilities: np.ndarray) -> np.ndarray:
        """The index of each row's class."""
        return decisions.decide(probabilities, self.positive, self.threshold)

    def balance_summary(self) -> str:
        tried = self.trade(self.balance or balancing.SUGGESTED)
        return balancing.summary(self.trade(0), tried, self.balance)

    def threshold_summary(self) -> str:
        if self.threshold is None:
            return "none: the likeliest class is predicted"
        aims = {
            "to find {:.3g}% of positives": self.recall,
            "to select {:.3g}%": self.select,
        }
        why = "".join(f", set {k.format(100 * aim)}" for k, aim in aims.items() if aim)
        return f"a probability of {self.threshold:.3g}{why}"
