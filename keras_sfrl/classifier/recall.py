"""Scores of rows that a model did not see, from which a recall gets its threshold."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import special

from keras_sfrl._types import Matrix
from keras_sfrl.auditing.intervals import Estimate, rates
from keras_sfrl.classifier.decisions import margins
from keras_sfrl.classifier.model import ClassifierModel
from keras_sfrl.classifier.rows import Rows
from keras_sfrl.streams.sources import Selection

FOLDS, FEWEST_POSITIVES = 5, 10


class Reach(NamedTuple):
    threshold: float
    recall: Estimate
    precision: Estimate


class UnseenScores(NamedTuple):
    """The rows that were labeled at random, pooled where their scores round alike.

    Attributes:
        positive: the index of the class that the scores are of.
        table: by `margin`, the log odds of that class, by found `group` and by
            `is_positive`: the number of `rows`, their `weight`, and their `spread`: the
            sum of each weight times that of all of its person's rows of that class.
    """

    positive: int
    table: pd.DataFrame

    @classmethod
    def of(cls, positive: int, rows: pd.DataFrame) -> Self:
        """`rows` has a `person` too."""
        own = rows.groupby(["person", "is_positive"]).weight.transform("sum")
        rows = rows.assign(
            margin=rows.margin.round(2), spread=rows.weight * own, rows=1
        )
        pooled = rows.groupby(["margin", "group", "is_positive"])[
            ["rows", "weight", "spread"]
        ]
        return cls(positive, pooled.sum().reset_index())

    def to_dict(self) -> dict[str, Any]:
        return {"positive": self.positive, "table": self.table.to_dict("list")}

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> Self:
        return cls(saved["positive"], pd.DataFrame(saved["table"]))

    def reach(self, recall: float, moves: np.ndarray) -> Reach:
        """At the highest threshold that gives it, once groups' margins have moved."""
        table = self.table.assign(margin=self.table.margin + moves[self.table.group])
        positives = table[table.is_positive].sort_values("margin", ascending=False)
        worth = _worth(positives)
        require_enough_positives(positives.rows.sum(), recall)
        # The k-th highest of n scores finds k in n + 1 of new ones.
        found = positives.weight.cumsum() / positives.weight.sum() * worth / (worth + 1)
        margin = (
            positives.margin[found >= min(recall - 1e-9, found.max())].iloc[0] - 0.005
        )
        selected = table[table.margin >= margin]
        hits = selected.weight[selected.is_positive].sum()
        figures = (
            rates(hits, each.weight.sum(), each.weight.sum() / _worth(each))
            for each in (positives, selected)
        )
        return Reach(float(special.expit(margin)), *figures)


def score_unseen(
    model: ClassifierModel,
    folds: Iterable[tuple[ClassifierModel, np.ndarray]],
    rows: Rows,
    sample: Matrix,
    positive: Any,
) -> UnseenScores:
    """`folds` are models, each with the rows that it has not seen.

    Each has its own scale, so its scores become the model's by rank in the `sample`.
    """

    def scores(by: ClassifierModel, matrix: Matrix) -> np.ndarray:
        return margins(by.run(matrix, "logits")[0].astype(float), positive)

    own, parts = np.sort(scores(model, sample)), []
    people, weights = rows.sampling.people, rows.sampling.survey_weights
    # They are saved, and an exact one could be matched to its row.
    weights = 2 ** (
        np.round(4 * np.log2(weights, where=weights > 0, out=0.0 * weights)) / 4
    )
    for fold, tested in folds:
        inputs = Selection(rows.inputs, tested)
        part = {
            "margin": np.interp(
                scores(fold, inputs), np.sort(scores(fold, sample)), own
            ),
            "group": model.run(inputs, "memberships")[0].argmax(axis=1),
            "is_positive": rows.classes[tested] == positive,
            "weight": weights[tested],
            "person": tested if people is None else people[tested],
        }
        parts.append(pd.DataFrame(part))
    return UnseenScores.of(positive, pd.concat(parts, ignore_index=True))


def _worth(rows: pd.DataFrame) -> float:
    """In independent rows of equal weight, if a person's rows were all alike (Kish)."""
    return float(rows.weight.sum() ** 2 / rows.spread.sum())


def require_enough_positives(count: float, recall: float) -> None:
    needed = max(FEWEST_POSITIVES, math.ceil(recall / (1 - recall) - 1e-9))
    if count < needed - 1e-6:
        raise ValueError(
            f"`recall={recall:g}` needs {needed} positives that were labeled at "
            f"random. Received: {count:.0f}. Label more, or give `select` (--select)."
        )
