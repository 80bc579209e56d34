"""The table of counts, and every rate and summary metric that follows from it."""

import dataclasses
from typing import Self

import numpy as np
import pandas as pd

from keras_sfrl.auditing.intervals import Estimate, gaps, rates, ratios
from keras_sfrl.auditing.people import People, Repeats

MAX_CELLS = 50_000_000
_ROWS_PER_WEIGHT = 1000
FAIRNESS_METRICS = (
    "worst_group_accuracy",
    "worst_cell_accuracy",
    "demographic_parity_difference",
    "equalized_odds_difference",
    "equalized_odds_sum",
)


@dataclasses.dataclass(frozen=True)
class Counts:
    """Rows by group, true class and predicted class.

    Attributes:
        table: of shape (groups, classes + 1, classes). The extra true class, which
            comes last, is for rows that have no label.
        groups: their names.
        classes: their names.
        positive: the index of the positive class, if there is one.
        people: whose rows they are, if that is known or if rows have weights.
        rows: as `table`, but of plain rows where that holds their weights.
    """

    table: np.ndarray
    groups: pd.Index
    classes: list
    positive: int | None
    people: People | None
    rows: np.ndarray

    @classmethod
    def tally(
        cls,
        group: np.ndarray,
        true: np.ndarray,
        predicted: np.ndarray,
        groups: pd.Index,
        classes: list,
        positive: int | None,
        person: np.ndarray | None,
        weights: np.ndarray | None = None,
    ) -> Self:
        shape = len(groups), len(classes) + 1, len(classes)
        if np.prod(shape) > MAX_CELLS:
            raise ValueError(
                f"{len(groups):,} groups are too many for {len(classes):,} classes: "
                "merge some groups."
            )
        cells = np.ravel_multi_index((group, true, predicted), shape, mode="wrap")
        table = rows = np.bincount(cells, minlength=np.prod(shape)).reshape(shape)
        if weights is not None:
            # A weight acts as so many equal rows of one person, whom effects allow for.
            weights = _ROWS_PER_WEIGHT * weights / weights[weights > 0].min()
            table = np.bincount(cells, weights, rows.size).reshape(shape)
            person = np.arange(len(cells)) if person is None else person
        people = None if person is None else People.tally(person, cells, shape, weights)
        return cls(table, groups, classes, positive, people, rows)

    def merged(self, into: np.ndarray, groups: pd.Index) -> Self:
        """Of coarser `groups`. Group i goes into `groups[into[i]]`, or none."""

        def summed(parts: np.ndarray) -> np.ndarray:
            table = np.zeros((len(groups), *parts.shape[1:]), parts.dtype)
            np.add.at(table, into[into >= 0], parts[into >= 0])
            return table

        table = summed(self.table)
        rows = summed(self.rows) if self.is_weighted else table
        people = self.people and self.people.regrouped(into)
        return dataclasses.replace(
            self, table=table, groups=groups, people=people, rows=rows
        )

    @property
    def is_weighted(self) -> bool:
        return self.rows is not self.table

    def everyone(self) -> Self:
        return self.merged(np.zeros(len(self.groups), int), pd.Index(["all"]))

    def only(self, kept: np.ndarray) -> Self:
        """The counts of those groups."""
        into = np.where(kept, np.cumsum(kept) - 1, -1)
        return self.merged(into, self.groups[kept])

    @property
    def repeats(self) -> Repeats:
        """Without `people`, each row counts as a person."""
        if self.people is None:
            return Repeats(self.size, self.labeled)
        return self.people.repeats(len(self.groups), len(self.classes), self.positive)

    @property
    def size(self) -> np.ndarray:
        return self.rows.sum(axis=(1, 2))

    @property
    def labeled(self) -> np.ndarray:
        return self.rows[:, :-1].sum(axis=(1, 2))

    @property
    def actual(self) -> np.ndarray:
        """Labeled rows, by group and true class."""
        return self.table[:, :-1].sum(axis=2)

    @property
    def correct(self) -> np.ndarray:
        """By group and true class."""
        return np.diagonal(self.table, axis1=1, axis2=2)

    @property
    def selected(self) -> np.ndarray:
        """By group and predicted class."""
        return self.table.sum(axis=1)

    def accuracy(self, *, together: bool = False) -> Estimate:
        hits, rows = self.correct.sum(axis=1), self.actual.sum(axis=1)
        return rates(hits, rows, self.repeats.accuracy, together=together)

    def recall(self, *, together: bool = False) -> Estimate:
        return rates(self.correct, self.actual, self.repeats.recall, together=together)

    def selection(self, *, together: bool = False) -> Estimate:
        """Of the positive class alone, if there is one."""
        classes = slice(None) if self.positive is None else [self.positive]
        hits, rows = self.selected[:, classes], self.table.sum(axis=(1, 2))[:, None]
        return rates(hits, rows, self.repeats.selection, together=together)

    def by_group(self) -> dict[str, Estimate]:
        """Each rate's interval holds on its own."""
        selection, recall = self.selection(), self.recall()
        found = {"accuracy": self.accuracy()}
        if self.positive is None:
            for name, estimate in ("selection_rate", selection), ("recall", recall):
                for place, label in enumerate(self.classes):
                    found[f"{name}_{label}"] = estimate.at(np.s_[:, place])
            return found
        negatives = np.delete(self.table[:, :-1], self.positive, axis=1).sum(axis=1)
        return {
            **found,
            "selection_rate": selection.at(np.s_[:, 0]),
            "true_positive_rate": recall.at(np.s_[:, self.positive]),
            "false_positive_rate": rates(
                negatives[:, self.positive],
                negatives.sum(1),
                self.repeats.false_positives,
            ),
            "precision": rates(
                self.correct[:, self.positive],
                self.table[:, :-1, self.positive].sum(axis=1),
                self.repeats.precision,
            ),
        }

    def summary(self, among: np.ndarray | None = None) -> dict[str, Estimate]:
        """Worst cases and gaps are of the groups `among`, by default all."""
        everyone = self.everyone()
        overall = {name: rate.at(0) for name, rate in everyone.by_group().items()}
        chosen = self if among is None else self.only(among)
        has_labels = chosen.actual.sum(axis=1) > 0
        labeled = chosen.only(has_labels) if has_labels.any() else chosen
        accuracy, recall = (
            labeled.accuracy(together=True),
            labeled.recall(together=True),
        )
        # With two classes, the recall gaps are those of the TPR and the FPR.
        recall_gaps, selection = gaps(recall), chosen.selection(together=True)
        return {
            "accuracy": overall.pop("accuracy"),
            "worst_group_accuracy": accuracy.reduced(np.fmin),
            "worst_cell_accuracy": recall.reduced(np.fmin),
            **overall,
            "worst_class_accuracy": everyone.recall(together=True).reduced(np.fmin),
            "accuracy_difference": gaps(accuracy),
            "demographic_parity_difference": gaps(selection).reduced(np.maximum),
            "demographic_parity_ratio": ratios(selection).reduced(np.fmin),
            "equalized_odds_difference": recall_gaps.reduced(np.maximum),
            "equalized_odds_sum": recall_gaps.reduced(np.add),
        }
