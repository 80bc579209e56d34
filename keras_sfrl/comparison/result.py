"""The result of a comparison: means over splits, differences, and their intervals."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from keras_sfrl.auditing import terminal, wording
from keras_sfrl.auditing.counts import FAIRNESS_METRICS
from keras_sfrl.auditing.intervals import ALPHA, Estimate, as_columns
from keras_sfrl.auditing.report import Report, records, render
from keras_sfrl.comparison import names, verdict


def mean_over_splits(values: pd.Series, overlap: float) -> Estimate:
    """With Nadeau and Bengio's interval. Splits where it is undefined are left out."""
    count = values.count()
    if count < 2:
        return Estimate._make(np.full(3, np.nan))
    error = values.std() * np.sqrt(1 / count + overlap)
    margin = special.stdtrit(count - 1, 1 - ALPHA / 2) * error
    return Estimate._make(values.mean() + np.array([0, -margin, margin]))


class Comparison(Report):
    """What `compare` returns. Print it, show it in a notebook, or save it.

    Attributes:
        runs: a DataFrame of every model's metrics on every split.
        best_peer: the peer that the verdict is against. The matched peer is that one,
            with its threshold moved until it selects as many rows as keras-sfrl.
        notes: how the figures were made.
    """

    def __init__(
        self,
        figures: pd.DataFrame,
        overlap: float,
        best_peer: str | None,
        num_classes: int,
        notes: Sequence[str],
    ) -> None:
        is_curve = figures.balance.notna()
        self._curve, plain = figures[is_curve], figures[~is_curve & ~figures.matched]
        peers = plain[plain.model.isin(names.PEERS)].groupby("model", sort=False)
        self.best_peer = best_peer or peers.worst_group_accuracy.mean().idxmax()
        matched = figures[figures.matched & (figures.model == self.best_peer)]
        is_ceiling = ~plain.model.isin((names.OURS, names.BALANCED, *names.PEERS))
        runs = [
            plain[~is_ceiling],
            matched.assign(model=names.MATCHED),
            plain[is_ceiling],
        ]
        self.runs = (
            pd.concat(runs)
            .set_index(["model", "seed"])
            .drop(columns=["matched", "balance"])
        )
        self.notes, self._overlap = list(notes), overlap
        self._num_classes = num_classes

    @property
    def models(self) -> list[str]:
        return self.runs.index.unique("model").tolist()

    @property
    def shown_metrics(self) -> list[str]:
        """Accuracy and recall go beside the gaps, because gaps are cheap to shrink."""
        context = ["true_positive_rate", "selection_rate"]
        if context[0] not in self.runs:
            context = ["worst_class_accuracy"]
        return ["accuracy", *context, *FAIRNESS_METRICS]

    def _values(self, model: str, metric: str) -> pd.Series:
        return self.runs[metric].xs(model, level="model")

    def mean(self, model: str, metric: str) -> Estimate:
        estimate = mean_over_splits(self._values(model, metric), self._overlap)
        return Estimate._make(np.clip(estimate, 0, self._most(metric)))

    def _most(self, metric: str) -> int:
        return self._num_classes if metric == "equalized_odds_sum" else 1

    def difference(self, model: str, metric: str, ours: str = names.OURS) -> Estimate:
        """keras-sfrl's figure less this model's, paired split by split."""
        paired = self._values(ours, metric) - self._values(model, metric)
        estimate, most = mean_over_splits(paired, self._overlap), self._most(metric)
        return Estimate._make(np.clip(estimate, -most, most))

    @functools.cached_property
    def summary(self) -> pd.DataFrame:
        """A row for each model: its means, and then their intervals."""
        means = {
            metric: Estimate._make(
                np.transpose([self.mean(m, metric) for m in self.models])
            )
            for metric in self.shown_metrics
        }
        return pd.DataFrame(as_columns(means), pd.Index(self.models, name="model"))

    @property
    def balance_curve(self) -> pd.DataFrame:
        """A row for each `balance`: the means of keras-sfrl with it."""
        return self._curve.groupby("balance")[self.shown_metrics].mean()

    @property
    def warnings(self) -> list[str]:
        return verdict.warnings(self)

    @property
    def verdict(self) -> list[str]:
        """Sentences, of which the first says whether the method helped."""
        return verdict.verdict(self)

    def to_dict(self) -> dict[str, Any]:
        """Plain values, ready for JSON: fractions of 1, and None where undefined."""

        def each(measure: Any, models: list[str]) -> dict:
            return {
                model: {m: measure(model, m).to_dict() for m in self.shown_metrics}
                for model in models
            }

        return {
            "warnings": self.warnings,
            "verdict": self.verdict,
            "notes": self.notes,
            "best_peer": self.best_peer,
            "models": each(self.mean, self.models),
            "differences": each(self.difference, self.models[1:]),
            "runs": records(self.runs.reset_index()),
            "balance_curve": records(self.balance_curve.reset_index()),
        }

    def page(self) -> str:
        def by_model(metric: str) -> dict[str, Estimate]:
            return {model: self.mean(model, metric) for model in self.models}

        panels = {
            wording.title(metric): by_model(metric) for metric in FAIRNESS_METRICS
        }
        return render(
            "comparison.html",
            comparison=self,
            accuracy=by_model("accuracy"),
            panels=panels,
            peer=names.MATCHED if names.MATCHED in self.models else self.best_peer,
        )

    def __repr__(self) -> str:
        cells = {
            wording.title(metric): [
                wording.with_interval(self.mean(model, metric)) for model in self.models
            ]
            for metric in self.shown_metrics
        }
        parts = [
            *terminal.paragraphs(self.warnings, "Warning: "),
            *terminal.paragraphs(self.verdict),
            terminal.table(cells, self.models),
            *terminal.paragraphs([" ".join([terminal.UNITS, *self.notes])]),
        ]
        return "\n\n".join(parts)
